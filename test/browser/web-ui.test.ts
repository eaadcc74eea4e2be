// Needs chromium on PATH. SCREENSHOT names a file for the picture in the docs.
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { execa } from 'execa';
import { chromium } from 'playwright-core';
import { layoutOf } from '../../sandbox/layout.js';
import { expectBalanced } from '../support/checks.js';
import { openRig } from '../support/rig.js';

// sdw1 has both primaries, so one swap balances the cluster.
const SKEWED = layoutOf([
  ['sdw1', 2, 6000, 'sdw2', 4, 7000],
  ['sdw1', 3, 6001, 'sdw2', 5, 7001],
]);
let rig;
let browser;

beforeAll(async () => {
  rig = await openRig(SKEWED);
  const { stdout: executablePath } = await execa('sh', ['-c', 'command -v chromium || command -v chromium-browser']);
  browser = await chromium.launch({ executablePath, args: ['--disable-gpu', '--disable-quic'] });
});

afterAll(async () => {
  await browser?.close();
  await rig.close();
});

test("a rebalance is started, read and approved in Temporal's web UI", async () => {
  const { webUi } = (await rig.status()).temporal;
  const page = await browser.newPage({ viewport: { width: 1280, height: 860 } });
  page.setDefaultTimeout(60_000);
  await page.route(
    (url) => url.origin !== webUi,
    (route) => route.abort(),
  );
  await page.goto(`${webUi}/namespaces/default/workflows/start-workflow`);
  await page.locator('#workflowId').fill('rebalance');
  await page.locator('#taskQueue').fill('ggflow');
  await page.locator('#workflowType').fill('rebalance');
  await page
    .locator('.cm-content')
    .first()
    .fill(JSON.stringify({ mirrorMode: 'grouped', logDir: rig.folder }));
  // Leaving the editor reformats the JSON, which moves the button.
  await page.locator('#workflowType').click();
  await page.getByRole('button', { name: 'Start Workflow' }).click();
  await page.getByText(/started successfully/i).waitFor();

  await rig.untilPhase('awaitingApproval');
  await page.goto(`${webUi}/namespaces/default/workflows/rebalance`);
  await page.getByRole('tab', { name: 'User Metadata' }).click();
  const details = page.frameLocator('iframe').last().locator('body');
  await details.getByText('Waiting for approval of swap round 1').waitFor();
  expect(await details.innerText()).toMatch(/approveSwaps[^]*primary from sdw1 to sdw2/);
  if (process.env.SCREENSHOT) await page.screenshot({ path: process.env.SCREENSHOT });

  await page.getByRole('button', { name: 'More Actions' }).click();
  await page.getByRole('menuitem', { name: 'Send a Signal' }).click();
  const dialog = page.getByRole('dialog');
  await dialog.locator('button:has(#signal-select)').click();
  await dialog.getByText('approveSwaps', { exact: true }).click();
  await dialog.getByTestId('confirm-modal-button').click();

  expect(await rig.untilPhase('finished')).toMatchObject({ detail: 'Finished: done' });
  await expectBalanced(rig, ['sdw1', 'sdw2'], 'grouped');
});

import { once } from 'node:events';
import { createServer } from 'node:net';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { execa } from 'execa';
import { shellQuote } from '../../../lib/base/shell.js';
import { currentLayout, layoutOf } from '../../support/checks.js';
import { writePlan } from '../../support/plans.js';
import { built, eventually, grouped, openRig } from '../../support/rig.js';
import { startPaused } from '../../support/runs.js';

let rig;
let metrics;

beforeAll(async () => {
  const probe = createServer().listen(0, '127.0.0.1');
  await once(probe, 'listening');
  metrics = `127.0.0.1:${probe.address().port}`;
  await once(probe.close(), 'close');
  rig = await openRig(grouped(1), { GGFLOW_METRICS: metrics });
});

afterAll(() => rig.close());

/** Runs ggrebalance on a pseudo-terminal. */
function atTerminal(...args) {
  const words = [process.execPath, built('cli/ggrebalance.js'), '--log-dir', rig.folder, ...args];
  const child = execa('script', ['-qefc', `exec ${words.map(shellQuote).join(' ')}`, '/dev/null'], {
    env: rig.env,
    reject: false,
  });
  let [screen, seen] = ['', 0];
  child.stdout.on('data', (text) => (screen += text));
  const answer = async (question, keys) => {
    await eventually(`it asks "${question}"`, () => screen.includes(question, seen));
    seen = screen.length;
    child.stdin.write(keys);
  };
  return { child, answer };
}

test('Ctrl-C detaches from a run, and a person who rejoins it approves at the prompt', async () => {
  const { file, after } = await writePlan(rig, { swap: [2] });
  const first = atTerminal('--plan', file);
  await first.answer('Swap roles now?', '\x03');
  expect(await first.child).toMatchObject({
    exitCode: 130,
    stdout: expect.stringMatching(/content 2: primary from sdw3 to sdw1[^]*rejoin it with "ggrebalance".*ggflow pause/),
  });
  expect(await rig.query()).toMatchObject({ phase: 'awaitingApproval' });

  const second = atTerminal('--detailed-progress');
  await second.answer('Swap roles now?', 'y\r');
  expect(await second.child).toMatchObject({ exitCode: 0, stdout: expect.stringContaining('Rebalance done') });
  expect(await currentLayout(rig)).toEqual(layoutOf(after));
});

test('a step skipped at the prompt makes the command exit 1', async () => {
  const { file, moves } = await writePlan(rig, { move: { 0: 'sdw4' } });
  await startPaused(rig, '--plan', file, '--retries', '0');
  await rig.hosts.run('sdw4', 'mkdir -p "$ROOT$1/obstacle"', [moves[0].to.datadir]);
  const { child, answer } = atTerminal();
  await answer('Type one of retry, skip, rollback, cancel', 'skip\r');
  expect(await child).toMatchObject({ exitCode: 1, stdout: expect.stringContaining('Skipped: move dbid 5') });
});

test('the worker exposes Prometheus metrics', async () => {
  const text = await (await fetch(`http://${metrics}/metrics`)).text();
  expect(text).toMatch(/^\w*ggflow_steps_total\{.*\} 1$/m);
  expect(text).toMatch(/^temporal_activity_execution_latency_count\{.*swapRoles/m);
});

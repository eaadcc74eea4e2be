// Release 0.1.0 leaves a rebalance unfinished, and this build finishes it.
import { afterEach, expect, test } from '@jest/globals';
import { withSession } from '../../lib/postgres/session.js';
import { segmentCount } from '../../lib/topology/model/topology.js';
import { currentLayout, expectWhole } from '../support/checks.js';
import { DATADIRS, eventually, grouped, openRig } from '../support/rig.js';
import { stopping } from '../support/runs.js';

let rig;
let checksum;

async function openOldRig() {
  rig = await openRig(grouped(1), {}, { release: '0.1.0' });
  await rig.createTable('orders', 2000);
  checksum = await rig.checksum('orders');
}

const runId = async () =>
  JSON.parse((await rig.temporal('workflow', 'describe', '-w', 'rebalance')).stdout).workflowExecutionInfo.firstRunId;

const upstreamState = () => rig.value('SELECT state FROM ggrebalance.rebalance_status');

afterEach(() => rig.close());

test('a run that waits for approval is approved and finished by the same workflow', async () => {
  await openOldRig();
  const target = ['--remove-hosts', 'sdw3', '--add-hosts', 'sdw4', ...DATADIRS];
  const { layout } = await rig.plan(...target);
  const { phase, planId } = await stopping(rig, 3, ...target);
  expect(phase).toBe('awaitingApproval');
  const oldRun = await runId();

  await rig.upgrade();
  expect(await rig.status()).toMatchObject({ phase: 'stopped', planId, state: 'open' });
  expect(await upstreamState()).toBe('STATE_EXECUTOR_STARTED');
  expect(await rig.succeed('approve', '--plan-id', planId, '--round', '1')).toContain('Round 1 is approved');
  expect(await rig.complete()).toMatchObject({ outcome: 'done', planId });
  expect(await runId()).toBe(oldRun);
  expect(await upstreamState()).toBe('STATE_EXECUTOR_DONE');
  expect(await currentLayout(rig)).toEqual(layout);
  expect(await rig.checksum('orders')).toBe(checksum);
  await expectWhole(rig);
});

test('a shrink that has moved some tables moves the rest, and commits', async () => {
  await openOldRig();
  await rig.createTable('held', 600);
  const heldChecksum = await rig.checksum('held');
  const { planId } = await withSession(rig.connect(), async (holder) => {
    await holder.execute('BEGIN; LOCK TABLE held IN ROW EXCLUSIVE MODE');
    await rig.complete('-x', '2', '--skip-rebalance', '--lock-timeout', '0.5', '--detach');
    const status = await eventually('only the held table is left', async () => {
      const now = await rig.status();
      return now.blocker && now.tables.tablesLeft === 1 && now;
    });
    await rig.upgrade();
    return status;
  });

  expect(await rig.status()).toMatchObject({ phase: 'stopped', planId, tables: { tablesDone: 1, tablesLeft: 1 } });
  expect(await rig.complete()).toMatchObject({ outcome: 'done', planId });
  expect(segmentCount(await rig.topology())).toBe(2);
  expect(await rig.checksum('orders')).toBe(checksum);
  expect(await rig.checksum('held')).toBe(heldChecksum);
  await expectWhole(rig);
});

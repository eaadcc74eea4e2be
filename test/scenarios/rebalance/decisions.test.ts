import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { heal } from '../../chaos/operator.js';
import { currentLayout, exists, expectWhole, layoutOf } from '../../support/checks.js';
import { recordHistory } from '../../support/histories.js';
import { openRigWithHolds } from '../../support/holds.js';
import { writePlan } from '../../support/plans.js';
import { eventually, grouped } from '../../support/rig.js';
import { crash, expectRollsBackTo, pairOf, refusal, startPaused, stopping, watchJournal } from '../../support/runs.js';

const TWO_MOVES = { move: { 0: 'sdw4', 1: 'sdw5' } };
let rig;
let original;
let checksum;

beforeAll(async () => {
  rig = await openRigWithHolds(grouped(1));
  await rig.createTable('orders', 5000);
  [original, checksum] = [await currentLayout(rig), await rig.checksum('orders')];
});

afterAll(() => rig.sql('DROP TABLE orders').finally(rig.close));

test('a failing step parks while the others go on, and skipping it never exits 0', async () => {
  const { file, moves } = await writePlan(rig, TWO_MOVES);
  const { to } = moves[0];
  await startPaused(rig, '--plan', file, '--retries', '1', '--move-method', 'staged');
  await rig.hosts.run(to.address, 'mkdir -p "$ROOT$1"; echo mine >"$ROOT$1/precious"', [to.datadir]);

  expect(await stopping(rig, 3, '--non-interactive-mode')).toMatchObject({
    phase: 'parked',
    stepsDone: 1,
    failures: [
      {
        stepId: 'move-1',
        cause: expect.stringContaining('is not empty'),
        choices: ['retry', 'skip', 'rollback', 'cancel'],
      },
    ],
  });
  await expectWhole(rig);
  expect(await refusal(rig.ggflow('decide', 'skip', '--step', 'move-2'))).toContain('move-2 is not waiting');
  expect(await refusal(rig.rebalance('-m', 'spread'))).toContain('is in progress');

  const logged = await watchJournal(rig);
  await rig.signal('decide', { stepId: 'move-1', choice: 'retry' });
  await logged(/Step move-1 failed/);
  await rig.untilPhase('parked');
  await rig.succeed('decide', 'skip');
  await rig.untilPhase('finished');
  await recordHistory(rig, 'decisions');
  const { result } = JSON.parse((await rig.temporal('workflow', 'result', '-w', 'rebalance')).stdout);
  expect(result).toMatchObject({
    outcome: 'incomplete',
    summary: expect.arrayContaining([expect.stringMatching(/^Skipped: move dbid/)]),
  });
  expect(await rig.hosts.run(to.address, 'cat "$ROOT$1/precious"; rm -r "$ROOT$1"', [to.datadir])).toBe('mine');
  await expectRollsBackTo(rig, original);
});

test('a failover under the plan stops the run, and a cancel in Temporal ends it at a safe point', async () => {
  const { file, moves } = await writePlan(rig, TWO_MOVES);
  await startPaused(rig, '--plan', file, '--batch-size', '1', '--move-method', 'staged');
  const { primary } = await pairOf(rig, 2);
  await crash(rig, primary);
  await eventually('it has failed over', async () => {
    await rig.sql('SELECT gp_request_fts_probe_scan()');
    return (await rig.topology()).some(({ dbid, status }) => dbid === primary.dbid && status === 'd');
  });

  const { failures } = await stopping(rig, 3);
  expect(failures).toEqual([
    {
      stepId: 'topology',
      cause: expect.stringContaining(`dbid ${primary.dbid} (content 2) is a mirror, not a primary`),
      choices: ['retry', 'rollback', 'cancel'],
    },
  ]);
  expect(await exists(rig, moves[0].to)).toBe(false);

  await heal(rig);
  const move = await rig.hold('before.moveMirrors');
  await rig.succeed('decide', 'retry');
  await move.reached();
  await rig.temporal('workflow', 'cancel', '-w', 'rebalance');
  await move.release();
  expect(await rig.untilPhase('finished')).toMatchObject({ detail: 'Finished: cancelled', stepsDone: 1 });
  await recordHistory(rig, 'failover-and-cancel');
  expect((await rig.status()).consents).toMatchObject([
    { what: 'The choice for every parked step was retry', who: expect.stringContaining('(ggflow)') },
    { what: 'A cancel was ordered', who: expect.stringMatching(/^temporal-cli:/) },
  ]);
  await expectWhole(rig);
  expect(await exists(rig, moves[0].from)).toBe(false);
  await expectRollsBackTo(rig, original);
});

test('a terminated run is taken up from the real state, and its rollback can be paused and resumed', async () => {
  const { file, after } = await writePlan(rig, TWO_MOVES);
  const logged = await watchJournal(rig);
  const moved = await rig.hold('after.moveMirrors');
  await rig.complete('--plan', file, '--batch-size', '1', '--detach');
  await moved.reached();
  await rig.temporal('workflow', 'terminate', '-w', 'rebalance');
  await moved.release();
  expect(await rig.complete()).toMatchObject({ outcome: 'done' });
  await logged(/Left by plan \S+ \S+ still holds the old copy/);
  expect(await currentLayout(rig)).toEqual(layoutOf(after));

  const move = await rig.hold('before.moveMirrors');
  await rig.complete('--rollback', '--move-method', 'staged', '--detach');
  await move.reached();
  await rig.succeed('pause');
  await move.release();
  expect(await rig.untilPhase('paused')).toMatchObject({ isRollback: true, stepsDone: 1, stepsTotal: 2 });
  await expectWhole(rig);
  await rig.succeed('stop');
  expect(await rig.status()).toMatchObject({ phase: 'stopped' });
  expect(await rig.complete()).toMatchObject({ outcome: 'rolledBack' });
  await recordHistory(rig, 'paused-rollback');
  expect(await currentLayout(rig)).toEqual(original);
  expect(await rig.checksum('orders')).toBe(checksum);
  expect(await refusal(rig.rebalance('--rollback'))).toContain('rolled back already');
});

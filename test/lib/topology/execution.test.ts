// The pure decisions that a run makes on its way: batches, pacing, disk and the way back.
import { expect, test } from '@jest/globals';
import { applyStages } from '../../../lib/topology/model/plan.js';
import { withMargin } from '../../../lib/topology/model/sizes.js';
import { planRebalance } from '../../../lib/topology/planner.js';
import { DATA_DIRECTORY, highestOf, peaksByStage } from '../../../lib/topology/review/disk-budget.js';
import { leastSecondsFor, nextBatch, secondsToMove } from '../../../lib/topology/run/pacing.js';
import { stepsOf } from '../../../lib/topology/run/progress.js';
import { planRollback } from '../../../lib/topology/run/rollback.js';
import { ARTICLE_LAYOUT } from '../../../sandbox/layout.js';
import { grouped } from '../../support/rig.js';

const targetDatadirs = ['/data1/primary', '/data1/mirror'];
const before = grouped(2);
const progress = (plan, done) =>
  stepsOf(plan).map((step, index) => ({ ...step, state: index < done ? 'done' : 'pending', attempted: index < done }));

function moving(hosts) {
  const moves = hosts.map((host, content) => {
    const from = before.find((row) => row.content === content && row.role === 'm');
    return { content, dbid: from.dbid, from, to: { ...from, host, address: host }, bytes: 1e12 };
  });
  return { before, stages: [{ kind: 'moves', moves }] };
}

test('a batch keeps to the limit for each sending and receiving host, and begun moves come first', () => {
  const steps = progress(moving(['sdw4', 'sdw5', 'sdw4', 'sdw6', 'sdw7', 'sdw8']), 0);
  const batch = (pace) => nextBatch(steps, before, pace).map(({ id }) => id);
  expect(batch({ batchSize: 16, copiesPerHost: 1 })).toEqual(['move-1', 'move-4', 'move-5']);
  steps[5].attempted = true;
  expect(batch({ batchSize: 2, copiesPerHost: 4 })).toEqual(['move-6', 'move-1']);
});

test('a copy is expected to go at the best rate so far, or at its limit', () => {
  const steps = progress(moving(['sdw4', 'sdw4', 'sdw4']), 1);
  expect([leastSecondsFor(steps)(steps[1]), secondsToMove(steps)]).toEqual([1000, undefined]);
  steps[0].seconds = 5000;
  expect([leastSecondsFor(steps)(steps[1]), secondsToMove(steps)]).toEqual([4000, 10_000]);
  expect(leastSecondsFor(steps, 1e8)(steps[1])).toBe(10_000);
});

test('disk is budgeted for arrivals before any departure frees it, and for the rows that a shrink brings', () => {
  const sizes = new Map([[DATA_DIRECTORY, new Map([0, 1, 2, 3, 4, 5].map((content) => [content, 1e12]))]]);
  const demand = (plan) => Object.fromEntries(highestOf(peaksByStage(plan, sizes, ({ host }) => host)));
  expect(demand(moving(['sdw3', 'sdw4', 'sdw4']))).toEqual({
    sdw3: withMargin(1e12),
    sdw4: 2 * withMargin(1e12),
  });
  const shrink = { before, stages: [{ kind: 'tables', direction: 'shrink', segmentCount: 4 }] };
  expect(demand(shrink).sdw2).toBe(4 * withMargin(0.5e12));
});

test('a rollback from any point of a plan restores the layout that it began with', async () => {
  const plan = await planRebalance(ARTICLE_LAYOUT, { targetHosts: ['sdw2', 'sdw4', 'sdw5'], targetDatadirs });
  expect(plan.stages.map(({ kind }) => kind)).toContain('swaps');
  for (let done = 0; done <= stepsOf(plan).length; done++) {
    const steps = progress(plan, done);
    const now = applyStages(
      plan.before,
      steps.slice(0, done).map(({ action }) => action),
    );
    expect(applyStages(now, planRollback(plan, steps, now).stages)).toEqual(applyStages(plan.before, []));
  }
});

test("past a shrink's commit point, a rollback undoes only the moves and says how to expand", async () => {
  const plan = await planRebalance(before, { targetSegmentCount: 4, targetHosts: ['sdw1', 'sdw4'], targetDatadirs });
  const after = (done) => planRollback(plan, progress(plan, done), before);
  expect(after(1).stages).toEqual([{ kind: 'tables', direction: 'expand', segmentCount: 6 }]);
  expect(() => after(2)).toThrow('ggrebalance --target-segment-count 6');
  expect(after(3)).toMatchObject({ stages: [{}], warnings: [expect.stringContaining('point of no return')] });
});

test('an expand is rolled back by a shrink until its last table has moved', async () => {
  const plan = await planRebalance(before, { targetSegmentCount: 9, targetDatadirs, skipRebalance: true });
  const grown = applyStages(before, plan.stages);
  const { stages } = planRollback(plan, progress(plan, 1), grown);
  expect(stages).toMatchObject([{ kind: 'tables', direction: 'shrink', segmentCount: 6 }, { kind: 'remove' }]);
  expect(applyStages(grown, stages)).toEqual(applyStages(before, []));
  expect(() => planRollback(plan, progress(plan, 2), grown)).toThrow('ggrebalance --target-segment-count 6');
});

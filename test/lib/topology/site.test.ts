// Planning for dead hosts, a standby and several addresses.
import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { parseHostList } from '../../../lib/topology/files/lists.js';
import { formatPlanFile, parsePlanFile } from '../../../lib/topology/files/plan-file.js';
import { actingPairs } from '../../../lib/topology/model/acting-pairs.js';
import { mostPrimariesAfterFailover } from '../../../lib/topology/model/layout.js';
import { applyStages, arrivalsOf, movesOf } from '../../../lib/topology/model/plan.js';
import { planRebalance } from '../../../lib/topology/planner.js';
import { DATA_DIRECTORY, highestOf, peaksByStage } from '../../../lib/topology/review/disk-budget.js';
import { violationsOf } from '../../../lib/topology/review/verify.js';
import { healthFaultsOf } from '../../../lib/topology/run/drift.js';
import { windowWarnings } from '../../../lib/topology/run/pacing.js';
import { stepsOf } from '../../../lib/topology/run/progress.js';
import { destinationOf, withUnfinishedTables } from '../../../lib/topology/run/replan.js';
import { planRollback } from '../../../lib/topology/run/rollback.js';
import { grouped } from '../../support/rig.js';

const targetDatadirs = ['/data1/primary', '/data1/mirror'];

/** As the fault detector leaves it. */
function without(host, topology) {
  const hit = new Set(topology.filter((row) => row.host === host).map(({ content }) => content));
  return topology.map((row) => {
    if (!hit.has(row.content)) return row;
    return { ...row, mode: 'n', ...(row.host === host ? { role: 'm', status: 'd' } : { role: 'p' }) };
  });
}

test('a dead host is rebuilt first, and the plan is as sound as any other', async () => {
  const requests = fc.record({
    perHost: fc.integer({ min: 1, max: 3 }),
    dead: fc.constantFrom('sdw1', 'sdw2', 'sdw3'),
    addHosts: fc.subarray(['sdw4', 'sdw5', 'sdw6'], { minLength: 1 }),
    change: fc.integer({ min: -1, max: 2 }),
    keepRoles: fc.boolean(),
  });
  await fc.assert(
    fc.asyncProperty(requests, async ({ perHost, dead, addHosts, change, keepRoles }) => {
      const before = without(dead, grouped(perHost));
      const target = {
        removeHosts: [dead],
        addHosts,
        targetSegmentCount: 3 * perHost + change,
        keepRoles,
        targetDatadirs,
      };
      const plan = await planRebalance(before, target);
      expect(violationsOf(plan)).toEqual([]);
      const rebuilt = applyStages(before, plan.stages.slice(0, 1));
      expect([healthFaultsOf(rebuilt), rebuilt.filter(({ host }) => host === dead)]).toEqual([[], []]);
      if (!keepRoles) expect(plan.optimal).toBe(true);
      expect(parsePlanFile(formatPlanFile(plan), 'plan').stages).toEqual(plan.stages);
    }),
    { seed: 10, numRuns: 60 },
  );
});

test('a rollback sends nothing back to a dead host', async () => {
  const plan = await planRebalance(without('sdw2', grouped(2)), {
    removeHosts: ['sdw2'],
    addHosts: ['sdw4'],
    targetDatadirs,
  });
  const steps = stepsOf(plan).map((step) => ({ ...step, state: 'done', attempted: true }));
  expect(movesOf(planRollback(plan, steps, applyStages(plan.before, plan.stages)).stages)).toEqual([]);
});

test('a content with both copies on dead hosts is refused', async () => {
  const before = grouped(1).map((row) => (['sdw1', 'sdw2'].includes(row.host) ? { ...row, status: 'd' } : row));
  await expect(planRebalance(before, { targetHosts: ['sdw3', 'sdw4'], targetDatadirs })).rejects.toThrow(
    /Both copies of content 0/,
  );
});

test('an expand that loses a host before its tables are done still redistributes them', async () => {
  const first = await planRebalance(grouped(1), { addHosts: ['sdw4=sdw4-1+sdw4-2'], expand: true, targetDatadirs });
  const steps = stepsOf(first).map((step, index) => ({ ...step, state: index === 0 ? 'done' : 'pending' }));
  const now = without('sdw1', applyStages(first.before, first.stages.slice(0, 1)));
  const target = destinationOf(first, now, { removeHosts: ['sdw1'] });
  expect(target).toMatchObject({
    targetSegmentCount: 4,
    targetHosts: expect.arrayContaining(['sdw2', 'sdw3', expect.stringMatching(/^sdw4=sdw4-\d\+sdw4-\d$/)]),
  });
  const { stages } = withUnfinishedTables(await planRebalance(now, target), steps);
  expect(stages.slice(0, 2)).toMatchObject([
    { kind: 'moves' },
    { kind: 'tables', direction: 'expand', segmentCount: 4 },
  ]);
});

test("retiring the standby's host is refused with the remedy", async () => {
  const [coordinator, ...segments] = grouped(1);
  const before = [
    coordinator,
    { ...coordinator, dbid: 8, role: 'm', preferredRole: 'm', host: 'sdw3', address: 'sdw3' },
    ...segments,
  ];
  for (const target of [{ removeHosts: ['sdw3'] }, { targetHosts: ['sdw1', 'sdw2'] }])
    await expect(planRebalance(before, target)).rejects.toThrow(/sdw3 holds the standby.*gpinitstandby -r/);
});

test.each(['sdw4=a+b', 'sdw4 = a b', 'sdw4|a|b', '\ufeffsdw4|a\r\nsdw4|b\r\n'])(
  "the segments of %j are spread over the host's addresses",
  async (text) => {
    const plan = await planRebalance(grouped(2), {
      removeHosts: ['sdw3'],
      addHosts: parseHostList(text, 'hosts'),
      targetDatadirs,
    });
    expect(
      arrivalsOf(plan.stages)
        .map(({ host, address }) => host + address)
        .sort(),
    ).toEqual(['sdw4a', 'sdw4a', 'sdw4b', 'sdw4b']);
  },
);

test('an address that is malformed, or given to two hosts, is refused', async () => {
  expect(() => parseHostList('sdw1\nsdw4=-oProxy\n', 'hosts')).toThrow(/line 2.*"-oProxy"/);
  await expect(planRebalance(grouped(1), { addHosts: ['sdw4=a', 'sdw5=a'], targetDatadirs })).rejects.toThrow(
    'names a twice',
  );
});

test('a failover doubles a grouped host, and adds one to a spread one', async () => {
  const spread = await planRebalance(grouped(2), { mirrorMode: 'spread' });
  expect([...mostPrimariesAfterFailover(grouped(2)).values()]).toEqual([4, 4, 4]);
  expect([...mostPrimariesAfterFailover(applyStages(spread.before, spread.stages)).values()]).toEqual([3, 3, 3]);
});

test('WAL that an archiver or a staged copy holds back is budgeted on the primaries', () => {
  const before = grouped(1);
  const sizes = new Map([[DATA_DIRECTORY, new Map([0, 1, 2].map((content) => [content, 1000]))]]);
  const demand = (stage, wal) =>
    highestOf(peaksByStage({ before, stages: [stage] }, sizes, ({ host }) => host, wal)).get('sdw1') ?? 0;
  const shrink = { kind: 'tables', direction: 'shrink', segmentCount: 2 };
  expect(demand(shrink, { archived: true }) - demand(shrink)).toBe(500);
  const { mirror } = actingPairs(before).get(0);
  const move = {
    kind: 'moves',
    moves: [{ content: 0, dbid: mirror.dbid, from: mirror, to: { ...mirror, host: 'sdw4' } }],
  };
  expect([demand(move), demand(move, { staged: true })]).toEqual([0, 100]);
});

test('a table is flagged if one segment cannot get through its share within a window', () => {
  const tables = [
    { name: 'small', bytes: 1e12 },
    { name: 'large', bytes: 9e12 },
  ];
  expect(windowWarnings({ before: grouped(1), stages: [] }, tables, { seconds: 4 * 3600 })).toEqual([
    'At 125 MB/s, no window of 4:00:00 fits large. The largest needs 6:40:00, or 208 MB/s.',
  ]);
});

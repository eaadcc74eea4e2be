import { describe, expect, test } from '@jest/globals';
import { applyStages, movesOf } from '../../../lib/topology/model/plan.js';
import { segmentCount } from '../../../lib/topology/model/topology.js';
import { planRebalance } from '../../../lib/topology/planner.js';
import { totalsOf } from '../../../lib/topology/review/summary.js';
import { checkedPlan, cluster, edited, surveyOf } from './clusters.js';

const GROUPED = cluster('ab ab bc bc ca ca');
const SPREAD = cluster('ab ac bc ba ca cb');
const REPLACE_C = { removeHosts: ['c'], addHosts: ['d'] };
const kinds = (plan) => plan.stages.map(({ kind }) => kind);
const destinations = (plan) => movesOf(plan.stages).map(({ to }) => to);
const refusal = (pattern) => ({ name: 'Refusal', message: expect.stringMatching(pattern) });

describe('placement', () => {
  test.each([
    ['grouped', GROUPED],
    ['spread', SPREAD],
  ])('a %s cluster in shape keeps its strategy and gets an empty plan', async (mirrorMode, topology) => {
    expect(await checkedPlan(topology, {})).toMatchObject({ mirrorMode, stages: [], optimal: true });
  });

  test('a mirror becomes the primary where it lies, with no copy', async () => {
    expect(totalsOf(await checkedPlan(cluster('ab ab'), {}))).toMatchObject({ copies: 0, swaps: 1 });
  });

  test('among equals, the smallest contents are the ones copied', async () => {
    const plan = await checkedPlan(cluster('ab ab ba'), { addHosts: ['c'] }, surveyOf([900, 10, 10]));
    expect(totalsOf(plan).bytes).toBe(20);
  });

  test('a shrink comes first, and what it removes is never moved', async () => {
    const plan = await checkedPlan(GROUPED, { targetSegmentCount: 4, ...REPLACE_C });
    expect(kinds(plan).slice(0, 2)).toEqual(['tables', 'remove']);
    expect(movesOf(plan.stages).filter(({ content }) => content >= 4)).toEqual([]);
  });

  test('--expand gives each new host as many segments as the others have, primaries numbered first', async () => {
    const plan = await checkedPlan(GROUPED, { expand: true, addHosts: ['d', 'e'] });
    expect(kinds(plan)).toEqual(['add', 'tables']);
    expect(plan.stages[0].segments.map(({ dbid, content, role }) => `${dbid}:${role}${content}`).join(' ')).toBe(
      '14:p6 15:p7 16:p8 17:p9 18:m6 19:m7 20:m8 21:m9',
    );
  });

  test('--skip-rebalance changes the size only, and warns of the imbalance', async () => {
    const plan = await checkedPlan(GROUPED, { targetSegmentCount: 4, skipRebalance: true });
    expect(kinds(plan)).toEqual(['tables', 'remove']);
    expect(plan.warnings).toEqual([expect.stringContaining('unbalanced')]);
  });

  test.each([
    ['grouped', GROUPED],
    ['spread', SPREAD],
  ])('--skip-rebalance keeps a %s cluster so when it expands onto new hosts', async (_mode, topology) => {
    const plan = await checkedPlan(topology, { expand: true, addHosts: ['d', 'e', 'f'], skipRebalance: true });
    expect(plan.warnings).toEqual([]);
  });

  test('a standby coordinator is left alone, and its dbid counts as in use', async () => {
    const standby = { ...GROUPED[0], dbid: 40, role: 'm', preferredRole: 'm', host: 'b', address: 'b' };
    const plan = await checkedPlan([...GROUPED, standby], { ...REPLACE_C, targetSegmentCount: 9 });
    expect(applyStages(plan.before, plan.stages)).toContainEqual(standby);
    expect(plan.stages[0].segments[0].dbid).toBe(41);
  });

  test('segments that are down or out of role are planned by preferred role, with warnings', async () => {
    const failedOver = edited(edited(GROUPED, 2, { role: 'm', status: 'd' }), 8, { role: 'p' });
    expect(await checkedPlan(failedOver, {})).toMatchObject({
      stages: [],
      warnings: [expect.stringContaining('down (dbid 2)'), expect.stringContaining('preferred roles (dbid 2, 8)')],
    });
  });

  test.each([3, 5, 9])('a cluster without mirrors can go to %i segments', async (targetSegmentCount) => {
    const plan = await checkedPlan(cluster('a b c a b c'), { targetSegmentCount });
    expect(segmentCount(applyStages(plan.before, plan.stages))).toBe(targetSegmentCount);
    expect(plan).not.toHaveProperty('mirrorMode');
  });
});

describe('refusals', () => {
  test.each([
    [
      'spread on too few hosts',
      SPREAD,
      { removeHosts: ['c'] },
      /at least 3 hosts, --target-segment-count 2 .* grouped/,
    ],
    ['mirrors on one host', GROUPED, { targetHosts: ['a'] }, /need two hosts/],
    ['emptying a host without mirrors', cluster('a b c'), { removeHosts: ['c'] }, /c cannot be emptied.*gpaddmirrors/],
    ['balancing without mirrors', cluster('a a a b'), {}, /no mirrors.*gpaddmirrors/],
    ['emptying a host without moves', GROUPED, { removeHosts: ['c'], skipRebalance: true }, /cannot empty c/],
    ['a trade with no third host', cluster('ab ab'), { keepRoles: true }, /--inplace-swap-roles/],
    ['mirrors on only some contents', cluster('ab b'), {}, /content 1 has no mirror/],
    [
      'a template inside a segment',
      GROUPED,
      { targetSegmentCount: 9, targetDatadirs: ['/data/primary/gpseg0', '/m'] },
      /inside/,
    ],
  ])('%s is refused with a remedy', async (_name, topology, target, message) => {
    await expect(planRebalance(topology, target)).rejects.toMatchObject(refusal(message));
  });
});

describe('order', () => {
  test('mirrors move first, and primaries after one round of swaps', async () => {
    expect(kinds(await checkedPlan(cluster('ab ba'), { targetHosts: ['c', 'd'] }))).toEqual([
      'moves',
      'swaps',
      'moves',
    ]);
  });

  test('a pair on one host is separated by the first step', async () => {
    const plan = await checkedPlan(cluster('aa ab ab bb'), {});
    expect(plan.stages[0].moves.map(({ content }) => content)).toEqual([0, 3]);
  });

  test('--inplace-swap-roles lets a pair trade hosts by sharing one', async () => {
    const plan = await checkedPlan(cluster('ab ab'), { keepRoles: true, inplaceSwapRoles: true });
    expect(kinds(plan)).toEqual(['moves', 'swaps', 'moves', 'swaps']);
  });

  test('a pair trades hosts by way of a third where that is cheapest', async () => {
    const plan = await checkedPlan(cluster('ab ab ab ba cd cd dc dc'), { keepRoles: true, mirrorMode: 'grouped' });
    expect(totalsOf(plan).copies).toBe(3);
    expect(plan.optimal).toBe(true);
  });

  test('a move onto a full host waits for the move that makes room', async () => {
    const topology = cluster('ab bd ca');
    const target = { targetHosts: ['a', 'b', 'c'], keepRoles: true };
    expect(kinds(await checkedPlan(topology, target, surveyOf([100, 100, 100], { c: 110 })))).toEqual(['moves']);
    const crowded = cluster('ac ac bd bd ca cb');
    const plan = await checkedPlan(
      crowded,
      { ...target, mirrorMode: 'spread' },
      surveyOf(Array(6).fill(100), { c: 10 }),
    );
    expect(kinds(plan)).toEqual(['moves', 'moves']);
  });

  test('a copy needs its size and a tenth more', async () => {
    const planning = planRebalance(cluster('ab bd ca'), { removeHosts: ['d'] }, surveyOf([100, 100, 100], { c: 109 }));
    await expect(planning).rejects.toMatchObject(refusal(/c needs 110 B .* content 1.* 109 B free/));
  });

  test('a shrink needs room for the departing rows, and its moves copy the grown size', async () => {
    const target = { targetSegmentCount: 3 };
    const sizes = Array(6).fill(100);
    await expect(planRebalance(GROUPED, target, surveyOf(sizes, { a: 200 }))).rejects.toMatchObject(
      refusal(/a needs 220 B/),
    );
    expect(movesOf((await checkedPlan(GROUPED, target, surveyOf(sizes))).stages)[0].bytes).toBe(200);
  });
});

describe('ports, addresses and directories', () => {
  const oneMove = cluster('ab bd ca');
  const destinationIn = async (topology, target = {}, survey = {}) =>
    destinations(await checkedPlan(topology, { removeHosts: ['d'], ...target }, survey))[0];

  test('a moved segment keeps its port, and gets a directory like those of its role', async () => {
    expect(await destinationIn(oneMove)).toEqual({
      host: 'c',
      address: 'c',
      port: 7001,
      datadir: '/data/mirror/gpseg1',
    });
  });

  test('a busy port, or the coordinator’s, is given up', async () => {
    expect((await destinationIn(oneMove, {}, { busyPortsByHost: new Map([['c', [7000, 7001]]]) })).port).toBe(7002);
    expect((await destinationIn(edited(oneMove, 6, { port: 5432 }))).port).not.toBe(5432);
  });

  test('a host is reached by the address its segments use', async () => {
    expect(await destinationIn(edited(oneMove, 4, { address: 'c-1' }))).toMatchObject({ host: 'c', address: 'c-1' });
  });

  test.each([
    ['/m/{hostname}/seg{content}', '/m/c/seg1'],
    ['/m/', '/m/gpseg1'],
  ])('the template %s gives %s', async (template, datadir) => {
    expect((await destinationIn(oneMove, { targetDatadirs: ['/p', template] })).datadir).toBe(datadir);
  });

  test('a host name within the directories is carried over to a new host', async () => {
    const topology = GROUPED.map((segment) => ({ ...segment, datadir: `/hosts/${segment.host}${segment.datadir}` }));
    for (const { datadir } of destinations(await checkedPlan(topology, REPLACE_C)))
      expect(datadir).toMatch(/^\/hosts\/d\//);
  });

  test('a copy that is to be a primary goes among the primaries', async () => {
    const plan = await checkedPlan(GROUPED, { ...REPLACE_C, keepRoles: true });
    for (const { preferredRole, datadir } of applyStages(plan.before, plan.stages).slice(1)) {
      expect(datadir).toContain(preferredRole === 'p' ? '/primary/' : '/mirror/');
    }
  });

  test('a directory that is taken gets a suffix', async () => {
    const topology = edited(oneMove, 4, { datadir: '/m/gpseg1' });
    expect((await destinationIn(topology, { targetDatadirs: ['/p', '/m'] })).datadir).toBe('/m/gpseg1_2');
  });
});

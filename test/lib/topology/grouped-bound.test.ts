import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { range } from '../../../lib/base/collections.js';
import { groupedBoundOf } from '../../../lib/topology/placement/grouped-bound.js';
import { totalsOf } from '../../../lib/topology/review/summary.js';
import { anyPairs, checkedPlan, cluster } from './clusters.js';

// Looking up a global is slow inside Jest's sandbox, and the brute force does it millions of times.
const { min, floor, ceil } = Math;

const problemOf = (pairs, hostCount, keepRoles, count = pairs.length) => ({
  hostCount,
  contents: range(count).map((content) => ({ on: pairs[content], bytes: 0 })),
  racks: range(2 * hostCount),
  shares: range(hostCount).map(() => [floor(count / hostCount), ceil(count / hostCount)]),
  mode: count > hostCount ? 'grouped' : 'spread',
  keepRoles,
  trade: 'inplace',
});

const ring = (hosts, perHost) =>
  range(hosts * perHost).map((content) => [floor(content / perHost), (floor(content / perHost) + 1) % hosts]);

/** Every way to give each host another host for its mirrors, and no two the same. */
function partnerings(hostCount, chosen = []) {
  if (chosen.length === hostCount) return [chosen];
  return range(hostCount)
    .filter((host) => host !== chosen.length && !chosen.includes(host))
    .flatMap((host) => partnerings(hostCount, [...chosen, host]));
}

function copiesTo(primary, mirror, on, keepRoles) {
  if (!on) return 0;
  if (keepRoles) return Number(on[0] !== primary) + Number(on[1] !== mirror);
  return Number(!on.includes(primary)) + Number(!on.includes(mirror));
}

/** The fewest copies over every partnering and every balanced way to deal the contents to its pairs. */
function bruteForce({ contents, hostCount, keepRoles }) {
  const [least, most] = [floor(contents.length / hostCount), ceil(contents.length / hostCount)];
  // A state's digits count the primaries dealt to each host so far.
  const units = range(hostCount).map((host) => (most + 1) ** host);
  const states = range((most + 1) ** hostCount)
    .map((index) => {
      const counts = units.map((unit) => floor(index / unit) % (most + 1));
      return { index, counts, dealt: counts.reduce((a, b) => a + b) };
    })
    .filter(({ dealt }) => dealt <= contents.length);
  let best = Infinity;
  for (const partners of partnerings(hostCount)) {
    const costs = contents.map(({ on }) => partners.map((mirror, host) => copiesTo(host, mirror, on, keepRoles)));
    const fewest = new Int32Array((most + 1) ** hostCount).fill(2 * contents.length);
    fewest[0] = 0;
    for (const { index, counts, dealt } of states) {
      if (dealt === contents.length) {
        if (min(...counts) >= least) best = min(best, fewest[index]);
        continue;
      }
      for (let host = 0; host < hostCount; host++) {
        const next = index + units[host];
        if (counts[host] < most) fewest[next] = min(fewest[next], fewest[index] + costs[dealt][host]);
      }
    }
  }
  return best;
}

/** The most contents on each host that brute force handles quickly, by the number of hosts. */
const MOST_PER_HOST = { 2: 12, 3: 10, 4: 7, 5: 4, 6: 3 };

/** Runs of contents along a ring, or on any two hosts or one. Hosts from `hostCount` up are leaving. */
const smallProblems = fc.constantFrom(2, 3, 4, 4, 5, 5, 6).chain((hostCount) => {
  const perHost = MOST_PER_HOST[hostCount];
  const host = fc.nat(hostCount + 1);
  const length = fc.integer({ min: 1, max: perHost + 2 });
  const rings = fc
    .tuple(fc.shuffledSubarray(range(hostCount + 2), { minLength: 2 }), length)
    .map(([names, each]) => ring(names.length, each).map((pair) => pair.map((at) => names[at])));
  const runs = fc
    .array(fc.tuple(host, host, length), { maxLength: 6 })
    .map((all) => all.flatMap(([primary, mirror, each]) => range(each).map(() => [primary, mirror])));
  return fc
    .tuple(
      fc.oneof(
        rings,
        runs,
        fc.tuple(runs, rings).map((parts) => parts.flat()),
      ),
      fc.boolean(),
      fc.oneof(fc.constant(0), fc.integer({ min: -5, max: 5 })),
    )
    .map(([pairs, keepRoles, resize]) => {
      const count = min(Math.max(pairs.length + resize, hostCount + 1), hostCount * perHost);
      return problemOf(pairs, hostCount, keepRoles, count);
    });
});

test('the grouped bound never exceeds the fewest copies, and mostly equals them', async () => {
  const numRuns = 400;
  let met = 0;
  await fc.assert(
    fc.asyncProperty(smallProblems, async (problem) => {
      const [bound, fewest] = [await groupedBoundOf(problem), bruteForce(problem)];
      expect(bound).toBeLessThanOrEqual(fewest);
      if (bound === fewest) met++;
    }),
    { seed: 3, numRuns },
  );
  expect(met).toBeGreaterThan(0.8 * numRuns);
});

test('the grouped bound claims nothing for spread', async () => {
  expect(await groupedBoundOf({ ...problemOf(ring(5, 3), 6, false), mode: 'spread' })).toBe(0);
});

test.each([
  ['gains one host', { addHosts: ['new'] }],
  ['gains one host and keeps its roles', { addHosts: ['new'], keepRoles: true }],
  ['loses scattered hosts', { removeHosts: ['h0', 'h4', 'h8', 'h12'] }],
])('a grouped cluster too large for branching is proven optimal when it %s', async (_, target) => {
  const plan = await checkedPlan(cluster(ring(38, 12).map((pair) => pair.map((host) => `h${host}`))), target);
  expect(plan.lowerBound).toBe(totalsOf(plan).copies);
});

test('with racks too, it is never above the copies of a plan', async () => {
  const HOSTS = [...'abcdef'];
  const anyRacks = fc.shuffledSubarray([0, 0, 0, 1, 1, 1, 2, 2, 3], { minLength: 6, maxLength: 6 });
  await fc.assert(
    fc.asyncProperty(anyPairs(HOSTS, 10, 22), anyRacks, fc.boolean(), async (pairs, racks, keepRoles) => {
      const hostsInfo = HOSTS.map((host, at) => ({ host, rack: String(racks[at]) }));
      const plan = await checkedPlan(cluster(pairs), {
        targetHosts: HOSTS,
        mirrorMode: 'grouped',
        hostsInfo,
        keepRoles,
      });
      const slots = pairs.map((pair) => pair.map((host) => HOSTS.indexOf(host)));
      expect(await groupedBoundOf({ ...problemOf(slots, 6, keepRoles), racks })).toBeLessThanOrEqual(
        totalsOf(plan).copies,
      );
    }),
    { seed: 7, numRuns: 40 },
  );
});

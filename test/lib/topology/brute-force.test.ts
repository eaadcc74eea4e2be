import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { distanceFrom, isBalanced } from '../../../lib/topology/model/layout.js';
import { totalsOf } from '../../../lib/topology/review/summary.js';
import { anyPairs, checkedPlan, cluster, surveyOf } from './clusters.js';

const lexically = (a, b) => a.map((value, index) => value - b[index]).find(Boolean) ?? 0;

/**
 * The least [copies, swaps] that bring a pair to each pair of hosts, found by trying every move and swap.
 * A copy is its host, with the role that it must end in if it has not moved and roles are kept.
 */
function cheapestWays([primary, mirror], hosts, { keepRoles, inplaceSwapRoles }) {
  const ways = new Map();
  const seen = new Set();
  const queue = [{ p: [primary, 'p'], m: [mirror, 'm'], cost: [0, 0] }];
  while (queue.length > 0) {
    const { p, m, cost } = queue.sort((a, b) => lexically(b.cost, a.cost)).pop();
    if (seen.has(`${p}/${m}`)) continue;
    seen.add(`${p}/${m}`);
    const rolesFit = !keepRoles || (p[1] !== 'm' && m[1] !== 'p');
    if (rolesFit && !ways.has(p[0] + m[0])) ways.set(p[0] + m[0], cost);
    queue.push({ p: m, m: p, cost: [cost[0], cost[1] + 1] });
    for (const host of hosts) {
      // Coming back to a host in the other role takes a copy like any other move.
      if (host !== m[0] && (host !== p[0] || inplaceSwapRoles))
        queue.push({ p, m: [host], cost: [cost[0] + 1, cost[1]] });
    }
  }
  return ways;
}

/** The least [copies, swaps, bytes] over every layout that meets the target. */
function bruteForce(pairs, sizes, target) {
  const { targetHosts: hosts, mirrorMode, targetSegmentCount: count = pairs.length } = target;
  const ways = pairs.map((pair) => cheapestWays(pair, new Set([...hosts, ...pairs.flat()]), target));
  const slots = hosts.flatMap((primary) =>
    hosts.filter((host) => host !== primary).map((mirror) => ({ primary, mirror })),
  );
  const most = Math.ceil(count / hosts.length);
  let best = [Infinity, 0, 0];
  const extend = (layout, cost) => {
    if (lexically(cost, best) >= 0 || distanceFrom(mirrorMode, layout) > 0) return;
    if (layout.length === count) {
      if (isBalanced(layout, hosts)) best = cost;
      return;
    }
    for (const slot of slots) {
      if (['primary', 'mirror'].some((role) => layout.filter((pair) => pair[role] === slot[role]).length === most))
        continue;
      const [copies, swaps] = ways[layout.length]?.get(slot.primary + slot.mirror) ?? [0, 0];
      extend([...layout, slot], [cost[0] + copies, cost[1] + swaps, cost[2] + copies * sizes[layout.length]]);
    }
  };
  extend([], [0, 0, 0]);
  return best;
}

const tinyCases = fc.record({
  pairs: anyPairs([...'abcd'], 1, 6),
  sizes: fc.array(fc.integer({ min: 1, max: 50 }), { minLength: 6, maxLength: 6 }),
  targetHosts: fc.subarray([...'abcde'], { minLength: 3, maxLength: 4 }),
  mirrorMode: fc.constantFrom('grouped', 'spread'),
});

test('no layout has fewer copies, then swaps, then bytes', async () => {
  await fc.assert(
    fc.asyncProperty(tinyCases, async ({ pairs, sizes, ...target }) => {
      const { copies, swaps, bytes } = totalsOf(await checkedPlan(cluster(pairs), target, surveyOf(sizes)));
      expect([copies, swaps, bytes]).toEqual(bruteForce(pairs, sizes, target));
    }),
    { seed: 1, numRuns: 100 },
  );
});

test('no layout has fewer copies when roles are kept or the size changes', async () => {
  const options = fc.record({
    keepRoles: fc.boolean(),
    inplaceSwapRoles: fc.boolean(),
    targetSegmentCount: fc.option(fc.integer({ min: 1, max: 6 }), { nil: undefined, freq: 2 }),
  });
  await fc.assert(
    fc.asyncProperty(tinyCases, options, async ({ pairs, sizes, ...shape }, flags) => {
      const target = { ...shape, ...flags };
      const plan = await checkedPlan(cluster(pairs), target);
      expect(totalsOf(plan).copies).toBe(bruteForce(pairs, sizes, target)[0]);
      expect(plan.optimal).toBe(true);
    }),
    { seed: 2, numRuns: 100 },
  );
});

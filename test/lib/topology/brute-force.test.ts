import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { distanceFrom } from '../../../lib/topology/model/layout.js';
import { totalsOf } from '../../../lib/topology/review/summary.js';
import { anyPairs, checkedPlan, cluster, rackSharingMoves, surveyOf } from './clusters.js';

const ROLES = ['primary', 'mirror'];
const lexically = (a, b) => a.map((value, index) => value - b[index]).find(Boolean) ?? 0;

const lineOf = ({ hostsInfo }, host) => ({ rack: host, weight: 1, ...hostsInfo?.find((line) => line.host === host) });

/**
 * The least [copies, swaps] that bring a pair to each pair of hosts, found by trying every move and swap.
 * A copy is its host, with the role that it must end in if it has not moved and roles are kept.
 */
function cheapestWays([primary, mirror], hosts, target) {
  const { keepRoles, inplaceSwapRoles } = target;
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
      if (host !== m[0] && (lineOf(target, host).rack !== lineOf(target, p[0]).rack || inplaceSwapRoles))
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
    hosts
      .filter((host) => lineOf(target, host).rack !== lineOf(target, primary).rack)
      .map((mirror) => ({ primary, mirror })),
  );
  const total = hosts.reduce((weight, host) => weight + lineOf(target, host).weight, 0);
  const shares = new Map(hosts.map((host) => [host, (count * lineOf(target, host).weight) / total]));
  const copiesOn = (layout, host, role) => layout.filter((pair) => pair[role] === host).length;
  let best = [Infinity, 0, 0];
  const extend = (layout, cost) => {
    if (lexically(cost, best) >= 0 || distanceFrom(mirrorMode, layout) > 0) return;
    if (layout.length === count) {
      if (hosts.every((host) => ROLES.every((role) => copiesOn(layout, host, role) > shares.get(host) - 1)))
        best = cost;
      return;
    }
    for (const slot of slots) {
      if (ROLES.some((role) => copiesOn(layout, slot[role], role) >= shares.get(slot[role]))) continue;
      const way = ways[layout.length];
      const [copies, swaps] = way ? (way.get(slot.primary + slot.mirror) ?? [Infinity, 0]) : [0, 0];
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

const hardware = fc.tuple(
  ...[...'abcde'].map((host) =>
    fc.record({ host: fc.constant(host), rack: fc.constantFrom(...'1234'), weight: fc.constantFrom(1, 1, 2) }),
  ),
);

test.each([false, true])(
  'with racks and weights, no safe way has fewer copies, and a refusal means that no layout exists (roles kept: %s)',
  async (keepRoles) => {
    let planned = 0;
    await fc.assert(
      fc.asyncProperty(tinyCases, hardware, async ({ pairs, sizes, ...shape }, hostsInfo) => {
        const target = { ...shape, hostsInfo, keepRoles, targetDatadirs: ['/a/p', '/a/m', '/b/p', '/b/m'] };
        const [fewest] = bruteForce(pairs, sizes, target);
        const plan = await checkedPlan(cluster(pairs), target).catch((error) => {
          if (error.name !== 'Refusal') throw error;
          // Grouped mirroring is refused a host whose share is less than one segment.
          if (!/less than one segment/.test(error.message)) expect(fewest).toBe(Infinity);
        });
        if (!plan) return;
        planned++;
        expect(plan.lowerBound).toBeLessThanOrEqual(fewest);
        if (!keepRoles) expect([plan.optimal, rackSharingMoves(plan)]).toEqual([true, []]);
        if (rackSharingMoves(plan).length > 0) expect(plan.warnings.join()).toContain('in one rack for a while');
        else if (plan.optimal) expect(totalsOf(plan).copies).toBe(fewest);
      }),
      { seed: 3, numRuns: 150 },
    );
    expect(planned).toBeGreaterThan(40);
  },
);

import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { Refusal } from '../../../lib/base/errors.js';
import { formatPlanFile, parsePlanFile } from '../../../lib/topology/files/plan-file.js';
import { applyStages } from '../../../lib/topology/model/plan.js';
import { planRebalance } from '../../../lib/topology/planner.js';
import { totalsOf } from '../../../lib/topology/review/summary.js';
import { anyPairs, checkedPlan, cluster, surveyOf } from './clusters.js';

/** Requests whose spread form is always possible. */
const requests = (hosts, minHosts, maxSegments) =>
  fc.record({
    pairs: anyPairs([...hosts].slice(0, -2), 1, maxSegments),
    target: fc.record(
      {
        targetHosts: fc.subarray([...hosts], { minLength: minHosts }),
        targetSegmentCount: fc.integer({ min: 1, max: maxSegments }),
        mirrorMode: fc.constantFrom('grouped', 'spread'),
        targetDatadirs: fc.constantFrom(
          ['/data/primary', '/data/mirror'],
          ['/d/{hostname}/s{content}', '/d/{hostname}/s{content}'],
        ),
        keepRoles: fc.boolean(),
        inplaceSwapRoles: fc.boolean(),
      },
      { requiredKeys: ['targetHosts'] },
    ),
  });
const small = requests('abcdefg', 5, 20);

test.each([
  ['a few hosts', small, 60],
  ['many hosts', requests('abcdefghijklmnop', 13, 60), 20],
])('a plan for %s is safe, meets its target, and leaves nothing for a second run', async (_name, cases, numRuns) => {
  await fc.assert(
    fc.asyncProperty(cases, async ({ pairs, target }) => {
      const plan = await checkedPlan(cluster(pairs), target);
      expect(totalsOf(plan).rounds).toBeLessThanOrEqual(2);
      expect(parsePlanFile(formatPlanFile(plan), 'plan.json')).toEqual(plan);
      const again = await planRebalance(applyStages(plan.before, plan.stages), target);
      expect(again.stages).toEqual([]);
    }),
    { seed: 3, numRuns },
  );
});

test('the order of rows and of hosts makes no difference', async () => {
  await fc.assert(
    fc.asyncProperty(small, async ({ pairs, target }) => {
      const reversed = { ...target, targetHosts: target.targetHosts.toReversed() };
      const plan = await planRebalance(cluster(pairs), target);
      expect((await planRebalance(cluster(pairs).reverse(), reversed)).stages).toEqual(plan.stages);
    }),
    { seed: 4, numRuns: 15 },
  );
});

test('tight disks give a plan that fits them or a refusal about space', async () => {
  const amounts = (length, max) => fc.array(fc.integer({ min: 20, max }), { minLength: length, maxLength: length });
  let planned = 0;
  await fc.assert(
    fc.asyncProperty(small, amounts(20, 60), amounts(7, 600), async ({ pairs, target }, sizes, free) => {
      const survey = surveyOf(
        sizes.slice(0, pairs.length),
        Object.fromEntries(free.map((bytes, index) => ['abcdefg'[index], bytes])),
      );
      try {
        await checkedPlan(cluster(pairs), target, survey);
        planned++;
      } catch (error) {
        if (!(error instanceof Refusal && error.message.includes('disk space'))) throw error;
      }
    }),
    { seed: 5, numRuns: 50 },
  );
  expect(planned).toBeGreaterThan(5);
});

import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { aliasFaults } from '../../../lib/topology/model/aliases.js';
import { applyStages } from '../../../lib/topology/model/plan.js';
import { dataSegments } from '../../../lib/topology/model/topology.js';
import { planRebalance } from '../../../lib/topology/planner.js';
import { violationsOf } from '../../../lib/topology/review/verify.js';
import { layoutOf } from '../../../sandbox/layout.js';

const TIDY = layoutOf([
  ['sdw1', 2, 6000, 'sdw2', 6, 7000],
  ['sdw1', 3, 6001, 'sdw2', 7, 7001],
  ['sdw2', 4, 6000, 'sdw1', 8, 7000],
  ['sdw2', 5, 6001, 'sdw1', 9, 7001],
]).map((row) => (row.content < 0 ? row : { ...row, address: `${row.host}-1` }));

const SPELLINGS = [({ host }) => host, ({ address }) => address, ({ address }) => address.toUpperCase()];

test("a machine is one host, whichever of its names its mirrors' rows have", () =>
  fc.assert(
    fc.asyncProperty(
      fc.array(fc.constantFrom(...SPELLINGS), { minLength: 4, maxLength: 4 }),
      fc.constantFrom(2, 4, 6, 8),
      async (spellings, targetSegmentCount) => {
        const topology = TIDY.map((row) => (row.role === 'm' ? { ...row, host: spellings[row.content](row) } : row));
        const plan = await planRebalance(topology, { targetSegmentCount });
        const tidy = await planRebalance(TIDY, { targetSegmentCount });
        expect(plan.stages).toEqual(tidy.stages);
        expect(violationsOf(plan)).toEqual([]);
        const sockets = dataSegments(applyStages(plan.before, plan.stages)).map(
          ({ address, port }) => `${address}:${port}`,
        );
        expect(new Set(sockets).size).toBe(2 * targetSegmentCount);
        expect(plan.warnings).toEqual([...aliasFaults(topology), ...tidy.warnings]);
      },
    ),
    { seed: 1, numRuns: 20 },
  ));

test('the warning names the hostname to keep', () => {
  expect(aliasFaults(TIDY)).toEqual([]);
  expect(aliasFaults(TIDY.map((row) => (row.dbid === 6 ? { ...row, host: 'sdw2-1' } : row)))).toEqual([
    'sdw2, sdw2-1 are one machine. Set their hostname in gp_segment_configuration to sdw2 before a run.',
  ]);
});

test("a new host with another machine's address is refused", async () => {
  const target = { addHosts: ['sdw3=sdw1-1'], targetDatadirs: ['/data/primary', '/data/mirror'] };
  await expect(planRebalance(TIDY, target)).rejects.toThrow('sdw3 and sdw1 are one machine');
});

import { existsSync, readFileSync } from 'node:fs';
import { describe, expect, test } from '@jest/globals';
import { parseTopology } from '../../../lib/topology/files/topology-file.js';
import { movesOf } from '../../../lib/topology/model/plan.js';
import { checkedPlan } from './clusters.js';

const folder = new URL('../../../../shared/topologies/', import.meta.url);
const read = (name) => readFileSync(new URL(name, folder), 'utf8');

if (existsSync(folder)) {
  const cases = JSON.parse(read('cases.json')).map((item) => ({ ...item, hosts: item.targetHosts.split(',').length }));
  describe.each(cases)('$topology, $mirrorMode on $hosts hosts', (item) => {
    test.each([
      ['takes the fewest copies', false, item.fewest],
      ['takes the fewest copies that keep roles', true, item.fewestKeepingRoles],
    ])('%s', async (_name, keepRoles, fewest) => {
      const { mirrorMode, targetSegmentCount } = item;
      const target = { mirrorMode, targetSegmentCount, targetHosts: item.targetHosts.split(','), keepRoles };
      const plan = await checkedPlan(parseTopology(read(item.topology), item.topology), target);
      expect(movesOf(plan.stages)).toHaveLength(fewest);
      expect(plan.optimal).toBe(true);
    });
  });
} else {
  test.skip('the shared cases are skipped, because ../shared/topologies is absent', () => {});
}

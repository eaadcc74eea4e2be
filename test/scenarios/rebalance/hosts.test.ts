import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { segmentCount } from '../../../lib/topology/model/topology.js';
import {
  currentLayout,
  expectBalanced,
  expectCatalogClean,
  expectRunsToPlan,
  expectWhole,
} from '../../support/checks.js';
import { DATADIRS, openRig } from '../../support/rig.js';

let rig;

beforeAll(async () => {
  rig = await openRig();
  await rig.createTable('orders', 20_000);
});

afterAll(() => rig.sql('DROP TABLE orders').finally(rig.close));

async function expectShape(target, count, hosts) {
  await expectRunsToPlan(rig, ['orders'], [...target, '--mirror-mode', 'grouped', ...DATADIRS]);
  expect(segmentCount(await rig.topology())).toBe(count);
  await expectBalanced(rig, hosts, 'grouped');
}

test('a host is added, and takes its share of the segments', () =>
  expectShape(['--add-hosts', 'sdw4'], 6, ['sdw1', 'sdw2', 'sdw3', 'sdw4']));

test('a host is emptied', () => expectShape(['--remove-hosts', 'sdw4'], 6, ['sdw1', 'sdw2', 'sdw3']));

test('a host is replaced, and a rollback after the run brings back the old layout', async () => {
  const [layout, checksum] = [await currentLayout(rig), await rig.checksum('orders')];
  await expectShape(['--target-hosts', 'sdw1,sdw2,sdw5'], 6, ['sdw1', 'sdw2', 'sdw5']);
  expect(await rig.complete('--rollback', '--move-method', 'staged')).toMatchObject({ outcome: 'rolledBack' });
  expect(await currentLayout(rig)).toEqual(layout);
  expect(await rig.checksum('orders')).toBe(checksum);
  await expectWhole(rig);
  expect(await rig.rebalance('--rollback')).toMatchObject({
    exitCode: 2,
    stderr: expect.stringContaining('rolled back already'),
  });
});

test('a host is added with as many new segments as the others have', () =>
  expectShape(['--add-hosts', 'sdw4', '--expand'], 8, ['sdw1', 'sdw2', 'sdw3', 'sdw4']));

test('a host is removed together with segments', async () => {
  await expectShape(['--remove-hosts', 'sdw4', '--target-segment-count', '6'], 6, ['sdw1', 'sdw2', 'sdw3']);
  await expectCatalogClean(rig);
});

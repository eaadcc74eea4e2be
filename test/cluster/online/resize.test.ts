// A shrink, an expand, and a rollback from the middle of each, under a workload that never pauses.
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { openRig } from '../../support/rig.js';
import { EXPAND, LONGEST_TEST_MS, SHRINK, openBusyWarehouse } from '../support/busy-resizes.js';

const DATABASE = 'ggflow_test_online_resize';
let rig, warehouse;

beforeAll(async () => {
  rig = await openRig();
  warehouse = await openBusyWarehouse(rig, DATABASE);
});
afterAll(() => rig.sql(`DROP DATABASE ${DATABASE}`).finally(rig.close));

const complete = async (target) => expect(await rig.complete(...target)).toMatchObject({ outcome: 'done' });

/** DDL fails under the catalog lock, and a session that has had a temp table cannot follow a change of size. */
const EXPECTED = [
  /^(REFRESH|a temp table|an exchange): (gpexpand in progress|cluster is expane?ded)/,
  /^a temp table: /,
  // Greengage 6 ends a statement if a reload of its settings, as for ORCA, comes between two messages of it.
  /^a prepared lookup: portal "" does not exist/,
  // The table was created just as the size changed.
  /^an exchange: .*distribution policy/,
];

test.each([
  ['a shrink that is rolled back', 6, () => warehouse.rollBackFromTheMiddle(SHRINK, 4)],
  ['a shrink', 4, () => complete(SHRINK)],
  ['an expand that is rolled back', 4, () => warehouse.rollBackFromTheMiddle(EXPAND, 6)],
  ['an expand', 6, () => complete(EXPAND)],
])(
  '%s misleads nobody, loses nothing, and fails no report or write',
  async (_, segments, resize) => {
    const { errors, completed } = await warehouse.underWorkload(segments, resize);
    expect(errors.filter((error) => !EXPECTED.some((pattern) => pattern.test(error)))).toEqual([]);
    expect(errors.filter((error) => /distribution policy/.test(error)).length).toBeLessThan(
      completed['an exchange'] / 5,
    );
  },
  LONGEST_TEST_MS,
);

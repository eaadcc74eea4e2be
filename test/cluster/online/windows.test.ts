// A table of 300 partitions, and windows that are each too short for it.
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { queryValue } from '../../../lib/postgres/session.js';
import { segmentCount } from '../../../lib/topology/model/topology.js';
import { expectCatalogClean } from '../../support/checks.js';
import { openRig } from '../../support/rig.js';
import { EXPAND, SHRINK } from '../support/busy-resizes.js';
import { contentsOf, policyOf } from '../support/online.js';

const DATABASE = 'ggflow_test_online_windows';
const LEAVES = 300;
const WINDOW = '0:0:15';
/** An expand does not begin to set up its segments with under 30 s left. */
const SET_UP_WINDOW = '0:0:50';
/** So that no machine can do it in one window. */
const LEAST_SECONDS = 60;
let rig, user, contents, rate;

beforeAll(async () => {
  rig = await openRig();
  await rig.sql(`CREATE DATABASE ${DATABASE}`);
  user = await rig.connect({ database: DATABASE });
  await user.execute(
    `CREATE TABLE facts (id int, day int) DISTRIBUTED BY (id) PARTITION BY RANGE (day) (START (0) END (${LEAVES}) EVERY (1));
     INSERT INTO facts SELECT id, id % ${LEAVES} FROM generate_series(1, ${LEAVES * 100}) id`,
  );
  contents = await contentsOf(user, 'facts');
  rate = (await queryValue(user, `SELECT 6 * ${LEAVES} * current_setting('block_size')::int`)) / LEAST_SECONDS / 1e6;
});
afterAll(async () => {
  await user.close();
  await rig.sql(`DROP DATABASE ${DATABASE}`).finally(rig.close);
});

/** Returns how many leaves had `moved` after each window that was too short. */
async function inWindows(target, segments, moved) {
  const counts = [];
  for (let command = target; ; command = []) {
    const window = segmentCount(await rig.topology()) < segments ? SET_UP_WINDOW : WINDOW;
    const flags = ['--duration', window, '--max-table-rate', String(rate), '--no-progress'];
    const { exitCode, stderr } = await rig.rebalance(...command, ...flags);
    expect(await contentsOf(user, 'facts')).toBe(contents);
    if (exitCode === 0) return counts;
    expect({ exitCode, stderr, windows: counts.length }).toMatchObject({
      exitCode: 3,
      windows: Math.min(counts.length, 40),
    });
    counts.push(
      await queryValue(user, `SELECT count(*)::int FROM (SELECT day FROM facts GROUP BY 1 HAVING ${moved}) leaves`),
    );
    const [row] = await rig.sql(
      `SELECT bytes, moved_bytes FROM ggrebalance.relation JOIN ggrebalance.ggflow_lease USING (plan_id) WHERE name = 'public.facts'`,
    );
    // A leaf that was moved again would count twice. The one that the window cut short may have committed uncounted.
    if (row) expect(Math.abs((row.moved_bytes / row.bytes) * LEAVES - counts.at(-1))).toBeLessThan(1.5);
  }
}

test.each([
  ['a shrink', SHRINK, 4, 'max(gp_segment_id) < 4'],
  ['an expand', EXPAND, 6, 'max(gp_segment_id) >= 4'],
])('%s keeps the leaves of each window, and finishes', async (_, target, segments, moved) => {
  const counts = await inWindows(target, segments, moved);
  expect(counts).toEqual(counts.toSorted((a, b) => a - b));
  expect(new Set(counts.filter((count) => count > 0 && count < LEAVES)).size).toBeGreaterThan(1);
  for (const name of ['facts', `facts_1_prt_${LEAVES}`]) {
    expect(await policyOf(user, name)).toBe(`DISTRIBUTED BY (id) on ${segments}`);
  }
  for (const id of [1, 2, 3, 4, 5, 6, 7, 8, 29_999, 30_000]) {
    expect(await user.query(`SELECT id FROM facts WHERE id = ${id} AND day = ${id % LEAVES}`)).toEqual([{ id }]);
  }
  await expectCatalogClean(rig, DATABASE);
});

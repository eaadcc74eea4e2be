import { expect, test } from '@jest/globals';
import { reclaimSpace } from '../../../lib/greengage/online/reclaim.js';
import { queryValue } from '../../../lib/postgres/session.js';
import { busyWith, contentsOf, count, expectPlaced, openWarehouse } from '../support/online.js';

const { user, mover, connect, create } = await openWarehouse('ggflow_test_online_space');
const MANY = 200_000;

test.each([
  ['keyed', 'keyed'],
  ['random', 'random'],
  ['pair', 'pair'],
  ['tree', 'tree_1_prt_1'],
])('an expand of %s gives the space back, and an older snapshot reads all of it meanwhile', async (shape, leaf) => {
  const name = await create(shape);
  await user.execute(`TRUNCATE ${name}`);
  await mover.finish([name], 4);
  await user.execute(`INSERT INTO ${name} SELECT id, 0, id FROM generate_series(1, ${MANY}) id`);
  const oid = await queryValue(user, `SELECT '${name}'::regclass::oid`);
  async function largest() {
    const sizes = await user.query(`SELECT pg_relation_size('${leaf}')::float8 AS bytes FROM gp_dist_random('gp_id')`);
    return Math.max(...sizes.map((size) => size.bytes));
  }
  const [bytes, contents] = [await largest(), await contentsOf(user, name)];
  await mover.finish([name], 6);

  const report = await connect('BEGIN', `DECLARE rows CURSOR FOR SELECT count(*)::int FROM ${name}`);
  expect(await reclaimSpace(mover.job(6), oid)).toEqual(busyWith('a snapshot'));
  expect([await queryValue(report, 'FETCH rows'), await count(user, name)]).toEqual([MANY, MANY]);
  await report.execute('COMMIT');
  expect(await reclaimSpace(mover.job(6), oid)).toEqual({ state: 'done' });

  expect((await largest()) / bytes).toBeLessThan(0.73);
  expect(await contentsOf(user, name)).toBe(contents);
  if (shape !== 'random') await expectPlaced(user, name);
});

// Relations that have no ordinary key, or take no INSERT.
import { describe, expect, test } from '@jest/globals';
import { dropTransitSchema } from '../../../lib/greengage/online/clean-up.js';
import { queryValue } from '../../../lib/postgres/session.js';
import { SERVER } from '../../support/server.js';
import { createEveryKind, expectLookupsWork, fingerprint } from '../support/every-kind.js';
import { expectCatalogClean, expandTo, shrinkTo } from '../support/fixture.js';
import {
  ROWS,
  busyWith,
  contentsOf,
  count,
  expectPlaced,
  openWarehouse,
  policyOf,
  rowsBySegment,
} from '../support/online.js';

const DATABASE = 'ggflow_test_online_kinds';
const { cluster, user, mover, connect, create, holdSnapshot } = await openWarehouse(DATABASE);
const addRows = (name) => user.execute(`INSERT INTO ${name} SELECT id, id % 3, 0 FROM generate_series(1001, 1100) id`);

test('every kind of relation shrinks and expands, and is the same afterwards', async () => {
  await createEveryKind(user);
  const before = await fingerprint(user);
  const { isPartition, isExternal } = SERVER.dialect.relations;
  const names = await queryValue<string[]>(
    mover.coordinator,
    `SELECT array_agg(c.oid::regclass::text) FROM pg_class c JOIN gp_distribution_policy ON localoid = c.oid
      WHERE NOT (${isPartition}) AND NOT (${isExternal}) AND relname <> 'no_columns'`,
  );
  const pending = async (resize) =>
    (await cluster.tables.pending(cluster, mover.session, resize)).map(({ name }) => name);

  await mover.finish(names, 4);
  expect((await pending(shrinkTo(4))).toSorted()).toEqual(['kinds.no_columns', 'kinds.writable']);
  expect(await fingerprint(user)).toEqual(before);
  await expectLookupsWork(user, 3);

  await mover.finish(names, 6);
  expect(await pending(expandTo(6))).toEqual([]);
  expect(await fingerprint(user)).toEqual(before);
  await expectLookupsWork(user, 3);
  expect(await dropTransitSchema(mover.job(6), 60_000)).toBe(true);
  await expectCatalogClean(DATABASE);
});

test('tables that need another method are named, and left alone', async () => {
  await user.execute(`
    CREATE TABLE shapeless (spot point) DISTRIBUTED RANDOMLY;
    CREATE TABLE gappy AS SELECT NULL::int AS id FROM generate_series(1, 60) DISTRIBUTED BY (id);
    ALTER TABLE gappy SET WITH (REORGANIZE = true) DISTRIBUTED RANDOMLY;
    CREATE TABLE old_pair (id int, day int) DISTRIBUTED BY (id cdbhash_int4_ops, day cdbhash_int4_ops)`);
  const names = ['shapeless', 'gappy', 'old_pair'].map((name) => `public.${name}`);
  expect(Object.values(await mover.step(names, 4)).map(({ reason }) => reason)).toEqual([
    expect.stringContaining('no column without nulls'),
    expect.stringMatching('no column without nulls|has nulls in id'),
    'it has legacy hash operators on several columns',
  ]);
  for (const name of names) expect(await policyOf(user, name)).toMatch(/^(?!.*transit).* on 6$/);
});

test('a random table without statistics borrows its next column if the first has nulls', async () => {
  await user.execute(`SET gp_autostats_mode = none; CREATE TABLE sparse (code int, id int) DISTRIBUTED RANDOMLY;
    INSERT INTO sparse SELECT nullif(id % 2, 0), id FROM generate_series(1, ${ROWS}) id; RESET gp_autostats_mode`);
  const report = await holdSnapshot();
  expect(await mover.step(['public.sparse'], 4)).toEqual({ 'public.sparse': busyWith('a snapshot') });
  expect(await count(report, 'sparse WHERE code IS NULL')).toBe(ROWS / 2);
  await report.execute('COMMIT');
  await mover.finish(['public.sparse'], 4);
  expect([await policyOf(user, 'sparse'), await count(user, 'sparse')]).toEqual(['DISTRIBUTED RANDOMLY on 4', ROWS]);
});

test('a null key under the legacy hash is always found, and keeps the table from entering or leaving transit', async () => {
  const nulls = (session) => count(session, 'legacy WHERE id IS NULL');
  const refused = { state: 'unsuited', reason: 'public.legacy has legacy hash operators, and has nulls in id' };
  const name = await create('legacy');
  await mover.finish([name], 5);
  await user.execute('INSERT INTO legacy VALUES (NULL)');
  const report = await holdSnapshot();
  await user.execute('DELETE FROM legacy WHERE id IS NULL');
  expect(await mover.step([name], 4)).toEqual({ [name]: refused });
  expect(await nulls(report)).toBe(1);

  await report.execute('COMMIT');
  await create('legacy');
  const later = await holdSnapshot();
  expect(await mover.step([name], 5)).toEqual({ [name]: busyWith('a snapshot') });
  await user.execute('INSERT INTO legacy VALUES (NULL)');
  await later.execute('COMMIT');
  expect(await mover.step([name], 5)).toEqual({ [name]: refused });
  expect(await nulls(user)).toBe(1);
});

describe.each(['random', 'random_tree'])('the table %s', (shape) => {
  test('is read whole by an older snapshot, takes nulls meanwhile, and ends evenly spread', async () => {
    const name = await create(shape);
    const report = await holdSnapshot();
    expect(await mover.step([name], 4)).toEqual({ [name]: busyWith('a snapshot from before the move') });
    await addRows(name);
    await user.execute(`INSERT INTO ${name} VALUES (NULL, 1, 0); UPDATE ${name} SET n = n + 1`);
    expect([await count(report, name), await count(user, `${name} WHERE id IS NULL`)]).toEqual([ROWS, 1]);
    await report.execute('COMMIT');
    const contents = await contentsOf(user, name);

    for (const segments of [4, 6]) {
      await mover.finish([name], segments);
      expect(await policyOf(user, name)).toBe(`DISTRIBUTED RANDOMLY on ${segments}`);
      expect(await contentsOf(user, name)).toBe(contents);
      const spread = await rowsBySegment(user, name);
      expect(spread).toHaveLength(segments);
      expect(Math.min(...spread)).toBeGreaterThan(ROWS / segments / 2);
    }
  });

  test('puts no row on a new segment while a transaction has an older plan', async () => {
    const name = await create(shape);
    await mover.finish([name], 4);
    const reader = await connect(`PREPARE total AS SELECT count(*) FROM ${name}`, 'BEGIN', 'EXECUTE total');
    expect(await mover.step([name], 6)).toEqual({ [name]: busyWith('a plan that would miss moved rows') });
    await addRows(name);
    expect(await queryValue(reader, 'EXECUTE total')).toBe(String(ROWS + 100));
  });
});

test.each(['tree', 'keyed_tree'])('leaves of %s that gpexpand has made random get their key back', async (shape) => {
  const name = await create(shape);
  await mover.finish([name], 4);
  const contents = await contentsOf(user, name);
  const oids = `'${name}'::regclass UNION SELECT inhrelid FROM pg_inherits WHERE inhparent = '${name}'::regclass`;
  await mover.session.execute(
    `SELECT ggflow_transit.set_policies(ARRAY[localoid], '{6}', ARRAY[CASE WHEN is_root THEN distkey::text ELSE '' END],
                                        ARRAY[CASE WHEN is_root THEN distclass::text ELSE '' END], true)
       FROM (SELECT *, localoid = '${name}'::regclass AS is_root FROM gp_distribution_policy
              WHERE localoid IN (SELECT ${oids}) OFFSET 0) tree`,
  );
  await mover.finish([name], 6);
  expect(await policyOf(user, `${name}_1_prt_1`)).toBe('DISTRIBUTED BY (id) on 6');
  expect(await contentsOf(user, name)).toBe(contents);
  await expectPlaced(user, name);
});

test('a materialized view in transit is read whole by an older snapshot, and can be refreshed', async () => {
  await create('plain');
  await user.execute(
    `CREATE MATERIALIZED VIEW stored AS SELECT * FROM plain DISTRIBUTED BY (id); CREATE UNIQUE INDEX ON stored (id)`,
  );
  const report = await holdSnapshot();
  expect(await mover.step(['public.stored'], 4)).toEqual({ 'public.stored': busyWith('a snapshot') });
  expect(await count(report, 'stored a JOIN stored b USING (id)')).toBe(ROWS);
  await expect(user.execute('DELETE FROM stored')).rejects.toThrow('cannot change materialized view');

  await addRows('plain');
  await user.execute('REFRESH MATERIALIZED VIEW CONCURRENTLY stored');
  expect([await count(report, 'stored'), await count(user, 'stored')]).toEqual([ROWS, ROWS + 100]);
  await report.execute('COMMIT');
  await user.execute('REFRESH MATERIALIZED VIEW stored');
  await mover.finish(['public.stored'], 4);
  expect(await policyOf(user, 'stored')).toBe('DISTRIBUTED BY (id) on 4');
  const lookups = [1, 2, 3, 4, 1001, 1002, 1003, 1004].map((id) => count(user, `stored WHERE id = ${id}`));
  expect(await Promise.all(lookups)).toEqual([1, 1, 1, 1, 1, 1, 1, 1]);
  expect(await contentsOf(user, 'stored')).toBe(await contentsOf(user, 'plain'));
});

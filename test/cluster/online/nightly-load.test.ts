// Tables that are created, and partitions that are changed, while a resize goes on.
import { afterEach, describe, expect, test } from '@jest/globals';
import { advance } from '../../../lib/greengage/online/advance.js';
import { dropTransitSchema, tablesInTransit } from '../../../lib/greengage/online/clean-up.js';
import { allowExchanges } from '../../../lib/greengage/online/exchanges.js';
import { steerNewTables } from '../../../lib/greengage/online/new-tables.js';
import { queryValue } from '../../../lib/postgres/session.js';
import { SERVER } from '../../support/server.js';
import { expectCatalogClean } from '../support/fixture.js';
import { ROWS, busyWith, count, expectPlaced, openWarehouse, policyOf, rowsBySegment } from '../support/online.js';

const DATABASE = 'ggflow_test_online_load';
const ROLE = 'ggflow_test_loader';
const { cluster, user, mover, connect, create, holdSnapshot } = await openWarehouse(DATABASE);
const SERIES = 'SELECT id, 2 AS day, 0 AS n FROM generate_series(1, 60) id';

async function begin(segments) {
  await steerNewTables(mover.session, SERVER.dialect, segments);
  await allowExchanges(mover.session);
}

afterEach(async () => {
  await cluster.session.execute(`SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                                  WHERE datname = '${DATABASE}' AND state = 'idle in transaction'`);
  await user.execute('DROP SCHEMA public CASCADE; CREATE SCHEMA public; GRANT ALL ON SCHEMA public TO PUBLIC');
  await user.execute(`DROP ROLE IF EXISTS ${ROLE}`);
  expect(await dropTransitSchema(mover.job(6), 60_000)).toBe(true);
});

test("any user's new tables start at the new size, with their rows, and hold up no other DDL", async () => {
  await user.execute(`CREATE ROLE ${ROLE}; CREATE TABLE older AS ${SERIES} DISTRIBUTED BY (id)`);
  await begin(4);
  const loader = await connect(
    `SET ROLE ${ROLE}`,
    'BEGIN',
    'CREATE TEMP TABLE scratch (id int) ON COMMIT DROP DISTRIBUTED BY (id)',
  );
  await connect(`SET lock_timeout = '2s'`, 'CREATE TABLE other (id int) DISTRIBUTED REPLICATED');
  expect(await loader.execute(`CREATE TABLE "it's %s" AS ${SERIES} DISTRIBUTED BY (id, day)`)).toBe(60);
  await loader.execute(`CREATE TABLE legacy AS ${SERIES} DISTRIBUTED BY (id cdbhash_int4_ops); SAVEPOINT here;
                        CREATE TABLE scattered WITH (appendonly = true) AS ${SERIES} DISTRIBUTED RANDOMLY`);
  expect(await policyOf(loader, 'scratch')).toBe('DISTRIBUTED BY (id) on 4');
  await loader.execute('COMMIT');

  for (const name of [`"it's %s"`, 'legacy', 'scattered']) {
    expect([await policyOf(user, name), await count(user, name)]).toEqual([expect.stringMatching(/ on 4$/), 60]);
  }
  for (const name of [`"it's %s"`, 'legacy']) await expectPlaced(user, name);
  expect(await policyOf(user, 'other')).toBe('DISTRIBUTED REPLICATED on 4');
  await user.execute(
    'BEGIN; ALTER TABLE older SET DISTRIBUTED BY (day); CREATE TABLE last (id int) DISTRIBUTED BY (id); COMMIT',
  );
  expect(await policyOf(user, 'older')).toBe('DISTRIBUTED BY (day) on 6');
  expect(await dropTransitSchema(mover.job(6), 60_000)).toBe(true);
  await expectCatalogClean(DATABASE);
});

const STAGES = {
  like: (tree) => `CREATE TABLE stage (LIKE ${tree}); INSERT INTO stage ${SERIES}`,
  spelled: (_, key) => `CREATE TABLE stage (id int, day int, n int) ${key}; INSERT INTO stage ${SERIES}`,
  selected: (_, key) => `CREATE TABLE stage AS ${SERIES} ${key}`,
};

describe.each([
  ['tree', 'DISTRIBUTED BY (id)', 6, 4],
  ['tree', 'DISTRIBUTED BY (id)', 4, 6],
  ['random_tree', 'DISTRIBUTED RANDOMLY', 6, 4],
  ['legacy_tree', 'DISTRIBUTED BY (id cdbhash_int4_ops)', 6, 4],
])('%s, %s, from %i segments to %i', (shape, key, from, to) => {
  const exchange = `ALTER TABLE ${shape} EXCHANGE PARTITION FOR (2) WITH TABLE stage`;
  async function loadEveryWay() {
    for (const stage of Object.values(STAGES))
      await user.execute(`${stage(shape, key)}; ${exchange}; DROP TABLE stage`);
    await user.execute(STAGES.like(shape));
    await user.execute(
      `DO $$ BEGIN EXECUTE 'alter table public."${shape}" exchange partition for (2)' || ' with table "stage"'; END $$`,
    );
    await user.execute(`DROP TABLE stage; ALTER TABLE ${shape} ADD PARTITION late START (3) END (4);
      INSERT INTO ${shape} SELECT id, 3 FROM generate_series(1, 50) id; ALTER TABLE ${shape} TRUNCATE PARTITION late;
      ALTER TABLE ${shape} DROP PARTITION late`);
    expect(await count(user, `${shape} a JOIN ${shape} b USING (id, day)`)).toBe((ROWS * 2) / 3 + 60);
  }

  test('takes the nightly load in every state, and finishes although the load never stops', async () => {
    const name = await create(shape);
    await mover.finish([name], from);
    await begin(to);
    if (from > to) await loadEveryWay();

    const reader = await connect('BEGIN', `SELECT count(*) FROM ${name}`);
    expect(await mover.step([name], to)).toEqual({ [name]: busyWith('a plan') });
    await reader.execute('COMMIT');
    await loadEveryWay();

    const report = await holdSnapshot();
    expect(await mover.step([name], to)).toEqual({ [name]: busyWith('a snapshot') });
    await loadEveryWay();
    await holdSnapshot();
    await report.execute('COMMIT');
    expect(await mover.step([name], to)).toEqual({ [name]: { state: 'done' } });
    await loadEveryWay();

    expect(await policyOf(user, name)).toBe(`${key} on ${to}`);
    expect(await rowsBySegment(user, name)).toHaveLength(to);
    if (shape !== 'random_tree') await expectPlaced(user, name);
    expect(await tablesInTransit(mover.coordinator, SERVER.dialect)).toEqual([]);
  });
});

test('a table that was loaded before the resize is exchanged in with its strays, which older snapshots still find', async () => {
  const name = await create('tree');
  await user.execute(`${STAGES.like(name)}; CREATE TABLE other_key AS ${SERIES} DISTRIBUTED BY (n)`);
  await user.execute(`CREATE TABLE keyed (LIKE tree, PRIMARY KEY (id)); INSERT INTO keyed ${SERIES}`);
  await user.execute(`CREATE TABLE keyless AS ${SERIES} DISTRIBUTED RANDOMLY`);
  await begin(4);
  const report = await holdSnapshot();
  await mover.step([name], 4);
  const exchange = (table) => user.execute(`ALTER TABLE tree EXCHANGE PARTITION FOR (2) WITH TABLE ${table}`);
  for (const misfit of ['other_key', 'keyless', 'keyed'])
    await expect(exchange(misfit)).rejects.toThrow(/distribution policy/);
  await exchange('stage');

  const later = await holdSnapshot();
  await report.execute('COMMIT');
  expect(await mover.step([name], 4)).toEqual({ [name]: busyWith('a snapshot') });
  expect(await queryValue(later, 'SELECT count(*)::int FROM tree WHERE day = 2')).toBe(60);
  await later.execute('COMMIT');
  await mover.finish([name, 'public.stage'], 4);
  for (const table of [name, 'stage']) await expectPlaced(user, table);
});

test.each([
  [6, 4],
  [4, 6],
])(
  'a table in transit from %i to %i segments can be exchanged in, and then moves only with its tree',
  async (from, to) => {
    const tree = await create('tree');
    await user.execute(`DROP TABLE IF EXISTS kept; CREATE TABLE kept (LIKE tree) DISTRIBUTED BY (id);
                      INSERT INTO kept SELECT id, 0, 1 FROM generate_series(1001, 1100) id`);
    await mover.finish([tree, 'public.kept'], from);
    await allowExchanges(mover.session);
    const oid = await queryValue(user, `SELECT 'kept'::regclass::oid`);
    const treeReport = await holdSnapshot();
    await mover.step([tree], to);
    const keptReport = await holdSnapshot();
    expect(await mover.step(['public.kept'], to)).toEqual({ 'public.kept': busyWith('a snapshot') });

    await user.execute('ALTER TABLE tree EXCHANGE PARTITION FOR (0) WITH TABLE kept');
    expect((await advance(mover.job(to), [oid])).get(oid)).toEqual({ state: 'dropped' });
    await treeReport.execute('COMMIT');
    expect(await mover.step([tree], to)).toEqual({ [tree]: busyWith('a snapshot') });
    expect(await count(keptReport, 'tree WHERE day = 0')).toBe(100);
    await keptReport.execute('COMMIT');
    await mover.finish([tree, 'public.kept'], to);
    expect(await count(user, 'tree')).toBe((ROWS * 2) / 3 + 100);
    await expectPlaced(user, tree);
  },
);

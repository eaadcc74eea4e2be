// Attaching many tables, or part of one, and attaching anew after a change of columns.
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { withSession } from '../../../lib/postgres/session.js';
import { expectCatalogClean } from '../../support/checks.js';
import { eventually } from '../../support/rig.js';
import { eventRows, openSqlLake } from '../support/analysts.js';

let lake;
const alter = (name, ...flags) => lake.succeed('iceberg', 'alter', `ns.${name}`, ...flags);
const tryReplace = (name) =>
  lake.iceberg('attach', `ns.${name}`, '--as', `lake.${name}`, '--gateway', lake.gateway.address, '--replace');

/** All that belongs to the views of the schema, but for their columns' types. */
const describeViews = () =>
  lake.sql(
    `SELECT relname, relowner, (SELECT array_agg(item::text ORDER BY item::text) FROM unnest(coalesce(relacl, acldefault('r', relowner))) item) AS grants, reloptions,
            obj_description(c.oid, 'pg_class') AS comment,
            ARRAY(SELECT concat_ws(' ', attname, attacl, col_description(c.oid, attnum), atthasdef) FROM pg_attribute WHERE attrelid = c.oid ORDER BY attnum) AS columns,
            ARRAY(SELECT rulename::text FROM pg_rewrite WHERE ev_class = c.oid ORDER BY 1) AS rules
       FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind = 'v' AND nspname = 'lake' ORDER BY 1`,
  );

beforeAll(async () => {
  lake = await openSqlLake();
  await lake.sql('CREATE ROLE ann; CREATE ROLE bob; GRANT ALL ON SCHEMA lake TO ann, bob');
  await lake.create('events', 'lake.shape', { partitionBy: 'subsystem_id' });
  await lake.insert('events', {
    query: `SELECT * FROM (${eventRows(1, 100)}) e (event_id, event_ts, event_details, subsystem_id)`,
  });
  await lake.attach('events');
  await lake.psql(`
    GRANT SELECT, INSERT ON lake.events TO ann WITH GRANT OPTION; GRANT SELECT (event_id) ON lake.events TO bob;
    COMMENT ON COLUMN lake.events.event_id IS 'it''s the key'; ALTER VIEW lake.events ALTER subsystem_id SET DEFAULT 1;
    SET ROLE ann;
    CREATE VIEW lake."Busy one" WITH (security_barrier) AS SELECT event_id, event_details FROM lake.events WHERE subsystem_id = 1 AND event_id > 0.1234567890123456789::float8;
    CREATE VIEW lake.a_total AS SELECT count(*) AS n, max(e.event_id) AS last FROM lake."Busy one" b JOIN lake.events e USING (event_id);
    CREATE RULE quiet AS ON DELETE TO lake."Busy one" DO INSTEAD NOTHING;
    COMMENT ON VIEW lake.a_total IS 'a total'; GRANT SELECT ON lake.a_total TO bob;
    RESET ROLE; ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO bob`);
});
afterAll(() => lake.sql('DROP OWNED BY ann, bob CASCADE; DROP ROLE ann, bob').finally(lake.close));

test('after a column is widened, --replace carries views, grants and a choice of version over, and lets queries pass while it waits', async () => {
  const [{ 'snapshot-id': first }] = await lake.snapshots('events');
  await alter('events', '--widen-column', 'event_id long');
  await lake.insert('events', {
    query: `SELECT 5000000000 AS event_id, now() AS event_ts, 'big'::text AS event_details, 1 AS subsystem_id`,
  });
  expect(await lake.errorOf('SELECT count(event_id) FROM lake.events')).toMatch(/event_id.*--replace/s);
  expect(await lake.iceberg('attach', 'ns.events', '--refresh')).toMatchObject({
    exitCode: 2,
    stderr: expect.stringMatching(/"event_id" has been widened.*--replace/),
  });
  const before = await describeViews();

  await withSession(lake.connect(), async (traveller) => {
    await traveller.execute(`SELECT ggflow.read_at('lake.events', snapshot_id := ${first})`);
    await traveller.execute('BEGIN; TABLE lake.a_total');
    const replacing = tryReplace('events');
    let said = '';
    replacing.stderr.on('data', (text) => (said += text));
    await eventually('the replace waits', () => said.includes('Waiting for the transactions'));
    expect(await lake.psql(`SET lock_timeout = '3s'; SELECT count(*) FROM lake.events WHERE subsystem_id = 2`)).toEqual(
      ['25'],
    );
    await traveller.execute('COMMIT');
    expect(await replacing).toMatchObject({
      exitCode: 0,
      stdout: expect.stringContaining('lake."Busy one", lake.a_total'),
    });
    expect(await traveller.query('SELECT count(*)::int FROM lake.events')).toEqual([{ count: 100 }]);
    await traveller.execute(`SELECT ggflow.read_at('lake.events')`);
    expect(await traveller.query('SELECT count(*)::int FROM lake.events')).toEqual([{ count: 101 }]);
  });
  expect(await describeViews()).toEqual(before);
  expect(
    await lake.psql(
      'SET ROLE ann; INSERT INTO lake.events (event_id) VALUES (6000000000); SET ROLE bob; TABLE lake.a_total',
    ),
  ).toEqual(['27|6000000000']);
  expect(await lake.sql(`SELECT 1 FROM pg_class WHERE relname ~ '^(ggflow_replaced|rows)_'`)).toHaveLength(1);
  await expectCatalogClean(lake);
});

test('the views that show each login its own rows are still security barriers', async () => {
  const views = ['deletable', 'publications', 'reads', 'refusals'];
  const options = views.map((view) => `SELECT reloptions FROM pg_class WHERE oid = 'ggflow.${view}'::regclass;`);
  expect(await lake.psql(options.join(''))).toEqual(views.map(() => '{security_barrier=true}'));
});

test('renamed columns take their grants and dependent views along, even if they swap names', async () => {
  await alter('events', '--rename-column', 'event_id=spare');
  await alter('events', '--rename-column', 'event_details=event_id');
  await alter('events', '--rename-column', 'spare=event_details');
  expect(await tryReplace('events')).toMatchObject({ exitCode: 0 });
  expect(await lake.psql('SET ROLE bob; TABLE lake.a_total; SELECT max(event_details) FROM lake.events')).toEqual([
    '27|6000000000',
    '6000000000',
  ]);
  expect(await lake.errorOf('SET ROLE bob; SELECT event_id FROM lake.events')).toMatch(/permission denied/);
});

test('what cannot be carried over is named, and nothing changes', async () => {
  await alter('events', '--drop-column', 'event_id');
  const before = await describeViews();
  expect(await tryReplace('events')).toMatchObject({
    exitCode: 2,
    stderr: expect.stringMatching(/lake."Busy one" does not fit.*event_id/),
  });
  expect(await describeViews()).toEqual(before);
  await lake.psql(
    'DROP VIEW lake."Busy one" CASCADE; CREATE MATERIALIZED VIEW lake.frozen AS SELECT subsystem_id FROM lake.events WITH NO DATA',
  );
  expect(await tryReplace('events')).toMatchObject({
    exitCode: 2,
    stderr: expect.stringMatching(/materialized view lake.frozen/),
  });
  await lake.psql('DROP MATERIALIZED VIEW lake.frozen');
  expect(await tryReplace('events')).toMatchObject({ exitCode: 0 });
  expect(await lake.psql('SET ROLE ann; SELECT count(*) FROM lake.events')).toEqual(['102']);
  await lake.succeed('iceberg', 'detach', 'lake.events');
  expect(await lake.sql(`SELECT relname FROM pg_class WHERE relname ~ '^(read|rows|write)_'`)).toEqual([]);
});

test('--select ships only its columns, also from within a struct, and --where may name others', async () => {
  await lake.psql(`CREATE TYPE lake.place AS (city text, zip int);
    CREATE TABLE lake.people AS SELECT i AS id, i % 3 AS part, ROW('c' || i, i)::lake.place AS home FROM generate_series(1, 9) i DISTRIBUTED BY (id)`);
  await lake.create('Odd.name', 'lake.people', { partitionBy: 'part' });
  await lake.resultOf(await lake.start('icebergInsert', '"Odd.name"', { from: 'lake.people' }));
  const attached = await lake.attach(
    '"Odd.name"',
    'narrow',
    '--select',
    'home.city, part',
    '--where',
    'home.zip > 6 AND id < 9',
    '--json',
  );
  expect(JSON.parse(attached)).toMatchObject({ pruneBy: 'part', readOnly: expect.any(String) });
  await alter('"Odd.name"', '--rename-column', 'home.zip=code');
  await alter('"Odd.name"', '--rename-column', 'id=zip');
  expect(
    await lake.psql('SELECT "home.city", part FROM lake.narrow ORDER BY 1; SELECT * FROM lake.narrow WHERE part = 1'),
  ).toEqual(['c7|1', 'c8|2', 'c7|1']);
});

test('a namespace is attached by one command, which goes on past a name that is taken, and can be run again', async () => {
  await lake.create('shape', 'lake.shape');
  const run = () => lake.iceberg('attach', 'ns', '--schema', 'lake', '--gateway', lake.gateway.address, '--json');
  const first = await run();
  expect(first.exitCode).toBe(1);
  expect(JSON.parse(first.stdout)).toMatchObject({
    tables: [{ view: 'lake."Odd.name"' }, { view: 'lake.events' }],
    failures: [{ table: 'ns.shape', error: expect.stringContaining('lake.shape exists') }],
  });
  await lake.psql('DROP TABLE lake.shape');
  expect(JSON.parse((await run()).stdout)).toMatchObject({ tables: [{ view: 'lake.shape' }], failures: [] });
  expect(await lake.psql('SELECT count(*) FROM lake."Odd.name"')).toEqual(['9']);
  expect(await lake.iceberg('attach', 'ns', '--schema', 'absent')).toMatchObject({ exitCode: 2 });
});

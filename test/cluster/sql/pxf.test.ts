// Needs the extension pxf_fdw on every host.
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { createEveryType } from '../../support/lake/every-type.js';
import { SERVER } from '../../support/server.js';
import { EVENTS, eventRows, openSqlLake } from '../support/analysts.js';
import { createIcebergServer } from '../support/pxf-server.js';
import { withOnlyFiles } from '../support/reads.js';

let lake;
const foreign = (name, columns, options) =>
  lake.psql(`CREATE FOREIGN TABLE lake.${name} (${columns}) SERVER iceberg_server OPTIONS (${options})`);

const withOnlySubsystem = (kept, work) =>
  withOnlyFiles(lake, 'events', ({ partition }) => kept.includes(partition[0]), work);

beforeAll(async () => {
  lake = await openSqlLake();
  await createIcebergServer(lake, lake.gateway);
  await lake.psql(`CREATE TABLE lake.local (LIKE lake.shape); INSERT INTO lake.local ${eventRows(1, 20_000)};
    INSERT INTO lake.local VALUES (0, NULL, NULL, 1), (-1, now(), E'a,"b"\\n\\\\.\\nÉ', 2), (-2, now(), '', 3), (-3, now(), 'Zed', 4)`);
  await lake.create('events', 'lake.local', { partitionBy: 'subsystem_id, day(event_ts)' });
  await lake.insert('events', { from: 'lake.local' });
  const warehouse = lake.choice.catalog;
  await foreign(
    'events_ice_ft',
    EVENTS,
    `catalog_impl 'org.apache.iceberg.hadoop.HadoopCatalog', warehouse_location '${warehouse}', resource 'ns.events'`,
  );
  await foreign('trusting', EVENTS, `resource 'ns.events', trust_filter 'true'`);
});
afterAll(() => lake.sql('DROP EXTENSION pxf_fdw CASCADE').finally(lake.close));

const digest = (table, where = 'true') =>
  `SELECT count(*), sum(hashtext(concat(event_id, event_ts, event_details IS NULL, event_details))) FROM lake.${table} WHERE ${where};`;

async function expectSame(table, conditions, settings = '') {
  const [got, wanted] = await Promise.all(
    [table, 'local'].map((name) => lake.psql(settings + conditions.map((where) => digest(name, where)).join(''))),
  );
  expect(got.map((line, at) => [conditions[at], line])).toEqual(wanted.map((line, at) => [conditions[at], line]));
}

test('every filter gives what it gives on an ordinary table, also those that the wrapper sends wrong', async () => {
  await lake.psql(
    `CREATE FUNCTION lake.is_odd(int) RETURNS boolean LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN $1 % 2 = 1; END'`,
  );
  const conditions = [
    'true',
    'event_id < 1000',
    '1000 >= event_id AND subsystem_id IN (1, 3)',
    'event_id NOT IN (1, 2) AND event_details IS NOT NULL',
    `event_ts > '2025-09-02 03:00'`,
    `event_details LIKE 'event 1%' OR event_id = 7`,
    `event_details NOT LIKE 'event 1%'`,
    `event_details > 'f'`,
    `event_details = ''`,
    'event_id = 8 OR lake.is_odd(event_id)',
    'event_id = 8 OR event_id = 10 OR (subsystem_id = 2) IS TRUE',
    '(event_id < 9 AND lake.is_odd(event_id)) OR event_id = 500',
    'NOT (event_id > 5 AND lake.is_odd(event_id))',
    'event_id = 8 OR event_id IN (SELECT event_id FROM lake.local WHERE event_id < 4)',
  ];
  await expectSame('events_ice_ft', conditions);
  await expectSame('trusting', conditions);
  await expectSame('trusting', conditions.slice(4, 5), `SET TimeZone = 'Asia/Kathmandu'; SET DateStyle = 'SQL, DMY';`);
  await expectSame('trusting', conditions.slice(4, 5), `SET TimeZone = 'Asia/Kathmandu';`);
  await lake.psql('CREATE VIEW lake.hidden AS SELECT * FROM lake.trusting WHERE event_id = 8 OR lake.is_odd(event_id)');
  expect(await lake.psql('SELECT count(*) FROM lake.hidden')).toEqual(['10001']);
});

test('an OR that no statement shows loses no row by default', async () => {
  await lake.psql(`CREATE FUNCTION lake.wanted(int) RETURNS boolean LANGUAGE sql IMMUTABLE
                     AS 'SELECT $1 = 8 OR lake.is_odd($1)'`);
  await expectSame('events_ice_ft', ['lake.wanted(event_id)']);
  const negated = `SELECT count(*) FROM (SELECT event_id <> 8 AND NOT lake.is_odd(event_id) AS bad FROM lake.events_ice_ft) s
                    WHERE NOT bad`;
  expect(await lake.psql(negated)).toEqual(['10001']);
});

test('a char(n) is inserted without its padding', async () => {
  await lake.psql('CREATE TABLE lake.chars (id int, code char(5), codes char(3)[]) DISTRIBUTED BY (id)');
  await lake.create('chars', 'lake.chars', { partitionBy: 'code' });
  await foreign('chars_ft', 'id int, code char(5), codes char(3)[]', `resource 'ns.chars', autocommit_insert 'true'`);
  await lake.psql(`INSERT INTO lake.chars_ft VALUES (1, 'a b', '{x,NULL}'), (2, '', NULL)`);
  expect(await lake.rows('chars')).toEqual([
    ['1', 'a b', ['x', null]],
    ['2', '', null],
  ]);
});

test('a trusted filter spares the files that cannot match, also through a view and past a dropped column', async () => {
  await foreign(
    'gapped',
    'event_id int, gone int, subsystem_id int, event_ts timestamptz, event_details text',
    `resource 'ns.events', trust_filter 'true'`,
  );
  await lake.psql('ALTER FOREIGN TABLE lake.gapped DROP gone; CREATE VIEW lake.plain AS TABLE lake.trusting');
  await withOnlySubsystem([2, 3], async () => {
    for (const table of ['trusting', 'gapped', 'plain'])
      await expectSame(table, ['subsystem_id = 2 AND event_id > 10', 'subsystem_id = 2 OR subsystem_id = 3']);
    expect(await lake.errorOf('SELECT count(*) FROM lake.trusting WHERE subsystem_id = 1')).toMatch(
      /\.parquet is missing/,
    );
  });
});

test('only the columns that a query uses are read', async () => {
  await foreign('narrow', 'event_id int, event_details varchar(3)', `resource 'ns.events'`);
  expect(await lake.psql('SELECT event_id FROM lake.narrow')).toHaveLength(20_004);
  // Under an aggregate, version 7's planner has the wrapper ask for every column.
  if (SERVER.isVersion6) expect(await lake.psql('SELECT count(event_id) FROM lake.narrow')).toEqual(['20004']);
  expect(await lake.errorOf('SELECT max(event_details) FROM lake.narrow')).toMatch(/varchar cannot hold exactly/);
});

test('a refusal that comes after many rows shows its cause, and fails also a table that skips bad rows', async () => {
  await lake.psql(`CREATE TABLE lake.late AS SELECT 1 AS part, repeat('x', 200 + id / 100000) AS code
                     FROM generate_series(1, 100000) id DISTRIBUTED BY (part)`);
  await lake.create('late', 'lake.late');
  await lake.insert('late', { from: 'lake.late' });
  await foreign('late_ft', 'code varchar(200)', `resource 'ns.late'`);
  await foreign('lenient', 'code varchar(200)', `resource 'ns.late', reject_limit '1000'`);
  expect(await lake.errorOf('SELECT max(code) FROM lake.late_ft')).toMatch(/varchar cannot hold exactly/);
  expect(await lake.errorOf('SELECT max(code) FROM lake.lenient')).toMatch(/partial file/);
});

test('a value that a modifier would cut is refused, also where the request does not name the modifier', async () => {
  await lake.psql(`CREATE DOMAIN lake.cents AS numeric(6, 2);
    CREATE TABLE lake.fine AS SELECT 1 AS id, interval '3 days 04:00' AS span, '{1.005}'::numeric(6, 3)[] AS prices,
                                     1.005::numeric(6, 3) AS price DISTRIBUTED BY (id)`);
  await lake.create('fine', 'lake.fine');
  await lake.insert('fine', { from: 'lake.fine' });
  await foreign('coarse', 'span interval day, prices numeric(6, 2)[], price lake.cents', `resource 'ns.fine'`);
  for (const column of ['span', 'prices', 'price'])
    expect(await lake.errorOf(`SELECT ${column} FROM lake.coarse`)).toMatch(`Column "${column}" has the value`);
  await foreign('roomy', 'span interval day to hour, prices numeric(6, 3)[]', `resource 'ns.fine'`);
  expect(await lake.psql('TABLE lake.roomy')).toEqual(['3 days 04:00:00|{1.005}']);
});

test('every type comes back as it went, in CSV and in text', async () => {
  await createEveryType(lake);
  await lake.create('every', 'lake.every');
  await lake.insert('every', { from: 'lake.every' });
  const columns =
    await lake.value(`SELECT string_agg(attname || ' ' || format_type(atttypid, atttypmod), ', ' ORDER BY attnum)
                                      FROM pg_attribute WHERE attrelid = 'lake.every'::regclass AND attnum > 0`);
  const text = (table) =>
    lake.psql(`SET extra_float_digits = 3; SET TimeZone = 'Asia/Kolkata'; TABLE lake.${table} ORDER BY id`);
  await foreign('every_csv', columns, `resource 'ns.every'`);
  await foreign('every_text', columns, `resource 'ns.every', format 'text'`);
  expect(await text('every_csv')).toEqual(await text('every'));
  expect(await text('every_text')).toEqual(await text('every'));
});

test("PXF's own option names work, and no option opens a catalog that the gateway was not given", async () => {
  await lake.succeed('iceberg', 'ref', 'ns.events', 'create-tag', 'v1');
  await foreign(
    'named',
    EVENTS,
    `catalog_type 'hadoop', warehouse '${lake.choice.catalog}/', resource 'ns.events', ref 'v1'`,
  );
  await expectSame('named', ['true']);
  for (const [at, [options, message]] of [
    [`warehouse_location 'file://${lake.folder}', resource 'ns.events'`, /does not serve this catalog/],
    [`catalog_impl 'com.example.Own', resource 'ns.events'`, /"com.example.Own" is not supported/],
    [`resource '../events'`, /not an Iceberg table name/],
    [`resource 'ns.none'`, /no table ns.none/],
    [`resource 'ns.events', delimiter ';'`, /option delimiter/],
    [`resource 'ns.events', mpp_execute 'any'`, /needs mpp_execute 'all segments'|Only segments/],
  ].entries()) {
    await foreign(`wrong${at}`, EVENTS, options);
    const error = await lake.errorOf(`SELECT count(*) FROM lake.wrong${at} JOIN lake.local USING (event_id)`);
    expect(error).toMatch(message);
  }
});

test('INSERT is refused unless the table asks for it, and then is one whole snapshot or none', async () => {
  expect(await lake.errorOf('INSERT INTO lake.events_ice_ft TABLE lake.local')).toMatch(
    /cannot be rolled back.*attach/,
  );
  await lake.create('sink', 'lake.local', { partitionBy: 'subsystem_id' });
  await foreign('sink', EVENTS, `resource 'ns.sink', autocommit_insert 'true'`);
  for (const [statement, message] of [
    ['INSERT INTO lake.sink SELECT * FROM lake.local WHERE 1 / (event_id - 19000) IS NOT NULL', /division by zero/],
    [`INSERT INTO lake.sink VALUES (1, 'infinity', 'x', 1)`, /"event_ts" has the value infinity/],
    [`SET DateStyle = 'SQL, DMY'; INSERT INTO lake.sink TABLE lake.local`, /Column "event_ts"/],
  ])
    expect(await lake.errorOf(statement)).toMatch(message);
  expect(await lake.snapshots('sink')).toEqual([]);

  await lake.psql(`SET TimeZone = 'Asia/Kathmandu'; INSERT INTO lake.sink TABLE lake.local`);
  expect(await lake.totals('sink')).toEqual({ rows: 20_004, distinct: 20_004 });
  await expectSame('sink', ['true']);
  await lake.psql(`INSERT INTO lake.sink VALUES (1, now(), 'x', 1); INSERT INTO lake.sink TABLE lake.shape`);
  expect(await lake.snapshots('sink')).toHaveLength(2);
  await lake.expectSettled('sink');

  await foreign('floats', 'id int, wide float8', `resource 'ns.every', autocommit_insert 'true'`);
  expect(await lake.errorOf('INSERT INTO lake.floats VALUES (1, 0.1)')).toMatch(/extra_float_digits/);
});

// Whether the wrapper's request has a command count depends on the server.
test('two inserts within BEGIN are two snapshots, or are refused where they cannot be told apart', async () => {
  await lake.create('pair', 'lake.local');
  await foreign('pair', EVENTS, `resource 'ns.pair', autocommit_insert 'true'`);
  const inserts = [eventRows(1, 50), eventRows(51, 100)].map((rows) => `INSERT INTO lake.pair ${rows};`);
  const { exitCode, stderr } = await lake.tryPsql(`BEGIN; ${inserts.join('')} COMMIT`);
  if (exitCode === 0) expect(await lake.totals('pair')).toEqual({ rows: 100, distinct: 100 });
  else expect(stderr).toMatch(/does not tell a transaction's statements apart/);
  expect(await lake.snapshots('pair')).toHaveLength(exitCode === 0 ? 2 : 0);
});

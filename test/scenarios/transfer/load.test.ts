import { rename } from 'node:fs/promises';
import { afterAll, afterEach, beforeAll, expect, test } from '@jest/globals';
import { openDuck } from '../../../lib/iceberg/duckdb/duckdb.js';
import { withSession } from '../../../lib/postgres/session.js';
import { recordHistory } from '../../support/histories.js';
import { buildTable, schemaOf } from '../../support/iceberg/tables.js';
import { openLake, spreadBy } from '../../support/lake/lake.js';
import { IS_REAL, eventually } from '../../support/rig.js';
import { testIf } from '../../support/server.js';

let lake, duck, orders;
const build = (name, columns, options) => buildTable(duck, lake.catalog, columns, { name, ...options });
const idsIn = async (table) => (await lake.sql(`SELECT id FROM ${table} ORDER BY id`)).map(({ id }) => id);
const exists = async (table) => (await lake.value('SELECT to_regclass($1)', [table])) !== null;

beforeAll(async () => {
  [lake, duck] = await Promise.all([openLake(), openDuck()]);
  const [id, ...others] = schemaOf('id int, Kind string, price decimal(6,2)').fields;
  const schema = { type: 'struct', fields: [{ ...id, required: true }, ...others], 'identifier-field-ids': [1] };
  orders = await build('orders', schema, { partitionBy: 'Kind' });
  const files = await orders.append([
    [1, 'a', '1.50'],
    [2, 'a', null],
    [3, 'b\t\\', '2.00'],
    [4, null, '3.25'],
  ]);
  await orders.commit([await orders.positionDeletes([files.find(({ partition }) => partition[0] === 'a'), [1]])]);
});
afterEach(async () => expect(await lake.stagingTables()).toEqual([]));
afterAll(() => Promise.all([lake.close(), duck.close()]));

test('the command creates a table, and a repeated request id changes nothing', async () => {
  const load = (...flags) =>
    lake.iceberg(
      'load',
      'ns.orders',
      '--into',
      'Lake."My orders"',
      '--database',
      'postgres',
      '--request-id',
      'r',
      ...flags,
    );
  expect(await load()).toMatchObject({
    exitCode: 0,
    stdout: `Loaded 3 rows from snapshot ${orders.snapshotId()} of ns.orders into the new table lake."My orders".`,
  });
  expect(JSON.parse((await load('--json')).stdout)).toMatchObject({ repeated: true, rows: 3 });
  expect(await load('--where', 'id = 1')).toMatchObject({
    exitCode: 2,
    stderr: expect.stringContaining('different input'),
  });
  expect(await lake.sql('SELECT * FROM lake."My orders" ORDER BY id')).toEqual([
    { id: 1, Kind: 'a', price: '1.50' },
    { id: 3, Kind: 'b\t\\', price: '2.00' },
    { id: 4, Kind: null, price: '3.25' },
  ]);
  const required = `SELECT attname FROM pg_attribute WHERE attrelid = $1::regclass AND attnum > 0 AND attnotnull`;
  expect(await lake.sql(required, ['lake."My orders"'])).toEqual([{ attname: 'id' }]);
});

test('an existing table is added to by column name, with filters, and keeps its defaults', async () => {
  await lake.sql(`CREATE TABLE lake.old (note text DEFAULT 'loaded', kind varchar(3), id int) ${spreadBy('id')}`);
  const first = String(orders.table.metadata.snapshots[0]['snapshot-id']);
  const result = await lake.load('orders', {
    into: 'lake.old',
    select: 'id, kind',
    where: "kind = 'a'",
    snapshotId: first,
  });
  expect(result).toMatchObject({ rows: 2, created: false, snapshotId: first });
  expect(await lake.load('orders', { into: 'lake.old', select: 'id', where: 'id > 9' })).toMatchObject({ rows: 0 });
  expect(await lake.sql('SELECT * FROM lake.old ORDER BY id')).toEqual(
    [1, 2].map((id) => ({ note: 'loaded', kind: 'a', id })),
  );
});

test('structs and maps become json, and a table with no snapshot loads as empty', async () => {
  const t = await build('nested', 'id int, s struct<a string>, m map<string, long>');
  expect(await lake.load('nested', { into: 'lake.nested' })).toMatchObject({ rows: 0, created: true });
  const ids = '{id: 1, s: {__duckdb_field_id: 2, a: 4}, m: {__duckdb_field_id: 3, key: 5, value: 6}}';
  await t.commit([
    await t.writeSql(`SELECT 1 AS id, {a: 'q"' || chr(10)} AS s, map {'k': 9007199254740993} AS m`, ids),
  ]);
  await lake.load('nested', { into: 'lake.nested' });
  expect(await lake.sql('SELECT s, m::text FROM lake.nested')).toEqual([
    { s: { a: 'q"\n' }, m: '{"k":9007199254740993}' },
  ]);
});

test('a mismatch is refused with all that is wrong, before any work', async () => {
  await lake.sql(`CREATE TABLE lake.other (id date, kind text, needed int NOT NULL) ${spreadBy('id')}`);
  await expect(lake.load('orders', { into: 'lake.other' })).rejects.toThrow(
    /lacks "price".*nothing fills "needed".*column "id" is int in Iceberg and date here/,
  );
  await lake.sql('CREATE VIEW lake.seen AS SELECT 1 AS id');
  await expect(lake.load('orders', { into: 'lake.seen' })).rejects.toThrow('is not an ordinary table');
  await expect(lake.load('orders', { into: 'nowhere.t' })).rejects.toThrow('There is no schema nowhere');
  await expect(lake.load('orders', { into: 'lake.t; DROP TABLE lake.other' })).rejects.toThrow('Cannot read --into');
});

test('one reader copies any text straight to the destination, but stages for a table that has a default', async () => {
  const texts = ['', null, '\\.', '\\N', '"a",b', '#', ' ', 'x\r\n\ty', '\ufeff😀'];
  const t = await build('texts', 'note string');
  for (const half of [0, 1]) await t.append(texts.filter((_, at) => at % 2 === half).map((text) => [text]));
  await lake.sql(`CREATE TABLE lake.stamped (note text, day date DEFAULT current_date) ${spreadBy('note')}`);
  for (const [into, partsTotal] of [
    ['lake.texts', 0],
    ['lake.stamped', 1],
  ]) {
    const handle = await lake.start('icebergLoad', 'texts', { into, parallel: 1 });
    expect([(await lake.resultOf(handle)).rows, await handle.query('status')]).toMatchObject([
      texts.length,
      { partsTotal },
    ]);
    expect((await lake.sql(`SELECT note FROM ${into}`)).map(({ note }) => note).sort()).toEqual(texts.toSorted());
  }
});

test('a value that the server would round, cut or reject fails the whole load, and is named', async () => {
  const t = await build(
    'odd',
    'id int, d decimal(6,3), ts timestamp, s string, f double, n long, l list<list<int>>, z string',
  );
  const values =
    "1 AS id, 1.005::DECIMAL(6,3) AS d, TIMESTAMP '2024-01-01 00:00:00.5' AS ts, 'ab  ' AS s, 0.1::DOUBLE AS f, 5000000000 AS n, [[]::INT[]] AS l, chr(0) AS z";
  const ids =
    '{id: 1, d: 2, ts: 3, s: 4, f: 5, n: 6, l: {__duckdb_field_id: 7, element: {__duckdb_field_id: 9, element: 10}}, z: 8}';
  await t.commit([await t.writeSql(`SELECT ${values}`, ids)]);
  await lake.sql(
    `CREATE TABLE lake.odd (id int, d numeric(6,2), ts timestamp(0), s varchar(2), f real, n int, l int[], z text) ${spreadBy('id')}`,
  );
  const messages = {
    d: 'Column "d" has the value "1.005", which numeric(6,2) cannot hold exactly',
    ts: '"2024-01-01 00:00:00.500000", which timestamp(0)',
    s: '"ab  ", which character varying(2)',
    f: '"0.1", which real',
    n: /column n.*5000000000/,
    l: 'Column "l" has a null or empty list within a list',
    z: 'Column "z" has the value "\\u0000"',
  };
  const outcomes = await Promise.all(
    Object.keys(messages).map((name, at) =>
      lake
        .load('odd', { into: 'lake.odd', select: `id, ${name}`, parallel: 1 + (at % 2), skipDiskCheck: true })
        .then(() => `${name} was loaded`, String),
    ),
  );
  for (const [at, message] of Object.values(messages).entries()) expect(outcomes[at]).toMatch(message);
  expect(await idsIn('lake.odd')).toEqual([]);
});

test('a missing file fails the load and is named, and the same request id works once it is back', async () => {
  const path = orders.table.storage.localPath((await orders.plan()).tasks[1].file.path);
  const input = { into: 'lake.retried', requestId: 'again' };
  await rename(path, `${path}.away`);
  await expect(lake.load('orders', input).finally(() => rename(`${path}.away`, path))).rejects.toThrow(
    `${path} is missing`,
  );
  expect([await exists('lake.retried'), await lake.stagingTables()]).toEqual([false, []]);
  await lake.load('orders', input);
  expect(await idsIn('lake.retried')).toEqual([1, 3, 4]);
});

test('the snapshot is pinned, and nothing shows until all of it does', async () => {
  const t = await build('moving', 'id int');
  for (const id of [1, 2]) await t.append([[id]]);
  await lake.sql(`CREATE TABLE lake.moving (id int) ${spreadBy('id')}`);
  const [reading, publishing] = [await lake.hold('before.loadPart'), await lake.hold('before.publishLoad')];
  const handle = await lake.start('icebergLoad', 'moving', { into: 'lake.moving' });
  await reading.reached();
  await t.append([[3]]);
  await t.alter({ renameColumn: ['id=key'] });
  await reading.release();
  await publishing.reached();
  expect(await handle.query('status')).toMatchObject({ phase: 'publishing', partsDone: 2, rowsLoaded: 2 });
  expect(await idsIn('lake.moving')).toEqual([]);
  await publishing.release();
  await lake.resultOf(handle);
  await recordHistory(lake.rig, 'iceberg-load', handle.workflowId);
  expect(await idsIn('lake.moving')).toEqual([1, 2]);
});

test('a cancel, even while publishing, leaves the table as it was', async () => {
  await lake.sql(`CREATE TABLE lake.kept (id int) ${spreadBy('id')}`);
  await withSession(lake.connect(), async (blocker) => {
    // The ledger's row is the last thing that the transaction writes.
    const hold = await lake.hold('before.publishLoad');
    const handle = await lake.start('icebergLoad', 'orders', { into: 'lake.kept', select: 'id' });
    await hold.reached();
    await blocker.execute('BEGIN; LOCK TABLE ggflow.request IN SHARE MODE');
    await hold.release();
    await eventually('the rows are inserted', () => lake.value(`SELECT count(*) > 0 FROM pg_locks WHERE NOT granted`));
    await handle.cancel();
    await eventually('it cleans up', async () => (await handle.query('status')).phase === 'cleaning');
    await blocker.execute('ROLLBACK');
    await expect(handle.result()).rejects.toThrow();
    expect((await handle.describe()).status.name).toBe('CANCELLED');
    await recordHistory(lake.rig, 'iceberg-load-cancelled', handle.workflowId);
  });
  expect(await idsIn('lake.kept')).toEqual([]);
});

test('of two runs of one request, only the later publishes', async () => {
  await lake.sql(`CREATE TABLE lake.once (id int) ${spreadBy('id')}`);
  const input = { into: 'lake.once', select: 'id', requestId: 'twice' };
  const hold = await lake.hold('before.publishLoad');
  const slow = await lake.start('icebergLoad', 'orders', input);
  await hold.reached();
  await hold.overtake(() => lake.load('orders', input));
  expect(await lake.resultOf(slow)).toMatchObject({ rows: 3 });
  expect(await idsIn('lake.once')).toEqual([1, 3, 4]);
});

testIf(IS_REAL, 'the sandbox has no such tables')(
  'partitioned, column-oriented and replicated tables take their rows',
  async () => {
    const shapes = {
      parted:
        'WITH (appendonly = true, orientation = column) DISTRIBUTED BY (id) PARTITION BY RANGE (id) (START (0) END (6) EVERY (2))',
      copied: 'DISTRIBUTED REPLICATED',
    };
    for (const [name, shape] of Object.entries(shapes)) {
      await lake.sql(`CREATE TABLE lake.${name} (id int, kind text, price numeric) ${shape}`);
      await lake.load('orders', { into: `lake.${name}` });
      expect(await idsIn(`lake.${name}`)).toEqual([1, 3, 4]);
    }
    expect(await lake.value(`SELECT pg_get_table_distributedby('lake.retried'::regclass)`)).toBe('DISTRIBUTED BY (id)');
  },
);

// Spark reads what a cluster's workflows write to Hive and HDFS, and writes beside them.
import { once } from 'node:events';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { execa } from 'execa';
import { range } from '../../lib/base/collections.js';
import { parametersOf } from '../../lib/iceberg/catalog/hive/table-entry.js';
import { asList, asStruct, asText } from '../../lib/iceberg/catalog/hive/thrift.js';
import { withCatalog } from '../../lib/iceberg/catalog/open.js';
import { freshName } from '../support/iceberg/catalog-suite.js';
import { portOf, startRelay } from '../support/iceberg/relay.js';
import { startPostgres } from '../support/iceberg/services.js';
import { definitionOf, jsonLines } from '../support/iceberg/tables.js';
import { filesOf, nameOf, openLake, straysOf, unmirrored } from '../support/lake/lake.js';
import { entryOf, locksOn } from './hive-suite.js';
import { java } from './java.js';
import { startLakehouse } from './lakehouse.js';
import { createSql } from './spark-samples.js';

let house, postgres, rest, relay, lake;

beforeAll(async () => {
  [house, postgres] = await Promise.all([startLakehouse(), startPostgres()]);
  const jdbcUrl = `jdbc:postgresql://127.0.0.1:${postgres.port}/postgres?user=tester`;
  rest = java('RestServer', jdbcUrl, `file://${house.folder}`);
  const restUri = String(await Promise.race([once(rest.stdout, 'data'), rest])).trim();
  relay = await startRelay(portOf(house.metastore));
  const shared = {
    jdbc: { 'catalog-impl': 'org.apache.iceberg.jdbc.JdbcCatalog', uri: jdbcUrl, warehouse: 'hdfs://lake/jdbc' },
    rest: { 'catalog-impl': 'org.apache.iceberg.rest.RESTCatalog', uri: restUri, credential: 'tester:secret' },
    hadoop: { 'catalog-impl': 'org.apache.iceberg.hadoop.HadoopCatalog', warehouse: 'hdfs://lake/warehouse' },
  };
  const hive = { 'catalog-impl': 'org.apache.iceberg.hive.HiveCatalog', uri: house.metastore };
  const relayed = { uri: `thrift://127.0.0.1:${relay.port}`, 'hive.lock-lease-ms': '2000' };
  process.env.GGFLOW_CONFIG = join(house.folder, 'config.yaml');
  process.env.GGFLOW_HDFS_URL = house.properties['hdfs.url'];
  await writeFile(process.env.GGFLOW_CONFIG, JSON.stringify({ catalog: { ...shared, hive, relayed } }));
  const { GGFLOW_CONFIG, GGFLOW_HDFS_URL } = process.env;
  lake = await openLake(unmirrored(2), { env: { GGFLOW_CATALOG: 'hive', GGFLOW_CONFIG, GGFLOW_HDFS_URL } });
  for (const [name, settings] of Object.entries(shared)) await house.addCatalog(name, settings);
});

afterAll(async () => {
  await lake?.close();
  rest?.kill('SIGKILL');
  await Promise.all([rest?.catch(() => undefined), relay?.stop(), postgres?.stop()]);
  await house?.stop();
});

const iceberg = (...args) => lake.succeed('iceberg', ...args);
const idsIn = async (from) => (await house.spark(`SELECT id FROM ${from} ORDER BY id`)).map(({ id }) => id);

test("the article's walk-through runs on Hive and HDFS", async () => {
  const table = 'ggdb.events_ice';
  const choice = ['--catalog', house.metastore, '--warehouse', '/test-warehouse'];
  await lake.sql(`
    CREATE TABLE lake.events (event_id int, event_ts timestamptz, event_details text, subsystem_id int);
    INSERT INTO lake.events VALUES (1, '2025-09-20 10:00Z', 'a', 110), (2, '2025-10-20 10:00Z', 'b', 101),
      (3, '2025-11-20 10:00Z', 'c', 100), (4, '2025-12-20 10:00Z', 'd', 110), (5, '2026-01-20 10:00Z', 'e', 101)`);
  const insert = (where) => iceberg('insert', table, '--query', `SELECT * FROM lake.events WHERE ${where}`, ...choice);
  await iceberg('create', table, '--like', 'lake.events', '--partition-by', 'month(event_ts),subsystem_id', ...choice);
  await insert('event_id <= 3');
  await iceberg('alter', table, '--partition-by', 'subsystem_id,day(event_ts)', ...choice);
  await insert('event_id > 3');

  const files = await filesOf(await lake.catalog.loadTable({ namespace: ['ggdb'], name: 'events_ice' }));
  expect(files.map(({ path }) => path.slice(0, path.lastIndexOf('/'))).sort()).toEqual(
    [
      'event_ts_month=2025-09/subsystem_id=110',
      'event_ts_month=2025-10/subsystem_id=101',
      'event_ts_month=2025-11/subsystem_id=100',
      'subsystem_id=101/event_ts_day=2026-01-20',
      'subsystem_id=110/event_ts_day=2025-12-20',
    ].map((folder) => `hdfs://lake/test-warehouse/ggdb.db/events_ice/data/${folder}`),
  );
  const where = "subsystem_id = 101 AND event_ts >= '2025-10-01'";
  const scan = (...args) => iceberg('scan', table, '--where', where, ...args, ...choice);
  expect(await scan('--plan')).toContain('2 of 5 to read');
  const expected = [{ event_id: 2 }, { event_id: 5 }];
  expect(new Set(jsonLines(await scan('--select', 'event_id', '--format', 'jsonl')))).toEqual(new Set(expected));
  await iceberg('load', table, '--into', 'lake.back', '--where', where, ...choice);
  expect(await lake.sql('SELECT event_id FROM lake.back ORDER BY 1')).toEqual(expected);
  expect(await house.spark(`SELECT event_id FROM hive.${table} WHERE ${where} ORDER BY 1`)).toEqual(expected);
  expect(await house.spark(`SELECT count(*) AS n FROM hive.${table}.snapshots`)).toEqual([{ n: 2 }]);
});

test("a table's entry in the metastore is the one that Java would make", async () => {
  const columns = 'id long, at timestamptz, price decimal(9,2), tags list<list<date>>';
  await lake.catalog.createTable(nameOf('entry_ours'), definitionOf(columns, { partitionBy: 'day(at)' }));
  await lake.insert('entry_ours', { query: 'SELECT 1 AS id, now() AS at, 1.5 AS price, NULL::date[] AS tags' });
  await house.spark(
    createSql(
      'hive.ns.entry_java',
      'id bigint, at timestamp, price decimal(9,2), tags array<array<date>>',
      { 'format-version': 2 },
      'days(at)',
    ),
    'INSERT INTO hive.ns.entry_java VALUES (1, NULL, NULL, NULL)',
  );
  async function shapeOf(name) {
    const entry = await entryOf(house.metastore, nameOf(name));
    const [parameters, storage] = [parametersOf(entry), asStruct(entry[7])];
    const { properties } = (await lake.table(name)).metadata;
    return {
      keys: Object.keys(parameters)
        .filter((key) => !(key in properties))
        .sort(),
      values: ['EXTERNAL', 'table_type', 'numFiles', 'numRows', 'snapshot-count'].map((key) => parameters[key]),
      json: ['current-schema', 'default-partition-spec'].map((key) => JSON.parse(parameters[key]).fields),
      columns: asList(storage[1]).map((column) => Object.values(asStruct(column)).map(asText)),
      texts: [entry[12], storage[3], storage[4], asStruct(storage[7])[2]].map(asText),
    };
  }
  expect(await shapeOf('entry_ours')).toEqual(await shapeOf('entry_java'));
});

/** Each type, its value in PostgreSQL, and Spark's text for it. */
const TYPES = [
  ['boolean', 'true', 'true'],
  ['int', '-2147483647', '-2147483647'],
  ['long', '9223372036854775807', '9223372036854775807'],
  ['float', '0.1::real', '0.1'],
  ['double', "'NaN'::float8", 'NaN'],
  ['decimal(5,2)', '-1.28', '-1.28'],
  ['decimal(18,0)', '-999999999999999999', '-999999999999999999'],
  ['decimal(38,10)', '9999999999999999999999999999.0000000001', '9999999999999999999999999999.0000000001'],
  ['date', "date '1500-03-01'", '1500-03-01'],
  ['timestamp', "timestamp '1969-12-31 23:59:59.5'", '1969-12-31 23:59:59.5'],
  ['timestamptz', "timestamptz '2026-01-20 06:00:00.000001+03'", '2026-01-20 03:00:00.000001'],
  ['string', "'é😀 x/y'::text", 'é😀 x/y'],
  ['uuid', "'f79c3e09-677c-4bbd-a479-3f349cb785e7'::uuid", 'f79c3e09-677c-4bbd-a479-3f349cb785e7'],
  ['binary', "'ab'::bytea", 'ab'],
  ['fixed[2]', "'cd'::bytea", 'cd'],
  ['list<string>', "'{a,NULL}'::text[]", '[a, null]'],
  ['list<list<int>>', "'{{1},{2}}'::int[]", '[[1], [2]]'],
];

describe.each([1, 2])('format version %i', (formatVersion) => {
  test('Spark reads every type that we write', async () => {
    const name = `types_${formatVersion}`;
    const columns = TYPES.map(([type], at) => `c${at} ${type}`);
    await lake.catalog.createTable(nameOf(name), definitionOf(`id int, ${columns}`, { formatVersion }));
    const values = TYPES.map(([, value], at) => `CASE WHEN id = 1 THEN ${value} END AS c${at}`);
    await lake.insert(name, { query: `SELECT id, ${values} FROM generate_series(1, 2) id` });
    const texts = `array(${TYPES.map((_, at) => `string(c${at})`)})`;
    expect(await house.spark(`SELECT ${texts} AS texts FROM hive.ns.${name} ORDER BY id`)).toEqual([
      { texts: TYPES.map(([, , text]) => text) },
      { texts: TYPES.map(() => null) },
    ]);
  });

  test('Spark puts each row in the partition that we do, under every transform, and finds it by filter', async () => {
    const times = ['year', 'month', 'day', 'hour'].map((unit) => [`${unit}(${unit}_at)`, `${unit}_at`, 'timestamptz']);
    const others = ['long', 'string', 'decimal(9,2)'].flatMap((type, at) => [
      [`bucket(16, b${at})`, `b${at}`, type],
      [`truncate(3, t${at})`, `t${at}`, type],
      [`i${at}`, `i${at}`, type],
    ]);
    const fields = [...times, ...others, ['bucket(16, on_day)', 'on_day', 'date']];
    const valueOf = {
      timestamptz: "timestamptz '1969-12-31 23:59:59Z' + (id - 1) * interval '20000 days'",
      long: 'id * 11 - 23',
      string: "repeat('é😀 /', id)",
      'decimal(9,2)': 'id * 1.28 - 2.56',
      date: "date '1969-12-31' + id",
    };
    const [ours, theirs] = [`transforms_${formatVersion}`, `copy_${formatVersion}`];
    const definition = definitionOf(`id int, ${fields.map(([, name, type]) => `${name} ${type}`)}`, {
      formatVersion,
      partitionBy: fields.map(([transform]) => transform).join(),
    });
    for (const name of [ours, theirs]) await lake.catalog.createTable(nameOf(name), definition);
    const values = fields.map(([, name, type]) => `CASE WHEN id < 3 THEN ${valueOf[type]} END AS ${name}`);
    await lake.insert(ours, { query: `SELECT id, ${values} FROM generate_series(1, 3) id` });
    await house.spark(`INSERT INTO hive.ns.${theirs} SELECT * FROM hive.ns.${ours}`);
    const partitionsOf = (name) => house.spark(`SELECT id, string(_partition) FROM hive.ns.${name} ORDER BY id`);
    expect(await partitionsOf(ours)).toEqual(await partitionsOf(theirs));
    const filter = "hour_at = '1969-12-31 23:59:59' AND b0 = -12 AND b1 = 'é😀 /' AND b2 = -1.28 AND t0 < -11";
    expect(await idsIn(`hive.ns.${ours} WHERE ${filter}`)).toEqual([1]);
  });

  test.each(formatVersion === 1 ? ['copy-on-write'] : ['copy-on-write', 'position-deletes', 'equality-deletes'])(
    'Spark reads a merge by %s, an overwrite and a branch, and compacts them',
    async (mode) => {
      const name = `${mode.replaceAll('-', '_')}_${formatVersion}`;
      const { schema, ...definition } = definitionOf('id long, note string', {
        formatVersion,
        partitionBy: 'bucket(2, id)',
        properties: { 'write.merge.mode': mode === 'copy-on-write' ? mode : 'merge-on-read' },
      });
      const fields = schema.fields.with(0, { ...schema.fields[0], required: true });
      const keyed = { ...schema, fields, 'identifier-field-ids': [fields[0].id] };
      await lake.catalog.createTable(nameOf(name), { ...definition, schema: keyed });
      const query = (first, last, note) =>
        `SELECT id, '${note}'::text AS note FROM generate_series(${first}, ${last}) id`;
      const rowsIn = async (from = '') =>
        (await house.spark(`SELECT concat(id, note) AS row FROM hive.ns.${name}${from} ORDER BY id`)).map(
          ({ row }) => row,
        );

      await lake.insert(name, { query: query(1, 4, 'a') });
      await iceberg('ref', `ns.${name}`, 'create-branch', 'audit');
      await lake.insert(name, { query: query(9, 9, 'z'), branch: 'audit', overwrite: true });
      await lake.merge(name, { query: query(3, 5, 'b'), deleteWhen: 'id = 4', equalityDeletes: mode.startsWith('eq') });
      const kinds = new Set((await lake.files(name)).map(({ content }) => content));
      expect(kinds).toEqual(new Set(['data', mode === 'copy-on-write' ? 'data' : mode]));
      expect([await rowsIn(), await rowsIn('.branch_audit')]).toEqual([['1a', '2a', '3b', '5b'], ['9z']]);
      await lake.expectTidy(name);
      await house.spark(
        `CALL hive.system.rewrite_data_files(table => 'ns.${name}', options => map('rewrite-all', 'true'))`,
      );
      await lake.insert(name, { query: query(6, 6, 'c') });
      expect(await rowsIn()).toEqual(['1a', '2a', '3b', '5b', '6c']);
    },
  );
});

test.each(['avro', 'orc'])("a merge changes rows in Spark's %s files, and a load takes them", async (format) => {
  const name = `merged_${format}`;
  await house.spark(
    createSql(`hive.ns.${name}`, 'id bigint NOT NULL, note string', { 'write.format.default': format }),
    `ALTER TABLE hive.ns.${name} SET IDENTIFIER FIELDS id`,
    `INSERT INTO hive.ns.${name} SELECT id, 'a' FROM range(0, 3, 1, 1)`,
  );
  await lake.load(name, { into: `lake.${name}` });
  await lake.merge(name, {
    query: `SELECT id, note || 'b' AS note FROM lake.${name} WHERE id = 1`,
    forceParquet: true,
  });
  const rows = await house.spark(`SELECT note FROM hive.ns.${name} ORDER BY id`);
  expect(rows.map(({ note }) => note)).toEqual(['a', 'ab', 'a']);
});

test.each([
  ['hive', 'with locks', {}],
  ['hive', 'without locks', { 'engine.hive.lock-enabled': false }],
  ['jdbc', 'on PostgreSQL', {}],
  ['rest', "on Java's server", {}],
  ['hadoop', 'on HDFS', {}],
])('Spark and ggflow append at once through %s %s, and no commit is lost', async (catalog, _how, properties) => {
  const name = freshName();
  const table = `${name.namespace}.t`;
  await house.spark(
    `CREATE NAMESPACE ${catalog}.${name.namespace}`,
    createSql(`${catalog}.${table}`, 'id bigint', { ...properties, 'commit.retry.num-retries': 50 }),
  );
  const written = [];
  let isWriting = true;
  const countBySpark = () => written.filter((id) => id >= 1000).length;
  async function bySpark(first) {
    for (let id = first; isWriting; id++) {
      const started = Date.now();
      await house.spark(`INSERT INTO ${catalog}.${table} VALUES (${id})`);
      written.push(id);
      // A writer that never rests would starve any slower one.
      await sleep(Date.now() - started);
    }
  }
  async function byUs(first) {
    for (const id of range(3).map((at) => first + at)) {
      await lake.insert(undefined, { table, catalog, query: `SELECT ${id} AS id` });
      written.push(id);
      // However quick we are, Spark commits in between. The first to be counted may have landed before ours.
      const wanted = id === first ? countBySpark() + 2 : 0;
      while (countBySpark() < wanted) await sleep(50);
    }
  }
  const ours = Promise.all([0, 10].map(byUs)).finally(() => (isWriting = false));
  await Promise.all([ours, bySpark(1000)]);

  expect(await idsIn(`${catalog}.${table}`)).toEqual(written.sort((a, b) => a - b));
  const { snapshots } = (await withCatalog({ catalog }, (opened) => opened.loadTable(name))).metadata;
  expect(snapshots).toHaveLength(written.length);
  const turns = snapshots.map(({ summary }) => (summary['engine-name'] === 'spark' ? 's' : 'g')).join('');
  expect(turns).toMatch(/gs+g/);
});

test('paths with no scheme, in a table on HDFS, are read and written there', async () => {
  const { namespace } = freshName();
  await house.addCatalog('bare', { type: 'hadoop', warehouse: '/warehouse' });
  await house.spark(`CREATE TABLE bare.${namespace}.t USING iceberg AS SELECT 1 AS id`);
  await lake.insert(undefined, { table: `${namespace}.t`, catalog: 'hadoop', query: 'SELECT 2 AS id' });
  const table = await withCatalog({ catalog: 'hadoop' }, (opened) => opened.loadTable({ namespace, name: 't' }));
  expect([table.metadata.location, await straysOf(table)]).toEqual([`/warehouse/${namespace}/t`, []]);
  expect(await idsIn(`bare.${namespace}.t`)).toEqual([1, 2]);
});

test('a committer that is killed while it holds the lock does not keep Spark out', async () => {
  const name = nameOf('killed');
  await house.spark(createSql('hive.ns.killed', 'id int', { 'format-version': 2 }));
  const cli = fileURLToPath(new URL('../../dist/cli/ggflow.js', import.meta.url));
  const args = [cli, 'iceberg', 'alter', 'ns.killed', '--property', 'a=b', '--catalog', 'relayed'];
  const committer = execa(process.execPath, args, { reject: false });
  relay.onRequest = (text) => /heartbeat/.test(text) && committer.kill('SIGKILL');
  expect((await committer).signal).toBe('SIGKILL');
  expect(await locksOn(house.metastore, name)).toHaveLength(1);
  await house.spark('INSERT INTO hive.ns.killed VALUES (1)');
  expect([await idsIn('hive.ns.killed'), await locksOn(house.metastore, name)]).toEqual([[1], []]);
});

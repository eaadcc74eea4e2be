import { readFile, rm, truncate, writeFile } from 'node:fs/promises';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { Refusal } from '../../../../lib/base/errors.js';
import { hadoopCatalog } from '../../../../lib/iceberg/catalog/hadoop.js';
import { openDuck } from '../../../../lib/iceberg/duckdb/duckdb.js';
import { createRef } from '../../../../lib/iceberg/evolve/refs.js';
import { BrokenFile } from '../../../../lib/iceberg/format/errors.js';
import { currentSchema, snapshotOfRef } from '../../../../lib/iceberg/format/metadata.js';
import { csvLine } from '../../../../lib/iceberg/scan/lines.js';
import { readManifestList } from '../../../../lib/iceberg/table/table.js';
import { removeFolder, temporaryFolder } from '../../../support/iceberg/services.js';
import { buildTable, scanText, schemaOf } from '../../../support/iceberg/tables.js';

let folder, duck;
beforeAll(async () => ([folder, duck] = await Promise.all([temporaryFolder(), openDuck()])));
afterAll(() => Promise.all([removeFolder(folder), duck.close()]));
const build = (columns, options) => buildTable(duck, hadoopCatalog('test', `file://${folder}`, {}), columns, options);
const single = (...values) => values.map((value) => [value]);
const editSchema = (t, edit) =>
  t.change((metadata) => ({
    requirements: [],
    updates: [
      { action: 'add-schema', schema: { ...currentSchema(metadata), fields: edit(currentSchema(metadata).fields) } },
      { action: 'set-current-schema', 'schema-id': -1 },
    ],
  }));

describe('columns', () => {
  test('a renamed column keeps its values, and one dropped and added again has none', async () => {
    const t = await build('id int, a string, b string');
    await t.append([[1, 'a1', 'b1']]);
    await t.alter({ dropColumn: ['a'], renameColumn: ['b=c'], addColumn: ['a string, b string'] });
    expect(await t.scan()).toEqual([{ id: 1, c: 'b1', a: null, b: null }]);
    expect([await t.ids({ where: "a = 'a1'" }), await t.ids({ where: "a IS NULL AND c = 'b1'" })]).toEqual([[], [1]]);
  });

  test('files of an old spec read after another engine has dropped its column', async () => {
    const t = await build('id int, d decimal(5,2)', { partitionBy: 'd' });
    const [file] = await t.append([
      [1, '1.50'],
      [2, '1.50'],
    ]);
    await t.commit([await t.positionDeletes([file, [0]])]);
    await t.alter({ partitionBy: '' });
    await editSchema(t, (fields) => fields.slice(0, 1));
    expect(await t.scan()).toEqual([{ id: 2 }]);
  });

  test('widened columns read, and prune by their old 4-byte bounds and partitions', async () => {
    const t = await build('i int, f float, d decimal(4,2)', { partitionBy: 'truncate(10,i),d' });
    await t.append([
      [-1, 0.5, '-1.28'],
      [25, 2.5, '99.99'],
    ]);
    await t.alter({ widenColumn: ['i long, f double, d decimal(20,2)'] });
    await t.append([[2 ** 40, 0.1, '123456789012.34']]);
    for (const where of ['i = -1', 'f = 0.5', 'd = -1.28']) {
      expect(await t.scan({ where })).toEqual([{ i: -1, f: 0.5, d: '-1.28' }]);
      expect((await t.plan({ where })).tasks).toHaveLength(1);
    }
  });

  test('nested fields go by id at every depth', async () => {
    const t = await build('id int, s struct<a int, b list<struct<x int>>>, m map<string, struct<v int>>');
    const ids =
      '{id: 1, s: {__duckdb_field_id: 2, a: 4, b: {__duckdb_field_id: 5, element: {__duckdb_field_id: 6, x: 7}}}, m: {__duckdb_field_id: 3, key: 8, value: {__duckdb_field_id: 9, v: 10}}}';
    const rows =
      "FROM (VALUES (1, {b: [{x: 1}, NULL], a: 5}, map {'k': {v: 2}}), (2, NULL, NULL), (3, {b: [], a: NULL}, map {})) t (id, s, m)";
    await t.commit([await t.writeSql(rows, ids)]);
    await t.alter({ renameColumn: ['s.a=z'], widenColumn: ['s.z long'], addColumn: ['s.a string'] });
    expect(await t.scan()).toEqual([
      { id: 1, s: { z: 5, b: [{ x: 1 }, null], a: null }, m: { k: { v: 2 } } },
      { id: 2, s: null, m: null },
      { id: 3, s: { z: null, b: [], a: null }, m: {} },
    ]);
    expect(await t.scan({ select: 's.z', where: 's.z > 1' })).toEqual([{ 's.z': 5 }]);
    expect([await t.ids({ where: 's IS NULL' }), await t.ids({ where: 's.z IS NULL' })]).toEqual([[2], [2, 3]]);
  });

  test('a column that a file lacks comes from its partition, or else its default', async () => {
    const t = await build('id int, day date', { partitionBy: 'day' });
    await t.commit([await t.writeSql('SELECT 1 AS id', '{id: 1}', { partition: [19722] })]);
    const defaults = {
      n: 2n ** 62n,
      d: '1.50',
      ts: '2020-01-01T00:00:00.000001',
      l: [1, null],
      m: { keys: ['k'], values: [true] },
    };
    await t.alter({ addColumn: ['n long, d decimal(3,2), ts timestamp, l list<int>, m map<string, boolean>'] });
    await editSchema(t, (fields) => fields.map((field) => ({ ...field, 'initial-default': defaults[field.name] })));
    expect(await t.scan({ where: 'd > 1' })).toEqual([{ id: 1, day: '2023-12-31', ...defaults, m: { k: true } }]);
  });

  test('a file without field ids reads through the name mapping, and is refused without one', async () => {
    const t = await build('id long, s struct<a string>, l list<int>');
    await t.commit([await t.writeSql("SELECT [3] AS l, 'x' AS pos, 7 AS old_id, {a: 'y'} AS s")]);
    await expect(t.scan()).rejects.toThrow('has no field ids, and the table has no name mapping');
    const mapping = [
      { 'field-id': 1, names: ['id', 'old_id'] },
      { 'field-id': 2, names: ['s'], fields: [{ 'field-id': 4, names: ['a'] }] },
      { 'field-id': 3, names: ['l'], fields: [{ 'field-id': 5, names: ['element'] }] },
    ];
    await t.alter({ setProperties: { 'schema.name-mapping.default': JSON.stringify(mapping) } });
    expect(await t.scan()).toEqual([{ id: 7, s: { a: 'y' }, l: [3] }]);
  });

  test('names that mean something to DuckDB mean nothing here', async () => {
    const t = await build('file_row_number int, pos int, s0 int, "a ""b""; --" int');
    const select = 'SELECT 1 AS file_row_number, 2 AS pos, 3 AS s0, 4 AS c1';
    const file = (value, fileName) =>
      t.writeSql(select.replace(1, value), '{file_row_number: 1, pos: 2, s0: 3, c1: 4}', { fileName });
    await file(9, 'pos=5/a1.parquet');
    await t.commit([await file(1, 'pos=5/a[1].parquet')]);
    expect(await t.scan({ where: '"a ""b""; --" = 4' })).toEqual([
      { file_row_number: 1, pos: 2, s0: 3, 'a "b"; --': 4 },
    ]);
  });
});

describe('deletes', () => {
  test('at the same sequence number a position delete applies, and an equality delete does not', async () => {
    const t = await build('id int');
    const [data] = await t.write(single(1, 2, 3));
    await t.commit([data, await t.positionDeletes([data, [0]]), ...(await t.write(single(2), { key: ['id'] }))]);
    expect(await t.ids()).toEqual([2, 3]);
  });

  test('an equality delete spares nulls unless it names null, and spares later rows', async () => {
    const t = await build('id int, k int');
    await t.append([
      [10, 1],
      [11, null],
      [12, 2],
    ]);
    await t.commit(await t.write(single(1), { key: ['k'] }));
    expect(await t.ids()).toEqual([11, 12]);
    await t.commit(await t.write(single(null), { key: ['k'] }));
    await t.append([
      [13, 1],
      [14, null],
    ]);
    expect(await t.ids({ select: 'id' })).toEqual([12, 13, 14]);
    await t.alter({ dropColumn: ['k'] });
    expect(await t.ids()).toEqual([12, 13, 14]);
  });

  test('an equality delete stays in its partition, unless its spec has none', async () => {
    const t = await build('id int, p int', { partitionBy: 'p' });
    await t.append([
      [1, 1],
      [1, 2],
      [2, 1],
      [2, 2],
    ]);
    await t.commit([
      await t.writeSql('SELECT 1 AS id', '{id: 1}', { content: 'equality-deletes', equalityIds: [1], partition: [1] }),
    ]);
    await t.alter({ partitionBy: '' });
    await t.commit(await t.write(single(2), { key: ['id'] }));
    expect(await t.scan()).toEqual([{ id: 1, p: 2 }]);
  });

  test('one position delete file serves several data files, under a filter', async () => {
    const t = await build('id int');
    const [[first], [second]] = [await t.append(single(1, 2, 3)), await t.append(single(4, 5, 6, 7, 8, 9, 10, 11, 12))];
    await t.commit([await t.positionDeletes([first, [1, 99]], [second, [0, 8]])]);
    expect(await t.ids({ where: 'id > 1 AND id <> 7' })).toEqual([3, 5, 6, 8, 9, 10, 11]);
  });
});

test('NaN is greater than every number, and -0 is 0', async () => {
  const t = await build('id int, x double');
  await t.append([
    [1, 3],
    [2, 'NaN'],
    [3, 3],
  ]);
  await t.append([[4, '-0']]);
  const found = await Promise.all(['x > 100', 'x <> 3', 'x = 0', 'x < 0'].map((where) => t.plan({ where })));
  expect(found.map(({ tasks }) => tasks.length)).toEqual([1, 2, 1, 0]);
  expect([
    await t.ids({ where: 'x > 100' }),
    await t.ids({ where: 'x = 0' }),
    await t.ids({ where: "x = 'NaN'" }),
  ]).toEqual([[2], [4], [2]]);
});

test('text is exact in JSON Lines and CSV', async () => {
  const t = await build(
    's string, n long, d decimal(3,3), f float, day date, t time, ts timestamptz, b binary, l list<double>',
  );
  await t.append([
    [
      '\ufeffa,"b"\n',
      '-9223372036854775808',
      '-0.001',
      0.1,
      '0044-03-15 BC',
      '00:00:01.5',
      '1969-12-31 23:59:59.999999+00',
      '\\x00ff',
      '{NaN,-Infinity,1e+300}',
    ],
    ['', null, null, null, '12345-01-01', '13:00:00', '0001-01-01 00:00:00+00 BC', '\\x', '{}'],
  ]);
  expect((await scanText(duck, t.table)).split('\n')).toEqual([
    '{"s":"\ufeffa,\\"b\\"\\n","n":-9223372036854775808,"d":"-0.001","f":0.1,"day":"-0043-03-15","t":"00:00:01.500000","ts":"1969-12-31T23:59:59.999999+00:00","b":"00ff","l":["NaN","-Infinity",1e+300]}',
    '{"s":"","n":null,"d":null,"f":null,"day":"+12345-01-01","t":"13:00:00.000000","ts":"0000-01-01T00:00:00.000000+00:00","b":"","l":[]}',
    '',
  ]);
  expect(await scanText(duck, t.table, { select: 's, n, b, l' }, csvLine)).toBe(
    '"\ufeffa,""b""\n",-9223372036854775808,00ff,"[""NaN"",""-Infinity"",1e+300]"\n"",,"","[]"\n',
  );
});

test('time travel reads a snapshot with its own schema, and a branch with the current one', async () => {
  const t = await build('id int');
  expect(await t.scan()).toEqual([]);
  await t.append(single(1));
  const first = snapshotOfRef(t.table.metadata);
  await t.change((metadata) => createRef(metadata, 'v1', 'tag', first));
  await t.append(single(2), 'audit');
  await t.alter({ renameColumn: ['id=key'] });
  await t.append(single(3));
  const asOf = new Date(first['timestamp-ms']).toISOString();
  for (const request of [{ ref: 'v1' }, { snapshotId: t.snapshotId('v1') }, { asOf }])
    expect(await t.scan(request)).toEqual([{ id: 1 }]);
  expect(await t.scan({ ref: 'audit' })).toEqual([{ key: 1 }, { key: 2 }]);
  expect(await t.ids({ asOf: '2999-01-01' })).toEqual([1, 3]);
  await expect(t.scan({ asOf: '2001-01-01' })).rejects.toThrow(`Its history starts at ${asOf}`);
  await expect(t.scan({ ref: 'constructor' })).rejects.toThrow('It has: main, v1, audit');
  await expect(t.scan({ snapshotId: '5' })).rejects.toThrow('has no snapshot 5');
});

test('manifests, partitions and bounds each prune, across a change of spec', async () => {
  const t = await build('id int, at timestamp', { partitionBy: 'month(at)' });
  await t.append([
    [1, '2024-01-05 00:00:00'],
    [2, '2024-02-05 00:00:00'],
  ]);
  await t.append([
    [3, '2024-03-05 00:00:00'],
    [4, '2024-04-05 00:00:00'],
  ]);
  await t.alter({ partitionBy: 'bucket(1,id)' });
  await t.append([[5, '2024-03-06 00:00:00']]);
  await t.append([[6, '2024-05-01 00:00:00']]);
  const where = "at >= '2024-03-01' AND at < '2024-04-01'";
  const pruning = {
    manifests: 4,
    manifestsSkipped: 1,
    filesInSkippedManifests: 2,
    filesSkippedByPartition: 1,
    filesSkippedByBounds: 1,
  };
  expect([(await t.plan({ where })).pruning, await t.ids({ where })]).toEqual([pruning, [3, 5]]);
});

describe('a damaged file is an error that names it', () => {
  const zeroPages = async (path) => writeFile(path, (await readFile(path)).fill(0, 4, 40));
  const halve = async (path) => truncate(path, Math.floor((await readFile(path)).length / 2));
  // What is left is a valid Avro file with no records.
  const cutAtBlock = async (path) =>
    readFile(path).then((bytes) => truncate(path, bytes.indexOf(bytes.subarray(-16)) + 16));
  const damages = { missing: rm, empty: truncate, halved: halve };
  const cases = [
    ...['data', 'positions', 'keys'].flatMap((kind) =>
      Object.entries({ ...damages, zeroed: zeroPages }).map((each) => [kind, ...each]),
    ),
    ...['manifest', 'list'].flatMap((kind) =>
      Object.entries({ ...damages, 'cut at a block': cutAtBlock }).map((each) => [kind, ...each]),
    ),
  ];
  let t, paths;
  beforeAll(async () => {
    t = await build('id int');
    const [data] = await t.append(single(1, 2, 3));
    const [positions, keys] = await t.commit([
      await t.positionDeletes([data, [0]], [{ path: 'other' }, [0]]),
      ...(await t.write(single(2), { key: ['id'] })),
    ]);
    const snapshot = snapshotOfRef(t.table.metadata);
    const [manifest] = await readManifestList(t.table, snapshot);
    paths = {
      data: data.path,
      positions: positions.path,
      keys: keys.path,
      manifest: manifest.path,
      list: snapshot['manifest-list'],
    };
  });

  test.each(cases)('%s, %s', async (kind, _how, damage) => {
    const path = t.table.storage.localPath(paths[kind]);
    const sound = await readFile(path);
    await damage(path);
    const error = await t.scan().catch((each) => each);
    await writeFile(path, sound);
    expect(error).toBeInstanceOf(BrokenFile);
    expect(error.message).toContain(path);
    expect(await t.ids()).toEqual([3]);
  });
});

test.each([
  ['a file of an unknown format', { format: 'LANCE' }, 'is in LANCE format'],
  ['a Parquet file listed as ORC', { format: 'ORC' }, 'is not a whole ORC file'],
  ['a Parquet file listed as Avro', { format: 'AVRO' }, 'is not a whole Avro file'],
  ['an encrypted file', { keyMetadata: Buffer.of(1) }, 'is encrypted'],
  ['a file with fewer rows than its manifest says', { recordCount: 2 }, 'has 1 rows, but its manifest says 2'],
  ['a column of another type', {}, 'holds column id as VARCHAR, which cannot be read as int'],
])('%s is named, not misread', async (_name, overrides, message) => {
  const t = await build('id int');
  await t.commit([await t.writeSql("SELECT '1' AS id", '{id: 1}', overrides)]);
  await expect(t.scan()).rejects.toThrow(message);
});

test('a type that cannot be read is refused by name, and the other columns still read', async () => {
  const schema = schemaOf('id int');
  const t = await build({
    ...schema,
    fields: [...schema.fields, { id: 2, name: 'v', required: false, type: 'variant' }],
  });
  await t.commit([await t.writeSql('SELECT 1 AS id', '{id: 1}')]);
  await expect(t.scan()).rejects.toThrow(
    new Refusal('Column v is of type variant, which is not supported. Leave it out with --select.'),
  );
  expect(await t.ids({ select: 'id' })).toEqual([1]);
});

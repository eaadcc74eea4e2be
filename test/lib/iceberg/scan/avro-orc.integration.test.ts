import { cp, readFile, readdir, stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { range } from '../../../../lib/base/collections.js';
import { hadoopCatalog } from '../../../../lib/iceberg/catalog/hadoop.js';
import { openDuck } from '../../../../lib/iceberg/duckdb/duckdb.js';
import { writeAvro } from '../../../../lib/iceberg/format/avro.js';
import { BrokenFile } from '../../../../lib/iceberg/format/errors.js';
import { childrenOf } from '../../../../lib/iceberg/format/types.js';
import { planScan } from '../../../../lib/iceberg/scan/plan.js';
import { RowReader } from '../../../../lib/iceberg/scan/reader.js';
import { openTablePath } from '../../../../lib/iceberg/scan/table-path.js';
import { resolveView } from '../../../../lib/iceberg/scan/view.js';
import { openStorage } from '../../../../lib/iceberg/storage/open.js';
import { KEPT } from '../../../interop/spark-samples.js';
import { removeFolder, temporaryFolder } from '../../../support/iceberg/services.js';
import { buildTable, runPython, scanRows, schemaOf } from '../../../support/iceberg/tables.js';

// Spark wrote these. `RECORD_TABLES=1 make test-interop` writes them again.
const FIXTURES = fileURLToPath(new URL('fixtures/', import.meta.url));

let folder, duck;
beforeAll(async () => ([folder, duck] = await Promise.all([temporaryFolder(), openDuck()])));
afterAll(() => Promise.all([removeFolder(folder), duck.close()]));

const open = (path) => openTablePath(openStorage(), path, { relocate: true, warn: () => {} });
const rowsOf = async (table, request) => (await scanRows(duck, table, request)).sort((a, b) => a.id - b.id);
const build = (columns, options) => buildTable(duck, hadoopCatalog('test', folder, {}), columns, options);

async function fileOf(path, recordCount, more = {}) {
  const format = path.split('.').at(-1).toUpperCase();
  const sizeInBytes = (await stat(path)).size;
  return { content: 'data', format, path, specId: 0, partition: [], recordCount, sizeInBytes, ...more };
}

let avroFiles = 0;
async function avroFile(fields, records, more) {
  const path = join(folder, `${avroFiles++}.avro`);
  await writeFile(path, writeAvro({ type: 'record', name: 'row', namespace: 'a.b', fields }, {}, records));
  return fileOf(path, records.length, more);
}

test.each(Object.keys(KEPT))("Spark's table %s reads", async (name) =>
  expect(await rowsOf(await open(FIXTURES + name))).toEqual(KEPT[name].rows),
);

test('nested fields are selected and filtered', async () => {
  for (const name of ['avro_types', 'orc_types'])
    expect(await rowsOf(await open(FIXTURES + name), { select: 'id,bytes', where: "place.in.y = 'deep'" })).toEqual([
      { id: 1, bytes: '00ff' },
    ]);
});

test('however an ORC file is cut, each stripe is read once, with its rows numbered as in the file', async () => {
  const table = await open(`${FIXTURES}orc_runs`);
  const view = resolveView(table.metadata, { select: 'id' });
  const [task] = (await planScan(table, view)).tasks;
  const [reader, length] = [new RowReader(duck, table, view), Math.ceil(task.file.sizeInBytes / 7)];
  const counts = [];
  for (const offset of range(7).map((at) => at * length)) {
    const count = (sql) => duck.connection.runAndReadAll(`SELECT count(*)::INTEGER FROM (${sql}) WHERE pos = c1`);
    await reader.forEachQuery([{ task, range: { offset, length } }], async (sql) =>
      counts.push((await count(sql)).value(0, 0)),
    );
  }
  expect(counts.filter(Boolean).length).toBeGreaterThan(1);
  expect(counts.reduce((sum, count) => sum + count)).toBe(3000);
});

test.each(['avro_types', 'orc_types'])('%s cut short anywhere is named, and leaves nothing behind', async (name) => {
  const copy = join(folder, name);
  await cp(FIXTURES + name, copy, { recursive: true });
  const path = join(copy, 'data', (await readdir(join(copy, 'data')))[0]);
  const [table, sound] = [await open(copy), await readFile(path)];
  for (const length of [...range(20).map((at) => Math.floor((sound.length * at) / 20)), sound.length - 1]) {
    await writeFile(path, sound.subarray(0, length));
    const error = await rowsOf(table).catch((each) => each);
    expect(error).toBeInstanceOf(BrokenFile);
    expect(error.message).toContain(path.slice(copy.length));
  }
  expect((await duck.connection.runAndReadAll('FROM duckdb_tables()')).getRows()).toEqual([]);
  expect(await readdir(duck.scratch)).toEqual([]);
});

const mappingOf = (type) =>
  childrenOf(type).map((field) => ({ 'field-id': field.id, names: [field.name], fields: mappingOf(field.type) }));
const mapped = (columns) => ({
  properties: { 'schema.name-mapping.default': JSON.stringify(mappingOf(schemaOf(columns))) },
});

test("random files from ORC's C++ writer read, in each version and codec", async () => {
  const columns = 'id int, n long, price decimal(30,4), at timestamp, items list<struct<s: string, b: boolean>>';
  const files = ['uncompressed', 'zlib', 'snappy', 'lz4', 'zstd'].map((compression, seed) => ({
    path: join(folder, `${seed}.orc`),
    seed,
    options: { compression, file_version: seed === 1 ? '0.11' : '0.12', dictionary_key_size_threshold: seed % 2 },
  }));
  for (const [at, rows] of (await runPython('lib/iceberg/scan/written-by-arrow.py', files)).entries()) {
    const t = await build(columns, mapped(columns));
    await t.commit([await fileOf(files[at].path, rows.length)]);
    expect(await rowsOf(t.table)).toEqual(rows);
  }
});

test("Avro from outside Iceberg reads by name, with Avro's own types", async () => {
  const columns = 'id int, kind string, again string, at timestamptz, price decimal(5,2), either int';
  const t = await build(columns, mapped(columns));
  const fields = [
    { name: 'either', type: ['null', 'string', 'int'] },
    { name: 'id', type: ['int', 'null'] },
    { name: 'kind', type: { type: 'enum', name: 'kind', symbols: ['A', 'B'] } },
    { name: 'again', type: 'a.b.kind' },
    { name: 'at', type: { type: 'long', logicalType: 'timestamp-millis' } },
    { name: 'price', type: { type: 'bytes', logicalType: 'decimal', precision: 5, scale: 2 } },
  ];
  await t.commit([
    await avroFile(fields, [{ either: 'x', id: 1, kind: 'B', again: 'A', at: -1, price: Buffer.of(0x80) }]),
  ]);
  expect(await t.scan({ select: 'id,kind,again,at,price' })).toEqual([
    { id: 1, kind: 'B', again: 'A', at: '1969-12-31T23:59:59.999000+00:00', price: '-1.28' },
  ]);
  await expect(t.scan()).rejects.toThrow('holds column either as a type that Iceberg lacks');
});

test('equality deletes in Avro apply to rows in Parquet', async () => {
  const t = await build('id long');
  await t.append([[1], [2], [null]]);
  const deletes = { content: 'equality-deletes', equalityIds: [1] };
  await t.commit([
    await avroFile([{ name: 'was', type: ['null', 'int'], 'field-id': 1 }], [{ was: 1 }, { was: null }], deletes),
  ]);
  expect(await t.ids()).toEqual([2]);
});

test('a string that is not UTF-8 is an error, not a changed value', async () => {
  const t = await build('note string');
  const file = await avroFile(
    [{ name: 'note', type: { type: 'bytes', x: '' }, 'field-id': 1 }],
    [{ note: Buffer.of(0xff) }],
  );
  const bytes = (await readFile(file.path, 'latin1')).replace('"bytes","x"', '"string",""');
  await writeFile(file.path, bytes, 'latin1');
  await t.commit([file]);
  await expect(t.scan()).rejects.toThrow('a string is not valid UTF-8');
});

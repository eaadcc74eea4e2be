import { createHash, randomUUID } from 'node:crypto';
import { readdirSync } from 'node:fs';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { range, sum } from '../../../lib/base/collections.js';
import { openCatalog } from '../../../lib/iceberg/catalog/open.js';
import { withDuck } from '../../../lib/iceberg/duckdb/duckdb.js';
import { parsePartitionBy } from '../../../lib/iceberg/evolve/partition-by.js';
import { currentSchema, currentSpec } from '../../../lib/iceberg/format/metadata.js';
import { deserializeValue } from '../../../lib/iceberg/format/values.js';
import { fileStore } from '../../../lib/iceberg/write/sink.js';
import { beginAttempt } from '../../../lib/iceberg/write/staged-files.js';
import { writeRows } from '../../../lib/transfer/writer/rows.js';
import { removeFolder, temporaryFolder } from '../../support/iceberg/services.js';

let folder, catalog;
beforeAll(async () => (catalog = await openCatalog({ catalog: (folder = await temporaryFolder()) })));
afterAll(() => removeFolder(folder));

/** Returns the files, each with its rows as DuckDB reads them. */
async function write(columns, batches, { partitionBy, properties, ...options } = {}) {
  const fields = Object.entries(columns).map(([name, type], at) => ({ id: at + 1, name, type, required: false }));
  const schema = { type: 'struct', 'schema-id': 0, fields };
  const spec = partitionBy && { fields: parsePartitionBy(partitionBy, schema) };
  const table = await catalog.createTable({ namespace: ['ns'], name: randomUUID() }, { schema, spec, properties });
  return withDuck({}, async (duck) => {
    const sink = fileStore(table, beginAttempt(table.storage, `${folder}/staged-`, 1), duck.scratch, { task: 7 });
    const inputs = currentSchema(table.metadata).fields.map((field) => ({ field, sqlType: '' }));
    const rows = typeof batches === 'function' ? batches(duck.scratch) : batches;
    const files = await writeRows(sink, rows, { columns: inputs, spec: currentSpec(table.metadata), ...options });
    for (const file of files) {
      const select = 'FROM read_parquet($1, hive_partitioning = false)';
      file.rows = (await duck.connection.runAndReadAll(select, [table.storage.localPath(file.path)])).getRows();
    }
    return files;
  });
}

const boundsOf = (file, id, type) =>
  [file.lowerBounds, file.upperBounds].map((each) => deserializeValue(type, each.get(id)));
const noise = (seed) => createHash('sha256').update(String(seed)).digest('hex');

test('NaN is counted and left out of bounds, zeros of both signs are covered, and strings sort as UTF-8', async () => {
  const rows = [
    ['3', '0', '\uff5e'],
    ['NaN', '-0', '😀'],
    ['3', null, null],
  ];
  const [file] = await write({ x: 'double', zero: 'float', s: 'string' }, [rows]);
  expect([boundsOf(file, 1, 'double'), boundsOf(file, 2, 'float'), boundsOf(file, 3, 'string')]).toEqual([
    [3, 3],
    [-0, 0],
    ['\uff5e', '😀'],
  ]);
  expect([file.nanCounts.get(1), file.nullCounts.get(2), file.valueCounts.get(3), file.splitOffsets]).toEqual([
    1,
    1,
    3,
    [4],
  ]);
});

test('300 columns of text are written, and the bounds of long strings are whole if the table asks', async () => {
  const columns = Object.fromEntries(range(300).map((at) => [`c${at}`, 'string']));
  const rows = range(2100).map((row) =>
    range(300).map((at) => (at === 0 ? `${'é'.repeat(400)}${row}` : `value number ${row}`)),
  );
  const [file] = await write(columns, [rows], { properties: { 'write.metadata.metrics.column.c0': 'full' } });
  expect([file.recordCount, file.valueCounts.size, file.rows.at(-1).at(-1)]).toEqual([2100, 100, 'value number 2099']);
  expect(boundsOf(file, 1, 'string')).toEqual([rows[0][0], rows[999][0]]);
});

test("the table's metrics modes are honoured", async () => {
  const properties = { 'write.metadata.metrics.default': 'none', 'write.metadata.metrics.column.b': 'truncate(2)' };
  const [file] = await write({ a: 'string', b: 'string' }, [[['secret', 'secret']]], { properties });
  expect([[...file.lowerBounds.keys()], [...file.nullCounts.keys()], boundsOf(file, 2, 'string')]).toEqual([
    [2],
    [2],
    ['se', 'sf'],
  ]);
});

test('odd names and values make safe paths, and columns that differ only in case stay apart', async () => {
  const rows = ['x y', '../..', 'é'.repeat(300), null].map((value) => [value, '1', '2']);
  const files = await write({ 'da#a': 'string', "a'": 'int', "A'": 'int' }, [rows], { partitionBy: '"da#a"' });
  const folders = files.map(({ path }) => path.split('/data/')[1].split('/')[0]);
  expect(folders).toEqual([
    'da%23a=x+y',
    'da%23a=..%2F..',
    expect.stringMatching(/^da%23a=(%C3|%A9){64}$/),
    'da%23a=null',
  ]);
  expect(files.flatMap((file) => file.rows)).toEqual(rows.map(([value]) => [value, 1, 2]));
});

test('any text and any double comes back, alone in its row or in a list, and so does a 3 MB value', async () => {
  const text = fc.oneof(fc.string({ unit: 'grapheme' }), fc.string({ unit: fc.constantFrom(...'N",\\\n\r\t #') }));
  const texts = [...fc.sample(fc.option(text), { seed: 6, numRuns: 3000 }), '"é\n'.repeat(1_000_000)];
  expect((await write({ s: 'string' }, [texts.map((each) => [each])]))[0].rows.flat()).toEqual(texts);
  const doubles = fc.sample(fc.double(), { seed: 6, numRuns: 3000 });
  const printed = doubles.map((value) => (Object.is(value, -0) ? '-0' : String(value)));
  expect((await write({ x: 'double' }, [printed.map((each) => [each])]))[0].rows.flat()).toEqual(doubles);
  const literal = `{${texts.map((each) => (each === null ? 'NULL' : `"${each.replace(/["\\]/g, '\\$&')}"`))}}`;
  const list = { type: 'list', 'element-id': 9, 'element-required': false, element: 'string' };
  expect((await write({ l: list }, [[[literal]]]))[0].rows[0][0].items).toEqual(texts);
});

test('files roll at the target size, also when the rows stop compressing', async () => {
  const target = 300_000;
  const properties = { 'write.target-file-size-bytes': String(target) };
  const steady = await write({ s: 'string' }, [range(50_000).map((at) => [noise(at)])], { properties });
  expect(steady.length).toBeGreaterThan(3);
  for (const { sizeInBytes } of steady.slice(0, -1)) expect(Math.abs(sizeInBytes / target - 1)).toBeLessThan(0.1);
  const rows = range(70_000).map((at) => [at < 20_000 ? 'x'.repeat(64) : noise(at)]);
  const changing = await write({ s: 'string' }, [rows], { properties });
  expect(Math.max(...changing.map(({ sizeInBytes }) => sizeInBytes))).toBeLessThan(2 * target);
  expect(changing.flatMap((file) => file.rows).join()).toBe(rows.join());
});

test('fanout keeps within its limits on open partitions and on disk, and loses no row', async () => {
  let mostSpools = 0;
  function* batches(scratch) {
    for (const batch of range(12)) {
      yield range(1000).map((at) => [String(batch % 6), noise(at).repeat(16)]);
      mostSpools = Math.max(mostSpools, readdirSync(scratch).filter((name) => name.endsWith('.rows')).length);
    }
  }
  const columns = { p: 'int', s: 'string' };
  const unlimited = await write(columns, batches, { partitionBy: 'p' });
  // The first partition's rows wait in memory.
  expect([unlimited.length, mostSpools]).toEqual([6, 5]);
  for (const limit of [{ maxOpenPartitions: 3 }, { maxSpoolBytes: 2_900_000 }]) {
    mostSpools = 0;
    const files = await write(columns, batches, { partitionBy: 'p', ...limit });
    expect(mostSpools).toBeLessThanOrEqual(3);
    expect(sum(files.map(({ rows }) => rows.length))).toBe(12_000);
    expect(files.filter(({ rows, partition }) => rows.some(([p]) => p !== partition[0]))).toEqual([]);
  }
});

test("writers that work at once in one process do not get each other's rows", async () => {
  const properties = { 'write.parquet.row-group-size-bytes': '1500000' };
  const given = range(4).map((writer) =>
    range(3000).map((at) => [String(at % 2), noise(`${writer} ${at}`).repeat(20)]),
  );
  const written = await Promise.all(
    given.map((rows) => write({ p: 'int', s: 'string' }, [rows], { partitionBy: 'p', properties })),
  );
  for (const [at, files] of written.entries())
    expect(
      files
        .flatMap(({ rows }) => rows.map(String))
        .sort()
        .join(),
    ).toBe(given[at].map(String).sort().join());
});

test('the clustered writer names the partition that comes back, and a source that fails gives no short file', async () => {
  const options = { partitionBy: 'p', strategy: 'clustered' };
  expect(
    await write(
      { p: 'int' },
      [
        [['1'], ['1']],
        [['1'], [null], ['2']],
      ],
      options,
    ),
  ).toHaveLength(3);
  await expect(write({ p: 'int' }, [[['1'], ['2'], ['1']]], options)).rejects.toThrow('met partition p=1 again');
  function* failing() {
    yield [['1']];
    throw new Error('connection lost');
  }
  await expect(write({ p: 'int' }, failing())).rejects.toThrow('connection lost');
});

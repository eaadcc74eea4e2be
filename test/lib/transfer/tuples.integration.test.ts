// The writer reads most values in COPY's binary form. It must give what their text gives, and refuse the same.
import { randomUUID } from 'node:crypto';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { execa } from 'execa';
import fc from 'fast-check';
import { to as copyTo } from 'pg-copy-streams';
import { range, sum } from '../../../lib/base/collections.js';
import { openCatalog } from '../../../lib/iceberg/catalog/open.js';
import { openDuck } from '../../../lib/iceberg/duckdb/duckdb.js';
import { parsePartitionBy } from '../../../lib/iceberg/evolve/partition-by.js';
import { currentSchema, currentSpec } from '../../../lib/iceberg/format/metadata.js';
import { transformer } from '../../../lib/iceberg/format/transforms.js';
import { isPrimitive, listLeaf } from '../../../lib/iceberg/format/types.js';
import { fileStore } from '../../../lib/iceberg/write/sink.js';
import { beginAttempt } from '../../../lib/iceberg/write/staged-files.js';
import { parseCopyText } from '../../../lib/postgres/copy-text.js';
import { withSession } from '../../../lib/postgres/session.js';
import { copyTuples, messageSorter, tuplesOfText } from '../../../lib/postgres/tuples.js';
import { wireColumn } from '../../../lib/transfer/types/wire.js';
import { writeRows, writeTuples } from '../../../lib/transfer/writer/rows.js';
import { cellTextSql, measureFile, valueOfText } from '../../support/iceberg/measure-file.js';
import { removeFolder, startPostgres, temporaryFolder } from '../../support/iceberg/services.js';
import { readValue } from '../../support/iceberg/tables.js';

const SEED = Number(process.env.SEED ?? 11);
let folder, catalog, postgres, duck;

beforeAll(async () => {
  folder = await temporaryFolder();
  [catalog, postgres, duck] = await Promise.all([openCatalog({ catalog: folder }), startPostgres(), openDuck()]);
});
afterAll(() => Promise.all([postgres.stop(), duck.close(), removeFolder(folder)]));

const whole = (bits) => fc.bigInt(-(2n ** BigInt(bits - 1)), 2n ** BigInt(bits - 1) - 1n).map(String);
const padded = (most, width) => fc.nat(most).map((number) => String(number).padStart(width, '0'));
const digits = (most) => fc.string({ unit: fc.constantFrom(...'0000159'), minLength: 1, maxLength: most, size: 'max' });
const joined = (...parts) =>
  fc.tuple(...parts.map((part) => (part.map ? part : fc.constant(part)))).map((all) => all.join(''));
const numerals = (before, after) => joined(fc.constantFrom('', '-'), digits(before), '.', after ? digits(after) : '');
const floats = (numbers) => numbers.map((value) => (Object.is(value, -0) ? '-0' : String(value)));
const clock = joined(padded(23, 2), ':', padded(59, 2), ':', padded(59, 2), '.', padded(999_999, 6));
const day = (lastYear) =>
  joined(
    fc.oneof(fc.integer({ min: 1965, max: 2005 }), fc.integer({ min: 1000, max: lastYear })),
    fc.constantFrom('-01-01', '-02-28', '-12-31'),
  );
const moments = fc.oneof(joined(day(294_246), ' ', clock), joined(day(4000), ' ', clock, ' BC'));
const bytes = (limits) => fc.uint8Array(limits).map((each) => `\\x${Buffer.from(each).toString('hex')}`);
const texts = fc
  .oneof(fc.string(), fc.string({ unit: 'binary', maxLength: 200, size: 'max' }))
  .map((each) => each.replaceAll('\0', ''));
const arrays = (item) => fc.array(fc.option(item, { nil: 'NULL' })).map((items) => `{${items}}`);
const listOf = (element, id = 100) => ({ type: 'list', 'element-id': id, 'element-required': false, element });
const [SIZED, CALENDAR] = [
  ['bucket(3, v)', 'truncate(7, v)'],
  ['year(v)', 'month(v)', 'day(v)', 'bucket(3, v)'],
];
const FAR_MOMENTS = ['infinity', '-infinity', '294276-12-31 23:59:59', '294247-01-10 04:00:54.775807'];

/** The server's type, Iceberg's, values that fit, values that do not, and transforms besides the identity. */
const PAIRS = [
  ['bool', 'boolean', fc.constantFrom('t', 'f')],
  ['int2', 'int', whole(16), [], SIZED],
  ['int4', 'int', whole(32), [], SIZED],
  ['int4', 'long', whole(32), [], SIZED],
  ['int8', 'long', whole(64), [], SIZED],
  ['oid', 'long', fc.nat(2 ** 32 - 1).map(String)],
  ['int8', 'int', whole(32), ['2147483648', '-2147483649']],
  ['int8', 'decimal(20, 1)', whole(64)],
  ['numeric', 'long', numerals(18, 0), ['0.5', 'NaN', '9223372036854775808']],
  ['numeric', 'decimal(9, 2)', numerals(7, 2), ['10000000', '0.001', 'NaN'], SIZED],
  ['numeric', 'decimal(2, 2)', joined('0.', digits(2), '000'), ['1']],
  ['numeric', 'decimal(18, 3)', numerals(15, 3), ['1000000000000000', '-0.0001']],
  ['numeric', 'decimal(19, 0)', numerals(19, 0), ['1e19']],
  ['numeric', 'decimal(38, 4)', numerals(16, 4), ['1e34'], SIZED],
  ['numeric', 'decimal(38, 18)', numerals(20, 18), ['1e-19']],
  ['numeric', 'decimal(15, 5)', numerals(10, 5), ['0.000001', '1e10']],
  ['numeric', 'decimal(38, 37)', numerals(1, 37), ['10']],
  ['numeric', 'int', numerals(9, 0), ['2147483648']],
  ['numeric', 'double', numerals(5, 9), ['0.12345678901234567890']],
  ['numeric', 'string', numerals(30, 30)],
  ['float4', 'float', floats(fc.float())],
  ['float4', 'double', floats(fc.float())],
  ['float8', 'double', floats(fc.double())],
  ['float8', 'float', floats(fc.float()), ['0.1', '1e300']],
  ['date', 'date', fc.oneof(day(5_874_897), joined(day(4000), ' BC')), ['infinity', '-infinity'], CALENDAR],
  ['time', 'time', clock, ['24:00:00'], ['bucket(3, v)']],
  ['timestamp', 'timestamp', moments, FAR_MOMENTS, [...CALENDAR, 'hour(v)']],
  ['timestamptz', 'timestamptz', moments, FAR_MOMENTS, [...CALENDAR, 'hour(v)']],
  ['timestamptz', 'timestamp', moments, FAR_MOMENTS],
  ['uuid', 'uuid', fc.uuid(), [], ['bucket(3, v)']],
  ['uuid', 'string', fc.uuid()],
  ['bytea', 'binary', bytes({ maxLength: 9 }), [], SIZED],
  ['bytea', 'binary', bytes({ maxLength: 200, size: 'max' })],
  ['bytea', 'fixed[3]', bytes({ minLength: 3, maxLength: 3 }), ['\\x', '\\x00000000']],
  ['text', 'string', texts, [], SIZED],
  ['bpchar', 'string', joined(texts, '  ')],
  ['inet', 'string', fc.ipV4()],
  ['int4[]', listOf('int'), arrays(whole(32)), ['{{1}}', '[0:0]={1}']],
  ['bool[]', listOf('boolean'), arrays(fc.constantFrom('t', 'f'))],
  [
    'date[]',
    listOf(listOf('date', 101)),
    arrays(day(9999)).map((row) => (row === '{}' ? row : `{${row},${row}}`)),
    ['{{infinity}}'],
  ],
].map(([source, type, fit, unfit = [], transforms = []]) => ({ source, type, fit, unfit, transforms }));

/** Writes the column `v` of a query both ways. Each outcome is the files, or the reason for a refusal. */
async function writeBothWays(select, values, { source, type, required = false, partitionBy, properties }) {
  const schema = {
    type: 'struct',
    'schema-id': 0,
    fields: [
      { id: 1, name: 'n', type: 'int', required: true },
      { id: 2, name: 'v', type, required },
    ],
  };
  const spec = partitionBy && { fields: parsePartitionBy(partitionBy, schema) };
  const table = await catalog.createTable({ namespace: ['ns'], name: randomUUID() }, { schema, spec, properties });
  const { fields } = currentSchema(table.metadata);
  const sink = fileStore(table, beginAttempt(table.storage, `${folder}/staged-`, 1), duck.scratch, { task: 0 });
  const columns = fields.map((field, at) => ({ field, sqlType: at ? source.replace('[]', '') : 'int4' }));
  const wired = columns.map(({ field, sqlType }) =>
    wireColumn(
      field,
      field.name,
      field.type.element ? { builtin: '', element: { builtin: sqlType } } : { builtin: sqlType },
    ),
  );
  return withSession(postgres.connect(), async (session) => {
    await session.execute(`CREATE TEMP TABLE t AS SELECT n::int, v::${source} FROM ${select} s (v, n)`, values);
    const rows = [];
    for await (const batch of parseCopyText(session.client.query(copyTo('COPY t TO STDOUT')))) rows.push(...batch);
    const tuples = copyTuples(session.client, `COPY (SELECT ${wired.map(({ sql }) => sql)} FROM t) TO STDOUT BINARY`);
    const outcomes = [];
    for (const write of [
      (options) => writeTuples(sink, tuples, { ...options, columns: wired }),
      (options) => writeRows(sink, [rows], { ...options, columns }),
    ])
      outcomes.push(
        await write({ spec: currentSpec(table.metadata) }).catch(({ name, message }) => `${name}: ${message}`),
      );
    return { outcomes, rows, table, fields, sink, column: columns[1] };
  });
}

const writeValues = (values, options) => writeBothWays('unnest($1::text[]) WITH ORDINALITY', [values], options);

const nested = (item, atLeaf) =>
  Array.isArray(item) ? item.map((each) => nested(each, atLeaf)) : item === null ? null : atLeaf(item);

/** DuckDB finds in the files the value of each row's text, in its partition, and measures them as the writer did. */
async function expectFaithful({ outcomes, rows, table, fields, sink, column }) {
  const [{ type }, [part]] = [fields[1], currentSpec(table.metadata).fields];
  const expected = rows.map(([, text]) => readValue(column, text));
  for (const files of outcomes) {
    expect(files).toBeInstanceOf(Array);
    const found = [];
    for (const file of files) {
      const path = table.storage.localPath(file.path);
      const select = `SELECT n, ${cellTextSql(type, 'v')} FROM read_parquet($1, hive_partitioning = false)`;
      const inFile = (await duck.connection.runAndReadAll(select, [path])).getRowsJS();
      for (const [n, text] of inFile) found[n - 1] = nested(text, (each) => valueOfText(listLeaf(type), each));
      const partitions = inFile.map(([n]) => (part ? [transformer(part.transform, type)(found[n - 1])] : []));
      expect(partitions).toEqual(inFile.map(() => file.partition));
      expect(file).toMatchObject(await measureFile(duck, path, fields, sink.settings));
    }
    expect(sum(files.map(({ recordCount }) => recordCount))).toBe(rows.length);
    expect(found).toEqual(expected);
  }
}

test.each(PAIRS)('$source is written as $type alike from binary and from text', async (pair) => {
  const cases = fc.record({
    pool: fc.array(fc.option(pair.fit), { minLength: 1, maxLength: 150, size: 'max' }),
    repeats: fc.constantFrom(1, 12),
    required: fc.boolean(),
    transform: isPrimitive(pair.type) ? fc.constantFrom(undefined, undefined, 'v', ...pair.transforms) : fc.constant(),
  });
  await fc.assert(
    fc.asyncProperty(cases, async ({ pool, repeats, required, transform }) => {
      const kept = pool.filter((value) => !required || value !== null).slice(0, transform ? 5 : undefined);
      const values = range(repeats).flatMap(() => kept);
      const properties = { 'write.parquet.row-group-size-bytes': '9000' };
      await expectFaithful(await writeValues(values, { ...pair, required, partitionBy: transform, properties }));
    }),
    { seed: SEED + PAIRS.indexOf(pair), numRuns: Number(process.env.RUNS ?? 3), endOnFailure: true },
  );
  for (const value of [...pair.unfit, null]) {
    const { outcomes, rows } = await writeValues([value], { ...pair, required: true });
    const refusal = expect.stringContaining(`Refusal: Column "v" has ${value ? `the value ${rows[0][1]},` : 'NULL'}`);
    expect(outcomes).toEqual([refusal, refusal]);
  }
});

test.each(PAIRS.filter(({ transforms }) => transforms.length > 0))('each $source goes to its bucket', async (pair) => {
  await expectFaithful(
    await writeValues(fc.sample(pair.fit, { seed: SEED, numRuns: 40 }), { ...pair, partitionBy: 'bucket(2, v)' }),
  );
});

test('moments on both sides of each hour go to their own partitions', async () => {
  const values = ['1969-12-31', '1999-12-31', '1850-12-31', '2150-12-31'].flatMap((date) =>
    ['22:59:59.999999', '23:00', '23:00:00.000001', '23:59:59.999999', '24:00'].map((time) => `${date} ${time}`),
  );
  for (const partitionBy of ['hour(v)', 'year(v)', 'v'])
    await expectFaithful(await writeValues(values, { source: 'timestamp', type: 'timestamp', partitionBy }));
});

test.each(['zstd', 'snappy', 'gzip', 'brotli', 'lz4', 'uncompressed'])(
  'many pages of %s, with and without a dictionary, are read alike by DuckDB and Arrow',
  async (codec) => {
    const value = `CASE WHEN i % 1000 < 600 AND i % 7 = 0 OR i / 700 = 3 THEN NULL WHEN i < 15000 THEN repeat(md5(i::text), 6) ELSE (i / 600 + i % 3 * (i / 900 % 2) * 99)::text END`;
    const properties = { 'write.parquet.compression-codec': codec, 'write.parquet.row-group-size-bytes': '2700000' };
    const select = `(SELECT ${value}, i FROM generate_series(1, 25000) i)`;
    const written = await writeBothWays(select, [], { source: 'text', type: 'string', properties });
    await expectFaithful(written);
    const script = `import sys, json, pyarrow.parquet as p; f = p.ParquetFile(sys.argv[1])
print(json.dumps([[f.metadata.row_group(i).column(1).has_dictionary_page for i in (0, 1)], f.read()['v'].to_pylist()]))`;
    const { stdout } = await execa('.tools/pyiceberg/bin/python', [
      '-c',
      script,
      written.table.storage.localPath(written.outcomes[0][0].path),
    ]);
    expect(JSON.parse(stdout)).toEqual([[false, true], written.rows.map(([, text]) => text)]);
  },
);

test('a row whose fields are all null is not taken for a null', async () => {
  await withSession(postgres.connect(), (session) => session.execute('CREATE TYPE pair AS (a int, b int)'));
  await expectFaithful(await writeValues(['(,)', '(1,)', null], { source: 'pair', type: 'string' }));
});

test('text that is not UTF-8 is refused', async () => {
  const { sink, table, fields } = await writeValues([], { source: 'text', type: 'string' });
  for (const text of ['abc', 'a'.repeat(500)]) {
    const tuples = tuplesOfText([[text]]);
    tuples.bytes[tuples.bytes.length - 1] = 0xc3;
    const options = { columns: [{ field: fields[1], sqlType: 'text' }], spec: currentSpec(table.metadata) };
    await expect(writeTuples(sink, [tuples], options)).rejects.toThrow('"v" has text that is not UTF-8');
  }
});

test('a COPY that fails or is cut off midway ends in an error, and one that ends well leaves its session usable', async () => {
  async function count(session, value) {
    let rows = 0;
    const statement = `COPY (SELECT ${value} FROM generate_series(1, 99999) i) TO STDOUT BINARY`;
    for await (const tuples of copyTuples(session.client, statement)) rows += tuples.count;
    return rows;
  }
  await withSession(postgres.connect(), async (session) => {
    expect([await count(session, 'i'), await count(session, 'NULL')]).toEqual([99_999, 99_999]);
    await expect(count(session, '1 / (i - 90000)')).rejects.toThrow('division by zero');
  });
  const cutOff = 'CASE WHEN i = 90000 THEN pg_terminate_backend(pg_backend_pid()) END';
  await expect(withSession(postgres.connect(), (session) => count(session, cutOff))).rejects.toThrow(/terminat/i);
});

test("the server's messages give the same tuples wherever they are cut", () => {
  const message = (kind, body) => Buffer.concat([Buffer.from([kind.charCodeAt(0), 0, 0, 0, 4 + body.length]), body]);
  const [preamble, notice] = [
    Buffer.from('PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0', 'latin1'),
    message('N', Buffer.from('dd')),
  ];
  const rows = fc.array(fc.tuple(fc.option(fc.string())));
  fc.assert(
    fc.property(rows, fc.integer({ min: 1, max: 90 }), fc.nat(9), (given, size, noticeAt) => {
      const bodies = [...given.map((row) => tuplesOfText([row]).bytes.subarray(5)), Buffer.from([255, 255])];
      const data = bodies.map((body, at) => message('d', at ? body : Buffer.concat([preamble, body])));
      const stream = Buffer.concat([message('H', Buffer.alloc(3)), ...data.toSpliced(noticeAt, 0, notice)]);
      const [batches, others] = [[], []];
      const sort = messageSorter(
        (tuples) => batches.push(tuples),
        (other) => others.push(other),
      );
      for (let at = 0; at < stream.length; at += size) sort(stream.subarray(at, at + size));
      expect(Buffer.concat(batches.map((each) => each.bytes))).toEqual(tuplesOfText(given).bytes);
      expect([sum(batches.map((each) => each.count)), others]).toEqual([given.length, [notice]]);
    }),
    { seed: SEED, numRuns: 300 },
  );
});

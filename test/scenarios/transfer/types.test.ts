import { afterAll, beforeAll, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { currentSchema } from '../../../lib/iceberg/format/metadata.js';
import { transformer } from '../../../lib/iceberg/format/transforms.js';
import { describeType } from '../../../lib/iceberg/format/types.js';
import { formatValue } from '../../../lib/iceberg/format/value-text.js';
import { withSession } from '../../../lib/postgres/session.js';
import { BUCKET_FUNCTIONS, keySql } from '../../../lib/transfer/insert/partition-sql.js';
import { COLUMNS, ENTRIES, EXPECTED, IDS, createEveryType } from '../../support/lake/every-type.js';
import { nameOf, openLake, spreadBy } from '../../support/lake/lake.js';

let lake;

beforeAll(async () => {
  lake = await openLake(undefined, { env: { TZ: 'Asia/Kolkata' } });
  await createEveryType(lake);
  // Settings that would change how values are printed, if the writer did not set its own.
  await lake.sql(`ALTER DATABASE postgres SET TimeZone = 'Asia/Kolkata'`);
  await lake.sql(`ALTER DATABASE postgres SET bytea_output = 'escape'`);
});

afterAll(async () => {
  await lake.sql('ALTER DATABASE postgres RESET TimeZone');
  await lake.sql('ALTER DATABASE postgres RESET bytea_output');
  await lake.close();
});

test.each([1, 2])('PyIceberg reads every type back exactly from format version %i', async (formatVersion) => {
  const name = `every${formatVersion}`;
  const { metadata } = await lake.create(name, 'lake.every', { formatVersion, partitionBy: 'id' });
  expect(metadata).toMatchObject({
    'format-version': formatVersion,
    location: expect.stringMatching(/\/ns\.db\/every\d$/),
  });
  const types = currentSchema(metadata).fields.map(({ type }) => describeType(type));
  expect(types).toEqual(['int', ...ENTRIES.map(([, [, type]]) => type)]);
  await lake.insert(name, formatVersion === 1 ? { from: 'lake.every' } : { query: 'TABLE lake.every; ' });
  expect(await lake.rows(name)).toEqual(EXPECTED);
});

test("PyIceberg's filters prune by our bounds, and keep every file that matches", async () => {
  const idOf = new Map((await lake.files('every2')).map(({ path, partition }) => [path, partition[0]]));
  const cases = ENTRIES.filter(([, [, type]]) => !type.startsWith('list')).flatMap(([name, [, , values]]) => [
    { test: [name, 'IsNull', null], ids: IDS.slice(values.length) },
    // PyIceberg takes no literal that is not finite.
    ...values.flatMap(([, value], id) =>
      /^-?inf$/.test(value)
        ? []
        : { test: value === 'nan' ? [name, 'IsNaN', null] : [name, 'EqualTo', value], ids: [id] },
    ),
  ]);
  const answers = await lake.ask(
    'planned',
    'every2',
    cases.map((each) => each.test),
  );
  for (const [at, { test, ids }] of cases.entries()) {
    const left = answers[at].map((path) => idOf.get(path)).sort();
    // A file of NaN alone has no bounds.
    const unbounded = { single: [2], wide: [4] }[test[0]] ?? [];
    expect({ test, left: left.filter((id) => ids.includes(id) || !unbounded.includes(id)) }).toEqual({
      test,
      left: ids,
    });
  }
});

test.each([
  'flag, whole, big, single, wide, price, huge, day, clock, moment, instant, words, padded, bytes, void(short)',
  'small, whole, big, price, huge, day, clock, moment, instant, words, padded, token, bytes'.replace(
    /\w+/g,
    'bucket(16, $&)',
  ),
  'small, price, words, bytes, middling'.replace(/\w+/g, 'truncate(10, $&)'),
  'year(day), month(moment), day(instant)',
  'month(day), hour(moment), year(instant)',
  'day(day), day(moment), hour(instant)',
])('rows are in the partitions that PyIceberg gives them under %s', async (partitionBy) => {
  const name = `by${partitionBy.replace(/\W/g, '').slice(0, 24)}`;
  await lake.create(name, 'lake.every', { partitionBy });
  const { addedFiles } = await lake.insert(name, { from: 'lake.every', writer: 'clustered' });
  expect(new Set((await lake.files(name)).map(({ partition }) => String(partition))).size).toBe(addedFiles);
  expect(await lake.ask('misplaced', name)).toEqual([]);
  expect(await lake.rows(name)).toEqual(EXPECTED);
});

test('a table with a fixed column is written with every other type intact', async () => {
  const schema = currentSchema((await lake.table('every2')).metadata);
  const digest = { id: 100, name: 'digest', required: true, type: 'fixed[2]' };
  await lake.catalog.createTable(nameOf('fixed'), { schema: { ...schema, fields: [...schema.fields, digest] } });
  await lake.insert('fixed', { query: 'SELECT *, int2send(id::int2) AS digest FROM lake.every' });
  expect(await lake.rows('fixed')).toEqual(EXPECTED.map((row, id) => [...row, `000${id}`]));
  await expect(lake.insert('fixed', { query: `SELECT *, 'abc'::bytea AS digest FROM lake.every` })).rejects.toThrow(
    /"digest" has the value \\x616263, which Iceberg's fixed\[2\]/,
  );
});

test('the segments bucket values as the writer does', async () => {
  const micros = fc.bigInt(-(10n ** 16n), 10n ** 17n);
  const kinds = [
    ['int4', 'int', fc.integer()],
    ['int8', 'long', fc.bigInt(-(2n ** 63n), 2n ** 63n - 1n)],
    [
      'numeric',
      'decimal(38, 3)',
      fc.oneof(fc.bigInt(-40_000n, 40_000n), fc.bigInt(-(10n ** 38n) + 1n, 10n ** 38n - 1n)),
    ],
    ['date', 'date', fc.integer({ min: -700_000, max: 2_000_000 })],
    ['time', 'time', fc.bigInt(0n, 86_399_999_999n)],
    ['timestamp', 'timestamp', micros],
    ['timestamptz', 'timestamptz', micros],
    ['text', 'string', fc.string({ unit: 'grapheme' })],
    ['uuid', 'uuid', fc.uuid()],
    ['bytea', 'binary', fc.uint8Array()],
  ];
  await withSession(lake.connect(), async (session) => {
    await session.execute(BUCKET_FUNCTIONS);
    for (const [builtin, type, arbitrary] of kinds) {
      const values = fc.sample(arbitrary, { seed: 6, numRuns: 200 });
      const key = keySql([
        { label: 'b', column: { name: 'v', type: { builtin } }, type, transform: 'bucket[1000003]' },
      ]);
      const texts = values.map((value) => (type === 'binary' ? '\\x' : '') + formatValue(type, value));
      const rows = await session.query(
        `SELECT ${key} AS key FROM (SELECT i, ($1::text[])[i]::${builtin} AS v FROM generate_series(1, 200) i) s ORDER BY i`,
        [texts],
      );
      expect(rows.map((row) => row.key)).toEqual(
        values.map((value) => `b=${transformer('bucket[1000003]', type)(value)}`),
      );
    }
  });
});

test.each([
  ['timestamp', 'timestamp', 'infinity', 'bucket(4, v)'],
  ['timestamptz', 'timestamptz', '294276-01-01 00:00:00+00', 'day(v)'],
  ['date', 'date', '-infinity', 'month(v)'],
  ['numeric(10,2)', 'numeric', 'NaN', 'bucket(4, v)'],
  ['numeric(10,2)', 'numeric', '0.125', 'truncate(4, v)'],
  ['int[]', 'int[]', '[0:1]={1,2}', undefined],
])('a %s column refuses the %s %s by name, and leaves nothing behind', async (target, source, value, partitionBy) => {
  const name = `bad${Buffer.from(value).toString('hex')}`;
  await lake.sql(`CREATE VIEW lake.${name} AS SELECT 1 AS id, NULL::${target} AS v`);
  await lake.create(name, `lake.${name}`, { partitionBy });
  const query = `SELECT i AS id, CASE i WHEN 90 THEN '${value}'::${source} END AS v FROM generate_series(1, 99) i`;
  await expect(lake.insert(name, { query })).rejects.toThrow(`Column "v" has the value ${value}, which`);
  expect(await lake.snapshots(name)).toEqual([]);
  await lake.expectTidy(name);
});

test('every type comes back from Iceberg with the checksum that it left with', async () => {
  const checksums = async (table, names) => {
    const sums = names.map((name) => `md5(string_agg(quote_nullable(${name}::text), ',' ORDER BY id)) AS ${name}`);
    return lake.sql(`SET extra_float_digits = 3; SELECT ${sums} FROM ${table}`);
  };
  const names = Object.keys(COLUMNS);
  await lake.sql(`CREATE TABLE lake.back (LIKE lake.every) ${spreadBy('id')}`);
  await lake.load('every2', { into: 'lake.back', parallel: 2 });
  expect(await checksums('lake.back', names)).toEqual(await checksums('lake.every', names));

  // A new table has Iceberg's types, in which these three are printed otherwise.
  const alike = names.filter((name) => !['free', 'padded', 'host'].includes(name));
  await lake.load('every1', { into: 'lake.made', parallel: 1 });
  expect(await checksums('lake.made', alike)).toEqual(await checksums('lake.every', alike));
});

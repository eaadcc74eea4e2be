import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { fileFilter } from '../../../../lib/iceberg/commit/file-filter.js';
import { parseFilter } from '../../../../lib/iceberg/expression/bind.js';
import { complement, matches } from '../../../../lib/iceberg/expression/predicate.js';
import { projectInclusive } from '../../../../lib/iceberg/expression/project.js';
import { manifestMightMatch } from '../../../../lib/iceberg/expression/statistics.js';
import { decodeManifest, encodeManifest } from '../../../../lib/iceberg/format/manifest.js';
import { currentSchema, currentSpec } from '../../../../lib/iceberg/format/metadata.js';
import { newTableMetadata } from '../../../../lib/iceberg/format/updates.js';
import { uuidBounds } from '../../../../lib/iceberg/format/uuid-bounds.js';
import { parseValue } from '../../../../lib/iceberg/format/value-text.js';
import { uuidOf } from '../../../../lib/iceberg/format/values.js';
import { TYPES, filterOver, rowOf, runs, specOver } from '../../../support/iceberg/arbitraries.js';
import { FILERS, MEASURERS, metricsOf } from '../../../support/iceberg/faulty-writers.js';
import { definitionOf } from '../../../support/iceberg/tables.js';

function layoutOf(columns, partitionBy) {
  const metadata = newTableMetadata(definitionOf(columns, { partitionBy }), '/t');
  return { metadata, version: 2, schema: currentSchema(metadata), spec: currentSpec(metadata) };
}

const casesOf = (type) => {
  const columns = [
    { name: 'a', type },
    { name: 'b', type: 'int' },
  ];
  const rows = fc.array(rowOf(columns), { minLength: 1, maxLength: 4 });
  return fc.tuple(specOver(columns), filterOver(columns), rows).map(([partitionBy, where, texts]) => {
    const layout = layoutOf(`a ${type}, b int`, partitionBy);
    const values = texts.map((row) =>
      row.map((text, at) => (text === null ? null : parseValue(layout.schema.fields[at].type, text))),
    );
    return { partitionBy, where, ...layout, filter: parseFilter(where, layout.schema), rows: values };
  });
};

const isMatch = (filter, row) => matches(filter, (id) => row[id - 1]);
const FILE = { content: 'data', path: 'f', format: 'PARQUET', specId: 0, recordCount: 1, sizeInBytes: 1 };

function expectSound(coverage, filter, rows) {
  if (rows.some((row) => isMatch(filter, row))) expect(coverage).not.toBe('none');
  if (!rows.every((row) => isMatch(filter, row))) expect(coverage).not.toBe('all');
}

test.each(Object.keys(TYPES))('partitions and their summaries never misjudge a row of %s, whoever filed it', (type) => {
  const property = fc.property(casesOf(type), ({ filter, rows, ...layout }) => {
    const { spec, metadata } = layout;
    const projected = projectInclusive(filter, spec);
    const { coverage } = fileFilter(metadata, filter);
    for (const filer of Object.values(FILERS)) {
      const partitionOf = (row) => spec.fields.map((field) => filer(field, row[field['source-id'] - 1]));
      const entries = rows.map((row) => ({ status: 'added', file: { ...FILE, partition: partitionOf(row) } }));
      const { bytes, manifest } = encodeManifest('m', layout, entries);
      for (const [at, { file }] of [...decodeManifest(bytes, manifest, spec)].entries()) {
        expect(file.partition).toEqual(entries[at].file.partition);
        expect(isMatch(complement(filter), rows[at])).toBe(!isMatch(filter, rows[at]));
        expectSound(coverage(file), filter, [rows[at]]);
        if (isMatch(filter, rows[at])) expect(manifestMightMatch(projected, spec, manifest)).toBe(true);
      }
    }
  });
  fc.assert(property, runs(150));
});

test.each(Object.keys(TYPES))('bounds and counts never misjudge a file of %s, whoever measured it', (type) => {
  const missing = fc.subarray(['valueCounts', 'nullCounts', 'nanCounts', 'lowerBounds', 'upperBounds'], {
    maxLength: 2,
  });
  const property = fc.property(casesOf(type), missing, ({ filter, rows, schema }, absent) => {
    const { coverage } = fileFilter(layoutOf(`a ${type}, b int`).metadata, filter);
    for (const measurer of Object.values(MEASURERS)) {
      const metrics = { ...metricsOf(schema, rows, measurer), ...Object.fromEntries(absent.map((name) => [name])) };
      expectSound(coverage({ ...FILE, partition: [], ...metrics }), filter, rows);
    }
  });
  fc.assert(property, runs(200));
});

test.each([
  ['int', 'truncate(10,a)', '-2147483648', 'a < 0', 2147483646],
  ['long', 'truncate(10,a)', '-2147483648', 'a = -2147483648', 2147483646n],
  ['long', 'truncate(10,a)', '-1', 'a = -1', -6n],
  ['timestamp', 'hour(a)', '250000-01-01 00:00:00', "a > '2020-01-01'", -2120780968],
  ['timestamp', 'hour(a)', '1969-12-31 23:00:00.999999', "a >= '1969-12-31 23:00'", -2],
  ['date', 'month(a)', '1969-12-15', "a = '1969-12-15'", 0],
  ['string', 'bucket(32,a)', '💰', "a = '💰'", 4],
])('a %s under %s: the row %s is found by %s in partition %s', (type, partitionBy, text, where, partition) => {
  const { metadata, schema } = layoutOf(`a ${type}`, partitionBy);
  const filter = parseFilter(where, schema);
  expect(isMatch(filter, [parseValue(type, text)])).toBe(true);
  expect(fileFilter(metadata, filter).coverage({ ...FILE, partition: [partition] })).not.toBe('none');
});

test.each([
  ['long', ['5', '9'], 'a > 9', 'none'],
  ['long', ['5', '9'], 'a IS NULL', 'none'],
  ['long', ['5', '9'], 'a >= 5', 'all'],
  ['string', [null, null], "a <> 'x'", 'none'],
  ['timestamp', ['2024-01-01 00:00:00', '2024-01-01 12:00:00'], "a >= '2024-01-01 12:00:00.001'", 'none'],
  ['timestamp', ['2024-01-01 00:00:00', '9999-12-31 00:00:00'], "a < '2024-01-01'", 'none'],
])('sound statistics still decide: a %s from %j under %s is %s', (type, texts, where, expected) => {
  const { metadata, schema } = layoutOf(`a ${type}`);
  const rows = texts.map((text) => [text && parseValue(type, text)]);
  const file = { ...FILE, partition: [], ...metricsOf(schema, rows) };
  expect(fileFilter(metadata, parseFilter(where, schema)).coverage(file)).toBe(expected);
  const without = { ...metadata, properties: { 'ggflow.read.use-metrics': 'false' } };
  expect(fileFilter(without, parseFilter(where, schema)).coverage(file)).toBe('some');
});

test('the UUID bounds that we write hold in the order of the spec and in that of Java', () => {
  const half = fc.constantFrom(0n, 1n, 2n, 2n ** 63n - 1n, 2n ** 63n, 2n ** 63n + 1n, 2n ** 63n + 2n, 2n ** 64n - 1n);
  const uuid = fc.tuple(half, half).map((halves) => halves.map((each) => each.toString(16).padStart(16, '0')).join(''));
  const signed = (bytes) => bytes.readBigInt64BE() * 2n ** 64n + bytes.readBigInt64BE(8);
  const property = fc.property(fc.array(uuid, { minLength: 1, maxLength: 4 }), (texts) => {
    const values = texts.sort().map((text) => Buffer.from(text, 'hex'));
    const bounds = uuidBounds(uuidOf(values[0]), uuidOf(values.at(-1)));
    for (const value of bounds ? values : []) {
      expect(bounds.lower.compare(value) <= 0 && value.compare(bounds.upper) <= 0).toBe(true);
      expect(signed(bounds.lower) <= signed(value) && signed(value) <= signed(bounds.upper)).toBe(true);
    }
  });
  fc.assert(property, runs(500));
  expect(uuidBounds('019b0000-0000-7000-8000-000000000000', '019c0000-0000-7000-8000-000000000000')).toBeDefined();
});

test.each([
  ['day(a)', "a >= '2024-01-01' AND a < '2024-01-02'", 19723, 'all'],
  ['day(a)', "a >= '2024-01-01' AND a < '2024-01-02'", 19724, 'none'],
  ['day(a)', "a::date = '2024-01-01'", 19723, 'all'],
  ['day(a)', "a > '2024-01-01'", 19723, 'some'],
  ['month(a)', "a < '1970-01-01'", -1, 'all'],
  ['month(a)', "a < '1970-01-01'", 0, 'some'],
  ['month(a)', "a < '1970-01-01'", 1, 'none'],
  ['hour(a)', 'a IS NULL', null, 'all'],
  ['hour(a)', "a <> '2024-01-01'", null, 'none'],
  ['truncate(2,s)', "s LIKE 'a%'", 'ab', 'all'],
  ['truncate(2,s)', "s LIKE 'abc%'", 'ab', 'some'],
  ['truncate(2,s)', "s LIKE 'b_c'", 'ab', 'none'],
  ['bucket(16,s)', "s IN ('iceberg')", 9, 'some'],
  ['bucket(16,s)', "s IN ('iceberg')", 8, 'none'],
  ['void(s)', "s = 'a'", null, 'some'],
])('under %s, %s takes of partition %s: %s', (partitionBy, where, value, expected) => {
  const { schema, metadata } = layoutOf('a timestamptz, s string', partitionBy);
  expect(fileFilter(metadata, parseFilter(where, schema)).coverage({ ...FILE, partition: [value] })).toBe(expected);
});

import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { parseFilter } from '../../../lib/iceberg/expression/bind.js';
import { fileMightMatch, fileMustMatch, manifestMightMatch } from '../../../lib/iceberg/expression/bounds.js';
import { complement, matches } from '../../../lib/iceberg/expression/predicate.js';
import { matchesPartition, projectInclusive, projectStrict } from '../../../lib/iceberg/expression/project.js';
import { decodeManifest, encodeManifest } from '../../../lib/iceberg/format/manifest.js';
import { currentSchema, currentSpec } from '../../../lib/iceberg/format/metadata.js';
import { transformer } from '../../../lib/iceberg/format/transforms.js';
import { newTableMetadata } from '../../../lib/iceberg/format/updates.js';
import { parseValue } from '../../../lib/iceberg/format/value-text.js';
import { compareForBounds, serializeValue } from '../../../lib/iceberg/format/values.js';
import { TYPES, filterOver, rowOf, runs, specOver } from '../../iceberg/support/arbitraries.js';
import { definitionOf } from '../../iceberg/support/tables.js';

function layoutOf(columns, partitionBy) {
  const metadata = newTableMetadata(definitionOf(columns, { partitionBy }), '/t');
  return { version: 2, schema: currentSchema(metadata), spec: currentSpec(metadata) };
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
const partitionOf = (spec, row) =>
  spec.fields.map((field) => transformer(field.transform, field.sourceType)(row[field['source-id'] - 1]));
const FILE = { content: 'data', path: 'f', format: 'PARQUET', specId: 0, recordCount: 1, sizeInBytes: 1 };

function metricsOf(schema, rows) {
  const byColumn = (measure) =>
    new Map(
      schema.fields
        .map(({ id, type }) => [
          id,
          measure(
            rows.map((row) => row[id - 1]),
            type,
          ),
        ])
        .filter(([, value]) => value !== undefined),
    );
  const bound = (at) =>
    byColumn((values, type) => {
      const extreme = values
        .filter((value) => value !== null && !Number.isNaN(value))
        .sort(compareForBounds)
        .at(at);
      return extreme === undefined ? undefined : serializeValue(type, extreme);
    });
  return {
    valueCounts: byColumn((values) => values.length),
    nullCounts: byColumn((values) => values.filter((value) => value === null).length),
    nanCounts: byColumn((values) => values.filter(Number.isNaN).length),
    lowerBounds: bound(0),
    upperBounds: bound(-1),
  };
}

test.each(Object.keys(TYPES))('partitions and their summaries never misjudge a row of %s', (type) => {
  const property = fc.property(casesOf(type), ({ filter, rows, ...layout }) => {
    const { spec } = layout;
    const [inclusive, strict] = [projectInclusive(filter, spec), projectStrict(filter, spec)];
    const entries = rows.map((row) => ({ status: 'added', file: { ...FILE, partition: partitionOf(spec, row) } }));
    const { bytes, manifest } = encodeManifest('m', layout, entries);
    for (const [at, { file }] of [...decodeManifest(bytes, manifest, spec)].entries()) {
      expect(file.partition).toEqual(entries[at].file.partition);
      expect(isMatch(complement(filter), rows[at])).toBe(!isMatch(filter, rows[at]));
      if (!isMatch(filter, rows[at])) expect(matchesPartition(strict, spec, file.partition)).toBe(false);
      else
        expect([
          matchesPartition(inclusive, spec, file.partition),
          manifestMightMatch(inclusive, spec, manifest),
        ]).toEqual([true, true]);
    }
  });
  fc.assert(property, runs(150));
});

test.each(Object.keys(TYPES))('bounds and counts, even with some missing, never misjudge a file of %s', (type) => {
  const missing = fc.subarray(['valueCounts', 'nullCounts', 'nanCounts', 'lowerBounds', 'upperBounds'], {
    maxLength: 2,
  });
  const property = fc.property(casesOf(type), missing, ({ filter, rows, schema }, absent) => {
    const file = {
      ...FILE,
      ...metricsOf(schema, rows),
      ...Object.fromEntries(absent.map((name) => [name, undefined])),
    };
    if (rows.some((row) => isMatch(filter, row))) expect(fileMightMatch(filter, file)).toBe(true);
    if (!rows.every((row) => isMatch(filter, row))) expect(fileMustMatch(filter, file)).toBe(false);
  });
  fc.assert(property, runs(200));
});

test.each([
  ['day(a)', "a >= '2024-01-01' AND a < '2024-01-02'", 19723, 'all'],
  ['day(a)', "a >= '2024-01-01' AND a < '2024-01-02'", 19724, 'none'],
  ['day(a)', "a::date = '2024-01-01'", 19723, 'all'],
  ['day(a)', "a > '2024-01-01'", 19723, 'some'],
  ['month(a)', "a < '1970-01-01'", -1, 'all'],
  ['month(a)', "a < '1970-01-01'", 0, 'none'],
  ['hour(a)', 'a IS NULL', null, 'all'],
  ['hour(a)', "a <> '2024-01-01'", null, 'none'],
  ['truncate(2,s)', "s LIKE 'a%'", 'ab', 'all'],
  ['truncate(2,s)', "s LIKE 'abc%'", 'ab', 'some'],
  ['truncate(2,s)', "s LIKE 'b_c'", 'ab', 'none'],
  ['bucket(16,s)', "s IN ('iceberg')", 9, 'some'],
  ['bucket(16,s)', "s IN ('iceberg')", 8, 'none'],
  ['void(s)', "s = 'a'", null, 'some'],
])('under %s, %s takes of partition %s: %s', (partitionBy, where, value, expected) => {
  const { schema, spec } = layoutOf('a timestamptz, s string', partitionBy);
  const holds = (project) => matchesPartition(project(parseFilter(where, schema), spec), spec, [value]);
  expect(holds(projectStrict) ? 'all' : holds(projectInclusive) ? 'some' : 'none').toBe(expected);
});

import { describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { range, sum } from '../../../lib/base/collections.js';
import { distributionKey } from '../../../lib/greengage/staging/foreign-table.js';
import { placeGroups } from '../../../lib/greengage/staging/placement.js';
import { parsePartitionBy } from '../../../lib/iceberg/evolve/partition-by.js';
import { lowerBound, upperBound } from '../../../lib/iceberg/write/bounds.js';
import { parseCopyText } from '../../../lib/postgres/copy-text.js';

const SEEDED = { seed: 6, numRuns: 300 };

describe('bounds', () => {
  test.each([
    ['a'.repeat(16), 'a'.repeat(16)],
    ['😀'.repeat(17), `${'😀'.repeat(15)}😁`],
    [`${'a'.repeat(15)}\ud7ffz`, `${'a'.repeat(15)}\ue000`],
    [`${'a'.repeat(15)}\u{10ffff}z`, `${'a'.repeat(14)}b`],
    ['\u{10ffff}'.repeat(17), undefined],
  ])('the upper bound of %j is %j', (value, bound) => expect(upperBound('string', value, 16)?.toString()).toBe(bound));

  test('enclose a string or bytes in the order of their bytes', () => {
    const values = fc.oneof(fc.string({ unit: 'binary' }), fc.uint8Array({ min: 253 }));
    fc.assert(
      fc.property(values, fc.integer({ min: 1, max: 4 }), (value, width) => {
        const [type, bytes] = [typeof value === 'string' ? 'string' : 'binary', Buffer.from(value)];
        expect(lowerBound(type, value, width).compare(bytes)).toBeLessThanOrEqual(0);
        expect(upperBound(type, value, width)?.compare(bytes) ?? 0).toBeGreaterThanOrEqual(0);
      }),
      SEEDED,
    );
  });
});

test("COPY's text gives the same rows wherever it is cut", async () => {
  const cell = fc.option(fc.string({ unit: fc.constantFrom('a', 'N', '\\', '\t', '\n', '\r', '\ufeff', '😀') }));
  const escape = (text) => (text === null ? '\\N' : text.replace(/[\\\t\n\r]/g, (c) => JSON.stringify(c).slice(1, -1)));
  await fc.assert(
    fc.asyncProperty(fc.array(fc.tuple(cell, cell)), fc.integer({ min: 1, max: 9 }), async (rows, size) => {
      const bytes = Buffer.from(rows.map((row) => `${row.map(escape).join('\t')}\n`).join(''));
      const parsed = [];
      const chunks = range(Math.ceil(bytes.length / size)).map((at) => bytes.subarray(at * size, (at + 1) * size));
      for await (const batch of parseCopyText(chunks)) parsed.push(...batch);
      expect(parsed).toEqual(rows);
    }),
    SEEDED,
  );
  await expect(parseCopyText([Buffer.from('1\t2')]).next()).rejects.toThrow('in the middle');
});

test('groups are placed evenly, and only a large one on several segments', () => {
  const sizes = fc.array(fc.integer({ min: 1, max: 1000 }), { minLength: 1 });
  fc.assert(
    fc.property(sizes, fc.integer({ min: 1, max: 9 }), (given, segments) => {
      const largest = given.sort((a, b) => b - a).map((bytes, key) => ({ key, bytes }));
      const { groups, bytes } = placeGroups({ largest, bytes: sum(given) }, segments, 200);
      for (const group of groups) expect(new Set(group.contents).size > 1).toBe(group.bytes >= 400 && segments > 1);
      expect(sum(bytes)).toBeCloseTo(sum(given));
      expect(Math.max(...bytes) - Math.min(...bytes)).toBeLessThan(400);
    }),
    SEEDED,
  );
});

test('weighted key columns come first, and equal or negative weights are errors', () => {
  const keyOf = (...columns) =>
    distributionKey(
      'ft',
      columns.map(([name, isKey, weight]) => ({
        name,
        options: new Map([
          ['insert_dist_by_key', isKey],
          ['insert_dist_by_key_weight', weight],
        ]),
      })),
    );
  expect(
    keyOf(['a', 'true'], ['b', 'true', '10'], ['c', 'false', '2'], ['d', 'true', '2'], ['e'], ['f', 'on']),
  ).toEqual([...'dbaf']);
  expect(() => keyOf(['a', 'true', '1'], ['b', 'true', '1'])).toThrow('same insert_dist_by_key_weight as "a"');
  expect(() => keyOf(['a', 'true', '-1'])).toThrow("'-1'");
  expect(() => keyOf(['a', 'maybe'])).toThrow('neither true nor false');
});

test('--partition-by takes the spellings of Spark, Trino and the spec', () => {
  const fields = [
    ['id', 'long'],
    ['ts', 'timestamp'],
    ['a b', 'string'],
  ].map(([name, type], at) => ({ id: at + 1, name, type }));
  const parse = (text) =>
    parsePartitionBy(text, { type: 'struct', fields }).map(({ name, transform }) => `${name}:${transform}`);
  expect(parse('DAYS(ts), bucket(4, id), bucket(id, 8), truncate[2]("a b"), identity(id)')).toEqual([
    'ts_day:day',
    'id_bucket:bucket[4]',
    'id_bucket_8:bucket[8]',
    'a b_trunc:truncate[2]',
    'id:identity',
  ]);
  for (const text of [
    '',
    'id,',
    'week(ts)',
    'bucket(0, id)',
    'bucket(id)',
    'hour(id)',
    'day(ts), month(ts)',
    'id, id',
    'x',
  ])
    expect(() => parse(text)).toThrow(expect.objectContaining({ name: 'Refusal' }));
});

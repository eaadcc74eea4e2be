// Ranges and estimates, on real files. The servers' own pruning is in test/cluster/sql/pruning.test.ts.
import { mkdtemp, open, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { range } from '../../../lib/base/collections.js';
import { lineWithin } from '../../../lib/gateway/attached/line.js';
import { parsePruning, splitColumnOf } from '../../../lib/gateway/pruning/column.js';
import { chooseSplit } from '../../../lib/gateway/pruning/cuts.js';
import { divide } from '../../../lib/gateway/pruning/division.js';
import { conditionSql, rangesOf } from '../../../lib/gateway/pruning/ranges.js';
import { readZones } from '../../../lib/gateway/pruning/zones.js';
import { estimate } from '../../../lib/gateway/statistics/estimate.js';
import { addSpread, bucketBounds } from '../../../lib/gateway/statistics/histogram.js';
import { hasOutgrown, measure } from '../../../lib/gateway/statistics/measurement.js';
import { openCatalog } from '../../../lib/iceberg/catalog/open.js';
import { openDuck } from '../../../lib/iceberg/duckdb/duckdb.js';
import { readLines } from '../../../lib/iceberg/scan/lines.js';
import { RowReader } from '../../../lib/iceberg/scan/reader.js';
import { resolveView } from '../../../lib/iceberg/scan/view.js';
import { buildTable } from '../../support/iceberg/tables.js';

const LIMITS = { mostRanges: 160, canHold: () => true };
let folder, catalog, duck;

beforeAll(async () => {
  folder = await mkdtemp(join(tmpdir(), 'ggflow-ranges-'));
  catalog = await openCatalog({ catalog: folder });
  duck = await openDuck();
});
afterAll(async () => {
  await Promise.all([duck.close(), catalog.close()]);
  await rm(folder, { recursive: true });
});

const viewOf = (built, request = {}) => resolveView(built.table.metadata, request);

async function splitOf(built, pruneBy) {
  const view = viewOf(built);
  const column = splitColumnOf(built.table.metadata, view.columns, parsePruning({ pruneBy }, view.columns).pruneBy);
  return chooseSplit({ ...column, ...LIMITS, zones: await readZones(built.table, view, column.field, true) });
}

/** The ids that the segments are sent for each range. */
async function sentIds(built, split, segments, request, places) {
  const view = viewOf(built, request);
  const reader = new RowReader(duck, built.table, view);
  const sent = [];
  const { ranges } = await divide(built.table, view, split, segments);
  for (const { predicate, batchesOf } of places?.map((at) => ranges[at]) ?? ranges) {
    const line = lineWithin({ table: built.label, view: 'v' }, 'c1::VARCHAR', predicate);
    let text = '';
    for (const { fragments, ...filters } of range(segments).flatMap(batchesOf))
      for await (const { bytes } of readLines(reader.withFilter(filters), fragments, line)) text += bytes;
    sent.push(
      text
        .split('\n')
        .filter(Boolean)
        .map(Number)
        .sort((a, b) => a - b),
    );
  }
  await reader.close();
  return sent;
}

const dayText = (days) => new Date(days * 86_400_000).toISOString().slice(0, 10);

describe('each live row is sent once, for the range whose condition it passes', () => {
  const KINDS = [
    ['timestamptz', 'timestamptz', ['month(k)', 'year(k)', 'k'], (n) => `${dayText(11 * n)} 00:00:00+00`],
    ['date', 'date', ['month(k)', 'k', 'bucket(3, k)'], (n) => dayText(7 * n)],
    ['int', 'int', ['k', 'truncate(4, k)', 'id'], String],
    ['decimal(9,2)', 'decimal(9,2)', ['truncate(300, k)', 'k', 'bucket(2, id)'], (n) => (n / 2).toFixed(2)],
    ['string', 'varchar', ['k', 'truncate(1, k)', 'bucket(2, k)'], (n) => (n === 0 ? '' : `${n % 2 ? "é'" : 'A'}${n}`)],
  ];
  const values = (limit) =>
    fc.array(fc.option(fc.integer({ min: -limit, max: limit })), { minLength: 4, maxLength: 10 });

  test.each(KINDS)(
    'for %s, also after later rows, deletes and another partition spec',
    (type, sqlType, specs, textOf) =>
      fc.assert(
        fc.asyncProperty(
          values(8),
          values(14),
          fc.constantFrom(...specs),
          fc.integer({ min: 1, max: 3 }),
          async (early, late, spec, segments) => {
            const built = await buildTable(duck, catalog, `id int, k ${type}`, { partitionBy: specs[0] });
            const rows = [-3, 5, ...early, ...late].map((n, id) => [id, n === null ? null : textOf(n)]);
            const [file] = await built.append(rows.slice(0, early.length + 2));
            const split = await splitOf(built, 'k');
            await built.commit([await built.positionDeletes([file, [0]])]);
            await built.alter({ partitionBy: spec });
            await built.append(rows.slice(early.length + 2));
            const live = await built.ids({ where: 'id <> 3' });
            const literal = (text) => (text === null ? 'NULL' : `'${text.replaceAll("'", "''")}'`);
            const model = `(VALUES ${rows.map(([id, k]) => `(${id}, ${literal(k)}::${sqlType})`)}) t (id, k)`;
            const wanted = [];
            for (const each of rangesOf(split)) {
              const found = await duck.connection.runAndReadAll(
                `SELECT id FROM ${model} WHERE ${conditionSql(each, 'k')} ORDER BY 1`,
              );
              wanted.push(
                found
                  .getRows()
                  .flat()
                  .filter((id) => live.includes(id)),
              );
            }
            expect(wanted.flat().sort((a, b) => a - b)).toEqual(live);
            expect(await sentIds(built, split, segments, { where: 'id <> 3' })).toEqual(wanted);
          },
        ),
        { numRuns: 4, seed: 23 },
      ),
  );
});

test.each([
  ['one range', { partition: [1], lowerBounds: undefined, upperBounds: undefined }],
  ['some ranges', { specId: 0, partition: [], upperBounds: new Map([[2, Buffer.from([2, 0, 0, 0])]]) }],
])(
  'a row that lies outside what its manifest says is an error and not a loss, if the file is in %s',
  async (_, lie) => {
    const built = await buildTable(duck, catalog, 'id int, k int');
    const [mixed] = await built.write([
      [1, 1],
      [2, 2],
      [3, 9],
    ]);
    await built.alter({ partitionBy: 'k' });
    await built.commit([{ ...mixed, specId: 1, ...lie }]);
    await expect(sentIds(built, { fieldId: 2, cuts: ['1', '2', '3'] }, 1)).rejects.toThrow(
      /leave out.*--prune-by none/,
    );
    expect(await sentIds(built, undefined, 1)).toEqual([[1, 2, 3]]);
  },
);

test('a range reads only its row groups of a sorted file, and still finds a null that the manifest denies', async () => {
  const built = await buildTable(duck, catalog, 'id int, k int');
  const write = async (k) => ({
    ...(await built.writeSql(`SELECT i::int AS id, ${k}::int AS k FROM range(8192) t (i)`, '{id: 1, k: 2}', {
      copyOptions: ', ROW_GROUP_SIZE 2048',
    })),
    valueCounts: new Map([[2, 8192]]),
    nullCounts: new Map([[2, 0]]),
  });
  const [{ path }] = await built.commit([await write('i')]);
  const split = await splitOf(built, 'k');
  expect(split.cuts).toEqual(['0', '2048', '4096', '6144', '8192']);
  expect((await sentIds(built, split, 2)).map(({ length }) => length)).toEqual([0, 2048, 2048, 2048, 2048, 0, 0]);

  const file = await open(path.replace(/^file:/, ''), 'r+');
  await file.write(Buffer.alloc(100, 0xff), 0, 100, 4).finally(() => file.close());
  expect((await sentIds(built, split, 2, {}, [4]))[0]).toHaveLength(2048);
  await expect(sentIds(built, split, 2, {}, [1])).rejects.toThrow(/\.parquet/);

  await built.commit([await write('nullif(i, 7000)')]);
  await expect(sentIds(built, split, 2, {}, [4])).rejects.toThrow(/leave out/);
});

const intBytes = (value) => Buffer.from(Int32Array.of(value).buffer);

async function falsifyBound(path, truth, lie) {
  const bytes = await readFile(path.replace(/^file:/, ''));
  const footer = bytes.subarray(-8 - bytes.readUInt32LE(bytes.length - 8));
  for (let at; (at = footer.indexOf(Buffer.from([4, ...intBytes(truth)]))) >= 0;) footer.writeInt32LE(lie, at + 1);
  await writeFile(path.replace(/^file:/, ''), bytes);
}

test('a false bound that the manifest has copied from the footer is an error and not a loss', async () => {
  const built = await buildTable(duck, catalog, 'id int, k int');
  const file = await built.writeSql(
    `SELECT (i + 100000)::int AS id, i::int AS k FROM range(4096) t (i)`,
    '{id: 1, k: 2}',
  );
  await falsifyBound(file.path, 4095, 3000);
  const of = (value) => new Map([[2, value]]);
  const counts = { valueCounts: of(4096), nullCounts: of(0) };
  await built.commit([{ ...file, ...counts, lowerBounds: of(intBytes(0)), upperBounds: of(intBytes(3000)) }]);
  await expect(sentIds(built, { fieldId: 2, cuts: ['3500'] }, 1)).rejects.toThrow(/leave out/);
  expect((await sentIds(built, undefined, 1))[0]).toHaveLength(4096);
});

test.each([
  ['an upper bound', 4095, 3000, 'i'],
  ['a lower bound', 2048, 3000, 'i'],
  ["the file's own highest bound", 8191, 7000, 'i'],
  ['a bound of a group that has nulls', 4095, 3000, 'nullif(i, 2500)'],
])('a row beyond %s in a footer is an error and not a loss, where ranges share the file', async (_, truth, lie, k) => {
  const built = await buildTable(duck, catalog, 'id int, k int');
  const select = `SELECT (i + 100000)::int AS id, ${k}::int AS k FROM range(8192) t (i)`;
  const [{ path }] = await built.commit([
    await built.writeSql(select, '{id: 1, k: 2}', { copyOptions: ', ROW_GROUP_SIZE 2048' }),
  ]);
  const split = { fieldId: 2, cuts: ['2500', '3500', '6000', '7500'] };
  const sent = async () => (await sentIds(built, split, 2)).flat().length;
  expect(await sent()).toBe(8192);

  await falsifyBound(path, truth, lie);
  await expect(sent()).rejects.toThrow(/\.parquet has a row outside the bounds.*use-metrics to false/);

  await built.alter({ setProperties: { 'ggflow.read.use-metrics': 'false' } });
  expect(await sent()).toBe(8192);
});

test('ranges hold after their column is widened, and in a version from before that', async () => {
  const built = await buildTable(duck, catalog, 'id int, k int', { partitionBy: 'k' });
  await built.append([
    [1, 1],
    [2, 2147483647],
  ]);
  const snapshotId = built.snapshotId();
  await built.alter({ widenColumn: ['k long'] });
  await built.append([[3, 5000000000]]);
  const split = { fieldId: 2, cuts: ['2', '4000000000'] };
  expect(await sentIds(built, split, 2)).toEqual([[1], [2], [3], []]);
  expect(await sentIds(built, split, 2, { snapshotId })).toEqual([[1], [2], [], []]);
});

describe('the choice of ranges', () => {
  const choose = (type, zones, more) => chooseSplit({ field: { id: 1, type }, zones, ...LIMITS, ...more });
  const zone = (lower, upper = lower) => ({ lower, upper, rows: 10_000_000 });
  const daily = (days) => range(days).map((at) => zone(Date.UTC(2016, 0, 1 + at) / 86_400_000));

  test('ten years of days get a range for each month, and the newest days one each', () => {
    const { cuts } = choose('date', daily(3653), { unit: 'day' });
    expect(rangesOf({ cuts })).toHaveLength(160);
    expect(cuts.filter((cut) => cut.endsWith('-01'))).toHaveLength(121);
    expect(cuts.slice(-5)).toEqual(['2025-12-30', '2025-12-31', '2026-01-01', '2026-01-02', '2026-01-03']);
  });

  test('thirty years get coarser ranges for the older ones', () => {
    const { cuts } = choose('date', daily(30 * 365), { unit: 'day' });
    expect([cuts.length, ...cuts.slice(0, 3)]).toEqual([158, '2016-01-01', '2017-01-01', '2018-01-01']);
    expect(cuts).toContain('2045-11-01');
  });

  test('no cut lies where the server could not read it', () => {
    const { cuts } = choose('date', [zone(-800_000), zone(0), zone(2_932_896)], { unit: 'month' });
    expect(cuts).toEqual(['1970-01-01', '9999-01-01', '9999-12-01']);
    expect(choose('int', [zone(-(2 ** 31)), zone(0), zone(2 ** 31 - 1)]).cuts).toEqual(['0', '2147483647']);
  });

  test('files that overlap get few ranges or none, so that a full scan decodes at most a tenth in vain', () => {
    const zones = fc.array(fc.tuple(fc.nat(1000), fc.nat(300)), { minLength: 1, maxLength: 400 });
    fc.assert(
      fc.property(zones, (pairs) => {
        const cuts =
          choose(
            'int',
            pairs.map(([lower, length]) => zone(lower, lower + length)),
          )?.cuts.map(Number) ?? [];
        const again = pairs.flatMap(([lower, length]) => cuts.filter((cut) => lower < cut && cut <= lower + length));
        expect(again.length).toBeLessThanOrEqual(pairs.length / 10);
        expect(cuts).toEqual([...new Set(cuts)].sort((a, b) => a - b).slice(0, 158));
      }),
      { seed: 23 },
    );
    expect(
      choose(
        'int',
        range(50).map((at) => zone(at, 1000)),
      ),
    ).toBeUndefined();
    expect(
      choose(
        'int',
        range(1000).map((at) => zone(10 * at, 10 * at + 9)),
      ).cuts,
    ).toHaveLength(158);
  });

  test('text gets lists that the planner looks into', () => {
    const { lists } = choose(
      'string',
      range(9000).map((at) => zone(`v${10_000 + at}`)),
    );
    expect([lists.length <= 158, lists[0].length <= 100, lists.at(-1).at(-1)]).toEqual([true, true, 'v18999']);
    expect(choose('string', [zone('a', 'z'), zone('b', 'y'), zone('m')])).toBeUndefined();
  });
});

test('a histogram follows the files, however many they are', () => {
  const spreads = [];
  for (const at of range(5000))
    addSpread(spreads, at % 5 === 0 ? { lower: 9000, upper: 10_000, rows: 4 } : { lower: at, upper: at + 1, rows: 1 });
  const bounds = bucketBounds(spreads, 4);
  expect([spreads.length < 128, bounds[0], bounds[4]]).toEqual([true, 1, 10_000]);
  for (const [at, wanted] of [
    [1, 2500],
    [3, 9500],
  ])
    expect(Math.abs(bounds[at] - wanted)).toBeLessThan(500);
  expect(bucketBounds([{ lower: 7, upper: 7, rows: 3 }], 2)).toEqual([7, 7, 7]);
});

test('estimates give rows, nulls, widths, distinct values and bounds, whole and by range, and are due again after growth', async () => {
  const built = await buildTable(duck, catalog, 'id int, day date, note string, tags list<int>', {
    partitionBy: 'month(day)',
  });
  const row = (id, day = 19_723 + (id % 60)) => [
    id,
    dayText(day),
    id % 4 === 0 ? null : `${id % 5}`.repeat(50),
    '[1,2]',
  ];
  await built.append(range(600).map((id) => row(id)));
  const split = await splitOf(built);
  const { estimates, state } = await measure(built.table, viewOf(built), split);
  expect(estimates.whole).toMatchObject({
    rows: 600,
    columns: [
      { distinct: 600 },
      { distinct: 60, nullFraction: 0 },
      { nullFraction: 0.25, width: 51, distinct: 5 },
      { width: 6 },
    ],
  });
  expect([...estimates.ranges.values()].map(({ rows }) => rows)).toEqual([0, 310, 290, 0, 0, 0, 0]);
  const { bounds } = [...estimates.ranges.values()][2].columns[1];
  expect([bounds[0], bounds.at(-1)]).toEqual(['2024-02-01', '2024-02-29']);
  expect((await estimate(built.table, viewOf(built, { where: 'id < 100' }))).whole.rows).toBe(100);

  const isDue = () => hasOutgrown(state, built.table, viewOf(built), split);
  await built.append([row(600)]);
  expect(await isDue()).toBe(false);
  await built.append([row(601, 19_800)]);
  expect([await isDue(), await hasOutgrown(state, built.table, viewOf(built))]).toEqual([true, false]);
  await built.append(range(60).map((id) => row(id)));
  expect(await hasOutgrown(state, built.table, viewOf(built))).toBe(true);
});

test('ranges share out the distinct values of a column that follows theirs, and each has all those of any other', async () => {
  const built = await buildTable(duck, catalog, 'day date, receipt int, shop int', { partitionBy: 'month(day)' });
  const firsts = ['2024-01-01', '2024-02-01', '2024-03-01', '2024-04-01'];
  await built.append(range(800).map((id) => [firsts[Math.floor(id / 200)], Math.floor(id / 4), id % 20]));
  const { whole, ranges } = await estimate(built.table, viewOf(built), await splitOf(built));
  const counts = ({ columns }) => columns.slice(1).map(({ distinct }) => distinct);
  expect(counts(whole)).toEqual([200, 20]);
  expect([...ranges.values()].filter(({ rows }) => rows > 0).map(counts)).toEqual(firsts.map(() => [50, 20]));
});

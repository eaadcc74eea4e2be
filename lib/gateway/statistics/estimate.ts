// The planner's view of an Iceberg table, whole and by range. Counts and bounds come from the manifests.
import { sum } from '../../base/collections.js';
import type { DataFile } from '../../iceberg/format/manifest.js';
import { isFloating, isPrimitive, kindOf, type Field, type PrimitiveType } from '../../iceberg/format/types.js';
import { formatValue, parseSteps, rangeOf, stepValue } from '../../iceberg/format/value-text.js';
import { planScan } from '../../iceberg/scan/plan.js';
import type { View } from '../../iceberg/scan/view.js';
import type { Table } from '../../iceberg/table/table.js';
import { rangeFinder } from '../pruning/division.js';
import { isTime, periodStart } from '../pruning/periods.js';
import { predicateOf, rangesOf, type Range, type Split } from '../pruning/ranges.js';
import { zoneFinder } from '../pruning/zones.js';
import { addSpread, bucketBounds, type Spread } from './histogram.js';
import { NO_SAMPLE, distinctAmong, takeSample, type ColumnSample, type Sample } from './sample.js';

export interface ColumnEstimate {
  readonly nullFraction: number;
  /** Bytes, where the type does not fix them. */
  readonly width: number;
  /** Zero if it is not known. */
  readonly distinct: number;
  /** Rising values that divide the rows into equal buckets. Just one, if all rows have it. */
  readonly bounds: readonly string[];
}

export interface Estimate {
  readonly rows: number;
  /** One for each of the view's. */
  readonly columns: readonly ColumnEstimate[];
}

export interface Estimates {
  readonly whole: Estimate;
  /** By each range's key. */
  readonly ranges: ReadonlyMap<string, Estimate>;
}

interface ColumnTally {
  /** The rows of the files that count their nulls. */
  counted: number;
  nulls: number;
  readonly spreads: Spread[];
}

interface Tally {
  rows: number;
  readonly columns: readonly ColumnTally[];
}

const BUCKETS = 40;
/** ORCA takes time over every bucket of every range. */
const BUCKETS_OF_A_RANGE = 4;

const newTally = ({ columns }: View): Tally => ({
  rows: 0,
  columns: columns.map(() => ({ counted: 0, nulls: 0, spreads: [] })),
});

const isOrdered = ({ type }: Field): boolean => isFloating(type) || (isPrimitive(type) && rangeOf(type) !== undefined);

/** Undefined unless the server would read it as we write it. */
function boundText(type: PrimitiveType, value: number): string | undefined {
  if (isFloating(type))
    return value === 0 || (Math.abs(value) > 1e-30 && Math.abs(value) < 1e30) ? value.toPrecision(6) : undefined;
  const steps = BigInt(Math.round(value));
  const [least, greatest] = isTime(type)
    ? [periodStart(type, 'year', -1969), periodStart(type, 'year', 8030)]
    : rangeOf(type)!;
  return steps >= least && steps < greatest ? formatValue(type, stepValue(type, steps)) : undefined;
}

function fixedWidth({ type }: Field): number {
  return isPrimitive(type) && kindOf(type) === 'decimal' ? 7 : 0;
}

/**
 * In the given share of a table that has so many values. ORCA adds up those of the ranges, so it matters whether each value
 * keeps to one range, as an order's key does, or may be in all.
 */
function distinctIn(share: number, sampled: ColumnSample, values: number, { ranges }: Sample): number {
  const inAll = distinctAmong(sampled, values);
  const byRange = distinctAmong(sampled.byRange, values);
  const keepsToOne = ranges > 2 && byRange < 2 * inAll;
  return keepsToOne ? Math.max(1, Math.min(inAll, byRange * share)) : inAll;
}

function columnEstimate(
  field: Field,
  tally: ColumnTally,
  rows: number,
  allRows: number,
  sample: Sample,
): ColumnEstimate {
  const sampled = sample.columns.get(field.id);
  const sampledNulls = sample.rows > 0 ? 1 - (sampled?.values ?? 0) / sample.rows : 0;
  const nullFraction = Math.min(1, tally.counted > 0 ? tally.nulls / tally.counted : sampledNulls);
  const values = bucketBounds(tally.spreads, rows < allRows ? BUCKETS_OF_A_RANGE : BUCKETS);
  const distinct = sampled ? distinctIn(rows / allRows, sampled, allRows * (1 - sampledNulls), sample) : 0;
  const starts = new Set(tally.spreads.map(({ lower }) => lower)).size;
  const steps = values.length > 0 && !isFloating(field.type) ? values.at(-1)! - values[0]! + 1 : Infinity;
  return {
    nullFraction,
    width: fixedWidth(field) || (sampled?.bytes ?? 0) + 1,
    distinct: Math.round(Math.min(Math.max(distinct, starts), steps, rows * (1 - nullFraction))),
    bounds: [...new Set(values.flatMap((value) => boundText(field.type as PrimitiveType, value) ?? []))],
  };
}

/** The part of a spread that lies in a range. */
function within({ lower, upper, rows }: Spread, range: Range, type: PrimitiveType): Spread | undefined {
  if (range.kind !== 'between') return undefined;
  const from = Math.max(lower, range.from ? Number(parseSteps(type, range.from)!.floor) : lower);
  const to = Math.min(upper, range.before ? Number(parseSteps(type, range.before)!.floor) - 1 : upper);
  return from > to ? undefined : { lower: from, upper: to, rows: (rows * (to - from + 1)) / (upper - lower + 1) };
}

/** The server applies a range's condition to its estimate, so that must show all the rows as passing. */
function fitted(estimate: ColumnEstimate, range: Range): ColumnEstimate {
  if (range.kind === 'is-null') return { ...estimate, nullFraction: 1, distinct: 0, bounds: [] };
  return { ...estimate, nullFraction: 0, ...(range.kind === 'in' && { distinct: range.values.length }) };
}

export async function estimate(table: Table, view: View, split?: Split): Promise<Estimates> {
  const { metadata } = table;
  const ranges = split ? rangesOf(split) : [];
  const splitAt = view.columns.findIndex(({ id }) => id === split?.fieldId);
  const splitField = view.columns[splitAt];
  const findRanges = splitField && rangeFinder(metadata, splitField, ranges);
  const findZones = view.columns.map((field) => (isOrdered(field) ? zoneFinder(metadata, field) : undefined));
  const whole = newTally(view);
  const tallies = ranges.map(() => newTally(view));

  function add(tally: Tally, file: DataFile, rows: number, spreads: readonly (Spread | undefined)[]): void {
    tally.rows += rows;
    for (const [at, column] of tally.columns.entries()) {
      const nulls = file.nullCounts?.get(view.columns[at]!.id);
      if (nulls !== undefined) column.counted += rows;
      column.nulls += ((nulls ?? 0) * rows) / file.recordCount;
      if (spreads[at]) addSpread(column.spreads, { ...spreads[at], rows });
    }
  }

  function inspect(file: DataFile): void {
    const spreads = findZones.map((find): Spread | undefined => {
      const zone = find?.(file);
      const spread = { lower: Number(zone?.lower), upper: Number(zone?.upper), rows: file.recordCount };
      return Number.isFinite(spread.upper - spread.lower) ? spread : undefined;
    });
    add(whole, file, file.recordCount, spreads);
    if (!findRanges) return;
    const reach = findRanges(file);
    const own = spreads[splitAt];
    const nulls = file.nullCounts?.get(splitField.id) ?? 0;
    const valued = reach.filter((at) => ranges[at]!.kind !== 'is-null');
    for (const at of reach) {
      const part =
        own && within({ ...own, rows: file.recordCount - nulls }, ranges[at]!, splitField.type as PrimitiveType);
      const ofValues = own ? (part?.rows ?? 0) : (file.recordCount - nulls) / valued.length;
      const ofNulls = valued.length > 0 ? nulls : file.recordCount;
      const rows = valued.includes(at) ? ofValues : ofNulls;
      if (rows > 0) add(tallies[at]!, file, rows, spreads.with(splitAt, part));
    }
  }

  const { tasks, deletes } = await planScan(table, view, { inspect: (_, file) => inspect(file) });
  const predicates = ranges.map((range) => predicateOf(range, splitField!));
  // A file that cannot be read fails the queries that need it, and no others.
  const sample = await takeSample(table, view, tasks, predicates).catch((): Sample => NO_SAMPLE);
  const positions = sum(deletes.map(({ file }) => (file.content === 'position-deletes' ? file.recordCount : 0)));
  const live = sample.passing ?? Math.max(0, 1 - positions / (whole.rows || 1));
  const estimateOf = ({ rows, columns }: Tally, range?: Range): Estimate => ({
    rows: Math.round(rows * live),
    columns: columns.map((tally, at) => {
      const column = columnEstimate(view.columns[at]!, tally, rows * live, whole.rows * live, sample);
      return range && at === splitAt ? fitted(column, range) : column;
    }),
  });
  return {
    whole: estimateOf(whole),
    ranges: new Map(ranges.map((range, at) => [range.key, estimateOf(tallies[at]!, range)])),
  };
}

// Chooses the ranges. More of them prune better, but each is a request from every segment, and a file or row group that a
// cut goes through is decoded once for each side.
import { batchesOf, groupBy, minBy, range as upTo, sum } from '../../base/collections.js';
import type { Field, PrimitiveType } from '../../iceberg/format/types.js';
import { formatValue, rangeOf, stepValue } from '../../iceberg/format/value-text.js';
import { compareValues } from '../../iceberg/format/values.js';
import { TIME_UNITS, isTime, periodOf, periodStart, type TimeUnit } from './periods.js';
import type { Split } from './ranges.js';
import { rowsOf, type Zone } from './zones.js';

export interface SplitRequest {
  readonly field: Field;
  readonly zones: readonly Zone[];
  /** Set if the table is partitioned by these periods of the field. */
  readonly unit?: TimeUnit;
  readonly mostRanges: number;
  /** Whether the server can hold this text. */
  readonly canHold: (text: string) => boolean;
}

/** The share of its rows that a full scan may decode in vain. A small table may decode them all twice, which nobody notices. */
const SHARE_IN_VAIN = 1 / 10;
const SMALL_TABLE_ROWS = 1_000_000;
/** Periods that have no rows yet get their ranges early, since a view that is in use cannot be changed. */
const PERIODS_AHEAD = 2;
/** The planner does not look into a longer list. */
const LONGEST_LIST = 100;
const MOST_LISTED = 4000;
const LONGEST_VALUE = 200;

interface Span {
  readonly lower: bigint;
  readonly upper: bigint;
  readonly rows: number;
}

interface Survey {
  readonly type: PrimitiveType;
  /** The zones whose bounds are known. */
  readonly spans: readonly Span[];
  readonly greatest: bigint;
  /** The rows that a cut would have decoded once more. */
  readonly costOf: (cut: bigint) => number;
  readonly budget: number;
  readonly mostCuts: number;
}

/** Gives the rows of the spans that have this bound below a value. */
function rowsBelow(spans: readonly Span[], bound: 'lower' | 'upper'): (value: bigint) => number {
  const sorted = spans.toSorted((left, right) => compareValues(left[bound], right[bound]));
  const totals = [0];
  for (const { rows } of sorted) totals.push(totals.at(-1)! + rows);
  return (value) => {
    let low = 0;
    let high = sorted.length;
    while (low < high) {
      const middle = (low + high) >> 1;
      if (sorted[middle]![bound] < value) low = middle + 1;
      else high = middle;
    }
    return totals[low]!;
  };
}

const budgetFor = (rows: number): number => Math.max(rows * SHARE_IN_VAIN, Math.min(rows, SMALL_TABLE_ROWS));

const rising = (values: Iterable<bigint>): bigint[] => [...new Set(values)].sort(compareValues);

/** Every year, then the months from the newest back, then the days, for as long as there is room. */
function calendarCuts({ type, spans, greatest, costOf, budget, mostCuts }: Survey, finest: TimeUnit): bigint[] {
  const next = periodOf(type, finest, greatest) + 1;
  const ahead = upTo(PERIODS_AHEAD + 1).map((more) => periodStart(type, finest, next + more));
  const lowers = rising(spans.map(({ lower }) => lower));
  const [first, ...later] = lowers.map((lower) => periodStart(type, finest, periodOf(type, finest, lower)));
  const starts = TIME_UNITS.slice(0, TIME_UNITS.indexOf(finest) + 1).map((unit) =>
    rising(later.map((start) => periodStart(type, unit, periodOf(type, unit, start))))
      .filter((start) => start > first!)
      .reverse(),
  );
  const cuts = new Set<bigint>();
  let left = budget;
  for (const cut of [...ahead, first!, ...starts.flat()]) {
    if (cuts.size >= mostCuts) break;
    if (cuts.has(cut) || costOf(cut) > left) continue;
    left -= costOf(cut);
    cuts.add(cut);
  }
  return rising(cuts);
}

/** Ranges of about equal numbers of rows, cut where zones begin. Their number is lowered until they cost little enough. */
function evenCuts({ spans, greatest, costOf, budget, mostCuts }: Survey): bigint[] {
  const [first, ...later] = rising(spans.map(({ lower }) => lower));
  const before = rowsBelow(spans, 'lower');
  const ended = rowsBelow(spans, 'upper');
  const rows = rowsOf(spans);
  // Each side must be able to skip at least as much as the cut goes through.
  const starts = later.filter((cut) => costOf(cut) <= Math.min(ended(cut), rows - before(cut)));
  for (let count = Math.min(starts.length, mostCuts - 2); count >= 1; count = Math.floor(0.8 * count)) {
    const placeOf = (cut: bigint): number => (before(cut) / rows) * (count + 1);
    const near = groupBy(starts, (cut) => Math.round(placeOf(cut)));
    const best = upTo(count).flatMap((at) => minBy(near.get(at + 1) ?? [], costOf) ?? []);
    const cuts = [first!, ...(count === starts.length ? starts : best), greatest + 1n];
    if (cuts.length > 2 && sum(cuts.map(costOf)) <= budget) return cuts;
  }
  return [];
}

/** The server and we write these alike. */
function isPlain(type: PrimitiveType, cut: bigint): boolean {
  const [least, greatest] = rangeOf(type)!;
  if (cut <= least || cut > greatest) return false;
  if (!isTime(type)) return true;
  const year = 1970 + periodOf(type, 'year', cut);
  return year >= 1 && year <= 9999 && (!type.endsWith('_ns') || cut % 1000n === 0n);
}

function chooseCuts({ field, zones, unit, mostRanges }: SplitRequest): string[] {
  const type = field.type as PrimitiveType;
  const spans = zones.flatMap(({ lower, upper, rows }): Span[] =>
    lower === undefined || upper === undefined
      ? []
      : [{ lower: BigInt(lower as bigint), upper: BigInt(upper as bigint), rows }],
  );
  if (spans.length === 0) return [];
  const begun = rowsBelow(spans, 'lower');
  const ended = rowsBelow(spans, 'upper');
  const unbounded = rowsOf(zones) - rowsOf(spans);
  const survey = {
    type,
    spans,
    greatest: spans.reduce((most, { upper }) => (upper > most ? upper : most), spans[0]!.upper),
    costOf: (cut: bigint) => begun(cut) - ended(cut) + unbounded,
    budget: budgetFor(rowsOf(zones)),
    mostCuts: mostRanges - 2,
  };
  const cuts = unit ? calendarCuts(survey, unit) : evenCuts(survey);
  return cuts.filter((cut) => isPlain(type, cut)).map((cut) => formatValue(type, stepValue(type, cut)));
}

/** Of the values that have files to themselves. The greatest, which for dates as text are the newest, get the shortest lists. */
function chooseLists({ zones, mostRanges, canHold }: SplitRequest): string[][] {
  const single = zones.filter(({ lower, upper }) => lower !== undefined && lower === upper);
  const mixedRows = rowsOf(zones) - rowsOf(single);
  // Files of several values are read for every list, and for the other values.
  const affordable = mixedRows > 0 ? Math.floor(budgetFor(rowsOf(zones)) / mixedRows) - 1 : Infinity;
  const most = Math.min(mostRanges - 2, affordable);
  if (most < 1) return [];
  const values = [...new Set(single.map(({ lower }) => lower as string))]
    .filter((value) => value.length <= LONGEST_VALUE && canHold(value))
    .sort(compareValues)
    .slice(-Math.min(MOST_LISTED, most * LONGEST_LIST));
  return batchesOf(values, Math.ceil(values.length / most) || 1);
}

/** Undefined if the rows are not laid out by the field well enough for ranges to pay. */
export function chooseSplit(request: SplitRequest): Split | undefined {
  const fieldId = request.field.id;
  if (request.field.type === 'string') {
    const lists = chooseLists(request);
    return lists.length > 0 ? { fieldId, lists } : undefined;
  }
  const cuts = chooseCuts(request);
  return cuts.length > 0 ? { fieldId, cuts } : undefined;
}

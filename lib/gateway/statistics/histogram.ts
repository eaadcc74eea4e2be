// A column's distribution, from the bounds of files. Within a file the values are taken to be spread evenly.
import { batchesOf, range, sum } from '../../base/collections.js';

export interface Spread {
  readonly lower: number;
  readonly upper: number;
  readonly rows: number;
}

const MOST_SPREADS = 128;

const join = (left: Spread, right: Spread): Spread => ({
  lower: left.lower,
  upper: Math.max(left.upper, right.upper),
  rows: left.rows + right.rows,
});

const areaOf = ({ lower, upper, rows }: Spread): number => (upper - lower) * rows;

/** Keeps the list short, by joining the neighbours whose rows that smears least. */
export function addSpread(spreads: Spread[], spread: Spread): void {
  spreads.push(spread);
  if (spreads.length < MOST_SPREADS) return;
  const pairs = batchesOf(
    spreads.splice(0).sort((left, right) => left.lower - right.lower),
    2,
  ) as [Spread, Spread][];
  const smear = ([left, right]: [Spread, Spread]): number => areaOf(join(left, right)) - areaOf(left) - areaOf(right);
  for (const [at, pair] of pairs.sort((left, right) => smear(left) - smear(right)).entries())
    spreads.push(...(at < pairs.length / 2 ? [join(...pair)] : pair));
}

function rowsUpTo({ lower, upper, rows }: Spread, value: number): number {
  if (value >= upper) return rows;
  return value <= lower ? 0 : (rows * (value - lower)) / (upper - lower);
}

/** The least value, the greatest, and between them the values that divide the rows into equal buckets. */
export function bucketBounds(spreads: readonly Spread[], buckets: number): number[] {
  if (spreads.length === 0) return [];
  const edges = [...new Set(spreads.flatMap(({ lower, upper }) => [lower, upper]))].sort((left, right) => left - right);
  const through = edges.map((edge) => sum(spreads.map((spread) => rowsUpTo(spread, edge))));
  return range(buckets + 1).map((bucket) => {
    const wanted = (through.at(-1)! * bucket) / buckets;
    const at = bucket === buckets ? edges.length - 1 : through.findIndex((rows) => rows >= wanted);
    if (at === 0 || bucket === buckets) return edges[at]!;
    const edge = edges[at]!;
    const onEdge = sum(spreads.map(({ lower, upper, rows }) => (lower === edge && upper === edge ? rows : 0)));
    const part = (wanted - through[at - 1]!) / (through[at]! - onEdge - through[at - 1]!);
    return part > 0 && part < 1 ? edges[at - 1]! + part * (edge - edges[at - 1]!) : edge;
  });
}

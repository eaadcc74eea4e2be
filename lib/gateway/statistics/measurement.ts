// Measuring a table for its ranges and statistics, and telling when that is due again.
import { and, or } from '../../iceberg/expression/predicate.js';
import type { Snapshot } from '../../iceberg/format/metadata.js';
import { planScan } from '../../iceberg/scan/plan.js';
import type { View } from '../../iceberg/scan/view.js';
import type { CatalogChoice } from '../../iceberg/catalog/choice.js';
import type { Table } from '../../iceberg/table/table.js';
import { queryValue, type Session } from '../../postgres/session.js';
import { MOST_RANGES, MOST_RANGES_FOR_ORCA, splitColumnOf, type Pruning } from '../pruning/column.js';
import { chooseSplit } from '../pruning/cuts.js';
import { predicateOf, rangesOf, type Split } from '../pruning/ranges.js';
import { readZones } from '../pruning/zones.js';
import { estimate, type Estimates } from './estimate.js';

/** What the table was like. Plain JSON. */
export interface Measured {
  readonly snapshotId?: string;
  readonly rows?: number;
  readonly timeMs: number;
  /** The keys of the ranges that await new partitions. */
  readonly vacant: readonly string[];
  /** Better ranges were found, but the view was in use. */
  readonly isPending?: boolean;
  /** For a foreign table, the catalog that a superuser had it measured in. */
  readonly catalog?: CatalogChoice;
}

export interface Measurement {
  readonly split?: Split;
  readonly estimates: Estimates;
  readonly state: Measured;
}

/** Each range repeats the columns in the catalog, and in every plan. */
const MOST_COLUMNS_IN_ALL = 32_000;
const NOTABLE_GROWTH = 0.1;
const DAY_MS = 86_400_000;

const idOf = (snapshot?: Snapshot): string | undefined => snapshot?.['snapshot-id'].toString();

function rowsOf(snapshot?: Snapshot): number | undefined {
  if (!snapshot) return 0;
  const { 'total-records': records, 'total-position-deletes': deletes = '0' } = snapshot.summary ?? {};
  return records === undefined ? undefined : Number(records) - Number(deletes);
}

export async function findSplit(
  session: Session,
  table: Table,
  view: View,
  pruning: Pruning,
): Promise<Split | undefined> {
  const { pruneBy = 'none', maxRanges = MOST_RANGES } = pruning;
  const column = splitColumnOf(table.metadata, view.columns, pruneBy);
  if (!column) return undefined;
  const isUtf8 = await queryValue<boolean>(session, `SELECT getdatabaseencoding() = 'UTF8'`);
  const split = chooseSplit({
    ...column,
    zones: await readZones(table, view, column.field, !column.isPartitioned),
    mostRanges: Math.min(maxRanges, Math.floor(MOST_COLUMNS_IN_ALL / view.columns.length)),
    canHold: (text) => (isUtf8 ? !text.includes('\0') : /^[ -~]*$/.test(text)),
  });
  return split && maxRanges <= MOST_RANGES_FOR_ORCA ? { ...split, keepsOrca: true } : split;
}

export async function measure(table: Table, view: View, split?: Split): Promise<Measurement> {
  const estimates = await estimate(table, view, split);
  const isPartitioned = split && splitColumnOf(table.metadata, view.columns, split.fieldId)?.isPartitioned;
  const valued = isPartitioned ? rangesOf(split).slice(0, -1) : [];
  const vacant = valued.flatMap(({ key }) => (estimates.ranges.get(key)!.rows === 0 ? key : []));
  const state = { snapshotId: idOf(view.snapshot), rows: rowsOf(view.snapshot), timeMs: Date.now(), vacant };
  return { split, estimates, state };
}

/** Small changes wait for a day, since each refresh leaves dead rows in the server's catalog. */
export async function hasOutgrown(state: Measured, table: Table, view: View, split?: Split): Promise<boolean> {
  if (idOf(view.snapshot) === state.snapshotId) return false;
  if (Date.now() - state.timeMs > DAY_MS) return true;
  if (Math.abs((rowsOf(view.snapshot) ?? NaN) - (state.rows ?? NaN)) > NOTABLE_GROWTH * (state.rows ?? 0)) return true;
  if (!split || state.vacant.length === 0) return false;
  const field = view.columns.find(({ id }) => id === split.fieldId)!;
  const vacant = rangesOf(split).flatMap((range) =>
    state.vacant.includes(range.key) ? predicateOf(range, field) : [],
  );
  return (await planScan(table, { ...view, filter: and(view.filter, or(...vacant)) })).tasks.length > 0;
}

export async function readMeasured(session: Session, relation: string): Promise<Measured | undefined> {
  const [row] = await session.query<{ state: string }>('SELECT state FROM ggflow.measurement WHERE relation = $1', [
    relation,
  ]);
  return row && (JSON.parse(row.state) as Measured);
}

/** A dump has no statistics. */
export const hasStatistics = async (session: Session, relation: string): Promise<boolean> =>
  (await session.execute('SELECT 1 FROM pg_statistic WHERE starelid = $1::text::regclass LIMIT 1', [relation])) > 0;

/** Call in a transaction that has taken its turn. */
export async function recordMeasured(session: Session, relation: string, state: Measured): Promise<void> {
  await session.execute('DELETE FROM ggflow.measurement WHERE relation = $1', [relation]);
  await session.execute('INSERT INTO ggflow.measurement VALUES ($1, $2)', [relation, JSON.stringify(state)]);
}

// A table's leaves, and the range that each has on the column by which the table is first divided into ranges.
import { Refusal } from '../../base/errors.js';
import { escapeIdentifier, escapeLiteral, type Session } from '../../postgres/session.js';
import type { Dialect } from '../cluster/dialect.js';

/** The bounds are SQL here. One is null where the range is open. */
interface PartitionRow {
  readonly oid: number;
  readonly parent: number;
  readonly rangeColumn: string | null;
  readonly isDefault: boolean;
  readonly lower: string | null;
  readonly includesLower: boolean;
  readonly upper: string | null;
  readonly includesUpper: boolean;
  /** How ALTER TABLE names it within its parent: for EXCHANGE PARTITION, or for ATTACH PARTITION. */
  readonly address: string;
}

/** The bounds are values as text. */
export interface Range extends Pick<PartitionRow, 'lower' | 'includesLower' | 'includesUpper'> {
  readonly column: string;
  /** Without a length or precision. */
  readonly type: string;
  readonly upper: string;
}

export interface RangedLeaf {
  readonly oid: number;
  readonly range: Range;
}

const RANGE_TYPES = /^(smallint|integer|bigint|numeric\(|date$|timestamp)/;

/** For each leaf, its partitions from the top level down to itself. */
export async function readLeafPaths(
  session: Session,
  { partitions }: Dialect,
  root: number,
): Promise<PartitionRow[][]> {
  const rows = await session.query<PartitionRow>(partitions.list, [root]);
  const byOid = new Map(rows.map((row) => [row.oid, row]));
  const parents = new Set(rows.map(({ parent }) => parent));
  const pathTo = (row?: PartitionRow): PartitionRow[] => (row ? [...pathTo(byOid.get(row.parent)), row] : []);
  return rows.filter(({ oid }) => !parents.has(oid)).map(pathTo);
}

/** Oldest first. Leaves whose range has no end are left out. */
export async function readRangedLeaves(
  session: Session,
  dialect: Dialect,
  root: { readonly oid: number; readonly sql: string },
): Promise<Pick<Range, 'column' | 'type'> & { leaves: RangedLeaf[] }> {
  const paths = await readLeafPaths(session, dialect, root.oid);
  const column = paths.flat().find(({ rangeColumn }) => rangeColumn)?.rangeColumn;
  const [key] = await session.query<{ type: string; declared: string }>(
    `SELECT format_type(atttypid, -1) AS type, format_type(atttypid, atttypmod) AS declared
       FROM pg_attribute WHERE attrelid = $1 AND attname = $2`,
    [root.oid, column ?? ''],
  );
  if (!column || !key || !RANGE_TYPES.test(key.declared))
    throw new Refusal(
      `${root.sql} is not partitioned by ranges of one column of dates, timestamps, integers or numeric(p, s). Name a table that is.`,
    );

  const { type } = key;
  const levels = new Map(paths.map((path) => [path.at(-1)!.oid, path.find((row) => row.rangeColumn === column)]));
  const bounds = [...levels].flatMap(([oid, level]) =>
    level?.upper && !level.isDefault
      ? `(${oid}::oid, (${level.lower ?? 'NULL'})::${type}, (${level.upper})::${type})`
      : [],
  );
  if (bounds.length === 0) return { column, type, leaves: [] };
  const found = await session.query<{ oid: number; lower: string | null; upper: string }>(
    `SELECT oid, nullif(low::text, '-infinity') AS lower, high::text AS upper
       FROM (VALUES ${bounds.join(', ')}) bounds (oid, low, high) WHERE high::text <> 'infinity' ORDER BY high, oid`,
  );
  const leaves = found.map(({ oid, lower, upper }) => {
    const { includesLower, includesUpper } = levels.get(oid)!;
    return { oid, range: { column, type, lower, includesLower, upper, includesUpper } };
  });
  return { column, type, leaves };
}

/** For each range, whether all of it lies before the value. */
export async function areBefore(session: Session, ranges: readonly Range[], value: string): Promise<boolean[]> {
  if (ranges.length === 0) return [];
  const { type } = ranges[0]!;
  const rows = await session.query<{ isBefore: boolean }>(
    `SELECT ($1::text[])[i]::${type} < $3::text::${type} OR ($1::text[])[i]::${type} = $3::text::${type} AND NOT ($2::boolean[])[i] AS "isBefore"
       FROM generate_subscripts($1::text[], 1) i ORDER BY i`,
    [ranges.map(({ upper }) => upper), ranges.map(({ includesUpper }) => includesUpper), value],
  );
  return rows.map(({ isBefore }) => isBefore);
}

/** It means the same to the server and as an Iceberg filter. */
export function rangeCondition({ column, lower, includesLower, upper, includesUpper }: Range): string {
  const compare = (operator: string, value: string): string =>
    `${escapeIdentifier(column)} ${operator} ${/^-?[\d.]+$/.test(value) ? value : escapeLiteral(value)}`;
  const end = compare(includesUpper ? '<=' : '<', upper);
  return lower === null ? end : `${compare(includesLower ? '>=' : '>', lower)} AND ${end}`;
}

// The bounds that a Parquet footer gives for a column in a row group.
import { ANYTHING, type Extent } from '../expression/bounds.js';
import type { PrimitiveType } from '../format/types.js';
import { parseValue, rangeOf } from '../format/value-text.js';
import { duckType, literalSql } from './duck-sql.js';
import type { StoredColumn } from './file-format.js';
import type { Chunk, RowGroup } from './parquet-footer.js';

export interface Statistics {
  readonly rowGroup: number;
  readonly leaf: number;
  readonly min: string | null;
  readonly max: string | null;
}

export const STATISTICS = `row_group_id::INTEGER AS rowGroup, column_id::INTEGER AS leaf, stats_min_value AS min, stats_max_value AS max`;

/** A row group, and what has been taken from the footer about its columns, by their positions. */
export interface BoundedGroup extends RowGroup {
  readonly believed: Map<number, { readonly type: PrimitiveType; readonly extent: Extent }>;
}

/**
 * Only what is stored as an integer is believed. Old Java ordered text by signed bytes, old Arrow did so with
 * decimals, and the order of INT96 was never defined.
 */
export function extentOf(
  { isInteger }: Chunk,
  { min, max }: Statistics,
  stored: StoredColumn,
  type: PrimitiveType,
): Extent {
  const isPlain = stored.duckType.replace(' WITH TIME ZONE', 'TZ') === duckType(type) && !type.endsWith('_ns');
  if (min === null || max === null || !isInteger || !rangeOf(type) || !isPlain) return ANYTHING;
  const lower = parseValue(type, min);
  const upper = parseValue(type, max);
  return lower !== undefined && upper !== undefined && lower <= upper ? { ...ANYTHING, lower, upper } : ANYTHING;
}

/** SQL that is true of a row that lies outside its group's bounds. The row is `in_file`, its position, and `s<N>`. */
export function isOutsideSql(groups: readonly BoundedGroup[]): string {
  if (groups.length > 1) {
    const half = groups.length >> 1;
    const [before, after] = [groups.slice(0, half), groups.slice(half)].map(isOutsideSql);
    return `CASE WHEN in_file < ${groups[half]!.firstRow} THEN ${before!} ELSE ${after!} END`;
  }
  const tests = [...(groups[0]?.believed ?? [])].flatMap(([column, { type, extent }]) => {
    const { lower, upper } = extent;
    if (lower === undefined || upper === undefined) return [];
    return `s${column} NOT BETWEEN ${literalSql(type, lower)} AND ${literalSql(type, upper)}`;
  });
  return tests.join(' OR ') || 'false';
}

// The column that a view's ranges are of, and how many it may have.
import { Refusal } from '../../base/errors.js';
import { listOf } from '../../base/phrases.js';
import { currentSpec, type TableMetadata } from '../../iceberg/format/metadata.js';
import { fieldByName } from '../../iceberg/format/schema.js';
import { parseTransform } from '../../iceberg/format/transforms.js';
import { describeType, type Field } from '../../iceberg/format/types.js';
import { isTimeUnit, type TimeUnit } from './periods.js';
import { canSplitBy } from './ranges.js';

/** A field's id, or `auto` for whatever the table is partitioned by at the time. */
type PruneBy = number | 'auto' | 'none';

/** What a person has asked for. Plain JSON. */
export interface Pruning {
  /** Unset in an attachment of version 1, which has no ranges. */
  readonly pruneBy?: PruneBy;
  readonly maxRanges?: number;
}

export interface PruningFlags {
  /** A column, `auto` or `none`. */
  readonly pruneBy?: string;
  readonly maxRanges?: number;
}

export const MOST_RANGES = 160;
export const MOST_RANGES_FOR_ORCA = 12;
const FEWEST_RANGES = 7;

export interface SplitColumn {
  readonly field: Field;
  /** Set if each partition is such a period. */
  readonly unit?: TimeUnit;
  readonly isPartitioned: boolean;
}

/** `columns` are the view's. One that is itself called auto or none is named in double quotes. */
function parsePruneBy(text: string, columns: readonly Field[]): PruneBy {
  if (text === 'auto' || text === 'none') return text;
  const name = /^"(.*)"$/s.exec(text)?.[1]?.replaceAll('""', '"') ?? text;
  const field = fieldByName({ type: 'struct', fields: columns }, name);
  if (!field)
    throw new Refusal(
      `The view has no column "${name}" to prune by. It has: ${listOf(columns.map((each) => each.name))}.`,
    );
  if (canSplitBy(field.type)) return field.id;
  throw new Refusal(
    `Column "${field.name}" is ${describeType(field.type)}. Give --prune-by an integer, a decimal, a date, a timestamp or text.`,
  );
}

/** What the flags leave out stays as it is in `earlier`. */
export function parsePruning(
  flags: PruningFlags,
  columns: readonly Field[],
  earlier: Pruning = { pruneBy: 'auto' },
): Pruning {
  const { pruneBy, maxRanges = earlier.maxRanges } = flags;
  if (
    maxRanges !== undefined &&
    !(Number.isInteger(maxRanges) && maxRanges >= FEWEST_RANGES && maxRanges <= MOST_RANGES)
  )
    throw new Refusal(`Give --max-ranges a whole number from ${FEWEST_RANGES} to ${MOST_RANGES}.`);
  if (pruneBy !== undefined) return { pruneBy: parsePruneBy(pruneBy, columns), maxRanges };
  return { pruneBy: earlier.pruneBy ?? (maxRanges === undefined ? undefined : 'auto'), maxRanges };
}

/** By default the table's time partition, or else its first identity partition. */
export function splitColumnOf(
  metadata: TableMetadata,
  columns: readonly Field[],
  by: PruneBy,
): SplitColumn | undefined {
  const partitioned = currentSpec(metadata).fields.flatMap(({ transform, 'source-id': id }): SplitColumn[] => {
    const field = columns.find((column) => column.id === id && canSplitBy(column.type));
    const { name } = parseTransform(transform);
    if (field && isTimeUnit(name)) return [{ field, unit: name, isPartitioned: true }];
    if (field && name === 'identity')
      return [{ field, unit: field.type === 'date' ? 'day' : undefined, isPartitioned: true }];
    return [];
  });
  if (by === 'auto') return partitioned.find(({ unit }) => unit) ?? partitioned[0];
  const field = columns.find(({ id }) => id === by);
  return field && (partitioned.find((each) => each.field === field) ?? { field, isPartitioned: false });
}

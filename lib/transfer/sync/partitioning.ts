// A partition spec that follows the source's partitioning. It bears only on cost: see reading.ts.
import { groupBy } from '../../base/collections.js';
import type { Dialect } from '../../greengage/cluster/dialect.js';
import { parsePartitionBy, type PartitionTerm } from '../../iceberg/evolve/partition-by.js';
import { FIRST_PARTITION_FIELD_ID, type PartitionSpec } from '../../iceberg/format/partition.js';
import type { Schema } from '../../iceberg/format/schema.js';
import { isPrimitive, type Field } from '../../iceberg/format/types.js';
import { escapeIdentifier, type Session } from '../../postgres/session.js';

/** A row of the dialect's `partitionBounds`. */
interface PartitionBound {
  readonly level: number;
  readonly column: string;
  readonly kind: string;
  readonly bound: string;
}

const HOUR_MS = 3_600_000;
/** The least hours that each can have, with a change of clocks. */
const TIME_UNITS = { year: 365 * 24 - 1, month: 28 * 24 - 1, day: 23, hour: 0 };
const WIDEST_TRUNCATE = 999_999_999;

/** Of a usual partition. Where a few are far wider than the rest, it leans to them, lest they be cut into countless pieces. */
function usualWidth(points: readonly number[]): number | undefined {
  const sorted = [...new Set(points.filter(Number.isFinite))].sort((left, right) => left - right);
  const widths = sorted.slice(1).map((point, at) => point - sorted[at]!);
  if (widths.length === 0) return undefined;
  const median = widths.toSorted((left, right) => left - right)[widths.length >> 1]!;
  return Math.max(median, Math.ceil((sorted.at(-1)! - sorted[0]!) / widths.length / 16));
}

function rangeTerm({ name, type }: Field, bounds: string): string | undefined {
  const column = escapeIdentifier(name);
  if (type === 'int' || type === 'long') {
    const width = usualWidth(Array.from(bounds.replace(/::\w+/g, '').matchAll(/-?\d+/g), Number));
    return width ? `truncate(${Math.min(width, WIDEST_TRUNCATE)}, ${column})` : undefined;
  }
  if (type !== 'date' && type !== 'timestamp' && type !== 'timestamptz') return undefined;
  const times = bounds.matchAll(/(\d{4}-\d\d-\d\d)(?: (\d\d:\d\d))?/g);
  const widthMs = usualWidth(Array.from(times, ([, day, time = '00:00']) => Date.parse(`${day}T${time}Z`)));
  const unit = widthMs && Object.entries(TIME_UNITS).find(([, hours]) => widthMs >= hours * HOUR_MS)![0];
  return `${unit || 'month'}(${column})`;
}

export function partitionTermsOf(bounds: readonly PartitionBound[], schema: Schema): PartitionTerm[] {
  const byColumn = groupBy(
    bounds.filter(({ kind }) => kind === 'r' || kind === 'l').sort((left, right) => left.level - right.level),
    ({ column }) => column,
  );
  const terms = [...byColumn].flatMap(([column, rows]) => {
    const field = schema.fields.find(({ name }) => name === column)!;
    if (!isPrimitive(field.type)) return [];
    if (rows[0]!.kind === 'l') return escapeIdentifier(column);
    return rangeTerm(field, rows.map(({ bound }) => bound).join(' ')) ?? [];
  });
  return terms.length > 0 ? parsePartitionBy(terms.join(', '), schema) : [];
}

export async function followPartitioning(
  session: Session,
  { relations }: Dialect,
  oid: number,
  schema: Schema,
): Promise<PartitionSpec> {
  const terms = partitionTermsOf(await session.query<PartitionBound>(relations.partitionBounds, [oid]), schema);
  return { 'spec-id': 0, fields: terms.map((term, at) => ({ ...term, 'field-id': FIRST_PARTITION_FIELD_ID + at })) };
}

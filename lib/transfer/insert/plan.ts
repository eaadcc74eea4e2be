// How a source is to be staged for a table: which columns, and which rows go together.
import { Refusal } from '../../base/errors.js';
import type { Cluster } from '../../greengage/cluster/cluster.js';
import type { ForeignTable } from '../../greengage/staging/foreign-table.js';
import type { Grouping, StagedColumn, StagingPlan } from '../../greengage/staging/freeze.js';
import { describeSource, type Source } from '../../greengage/staging/source.js';
import { parseColumns } from '../../iceberg/evolve/key.js';
import type { TypedSpec } from '../../iceberg/format/partition.js';
import { pathTo, resolveColumn, type Schema } from '../../iceberg/format/schema.js';
import { transformer } from '../../iceberg/format/transforms.js';
import type { Field } from '../../iceberg/format/types.js';
import { escapeIdentifier, type Session } from '../../postgres/session.js';
import { describeSelect, isHashable, type SqlType } from '../../postgres/types.js';
import { blamingUser } from '../../postgres/user-errors.js';
import { matchColumns, zoneWarnings, type MatchedColumn } from '../types/columns.js';
import { keySql, type KeyPart } from './partition-sql.js';
import type { InsertRequest } from './request.js';

export interface TargetLayout {
  readonly table: string;
  readonly schema: Schema;
  readonly spec: TypedSpec;
  readonly targetFileBytes: number;
}

export interface InsertPlan extends StagingPlan {
  /** The grouping, in words. */
  readonly description: string;
  /** Unset for a table without partitions. */
  readonly partitionKey?: string;
  /** Whether the writers could do with the rows as they lie, in no order. */
  readonly inPlace?: boolean;
  /** The fields whose source is a char(n). */
  readonly charIds: readonly number[];
  readonly matched: readonly MatchedColumn[];
  readonly warnings: readonly string[];
}

/** A merge's staged column that says whether the row's key is to be deleted. */
export const DELETE_COLUMN = 'deletes';
export const stagedName = ({ id }: Pick<Field, 'id'>): string => `c${id}`;

/** A cautious guess at how much smaller rows are in Parquet. */
const COMPRESSION = 3;
const TEXT: SqlType = { builtin: 'text', sql: 'text', label: 'text', modifier: -1 };

export function stagedColumn({ field, source: { name, type } }: MatchedColumn): StagedColumn {
  const sql = escapeIdentifier(name);
  // No column can have these types.
  if (['unknown', 'record', 'void', 'cstring'].includes(type.builtin))
    return { name: stagedName(field), sql: `${sql}::text`, type: TEXT };
  return { name: stagedName(field), sql, type };
}

async function deleteColumn(session: Session, source: Source, condition = 'false'): Promise<StagedColumn> {
  const sql = `(\n${condition}\n) IS TRUE`;
  const described = await blamingUser('--delete-when cannot be used', () =>
    describeSelect(session, `SELECT ${sql} FROM ${source.sql} source`),
  );
  if (described.length !== 1) throw new Refusal('--delete-when must be one condition. Check its parentheses.');
  return { name: DELETE_COLUMN, sql, type: described[0]!.type };
}

export const identityPart = (columns: readonly StagedColumn[], field: Field): KeyPart => ({
  label: field.name,
  column: columns.find(({ name }) => name === stagedName(field))!,
  type: field.type,
  transform: 'identity',
});

function partitionParts({ table, schema, spec }: TargetLayout, columns: readonly StagedColumn[]): KeyPart[] {
  return spec.fields.flatMap(({ name, transform, sourceType, 'source-id': id }) => {
    if (transform === 'void') return [];
    const [field, member] = pathTo(schema, id) ?? [];
    if (!field)
      throw new Refusal(`${table} is partitioned by ${name}, which has no column. Change its partition spec.`);
    // Refuses a transform that we do not know.
    transformer(transform, sourceType);
    // Only the writer looks into a struct, so rows are not grouped by its fields.
    return member ? [] : { ...identityPart(columns, field), label: name, transform };
  });
}

/** A mode, or the key's columns. */
function distributionOf(request: InsertRequest, schema: Schema, foreign: ForeignTable | undefined, warnings: string[]) {
  const { distBy, foreignTable } = request;
  if (distBy === 'auto' || distBy === 'none') return distBy;
  if (distBy !== undefined) return parseColumns(distBy, '--dist-by', schema);
  if (!foreign) return 'auto';
  if (foreign.onAllSegments)
    return foreign.key.length > 0 ? foreign.key.map((name) => resolveColumn(schema, [name])[0]!) : 'random';
  const ignored = foreign.key.length > 0 ? ', and insert_dist_by_key is not considered' : '';
  warnings.push(`${foreignTable} does not have mpp_execute 'all segments', so one writer gets every row${ignored}.`);
  return 'single';
}

/** Checks the source against the table, without running it. */
export async function planInsert(
  cluster: Cluster,
  session: Session,
  request: InsertRequest,
  layout: TargetLayout,
  foreign?: ForeignTable,
): Promise<InsertPlan> {
  const source = await describeSource(cluster, session, request);
  const isCondition = (name: string): boolean =>
    new RegExp(`(?<![\\w$])${name.replace(/[^\p{L}\p{N}_]/gu, '.+')}(?![\\w$])`, 'iu').test(request.deleteWhen ?? '');
  const matched = matchColumns(layout.table, layout.schema, source.columns, isCondition);
  const columns = matched.map(stagedColumn);
  if (request.kind === 'merge') columns.push(await deleteColumn(session, source, request.deleteWhen));
  const warnings = zoneWarnings(matched);
  const parts = partitionParts(layout, columns);
  const partitionKey = parts.length > 0 ? keySql(parts) : undefined;
  const plan = (grouping: Grouping, description: string, sortKey?: string): InsertPlan => ({
    source,
    columns,
    grouping,
    sortKey,
    description,
    partitionKey,
    matched,
    charIds: matched.filter(({ source }) => source.type.builtin === 'bpchar').map(({ field }) => field.id),
    warnings,
  });
  const random = (): InsertPlan => plan({ kind: 'random' }, 'Rows are spread evenly over the segments.');
  const sourceKey = source.key.map((name) => matched.find((column) => column.source.name === name)?.field);
  const bySegment = (sortKey?: string): InsertPlan =>
    sourceKey.length > 0 && !sourceKey.includes(undefined)
      ? plan(
          { kind: 'hashed', key: sourceKey.map((field) => stagedName(field!)) },
          'Each segment writes the rows that it has.',
          sortKey,
        )
      : random();

  const distribution = distributionOf(request, layout.schema, foreign, warnings);
  if (distribution === 'random') return random();
  if (distribution === 'single') return plan({ kind: 'single' }, 'Rows are gathered for one writer.');
  if (distribution === 'none' || (distribution === 'auto' && !partitionKey)) return { ...bySegment(), inPlace: true };
  if (distribution === 'auto') {
    const grouping = { kind: 'grouped', key: partitionKey!, splitBytes: COMPRESSION * layout.targetFileBytes } as const;
    const description = `Rows are grouped by partition: ${parts.map(({ label }) => label).join(', ')}.`;
    return { ...plan(grouping, description, partitionKey), inPlace: request.writer !== 'clustered' };
  }

  const fields = distribution;
  for (const field of fields) {
    const { type } = identityPart(columns, field).column;
    if (await isHashable(session, type)) continue;
    warnings.push(
      `Column "${field.name}" is ${type.label}, which cannot be a distribution key. Rows go out at random.`,
    );
    return random();
  }
  if (fields.length === sourceKey.length && fields.every((field) => sourceKey.includes(field)))
    return bySegment(partitionKey);
  const key = keySql(fields.map((field) => identityPart(columns, field)));
  const names = fields.map(({ name }) => name).join(', ');
  return plan({ kind: 'grouped', key, splitBytes: Infinity }, `Rows are grouped by ${names}.`, partitionKey);
}

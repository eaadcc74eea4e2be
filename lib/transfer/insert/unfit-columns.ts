// Finds every column that would fail an insert. The server sends the rows that may not fit, and the writer's own readers judge them.
import { viewOf } from '../../base/bytes.js';
import { messageOf } from '../../base/errors.js';
import { projection } from '../../greengage/staging/freeze.js';
import { RAW_TEXT_IF_UNCHECKED, readSegmentRows } from '../../greengage/staging/segment-rows.js';
import type { TypedPartitionField, TypedSpec } from '../../iceberg/format/partition.js';
import { decimalOf, isFloating, isPrimitive, kindOf, type PrimitiveType } from '../../iceberg/format/types.js';
import { rangeOf } from '../../iceberg/format/value-text.js';
import type { Session } from '../../postgres/session.js';
import { TUPLE_HEADER } from '../../postgres/tuples.js';
import type { SqlType } from '../../postgres/types.js';
import { REMEDIES, totalChanges, type ChangedValues, type Remedy, type UnfitPolicy } from '../types/unfit.js';
import { ValueReader } from '../types/value-reader.js';
import { wireColumn, type WireColumn } from '../types/wire.js';
import { partitionValueReader, pathToSource } from '../writer/partitioner.js';
import { stagedName, type InsertPlan } from './plan.js';

export interface UnfitColumn {
  readonly column: string;
  readonly rows: number;
  /** The first of its values that does not fit, and why. */
  readonly example: string;
  /** What `--unfit` must allow for all of them to be written. Unset if nothing would do. */
  readonly remedies?: readonly Remedy[];
}

/** These leave the meaning of the user's query as it is. */
const OUTPUT_SETTINGS = `SET DateStyle = 'ISO'; SET bytea_output = hex; SET extra_float_digits = 3; ${RAW_TEXT_IF_UNCHECKED}`;

/** A condition that holds for every value that the type cannot hold, and for few others. */
function suspectSql(value: string, { builtin, countsBytes }: SqlType, type: PrimitiveType): string {
  const kind = kindOf(type);
  if (kind === 'string') return String(Boolean(countsBytes));
  if (kind === 'time') return `${value} >= '24:00'`;
  if (kind === 'date' || kind.startsWith('timestamp')) return `${value} NOT BETWEEN '0001-01-01' AND '9999-12-31'`;
  if (isFloating(type)) return String(builtin === 'numeric' || (builtin === 'float8' && kind === 'float'));
  if (kind !== 'int' && kind !== 'long' && kind !== 'decimal') return String(kind === 'fixed');
  const { precision, scale } = kind === 'decimal' ? decimalOf(type) : { precision: kind === 'int' ? 9 : 18, scale: 0 };
  const limit = `1e${precision - scale}`;
  if (builtin !== 'numeric') return `${value}::bigint <= -${limit} OR ${value}::bigint >= ${limit}`;
  return `abs(${value}) >= ${limit} OR ${value} <> trunc(${value}, ${scale})`;
}

function checkerOf(column: WireColumn, partitionFields: readonly TypedPartitionField[], isKey: boolean) {
  const reader = new ValueReader(column);
  const lenient = new ValueReader({ ...column, remedies: isKey ? [] : REMEDIES });
  const partitionReaders = partitionFields.map((field) => partitionValueReader(field, column));
  let rows = 0;
  let example: string | undefined;
  let isCurable = true;
  return {
    reader,
    check(tuples: Buffer, at: number): void {
      if (reader.tryRead(tuples, at) === undefined) {
        rows++;
        example ??= `It has ${reader.describeFault(tuples, at)}.`;
        if (lenient.tryRead(tuples, at) === undefined) isCurable = false;
        return;
      }
      try {
        for (const read of partitionReaders) read(tuples, at);
      } catch (error) {
        rows++;
        example ??= messageOf(error);
        isCurable = false;
      }
    },
    result(): UnfitColumn[] {
      const needed = [...(column.remedies ?? []), ...lenient.changes.map(({ remedy }) => remedy)];
      const remedies = isCurable ? REMEDIES.filter((remedy) => needed.includes(remedy)) : undefined;
      return example ? [{ column: column.field.name, rows, example, remedies }] : [];
    },
  };
}

export interface UnfitRules {
  readonly spec: TypedSpec;
  readonly policy?: UnfitPolicy;
  readonly keyIds: readonly number[];
}

export interface UnfitSurvey {
  readonly unfit: readonly UnfitColumn[];
  /** What `--unfit` would change. */
  readonly changedValues?: readonly ChangedValues[];
}

export async function findUnfitColumns(
  session: Session,
  plan: InsertPlan,
  { spec, policy, keyIds }: UnfitRules,
): Promise<UnfitSurvey> {
  const checked = plan.matched.flatMap(({ field }, at) => {
    const { type } = plan.columns[at]!;
    const name = stagedName(field);
    const partitionFields = spec.fields.filter((each) => each.transform !== 'void' && pathToSource(each, { field }));
    const mayUnderflow = partitionFields.some(({ transform, type }) => /^truncate/i.test(transform) && rangeOf(type));
    const conditions = [
      isPrimitive(field.type) ? suspectSql(name, type, field.type) : 'true',
      field.required ? `${name} IS NULL` : 'false',
      mayUnderflow && isPrimitive(field.type) && type.builtin !== 'oid' ? `${name} < 0` : 'false',
    ].filter((condition) => condition !== 'false');
    if (conditions.length === 0) return [];
    const column = { ...wireColumn(field, name, type), remedies: policy?.[field.id] };
    return { sql: column.sql, conditions, ...checkerOf(column, partitionFields, keyIds.includes(field.id)) };
  });
  if (checked.length === 0) return { unfit: [] };

  await session.execute(OUTPUT_SETTINGS);
  // A long chain of ORs overflows the planner's stack.
  const isSuspect = `true = ANY (ARRAY[${checked.flatMap(({ conditions }) => conditions).join(', ')}])`;
  const select = `SELECT ${checked.map(({ sql }) => sql).join(', ')} FROM ${projection(plan)} staged WHERE ${isSuspect}`;
  for await (const { bytes } of readSegmentRows(session, select)) {
    const view = viewOf(bytes);
    for (let at = 0; at < bytes.length;) {
      at += TUPLE_HEADER;
      for (const column of checked) {
        column.check(bytes, at);
        at += 4 + Math.max(view.getInt32(at), 0);
      }
    }
  }
  const changedValues = totalChanges(checked.flatMap(({ reader }) => reader.changes));
  return { unfit: checked.flatMap((column) => column.result()), changedValues };
}

import { asBuffer } from '../../base/bytes.js';
import { formatDate, formatYear, pad } from './calendar.js';
import { fieldById, type Schema } from './schema.js';
import { parseTransform, resultType, type Transform } from './transforms.js';
import { isPrimitive, type PrimitiveType } from './types.js';
import { formatValue } from './value-text.js';
import type { Value } from './values.js';

export interface PartitionField {
  readonly 'source-id': number;
  readonly 'field-id': number;
  readonly name: string;
  readonly transform: Transform;
}

export interface PartitionSpec {
  readonly 'spec-id': number;
  readonly fields: readonly PartitionField[];
}

export const FIRST_PARTITION_FIELD_ID = 1000;

/** One value for each field of the spec, in its order. */
export type Partition = readonly (Value | null)[];

export interface TypedPartitionField extends PartitionField {
  readonly sourceType: PrimitiveType;
  /** The type of the partition's values. */
  readonly type: PrimitiveType;
}

export interface TypedSpec extends PartitionSpec {
  readonly fields: readonly TypedPartitionField[];
}

/** Each source column takes its type from the first of the schemas that has it: an old spec may name a dropped one. */
export function withTypes(spec: PartitionSpec, schemas: readonly Schema[]): TypedSpec {
  const fields = spec.fields.map((field) => {
    const source = schemas.map((schema) => fieldById(schema, field['source-id'])).find(Boolean);
    const sourceType = source && isPrimitive(source.type) ? source.type : 'unknown';
    return { ...field, sourceType, type: resultType(field.transform, sourceType) };
  });
  return { 'spec-id': spec['spec-id'], fields };
}

/** The spec as metadata holds it. */
export const withoutTypes = (spec: PartitionSpec): PartitionSpec => ({
  'spec-id': spec['spec-id'],
  fields: spec.fields.map((field) => ({
    'source-id': field['source-id'],
    'field-id': field['field-id'],
    name: field.name,
    transform: field.transform,
  })),
});

export const isUnpartitioned = (spec: PartitionSpec): boolean =>
  spec.fields.every((field) => field.transform === 'void');

function keyPart(value: Value | null): string | null {
  if (value === null) return null;
  if (typeof value === 'object') return asBuffer(value).toString('hex');
  return Object.is(value, -0) ? '-0' : String(value);
}

/** Equal for equal partitions, to key a Map with. */
export const partitionKey = (specId: number, partition: Partition): string =>
  specId + JSON.stringify(partition.map(keyPart));

/** A partition value for people: `2024-03` rather than 650. */
export function partitionText(field: TypedPartitionField, value: Value | null): string {
  if (value === null) return 'null';
  if (typeof value === 'object') return asBuffer(value).toString('base64');
  if (field.type === 'unknown') return String(value);
  const { name } = parseTransform(field.transform);
  const count = value as number;
  const within = (period: number): number => count - Math.floor(count / period) * period;
  if (name === 'year') return formatYear(1970 + count);
  if (name === 'month') return `${formatYear(1970 + Math.floor(count / 12))}-${pad(within(12) + 1)}`;
  if (name === 'hour') return `${formatDate(Math.floor(count / 24))}-${pad(within(24))}`;
  return formatValue(field.type, value);
}

/** The folders under `data/`, as in `event_ts_month=2024-03/kind=x+y`. They are only names: nothing reads them back. */
export const partitionPath = (spec: TypedSpec, partition: Partition): string =>
  spec.fields
    .map((field, at) => new URLSearchParams([[field.name, partitionText(field, partition[at] ?? null)]]).toString())
    .join('/');

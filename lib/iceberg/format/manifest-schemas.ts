import { Refusal } from '../../base/errors.js';
import type { AvroComplex, AvroField, AvroSchema } from './avro.js';
import type { TypedSpec } from './partition.js';
import { decimalOf, fixedLength, kindOf, type PrimitiveType } from './types.js';
import { unscaledBytes } from './values.js';

const EXACT_LONG = { type: 'long', exact: true };

const required = (id: number, name: string, type: AvroSchema): AvroField => ({ name, type, 'field-id': id });
const optional = (id: number, name: string, type: AvroSchema): AvroField => ({
  ...required(id, name, ['null', type]),
  default: null,
});
const record = (name: string, fields: (AvroField | false)[]): AvroComplex => ({
  type: 'record',
  name,
  fields: fields.filter((field) => field !== false),
});
const list = (id: number, items: AvroSchema): AvroComplex => ({ type: 'array', items, 'element-id': id });
const byColumn = (keyId: number, values: AvroSchema): AvroComplex => ({
  type: 'array',
  logicalType: 'map',
  items: record(`k${keyId}_v${keyId + 1}`, [required(keyId, 'key', 'int'), required(keyId + 1, 'value', values)]),
});

export const decimalSize = (precision: number): number => unscaledBytes(10n ** BigInt(precision) - 1n).length;

function avroType(type: PrimitiveType, id: number): AvroSchema {
  const fixed = (size: number): AvroComplex => ({ type: 'fixed', name: `fixed_${id}`, size });
  const kind = kindOf(type);
  switch (kind) {
    case 'boolean':
    case 'int':
    case 'float':
    case 'double':
    case 'string':
      return kind;
    case 'long':
      return EXACT_LONG;
    case 'binary':
      return 'bytes';
    case 'date':
      return { type: 'int', logicalType: 'date' };
    case 'time':
      return { ...EXACT_LONG, logicalType: 'time-micros' };
    case 'timestamp':
    case 'timestamptz':
      return { ...EXACT_LONG, logicalType: 'timestamp-micros', 'adjust-to-utc': kind === 'timestamptz' };
    case 'timestamp_ns':
    case 'timestamptz_ns':
      return { ...EXACT_LONG, logicalType: 'timestamp-nanos', 'adjust-to-utc': kind === 'timestamptz_ns' };
    case 'uuid':
      return { ...fixed(16), logicalType: 'uuid' };
    case 'fixed':
      return fixed(fixedLength(type));
    case 'decimal':
      return { ...fixed(decimalSize(decimalOf(type).precision)), logicalType: 'decimal', ...decimalOf(type) };
    case 'unknown':
      throw new Refusal(`Partition field ${id} has an unknown transform or source, so its files cannot be written.`);
  }
}

/** Avro allows only ASCII letters, digits and underscores in names. Readers go by id. */
export function avroNames(spec: TypedSpec): string[] {
  const escape = (unit: string): string => `_x${unit.charCodeAt(0).toString(16).toUpperCase()}`;
  const names = spec.fields.map(({ name }) => name.replace(/\W/g, escape).replace(/^(?=\d)/, '_'));
  return names.map((name, at) => (names.indexOf(name) === at ? name : `${name}_${spec.fields[at]!['field-id']}`));
}

export function manifestSchema(version: number, spec: TypedSpec): AvroSchema {
  const names = avroNames(spec);
  const partition = spec.fields.map(({ 'field-id': id, type, transform }, at) =>
    optional(id, names[at]!, transform === 'void' && type === 'unknown' ? 'int' : avroType(type, id)),
  );
  const file = record('r2', [
    version > 1 && required(134, 'content', 'int'),
    required(100, 'file_path', 'string'),
    required(101, 'file_format', 'string'),
    required(102, 'partition', record('r102', partition)),
    required(103, 'record_count', 'long'),
    required(104, 'file_size_in_bytes', 'long'),
    version === 1 && required(105, 'block_size_in_bytes', 'long'),
    optional(108, 'column_sizes', byColumn(117, 'long')),
    optional(109, 'value_counts', byColumn(119, 'long')),
    optional(110, 'null_value_counts', byColumn(121, 'long')),
    optional(137, 'nan_value_counts', byColumn(138, 'long')),
    optional(125, 'lower_bounds', byColumn(126, 'bytes')),
    optional(128, 'upper_bounds', byColumn(129, 'bytes')),
    optional(131, 'key_metadata', 'bytes'),
    optional(132, 'split_offsets', list(133, 'long')),
    version > 1 && optional(135, 'equality_ids', list(136, 'int')),
    optional(140, 'sort_order_id', 'int'),
    version > 1 && optional(143, 'referenced_data_file', 'string'),
    version > 2 && optional(144, 'content_offset', 'long'),
    version > 2 && optional(145, 'content_size_in_bytes', 'long'),
  ]);
  return record('manifest_entry', [
    required(0, 'status', 'int'),
    (version === 1 ? required : optional)(1, 'snapshot_id', EXACT_LONG),
    version > 1 && optional(3, 'sequence_number', 'long'),
    version > 1 && optional(4, 'file_sequence_number', 'long'),
    required(2, 'data_file', file),
  ]);
}

export function manifestListSchema(version: number): AvroSchema {
  const count = version === 1 ? optional : required;
  const summary = record('r508', [
    required(509, 'contains_null', 'boolean'),
    optional(518, 'contains_nan', 'boolean'),
    optional(510, 'lower_bound', 'bytes'),
    optional(511, 'upper_bound', 'bytes'),
  ]);
  return record('manifest_file', [
    required(500, 'manifest_path', 'string'),
    required(501, 'manifest_length', 'long'),
    required(502, 'partition_spec_id', 'int'),
    version > 1 && required(517, 'content', 'int'),
    version > 1 && required(515, 'sequence_number', 'long'),
    version > 1 && required(516, 'min_sequence_number', 'long'),
    required(503, 'added_snapshot_id', EXACT_LONG),
    count(504, 'added_files_count', 'int'),
    count(505, 'existing_files_count', 'int'),
    count(506, 'deleted_files_count', 'int'),
    count(512, 'added_rows_count', 'long'),
    count(513, 'existing_rows_count', 'long'),
    count(514, 'deleted_rows_count', 'long'),
    optional(507, 'partitions', list(508, summary)),
    optional(519, 'key_metadata', 'bytes'),
  ]);
}

function namesById(schema: AvroSchema | undefined): [number | undefined, string][] {
  if (schema === undefined || typeof schema === 'string') return [];
  if (Array.isArray(schema)) return schema.flatMap(namesById);
  const fields = schema.fields ?? [];
  return [
    ...fields.map((field): [number | undefined, string] => [field['field-id'], field.name]),
    ...[schema.items, ...fields.map((field) => field.type)].flatMap(namesById),
  ];
}

const NAMES = new Map(namesById([manifestSchema(3, { 'spec-id': 0, fields: [] }), manifestListSchema(3)]));

/**
 * A file's own schema, with the names that we read by: writers agree only on ids. Partition fields become
 * `p<id>`, or `at<position>` if they have no id.
 */
export function readingSchema(schema: AvroSchema, within = ''): AvroSchema {
  if (Array.isArray(schema)) return schema.map((branch) => readingSchema(branch, within));
  const { type, fields, items } = typeof schema === 'string' ? ({ type: schema } as AvroComplex) : schema;
  if (type === 'long' && ['partition value', 'snapshot_id', 'added_snapshot_id'].includes(within)) return EXACT_LONG;
  if (items) return { type, items: readingSchema(items) };
  if (!fields) return schema;
  const renamed = fields.map(({ name, type: inner, 'field-id': id }, at): AvroField => {
    if (within === 'partition')
      return { name: id === undefined ? `at${at}` : `p${id}`, type: readingSchema(inner, 'partition value') };
    const known = (id === undefined ? undefined : NAMES.get(id)) ?? name.replace('_data_files_', '_files_');
    return { name: known, type: readingSchema(inner, known) };
  });
  return { ...(schema as AvroComplex), fields: renamed };
}

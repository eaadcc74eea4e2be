// Which Iceberg type a server's type becomes, and which it may be written to.
import { Refusal } from '../../base/errors.js';
import type { SourceColumn, SqlType } from '../../postgres/types.js';
import { listOf } from '../../topology/model/names.js';
import { Tokens } from '../../iceberg/expression/tokens.js';
import { fieldByName, resolveColumn, type Schema } from '../../iceberg/format/schema.js';
import {
  decimalType,
  describeType,
  isPrimitive,
  kindOf,
  type Field,
  type Kind,
  type PrimitiveType,
  type StructType,
  type Type,
} from '../../iceberg/format/types.js';

const MAX_PRECISION = 38;
const UNCONSTRAINED = decimalType(MAX_PRECISION, 18);
const WHOLE: readonly Kind[] = ['int', 'long', 'decimal'];

/** The first is what `create` chooses. Narrower targets are safe because every value is checked. */
const TARGETS = new Map<string, readonly Kind[]>([
  ['bool', ['boolean']],
  ['int2', WHOLE],
  ['int4', WHOLE],
  ['int8', ['long', 'int', 'decimal']],
  ['oid', ['long', 'int', 'decimal']],
  ['numeric', ['decimal', 'long', 'int', 'string']],
  ['float4', ['float', 'double']],
  ['float8', ['double', 'float']],
  ['date', ['date']],
  ['time', ['time']],
  ['timestamp', ['timestamp']],
  ['timestamptz', ['timestamptz', 'timestamp']],
  ['uuid', ['uuid', 'string']],
  ['bytea', ['binary', 'fixed']],
]);

const targetsOf = (type: SqlType): readonly Kind[] => TARGETS.get(type.builtin) ?? ['string'];

export const leafOf = (type: SqlType): SqlType => type.element ?? type;

/** The primitive type at the bottom of some lists. Undefined if there is a struct or a map. */
export function listLeaf(type: Type): PrimitiveType | undefined {
  if (isPrimitive(type)) return type;
  return type.type === 'list' ? listLeaf(type.element) : undefined;
}

/** The type that `create` gives a column or its elements, and what a person should know about the choice. */
export function defaultTypeOf(type: SqlType): { type: PrimitiveType; notice?: string } {
  const kind = targetsOf(type)[0]!;
  if (kind !== 'decimal') return { type: kind as PrimitiveType };
  if (type.modifier < 0)
    return { type: UNCONSTRAINED, notice: 'has no precision, so a value that does not fit is refused' };
  // The scale is an 11-bit signed number.
  const [precision, scale] = [(type.modifier - 4) >> 16, (((type.modifier - 4) & 0x7ff) ^ 1024) - 1024];
  const digits = Math.max(precision - Math.min(scale, 0), scale);
  if (digits <= MAX_PRECISION) return { type: decimalType(digits, Math.max(scale, 0)) };
  return { type: 'string', notice: `has more than Iceberg's ${MAX_PRECISION} digits` };
}

/** The fields that a list of names stands for. `flag` names the list in errors. */
export function parseColumns(text: string, flag: string, schema: StructType): Field[] {
  const tokens = new Tokens(text, flag);
  const names = tokens.separated(() => tokens.name());
  tokens.expectEnd('a comma');
  return [...new Set(names.map((name) => resolveColumn(schema, [name])[0]!))];
}

export interface MatchedColumn {
  readonly field: Field;
  readonly source: SourceColumn;
}

function mismatchOf({ field, source }: MatchedColumn): string | undefined {
  const [leaf, both] = [listLeaf(field.type), `${source.type.label} in the source and ${describeType(field.type)}`];
  if (!leaf) return `column "${field.name}" is ${describeType(field.type)}, and structs and maps cannot be written`;
  if (Boolean(source.type.element) !== isPrimitive(field.type) && targetsOf(leafOf(source.type)).includes(kindOf(leaf)))
    return undefined;
  const cure = leaf === 'timestamptz' && source.type.builtin === 'timestamp' ? 'use AT TIME ZONE' : 'cast it';
  return `column "${field.name}" is ${both} in the table (${cure} in --query)`;
}

/** Pairs every field with the source column of its name, or refuses with all that is wrong. */
export function matchColumns(
  table: string,
  schema: Schema,
  columns: readonly SourceColumn[],
  mayBeExtra: (name: string) => boolean = () => false,
): MatchedColumn[] {
  const sources = new Map<Field, SourceColumn>();
  const extra = [];
  const isExact = ({ name }: SourceColumn): boolean => schema.fields.some((field) => field.name === name);
  for (const column of [...columns.filter(isExact), ...columns.filter((each) => !isExact(each))]) {
    const field = fieldByName(schema, column.name);
    if (field && !sources.has(field)) sources.set(field, column);
    else if (!mayBeExtra(column.name)) extra.push(column);
  }
  const matched = schema.fields.flatMap((field) => (sources.has(field) ? { field, source: sources.get(field)! } : []));
  const missing = schema.fields.filter((field) => !sources.has(field));
  const names = (items: readonly { name: string }[]): string => listOf(items.map(({ name }) => `"${name}"`));
  const faults = [
    ...(missing.length > 0 ? [`the source lacks ${names(missing)} (select a value or a typed NULL in --query)`] : []),
    ...(extra.length > 0 ? [`the table lacks ${names(extra)} (leave it out, or add it with "iceberg alter")`] : []),
    ...matched.flatMap((column) => mismatchOf(column) ?? []),
  ];
  if (faults.length > 0) throw new Refusal(`The source does not match ${table}: ${faults.slice(0, 8).join('; ')}.`);
  return matched;
}

export const zoneWarnings = (columns: readonly MatchedColumn[]): string[] =>
  columns
    .filter(
      ({ field, source }) => listLeaf(field.type) === 'timestamp' && leafOf(source.type).builtin === 'timestamptz',
    )
    .map(({ field }) => `Column "${field.name}" has no time zone in the table, so it gets the time in UTC.`);

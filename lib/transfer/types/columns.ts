// Which Iceberg type a server's type becomes, and which it may be written to.
import { Refusal } from '../../base/errors.js';
import { listOf } from '../../base/phrases.js';
import { fieldByName, type Schema } from '../../iceberg/format/schema.js';
import {
  decimalType,
  describeType,
  isPrimitive,
  kindOf,
  listLeaf,
  type Field,
  type Kind,
  type PrimitiveType,
  type Type,
} from '../../iceberg/format/types.js';
import type { SqlColumn, SqlType } from '../../postgres/types.js';
import { attributePlaces, typeRecord } from './registry.js';

const MAX_PRECISION = 38;
const UNCONSTRAINED = decimalType(MAX_PRECISION, 18);

const targetsOf = (type: SqlType): readonly Kind[] => typeRecord(type.builtin).writesTo;

export const leafOf = (type: SqlType): SqlType => type.element ?? type;

/** The type that `create` gives a column or its elements, and what a person should know about the choice. */
export function defaultTypeOf(type: SqlType): { type: PrimitiveType; notice?: string } {
  const kind = targetsOf(type)[0]!;
  if (kind !== 'decimal') return { type: kind as PrimitiveType };
  if (type.modifier < 0)
    return { type: UNCONSTRAINED, notice: 'has no precision, so a value that does not fit is refused' };

  const precision = (type.modifier - 4) >> 16;
  // The scale is an 11-bit signed number.
  const scale = (((type.modifier - 4) & 0x7ff) ^ 1024) - 1024;
  const digits = Math.max(precision - Math.min(scale, 0), scale);
  if (digits <= MAX_PRECISION) return { type: decimalType(digits, Math.max(scale, 0)) };
  return { type: 'string', notice: `has more than Iceberg's ${MAX_PRECISION} digits` };
}

/** The fields that a list of names stands for. `flag` names the list in errors. */
export interface MatchedColumn {
  readonly field: Field;
  readonly source: SqlColumn;
}

/** Whether values of the server's type can be written as `type`. Each value is checked later. */
export function canWrite(source: SqlType, type: Type): boolean {
  const { element, attributes } = source;
  if (isPrimitive(type)) return !element && targetsOf(source).includes(kindOf(type));
  // An array's type does not say how many dimensions it has.
  if (element) return type.type === 'list' && (canWrite(element, type.element) || canWrite(source, type.element));
  if (!attributes || type.type !== 'struct') return Boolean(typeRecord(source.builtin).isJson);
  const places = attributePlaces(type, attributes);
  if (places.includes(-1) || new Set(places).size !== attributes.length || places.length !== attributes.length)
    return false;
  return type.fields.every((field, at) => canWrite(attributes[places[at]!]!.type, field.type));
}

function cureOf({ field: { type }, source }: MatchedColumn): string {
  if (type === 'timestamptz' && source.type.builtin === 'timestamp') return 'use AT TIME ZONE';
  return listLeaf(type) ? 'cast it' : 'give it as json, or as a composite type with the same fields,';
}

function mismatchOf(column: MatchedColumn): string | undefined {
  const { field, source } = column;
  if (canWrite(source.type, field.type)) return undefined;
  const both = `${source.type.label} in the source and ${describeType(field.type)}`;
  return `column "${field.name}" is ${both} in the table (${cureOf(column)} in --query)`;
}

/** Pairs every field with the source column of its name, or refuses with all that is wrong. */
export function matchColumns(
  table: string,
  schema: Schema,
  columns: readonly SqlColumn[],
  mayBeExtra: (name: string) => boolean = () => false,
): MatchedColumn[] {
  const sources = new Map<Field, SqlColumn>();
  const extra = [];
  const isExact = ({ name }: SqlColumn): boolean => schema.fields.some((field) => field.name === name);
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

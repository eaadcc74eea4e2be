// A cell is a value that has been checked against its field, as plain text: times are counts since 1970, and bytes are
// hexadecimal. This is the one place that decides which values are refused.
import { Refusal } from '../../base/errors.js';
import { daysOf } from '../../iceberg/format/calendar.js';
import {
  decimalOf,
  describeType,
  fixedLength,
  isPrimitive,
  kindOf,
  type Field,
  type PrimitiveType,
  type Type,
} from '../../iceberg/format/types.js';
import { formatValue, parseValue } from '../../iceberg/format/value-text.js';
import { countsSince1970 } from '../../iceberg/write/cell-value.js';
import { parseArrayText, type Nested } from '../../postgres/array-text.js';
import { withoutPadding } from './padding.js';

export interface InputColumn {
  readonly field: Field;
  /** The server's name for the type of the values or their elements, such as `float4`, if it is a built-in one. */
  readonly sqlType: string;
}

/** Undefined if the type cannot hold the value exactly. */
type ToCell = (text: string) => string | undefined;

const MICROS_PER_DAY = 86_400_000_000n;
const DUCKDB_INFINITY = 2n ** 63n - 1n;
const RECENT_MOMENT = /^(?:19|2[01])\d\d-\d\d-\d\d (?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d{1,6})?(?:\+00)?$/;

function exactly(type: PrimitiveType): ToCell {
  return (text) => {
    const value = parseValue(type, text);
    if (value === undefined) return undefined;
    if (type === 'time' && (value as bigint) >= MICROS_PER_DAY) return undefined;
    if (!countsSince1970(type)) return formatValue(type, value);
    return (value as bigint) < DUCKDB_INFINITY && (value as bigint) > -DUCKDB_INFINITY ? String(value) : undefined;
  };
}

/** Most values need no arithmetic: text of the `plain` form fits, and is its own cell. */
function mostly(plain: RegExp, type: PrimitiveType): ToCell {
  const otherwise = exactly(type);
  return (text) => (plain.test(text) ? text : otherwise(text));
}

/** From 1900 to 2199, microseconds fit a number exactly, which is several times faster than a bigint. */
function moments(type: PrimitiveType): ToCell {
  const otherwise = exactly(type);
  const days = new Map<number, number | undefined>();
  return (text) => {
    if (!RECENT_MOMENT.test(text)) return otherwise(text);
    const two = (at: number): number => (text.charCodeAt(at) - 48) * 10 + text.charCodeAt(at + 1) - 48;
    const year = two(0) * 100 + two(2);
    const month = two(5);
    const day = two(8);
    const date = year * 10_000 + month * 100 + day;
    if (!days.has(date)) days.set(date, daysOf(year, month, day));
    const seconds = (days.get(date) ?? NaN) * 86_400 + two(11) * 3600 + two(14) * 60 + two(17);
    const fraction = text.slice(20, text.endsWith('+00') ? -3 : undefined);
    return Number.isNaN(seconds) ? undefined : String(seconds * 1e6 + Number(fraction.padEnd(6, '0')));
  };
}

function floats(type: 'float' | 'double', sqlType: string): ToCell {
  if (type === 'double' && sqlType !== 'float4') return mostly(/^-?\d{1,20}(\.\d+)?$/, type);
  return (text) => {
    const value = parseValue(sqlType === 'float8' ? 'double' : 'float', text) as number | undefined;
    return value !== undefined && Object.is(Math.fround(value), value) ? formatValue('double', value) : undefined;
  };
}

function primitiveCells(type: PrimitiveType, sqlType: string): ToCell {
  if (type === 'string') return sqlType === 'bpchar' ? withoutPadding : (text) => text;
  if (type === 'int') return mostly(/^-?\d{1,9}$/, type);
  if (type === 'long') return mostly(/^-?\d{1,18}$/, type);
  if (type === 'uuid') return mostly(/^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/, type);
  if (type === 'float' || type === 'double') return floats(type, sqlType);
  if (type === 'timestamp' || type === 'timestamptz') return moments(sqlType === 'timestamptz' ? sqlType : type);
  if (kindOf(type) === 'decimal') {
    const { precision, scale } = decimalOf(type);
    const whole = precision > scale ? `\\d{1,${precision - scale}}` : '0';
    return mostly(new RegExp(`^-?${whole}${scale > 0 ? `(\\.\\d{1,${scale}})?` : ''}$`), type);
  }
  if (type !== 'binary' && kindOf(type) !== 'fixed') return exactly(type);
  const digits = type === 'binary' ? undefined : 2 * fixedLength(type);
  return (text) => {
    const hex = text.slice(2);
    const isHex = text.startsWith('\\x') && hex.length % 2 === 0 && !/[^\da-f]/.test(hex);
    return isHex && hex.length === (digits ?? hex.length) ? hex : undefined;
  };
}

function nestedCells(type: Type, required: boolean, sqlType: string): (item: Nested) => Nested | undefined {
  const ofNull = required ? undefined : null;
  if (isPrimitive(type)) {
    const toCell = primitiveCells(type, sqlType);
    return (item) => {
      if (item === null) return ofNull;
      return typeof item === 'string' ? toCell(item) : undefined;
    };
  }
  if (type.type !== 'list') throw new Refusal(`Values of type ${describeType(type)} cannot be written.`);
  const toCell = nestedCells(type.element, type['element-required'], sqlType);
  return (item) => {
    if (!Array.isArray(item)) return item === null ? ofNull : undefined;
    const cells = item.map(toCell);
    return cells.includes(undefined) ? undefined : (cells as Nested[]);
  };
}

/** Turns the server's text into a cell, and refuses what the field cannot hold. A list is JSON of cells. */
export function cellMaker({ field, sqlType }: InputColumn): (text: string | null) => string | null {
  let toCell: ToCell;
  if (isPrimitive(field.type)) toCell = primitiveCells(field.type, sqlType);
  else {
    const toCells = nestedCells(field.type, true, sqlType);
    toCell = (text) => JSON.stringify(toCells(parseArrayText(text, sqlType === 'box' ? ';' : ',') ?? null));
  }
  const ofNull = field.required ? undefined : null;
  return (text) => {
    const cell = text === null ? ofNull : toCell(text);
    if (cell !== undefined) return cell;
    const problem =
      text === null
        ? 'NULL, but is required in the Iceberg table'
        : `the value ${text.length > 120 ? `${text.slice(0, 120)}...` : text}, which Iceberg's ${describeType(field.type)} cannot hold exactly`;
    throw new Refusal(`Column "${field.name}" has ${problem}. Correct it, or convert or leave it out in --query.`);
  };
}

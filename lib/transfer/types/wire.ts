// Which values are read in the server's binary form. All others are read as text.
import { formatDate, formatTime, formatTimestamp, pad } from '../../iceberg/format/calendar.js';
import { isPrimitive, kindOf, type Field, type PrimitiveType } from '../../iceberg/format/types.js';
import { uuidOf } from '../../iceberg/format/values.js';
import type { SourceType } from './from-text.js';
import { typeRecord } from './registry.js';
import type { Remedy } from './unfit.js';

/** How a column's values come to the writer. Plain data, since it is sent to a thread. */
export interface WireColumn {
  readonly field: Field;
  /** The server's name for the type of the values or their elements, such as `float4`, if it is a built-in one. */
  readonly sqlType: string;
  /** Default: `sqlType`, or an array of it for a field that is no primitive. */
  readonly source?: SourceType;
  /** Whether the values come in the binary form of the server's type that matches the field's. */
  readonly isBinary?: boolean;
  /** Whether they come in the binary form of a numeric. */
  readonly isNumeric?: boolean;
  readonly remedies?: readonly Remedy[];
  /** What to do about a value that is refused. */
  readonly advice?: string;
}

export const DAYS_FROM_1970_TO_2000 = 10_957;
export const MICROS_FROM_1970_TO_2000 = 946_684_800_000_000;

/** How to select the column `name` in a binary COPY. */
export function wireColumn(field: Field, name: string, source: SourceType): WireColumn & { readonly sql: string } {
  const sqlType = (source.element ?? source).builtin;
  if (isPrimitive(field.type)) {
    const { binaryCasts, isText, writesTo } = typeRecord(sqlType);
    const kind = kindOf(field.type);
    const cast = binaryCasts?.[kind];
    if (cast !== undefined) return { field, sqlType, isBinary: true, sql: name + cast };
    if (isText) return { field, sqlType, sql: name };
    if (writesTo[0] === 'decimal' && kind !== 'string') return { field, sqlType, isNumeric: true, sql: name };
  }
  // A cast to text may differ from what the server prints, and IS NULL is true of a row whose fields are all null.
  return { field, sqlType, source, sql: `CASE WHEN pg_column_size(${name}) IS NOT NULL THEN concat(${name}) END` };
}

const NUMERIC_SIGNS: Partial<Record<number, string>> = { 0xc000: 'NaN', 0xd000: 'Infinity', 0xf000: '-Infinity' };

/** It has its count of digits, the weight of the first, its sign, its scale, and the digits, in base 10,000. */
function numericText(bytes: Buffer): string {
  const weight = bytes.readInt16BE(2);
  const sign = bytes.readUInt16BE(4);
  const scale = bytes.readUInt16BE(6);
  let digits = '0'.repeat(4 * Math.max(-weight - 1, 0));
  for (let at = 8; at < bytes.length; at += 2) digits += pad(bytes.readInt16BE(at), 4);
  const point = 4 * Math.max(weight + 1, 0);
  digits = digits.padEnd(point + scale, '0');
  const whole = digits.slice(0, point).replace(/^0+/, '') || '0';
  return NUMERIC_SIGNS[sign] ?? `${sign ? '-' : ''}${whole}${scale ? '.' : ''}${digits.slice(point, point + scale)}`;
}

const withoutZeros = (text: string): string => text.replace(/\.?0*$/, '');

function momentText(micros: bigint, sqlType: string): string {
  if (micros === 2n ** 63n - 1n || micros === -(2n ** 63n)) return micros > 0n ? 'infinity' : '-infinity';
  const text = formatTimestamp(micros + BigInt(MICROS_FROM_1970_TO_2000), 1_000_000n);
  return withoutZeros(text.replace('T', ' ').replace('+', '')) + (sqlType === 'timestamptz' ? '+00' : '');
}

/** A value as text for a `ValueReader`, which has the last word on any that is not plainly fit. */
export function wireValueText({ field, sqlType, isBinary, isNumeric }: WireColumn, bytes: Buffer): string {
  if (isNumeric) return numericText(bytes);
  const kind = isBinary ? kindOf(field.type as PrimitiveType) : 'string';
  if (kind === 'string') return bytes.toString();
  if (kind === 'boolean') return bytes[0] ? 't' : 'f';
  if (kind === 'int') return String(bytes.readInt32BE());
  if (kind === 'long') return String(bytes.readBigInt64BE());
  if (kind === 'time') return withoutZeros(formatTime(bytes.readBigInt64BE(), 1_000_000n));
  if (kind === 'timestamp' || kind === 'timestamptz') return momentText(bytes.readBigInt64BE(), sqlType);
  if (kind === 'uuid') return uuidOf(bytes);
  if (kind === 'date') {
    const days = bytes.readInt32BE();
    if (days === 2 ** 31 - 1 || days === -(2 ** 31)) return days > 0 ? 'infinity' : '-infinity';
    return formatDate(days + DAYS_FROM_1970_TO_2000);
  }
  if (kind !== 'float' && kind !== 'double') return `\\x${bytes.toString('hex')}`;
  const value = kind === 'float' ? bytes.readFloatBE() : bytes.readDoubleBE();
  return Object.is(value, -0) ? '-0' : String(value);
}

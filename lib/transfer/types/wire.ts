// Which values are read in the server's binary form. All others are read as text, and go through `cellMaker`.
import { formatDate, formatTime, formatTimestamp } from '../../iceberg/format/calendar.js';
import { isPrimitive, kindOf, type Field, type PrimitiveType } from '../../iceberg/format/types.js';
import { uuidOf } from '../../iceberg/format/values.js';
import type { InputColumn } from './cells.js';
import { typeRecord } from './registry.js';

export interface WireColumn extends InputColumn {
  /** Whether the values come in the binary form of the server's type that matches the field's. */
  readonly isBinary?: boolean;
}

export const DAYS_FROM_1970_TO_2000 = 10_957;
export const MICROS_FROM_1970_TO_2000 = 946_684_800_000_000;

/** How to select the column `name` in a binary COPY. `sqlType` is that of its elements if it is an array. */
export function wireColumn(field: Field, name: string, sqlType: string): WireColumn & { readonly sql: string } {
  if (isPrimitive(field.type)) {
    const { binaryCasts, isText } = typeRecord(sqlType);
    const cast = binaryCasts?.[kindOf(field.type)];
    if (cast !== undefined) return { field, sqlType, isBinary: true, sql: name + cast };
    if (isText) return { field, sqlType, sql: name };
  }
  // A cast to text may differ from what the server prints, and IS NULL is true of a row whose fields are all null.
  return { field, sqlType, sql: `CASE WHEN pg_column_size(${name}) IS NOT NULL THEN concat(${name}) END` };
}

const withoutZeros = (text: string): string => text.replace(/\.?0*$/, '');

function momentText(micros: bigint, sqlType: string): string {
  if (micros === 2n ** 63n - 1n || micros === -(2n ** 63n)) return micros > 0n ? 'infinity' : '-infinity';
  const text = formatTimestamp(micros + BigInt(MICROS_FROM_1970_TO_2000), 1_000_000n);
  return withoutZeros(text.replace('T', ' ').replace('+', '')) + (sqlType === 'timestamptz' ? '+00' : '');
}

/** A value as text for `cellMaker`, which has the last word on any that is not plainly fit. */
export function wireValueText({ field, sqlType, isBinary }: WireColumn, bytes: Buffer): string {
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

// A segment prints dates, floats and bytes as its session's settings say, and may round them. So an attached table's
// rule sends them in the server's binary form, as hexadecimal.
import { Refusal } from '../../base/errors.js';
import type { Field, PrimitiveType } from '../../iceberg/format/types.js';
import type { SqlType } from '../../postgres/types.js';
import { typeRecord } from './registry.js';
import { wireColumn, wireValueText, type WireColumn } from './wire.js';

const MOST_DIMENSIONS = 6;

/** The type of the cell that is sent for a value, and its SQL, which names the value once. */
export function sentCell(value: string, type: SqlType): { type: string; sql: string } {
  const { send } = typeRecord((type.element ?? type).builtin);
  if (!send) return { type: type.sql, sql: value };
  return { type: 'text', sql: `encode(${type.element ? 'array_send' : send.name}(${value}), 'hex')` };
}

export const malformedRow = (): Refusal => new Refusal('A row is not in the form that an attached table sends.');

/** Counts of dimensions, flags and the element type; each dimension's length and lower bound; then sized elements. */
function arrayText(bytes: Buffer, elementText: (bytes: Buffer) => string): string {
  let at = 0;
  const take = (length: number): Buffer => {
    if (length < 0 || at + length > bytes.length) throw malformedRow();
    return bytes.subarray(at, (at += length));
  };
  const next = (): number => take(4).readInt32BE();
  const count = take(12).readInt32BE();
  if (count < 0 || count > MOST_DIMENSIONS) throw malformedRow();
  const dimensions = Array.from({ length: count }, () => ({ length: next(), lower: next() }));
  const element = (size: number): string =>
    size === -1 ? 'NULL' : `"${elementText(take(size)).replace('\\', '\\\\')}"`;
  const level = (depth: number): string => {
    if (depth === count) return element(next());
    const { length } = dimensions[depth]!;
    if (length < 1 || length > bytes.length) throw malformedRow();
    return `{${Array.from({ length }, () => level(depth + 1)).join(',')}}`;
  };
  const text = count === 0 ? '{}' : level(0);
  if (at !== bytes.length) throw malformedRow();
  if (dimensions.every(({ lower }) => lower === 1)) return text;
  return `${dimensions.map(({ length, lower }) => `[${lower}:${lower + length - 1}]`).join('')}=${text}`;
}

export interface SentColumn {
  readonly wire: WireColumn;
  /** For a binary value: the one size that it can have. */
  readonly size?: number;
  /** Set where the writer needs text for what is sent in binary: an array, or a float for a widened field. */
  readonly toText?: (bytes: Buffer) => string;
}

/** How the writer is to take the cells that `sentCell` makes. */
export function sentColumn(field: Field, type: SqlType): SentColumn {
  const sqlType = (type.element ?? type).builtin;
  const { send, writesTo } = typeRecord(sqlType);
  if (!send) return { wire: { field, sqlType, source: type } };
  if (!type.element && wireColumn(field, '', type).sql === '')
    return { wire: { field, sqlType, isBinary: true }, size: send.size };
  const scalarText = (bytes: Buffer): string => {
    if (bytes.length !== (send.size ?? bytes.length)) throw malformedRow();
    return wireValueText({ field: { ...field, type: writesTo[0] as PrimitiveType }, sqlType, isBinary: true }, bytes);
  };
  return { wire: { field, sqlType }, toText: type.element ? (bytes) => arrayText(bytes, scalarText) : scalarText };
}

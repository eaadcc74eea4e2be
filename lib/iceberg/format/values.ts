import { asBuffer } from '../../base/bytes.js';
import { kindOf, ticksPerSecond, type PrimitiveType } from './types.js';

/**
 * One value that is not null.
 * - number: int, float, double, and date (days since 1970)
 * - bigint: long, decimal (unscaled), time and the timestamps (microseconds, or nanoseconds for `_ns`)
 * - string: string, and uuid (lower case, with dashes)
 * - Uint8Array: binary and fixed
 */
export type Value = boolean | number | bigint | string | Uint8Array;

/** A value of any type: a struct is its fields' values, a list its elements, and a map its pairs of key and value. */
export type Datum = Value | null | readonly Datum[];

/** Big-endian two's complement, in as few bytes as hold it unless `size` asks for more. */
export function unscaledBytes(value: bigint, size = 1): Buffer {
  while (BigInt.asIntN(size * 8, value) !== value) size++;
  const digits = BigInt.asUintN(size * 8, value).toString(16);
  return Buffer.from(digits.padStart(size * 2, '0'), 'hex');
}

export const unscaledOf = (bytes: Buffer): bigint =>
  BigInt.asIntN(bytes.length * 8, BigInt(`0x0${bytes.toString('hex')}`));

export const uuidOf = (bytes: Buffer): string =>
  bytes.toString('hex').replace(/^(.{8})(.{4})(.{4})(.{4})/, '$1-$2-$3-$4-');

function written(size: number, write: (bytes: Buffer) => unknown): Buffer {
  const bytes = Buffer.alloc(size);
  write(bytes);
  return bytes;
}

/** The spec's binary single-value serialisation, which bounds use. */
export function serializeValue(type: PrimitiveType, value: Value): Buffer {
  switch (kindOf(type)) {
    case 'boolean':
      return Buffer.of(value ? 1 : 0);
    case 'int':
    case 'date':
      return written(4, (bytes) => bytes.writeInt32LE(value as number));
    case 'long':
    case 'time':
    case 'timestamp':
    case 'timestamptz':
    case 'timestamp_ns':
    case 'timestamptz_ns':
      return written(8, (bytes) => bytes.writeBigInt64LE(value as bigint));
    case 'float':
      return written(4, (bytes) => bytes.writeFloatLE(value as number));
    case 'double':
      return written(8, (bytes) => bytes.writeDoubleLE(value as number));
    case 'decimal':
      return unscaledBytes(value as bigint);
    case 'string':
      return Buffer.from(value as string);
    case 'uuid':
      return Buffer.from((value as string).replaceAll('-', ''), 'hex');
    case 'binary':
    case 'fixed':
    case 'unknown':
      return asBuffer(value as Uint8Array);
  }
}

/** A value that was written before its column's type was widened, in the wider type. */
export function promoteValue(type: PrimitiveType, value: Value): Value {
  if (typeof value !== 'number') return value;
  if (type === 'long') return BigInt(value);
  const perSecond = ticksPerSecond(type);
  return perSecond ? BigInt(value) * 86_400n * perSecond : value;
}

/** Also reads the 4 bytes of an int, float or date whose column has since been widened. */
export function deserializeValue(type: PrimitiveType, serialized: Uint8Array): Value {
  const bytes = asBuffer(serialized);
  switch (kindOf(type)) {
    case 'boolean':
      return bytes.readUInt8() !== 0;
    case 'int':
    case 'date':
      return bytes.readInt32LE();
    case 'long':
    case 'time':
    case 'timestamp':
    case 'timestamptz':
    case 'timestamp_ns':
    case 'timestamptz_ns':
      return bytes.length === 4 ? promoteValue(type, bytes.readInt32LE()) : bytes.readBigInt64LE();
    case 'float':
    case 'double':
      return bytes.length === 4 ? bytes.readFloatLE() : bytes.readDoubleLE();
    case 'decimal':
      return unscaledOf(bytes);
    case 'string':
      return bytes.toString();
    case 'uuid':
      return uuidOf(bytes);
    case 'binary':
    case 'fixed':
    case 'unknown':
      return bytes;
  }
}

function compareStrings(left: string, right: string): number {
  let at = 0;
  while (at < left.length && left.charCodeAt(at) === right.charCodeAt(at)) at++;
  // Code points sort as UTF-8 bytes do. UTF-16 units, which `<` compares, do not.
  return (left.codePointAt(at) ?? -1) - (right.codePointAt(at) ?? -1);
}

/** Orders two values of one type. As in PostgreSQL, NaN equals itself and follows every number, and -0 equals 0. */
export function compareValues(left: Value, right: Value): number {
  if (typeof left === 'string') return compareStrings(left, right as string);
  if (typeof left === 'object') return Buffer.compare(left, right as Uint8Array);
  if (left < right) return -1;
  if (left > right) return 1;
  return Number(Number.isNaN(left)) - Number(Number.isNaN(right));
}

/** The order for computing bounds, in which the spec puts -0 before 0. */
export const compareForBounds = (left: Value, right: Value): number =>
  compareValues(left, right) || Number(Object.is(right, -0)) - Number(Object.is(left, -0));

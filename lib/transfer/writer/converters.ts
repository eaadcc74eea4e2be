// Loops that turn a whole column from the wire's form into Parquet's. Each takes only values that plainly fit.
import { isUtf8 } from 'node:buffer';
import { decimalOf, kindOf, type PrimitiveType } from '../../iceberg/format/types.js';
import type { ColumnValues } from '../../iceberg/write/parquet/values.js';
import { DAYS_FROM_1970_TO_2000, MICROS_FROM_1970_TO_2000, type WireColumn } from '../types/wire.js';

/** A column's values in some tuples. */
export interface ColumnSlices {
  readonly bytes: Buffer;
  readonly view: DataView;
  /** Where each value that is not null starts. Its length stands just before. */
  readonly starts: Int32Array;
}

/** Goes on from `values.count`, and returns the index of the first value that it did not take. */
export type Converter = (found: ColumnSlices, values: ColumnValues) => number;

const WORD = 2 ** 32;
const MICROS_PER_DAY = 86_400_000_000;
const EPOCH_HIGH = Math.floor(MICROS_FROM_1970_TO_2000 / WORD);
const EPOCH_LOW = MICROS_FROM_1970_TO_2000 % WORD;
/** In the high word of a timestamp. Some 280,000 years, and well short of overflow and of infinity. */
const FARTHEST_MOMENT = 0x7c000000;
/** From this length, a call to native code is quicker than a loop. */
const LONG_VALUE = 128;
const EXACT_DIGITS = 15;
const SPACE = 32;
const MINUS = 45;
const POINT = 46;
const ZERO = 48;

/** May copy up to three bytes too many. Returns the bits that are set in any word, or -1 if it did not look. */
function copy(found: ColumnSlices, start: number, length: number, values: ColumnValues, at: number): number {
  if (length >= LONG_VALUE) {
    found.bytes.copy(values.bytes, at, start, start + length);
    return -1;
  }
  let seen = 0;
  for (let done = 0; done < length; done += 4) {
    const word = found.view.getInt32(start + done, true);
    values.view.setInt32(at + done, word, true);
    seen |= word;
  }
  return seen;
}

const words: Converter = ({ view, starts }, { view: plain, count }) => {
  for (let at = count; at < starts.length; at++) plain.setInt32(4 * at, view.getInt32(starts[at]!), true);
  return starts.length;
};

const doubleWords: Converter = ({ view, starts }, { view: plain, count }) => {
  for (let at = count; at < starts.length; at++) {
    plain.setInt32(8 * at, view.getInt32(starts[at]! + 4), true);
    plain.setInt32(8 * at + 4, view.getInt32(starts[at]!), true);
  }
  return starts.length;
};

const dates: Converter = ({ view, starts }, { view: plain, count }) => {
  for (let at = count; at < starts.length; at++) {
    const days = view.getInt32(starts[at]!);
    if (Math.abs(days) > 2 ** 30) return at;
    plain.setInt32(4 * at, days + DAYS_FROM_1970_TO_2000, true);
  }
  return starts.length;
};

const times: Converter = ({ view, starts }, { view: plain, count }) => {
  for (let at = count; at < starts.length; at++) {
    const high = view.getUint32(starts[at]!);
    const low = view.getUint32(starts[at]! + 4);
    if (high * WORD + low >= MICROS_PER_DAY) return at;
    plain.setUint32(8 * at, low, true);
    plain.setUint32(8 * at + 4, high, true);
  }
  return starts.length;
};

const moments: Converter = ({ view, starts }, { view: plain, count }) => {
  for (let at = count; at < starts.length; at++) {
    const high = view.getInt32(starts[at]!);
    if (Math.abs(high) > FARTHEST_MOMENT) return at;
    const low = view.getUint32(starts[at]! + 4) + EPOCH_LOW;
    plain.setUint32(8 * at, low, true);
    plain.setInt32(8 * at + 4, high + EPOCH_HIGH + (low >= WORD ? 1 : 0), true);
  }
  return starts.length;
};

const fixedBytes: Converter = (found, values) => {
  const { view, starts } = found;
  const { width } = values.leaf;
  for (let at = values.count; at < starts.length; at++) {
    if (view.getInt32(starts[at]! - 4) !== width) return at;
    copy(found, starts[at]!, width, values, width * at);
  }
  return starts.length;
};

const varyingBytes =
  (isPadded: boolean): Converter =>
  (found, values) => {
    const { bytes, view, starts } = found;
    const { offsets, leaf } = values;
    const suspect = leaf.type === 'string' ? 0x80808080 : 0;
    for (let at = values.count; at < starts.length; at++) {
      const start = starts[at]!;
      let length = view.getInt32(start - 4);
      while (isPadded && length > 0 && bytes[start + length - 1] === SPACE) length--;
      const seen = copy(found, start, length, values, offsets[at]! + 4);
      // The last word may hold bytes from past the value.
      if (seen & suspect && !isAscii(bytes, start, length) && !isUtf8(bytes.subarray(start, start + length))) return at;
      values.view.setInt32(offsets[at]!, length, true);
      offsets[at + 1] = offsets[at]! + 4 + length;
    }
    return starts.length;
  };

function isAscii(bytes: Buffer, start: number, length: number): boolean {
  if (length >= LONG_VALUE) return false;
  for (let at = start; at < start + length; at++) if (bytes[at]! > 0x7f) return false;
  return true;
}

/** The text of a number in units of its last place. NaN unless it has at most `digits` of those, and nothing smaller. */
function unitsOf(bytes: Buffer, start: number, end: number, digits: number, scale: number): number {
  const first = bytes[start] === MINUS ? start + 1 : start;
  let units = 0;
  let places = -1;
  if (first === end || bytes[first] === POINT) return NaN;
  for (let at = first; at < end; at++) {
    const digit = bytes[at]! - ZERO;
    if (digit >= 0 && digit <= 9) {
      units = units * 10 + digit;
      if (places >= 0) places++;
    } else if (bytes[at] === POINT && places < 0) places = 0;
    else return NaN;
  }
  if (places > scale) return NaN;
  for (places = Math.max(places, 0); places < scale; places++) units *= 10;
  if (units >= 10 ** digits) return NaN;
  return first > start ? -units : units;
}

/** Whole numbers and decimals that come as text, and are small enough for a double to count exactly. */
const numerals =
  (precision: number, scale: number): Converter =>
  ({ bytes, view, starts }, { view: plain, count, leaf: { physical, width } }) => {
    const digits = Math.min(precision, EXACT_DIGITS);
    for (let at = count; at < starts.length; at++) {
      const units = unitsOf(bytes, starts[at]!, starts[at]! + view.getInt32(starts[at]! - 4), digits, scale);
      if (Number.isNaN(units)) return at;
      const high = Math.floor(units / WORD);
      if (physical === 'INT32') plain.setInt32(4 * at, units, true);
      else if (physical === 'INT64') {
        plain.setInt32(8 * at, units, true);
        plain.setInt32(8 * at + 4, high, true);
      } else {
        for (let sign = width * at; sign < width * (at + 1) - 8; sign++) plain.setInt8(sign, high >> 31);
        plain.setInt32(width * (at + 1) - 8, high);
        plain.setInt32(width * (at + 1) - 4, units);
      }
    }
    return starts.length;
  };

const none: Converter = (_found, { count }) => count;

const OF_BINARY: Readonly<Record<string, Converter>> = {
  boolean: fixedBytes,
  int: words,
  float: words,
  long: doubleWords,
  double: doubleWords,
  date: dates,
  time: times,
  timestamp: moments,
  timestamptz: moments,
  uuid: fixedBytes,
  fixed: fixedBytes,
  binary: varyingBytes(false),
};

export function converterOf(type: PrimitiveType, { isBinary, sqlType }: WireColumn): Converter {
  if (isBinary) return OF_BINARY[kindOf(type)]!;
  if (type === 'string') return varyingBytes(sqlType === 'bpchar');
  if (type === 'int' || type === 'long') return numerals(type === 'int' ? 9 : 18, 0);
  return kindOf(type) === 'decimal' ? numerals(decimalOf(type).precision, decimalOf(type).scale) : none;
}

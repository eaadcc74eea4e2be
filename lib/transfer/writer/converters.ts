// Loops that turn a whole column from the wire's form into Parquet's. Each takes only values that plainly fit.
import { isUtf8 } from 'node:buffer';
import { decimalOf, kindOf, type PrimitiveType } from '../../iceberg/format/types.js';
import type { ColumnValues } from '../../iceberg/write/parquet/values.js';
import { DAYS_FROM_1970_TO_2000, MICROS_FROM_1970_TO_2000, type WireColumn } from '../types/wire.js';
import { fromNumerals, fromNumerics } from './numbers.js';
import type { ColumnSlices, Converter } from './slices.js';

const WORD = 2 ** 32;
const MICROS_PER_DAY = 86_400_000_000;
const EPOCH_HIGH = Math.floor(MICROS_FROM_1970_TO_2000 / WORD);
const EPOCH_LOW = MICROS_FROM_1970_TO_2000 % WORD;
/** In the high word of a timestamp. Some 280,000 years, and well short of overflow and of infinity. */
const FARTHEST_MOMENT = 0x7c000000;
/** From this length, a call to native code is quicker than a loop. */
const LONG_VALUE = 128;
const SPACE = 32;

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

const words: Converter = ({ view, starts, count }, from, { view: plain, count: done }) => {
  for (let at = from, to = 4 * done; at < count; at++, to += 4) plain.setInt32(to, view.getInt32(starts[at]!), true);
  return count;
};

const doubleWords: Converter = ({ view, starts, count }, from, { view: plain, count: done }) => {
  for (let at = from, to = 8 * done; at < count; at++, to += 8) {
    plain.setInt32(to, view.getInt32(starts[at]! + 4), true);
    plain.setInt32(to + 4, view.getInt32(starts[at]!), true);
  }
  return count;
};

const dates: Converter = ({ view, starts, count }, from, { view: plain, count: done }) => {
  for (let at = from, to = 4 * done; at < count; at++, to += 4) {
    const days = view.getInt32(starts[at]!);
    if (Math.abs(days) > 2 ** 30) return at;
    plain.setInt32(to, days + DAYS_FROM_1970_TO_2000, true);
  }
  return count;
};

const times: Converter = ({ view, starts, count }, from, { view: plain, count: done }) => {
  for (let at = from, to = 8 * done; at < count; at++, to += 8) {
    const high = view.getUint32(starts[at]!);
    const low = view.getUint32(starts[at]! + 4);
    if (high * WORD + low >= MICROS_PER_DAY) return at;
    plain.setUint32(to, low, true);
    plain.setUint32(to + 4, high, true);
  }
  return count;
};

const moments: Converter = ({ view, starts, count }, from, { view: plain, count: done }) => {
  for (let at = from, to = 8 * done; at < count; at++, to += 8) {
    const high = view.getInt32(starts[at]!);
    if (Math.abs(high) > FARTHEST_MOMENT) return at;
    const low = view.getUint32(starts[at]! + 4) + EPOCH_LOW;
    plain.setUint32(to, low, true);
    plain.setInt32(to + 4, high + EPOCH_HIGH + (low >= WORD ? 1 : 0), true);
  }
  return count;
};

const fixedBytes: Converter = (found, from, values) => {
  const { view, starts, count } = found;
  const { width } = values.leaf;
  for (let at = from, to = width * values.count; at < count; at++, to += width) {
    if (view.getInt32(starts[at]! - 4) !== width) return at;
    copy(found, starts[at]!, width, values, to);
  }
  return count;
};

const varyingBytes =
  (isPadded: boolean): Converter =>
  (found, from, values) => {
    const { bytes, view, starts, count } = found;
    const { offsets, leaf } = values;
    const suspect = leaf.type === 'string' ? 0x80808080 : 0;
    for (let at = from, index = values.count; at < count; at++, index++) {
      const start = starts[at]!;
      let length = view.getInt32(start - 4);
      while (isPadded && length > 0 && bytes[start + length - 1] === SPACE) length--;
      const seen = copy(found, start, length, values, offsets[index]! + 4);
      // The last word may hold bytes from past the value.
      if (seen & suspect && !isAscii(bytes, start, length) && !isUtf8(bytes.subarray(start, start + length))) return at;
      values.view.setInt32(offsets[index]!, length, true);
      offsets[index + 1] = offsets[index]! + 4 + length;
    }
    return count;
  };

function isAscii(bytes: Buffer, start: number, length: number): boolean {
  if (length >= LONG_VALUE) return false;
  for (let at = start; at < start + length; at++) if (bytes[at]! > 0x7f) return false;
  return true;
}

const none: Converter = (_found, from) => from;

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

export function converterOf(type: PrimitiveType, { isBinary, isNumeric, sqlType }: WireColumn): Converter {
  if (isBinary) return OF_BINARY[kindOf(type)]!;
  if (type === 'string') return varyingBytes(sqlType === 'bpchar');
  const numbers = isNumeric ? fromNumerics : fromNumerals;
  if (type === 'int' || type === 'long') return numbers(type === 'int' ? 9 : 18, 0);
  return kindOf(type) === 'decimal' ? numbers(decimalOf(type).precision, decimalOf(type).scale) : none;
}

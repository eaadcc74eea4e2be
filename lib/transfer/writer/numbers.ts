// Loops that turn exact numbers, as text or in the server's binary form, into whole numbers and decimals.
import type { ColumnValues } from '../../iceberg/write/parquet/values.js';
import type { Converter } from './slices.js';

const WORD = 2 ** 32;
/** A double counts so many digits exactly. */
const EXACT_DIGITS = 15;
const POWERS = Array.from({ length: EXACT_DIGITS + 5 }, (_, exponent) => 10 ** exponent);
const MINUS = 45;
const POINT = 46;
const ZERO = 48;
const NEGATIVE = 0x4000;

/** `units` counts the type's last place. */
function putUnits({ view, leaf: { physical, width } }: ColumnValues, to: number, units: number): void {
  if (physical === 'INT32') return view.setInt32(to, units, true);
  const high = Math.floor(units / WORD);
  if (physical === 'INT64') {
    view.setInt32(to, units, true);
    view.setInt32(to + 4, high, true);
    return;
  }
  for (let sign = to; sign < to + width - 8; sign++) view.setInt8(sign, high >> 31);
  view.setInt32(to + width - 8, high);
  view.setInt32(to + width - 4, units);
}

/** A number of 128 bits, lowest word first. */
const words = new Float64Array(4);
const wordBytes = new DataView(new ArrayBuffer(16));

/** Both are at most 10,000. A negative number is built from negative digits. */
function multiplyAndAdd(factor: number, digit: number): void {
  let carry = digit;
  for (let at = 0; at < 4; at++) {
    const product = words[at]! * factor + carry;
    carry = Math.floor(product / WORD);
    words[at] = product - carry * WORD;
  }
}

function putWords({ view, leaf: { physical, width } }: ColumnValues, to: number): void {
  for (let at = 0; at < 4; at++) wordBytes.setUint32(4 * at, words[at]!, true);
  for (let byte = 0; byte < width; byte++)
    view.setUint8(physical === 'FIXED' ? to + width - 1 - byte : to + byte, wordBytes.getUint8(byte));
}

/** Each takes only numbers that have at most `precision` digits, and nothing past `scale`. */
export const fromNumerals =
  (precision: number, scale: number): Converter =>
  ({ bytes, view, starts, count }, from, values) => {
    const { width } = values.leaf;
    for (let at = from, to = width * values.count; at < count; at++, to += width) {
      const start = starts[at]!;
      const end = start + view.getInt32(start - 4);
      const sign = bytes[start] === MINUS ? -1 : 1;
      const first = sign < 0 ? start + 1 : start;
      let point = end;
      let units = 0;
      for (let place = first; place < end; place++) {
        const digit = bytes[place]! - ZERO;
        if (digit >= 0 && digit <= 9) units = units * 10 + digit;
        else if (bytes[place] === POINT && point === end) point = place;
        else return at;
      }
      const missing = scale - Math.max(end - point - 1, 0);
      const digits = point - first - Number(bytes[first] === ZERO) + scale;
      if (point === first || missing < 0 || digits > precision) return at;
      if (digits <= EXACT_DIGITS) {
        putUnits(values, to, sign * units * POWERS[missing]!);
        continue;
      }
      words.fill(0);
      for (let place = first; place < end; place++)
        if (place !== point) multiplyAndAdd(10, sign * (bytes[place]! - ZERO));
      for (let left = missing; left > 0; left -= 4) multiplyAndAdd(POWERS[Math.min(left, 4)]!, 0);
      putWords(values, to);
    }
    return count;
  };

const decimalDigits = (digit: number): number => 1 + Number(digit > 9) + Number(digit > 99) + Number(digit > 999);

/** A numeric is its count of digits, the weight of the first, its sign, its scale, and the digits, in base 10,000. */
export function fromNumerics(precision: number, scale: number): Converter {
  const fractions = Math.ceil(scale / 4);
  // The last digit in base 10,000 may reach past the scale.
  const excess = POWERS[4 * fractions - scale]!;
  return ({ view, starts, count }, from, values) => {
    const { width } = values.leaf;
    for (let at = from, to = width * values.count; at < count; at++, to += width) {
      const start = starts[at]!;
      const given = view.getInt16(start);
      const weight = view.getInt16(start + 2);
      const flags = view.getUint16(start + 4);
      const wanted = weight + 1 + fractions;
      const last = given > 0 && given === wanted ? view.getInt16(start + 6 + 2 * given) : 0;
      const digits = given > 0 ? 4 * weight + decimalDigits(view.getInt16(start + 8)) + scale : 0;
      if (flags & ~NEGATIVE || given > wanted || last % excess !== 0 || digits > precision) return at;
      const sign = flags ? -1 : 1;
      if (digits <= EXACT_DIGITS) {
        let units = 0;
        for (let place = 0; place < wanted - 1; place++)
          units = units * 10_000 + (place < given ? view.getInt16(start + 8 + 2 * place) : 0);
        putUnits(values, to, sign * (units * (10_000 / excess) + last / excess));
        continue;
      }
      words.fill(0);
      for (let place = 0; place < wanted - 1; place++)
        multiplyAndAdd(10_000, place < given ? sign * view.getInt16(start + 8 + 2 * place) : 0);
      multiplyAndAdd(10_000 / excess, (sign * last) / excess);
      putWords(values, to);
    }
    return count;
  };
}

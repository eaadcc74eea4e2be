import { isFloating, kindOf } from '../../format/types.js';
import type { Value } from '../../format/values.js';
import type { ColumnValues } from './values.js';

/** The least and the greatest value leave out NaN. */
export interface Extremes {
  readonly least?: Value;
  readonly greatest?: Value;
  readonly nans: number;
}

/** Below zero if the first of two values, given by their indexes, is the lesser. */
function comparison({ leaf: { physical, type, width }, view, bytes, offsets }: ColumnValues) {
  function compareBytes(left: number, leftEnd: number, right: number, rightEnd: number): number {
    for (; left < leftEnd && right < rightEnd; left++, right++)
      if (bytes[left] !== bytes[right]) return bytes[left]! - bytes[right]!;
    return leftEnd - left - (rightEnd - right);
  }
  const fixed = (a: number, b: number): number => compareBytes(width * a, width * (a + 1), width * b, width * (b + 1));
  if (physical === 'BYTE_ARRAY')
    return (a: number, b: number) => compareBytes(offsets[a]! + 4, offsets[a + 1]!, offsets[b]! + 4, offsets[b + 1]!);
  if (kindOf(type) !== 'decimal') return fixed;
  return (a: number, b: number) => view.getInt8(width * a) - view.getInt8(width * b) || fixed(a, b);
}

function extremesOfFloats({ leaf, view, count }: ColumnValues): Extremes {
  let least = Infinity;
  let greatest = -Infinity;
  let nans = 0;
  for (let index = 0; index < count; index++) {
    const value = leaf.width === 4 ? view.getFloat32(4 * index, true) : view.getFloat64(8 * index, true);
    if (value < least) least = value;
    if (value > greatest) greatest = value;
    if (Number.isNaN(value)) nans++;
  }
  return nans < count ? { least, greatest, nans } : { nans };
}

/** The indexes of the least and the greatest. An integer of four bytes is its own high word. */
function placesOfIntegers({ leaf: { width }, view, count }: ColumnValues, distinct?: Int32Array): [number, number] {
  let least = 0;
  let greatest = 0;
  let leastHigh = view.getInt32(width - 4, true);
  let greatestHigh = leastHigh;
  for (let next = 1; next < (distinct?.length ?? count); next++) {
    const at = width * (distinct ? distinct[next]! : next);
    const high = view.getInt32(at + width - 4, true);
    if (high > greatestHigh || (high === greatestHigh && view.getUint32(at, true) > view.getUint32(greatest, true))) {
      greatest = at;
      greatestHigh = high;
    } else if (high < leastHigh || (high === leastHigh && view.getUint32(at, true) < view.getUint32(least, true))) {
      least = at;
      leastHigh = high;
    }
  }
  return [least / width, greatest / width];
}

function placesOfBytes(values: ColumnValues, distinct?: Int32Array): [number, number] {
  const compare = comparison(values);
  const count = distinct?.length ?? values.count;
  let least = 0;
  let greatest = 0;
  for (let at = 1; at < count; at++) {
    const index = distinct ? distinct[at]! : at;
    if (compare(index, greatest) > 0) greatest = index;
    else if (compare(index, least) < 0) least = index;
  }
  return [least, greatest];
}

/** `distinct` has an index of each distinct value, if those are known. */
export function extremesOf(values: ColumnValues, distinct?: Int32Array): Extremes {
  if (isFloating(values.leaf.type)) return extremesOfFloats(values);
  if (values.count === 0) return { nans: 0 };
  const [least, greatest] = values.leaf.physical.startsWith('INT')
    ? placesOfIntegers(values, distinct)
    : placesOfBytes(values, distinct);
  return { least: values.boundAt(least), greatest: values.boundAt(greatest), nans: 0 };
}

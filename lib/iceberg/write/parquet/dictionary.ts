import type { ColumnValues } from './values.js';

export interface Dictionary {
  /** For each distinct value, the index of its first appearance. */
  readonly firsts: Int32Array;
  /** For each value, its place in `firsts`. */
  readonly codes: Uint16Array;
}

const MOST_ENTRIES = 65_536;
const MOST_BYTES = 2 ** 21;
/** A column is given up early if this many values in a row are all new. */
const TRIAL = 4096;

function hashOf(view: DataView, start: number, end: number): number {
  let hash = 0;
  let at = start;
  for (; at + 4 <= end; at += 4) hash = Math.imul(hash ^ view.getInt32(at, true) ^ (hash >>> 15), 0x9e3779b1);
  for (; at < end; at++) hash = Math.imul(hash ^ view.getUint8(at) ^ (hash >>> 15), 0x9e3779b1);
  return hash;
}

/** Values of different lengths differ in their first four bytes, so only one length need be known. */
function isSame(view: DataView, start: number, end: number, other: number): boolean {
  let at = start;
  for (; at + 4 <= end; at += 4, other += 4) if (view.getInt32(at, true) !== view.getInt32(other, true)) return false;
  for (; at < end; at++, other++) if (view.getUint8(at) !== view.getUint8(other)) return false;
  return true;
}

/** Undefined unless the values repeat enough to gain by it. Values are equal if their bytes are. */
export function dictionaryOf(values: ColumnValues): Dictionary | undefined {
  const { view, count } = values;
  const most = Math.min(Math.floor(count / 4), MOST_ENTRIES);
  if (most === 0 || values.leaf.physical === 'BOOLEAN') return undefined;
  const shift = Math.clz32(most) - 1;
  const slots = new Int32Array(2 ** (32 - shift));
  const firsts = new Int32Array(most);
  const codes = new Uint16Array(count);
  const mask = slots.length - 1;

  let size = 0;
  let bytes = 0;
  // Values that were chosen to collide must not take quadratic time.
  let probesLeft = 8 * count;
  for (let index = 0; index < count; index++) {
    const start = values.startOf(index);
    const end = values.startOf(index + 1);
    let slot = hashOf(view, start, end) >>> shift;
    while (slots[slot] !== 0 && !isSame(view, start, end, values.startOf(firsts[slots[slot]! - 1]!))) {
      if (--probesLeft < 0) return undefined;
      slot = (slot + 1) & mask;
    }
    if (slots[slot] === 0) {
      bytes += end - start;
      if (size === most || bytes > MOST_BYTES || (size === TRIAL && index === TRIAL)) return undefined;
      firsts[size++] = index;
      slots[slot] = size;
    }
    codes[index] = slots[slot]! - 1;
  }
  return { firsts: firsts.subarray(0, size), codes };
}

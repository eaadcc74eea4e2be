import type { ColumnValues } from './values.js';

export interface Dictionary {
  /** For each distinct value, the index of its first appearance. */
  readonly firsts: Int32Array;
  /** For each value, its place in `firsts`. */
  readonly codes: Uint16Array;
  /** The bytes of the distinct values. */
  readonly size: number;
}

const MOST_ENTRIES = 65_536;
const MOST_BYTES = 2 ** 21;
/** After so many values, the repeats among them tell roughly how many are distinct. */
const TRIAL = 4096;
const GOLDEN = 0x9e3779b1;

/** A hash table with open addressing. A slot holds a code plus one, or 0. */
class Table {
  readonly firsts: Int32Array;
  readonly codes: Uint16Array;
  readonly slots: Int32Array;
  /** Turns a hash into a slot. */
  readonly shift: number;
  size = 0;
  /** Values that were chosen to collide must not take quadratic time. */
  probesLeft: number;

  constructor(count: number, most: number) {
    this.shift = Math.clz32(most) - 1;
    this.slots = new Int32Array(2 ** (32 - this.shift));
    this.firsts = new Int32Array(most);
    this.codes = new Uint16Array(count);
    this.probesLeft = 8 * count;
  }

  /** Returns false if it is full. */
  add(slot: number, index: number): boolean {
    if (this.size === this.firsts.length) return false;
    this.firsts[this.size] = index;
    this.codes[index] = this.size++;
    this.slots[slot] = this.size;
    return true;
  }
}

/** Codes the values from `from` to `to`. Returns false if the table is full. */
type Coder = (table: Table, values: ColumnValues, from: number, to: number) => boolean;

/** For values of one or two words. */
const codeWords: Coder = (table, { bytes, count, leaf: { width } }, from, to) => {
  const { slots, firsts, codes, shift } = table;
  const step = width / 4;
  const words = new Int32Array(bytes.buffer, bytes.byteOffset, step * count);
  for (let index = from; index < to; index++) {
    const low = words[step * index]!;
    const high = words[step * index + step - 1]!;
    let slot = Math.imul(low + Math.imul(high, 0x85ebca6a), GOLDEN) >>> shift;
    let code = slots[slot]! - 1;
    while (code >= 0 && (words[step * firsts[code]!] !== low || words[step * firsts[code]! + step - 1] !== high)) {
      if (--table.probesLeft < 0) return false;
      slot = (slot + 1) & (slots.length - 1);
      code = slots[slot]! - 1;
    }
    if (code >= 0) codes[index] = code;
    else if (!table.add(slot, index)) return false;
  }
  return true;
};

/** The last word overlaps the one before, so that there are no single bytes to read. Values have four bytes or more. */
function hashOf(view: DataView, start: number, end: number): number {
  let hash = view.getInt32(end - 4, true);
  for (let at = start; at + 4 < end; at += 4) hash = Math.imul(hash ^ (hash >>> 15), GOLDEN) ^ view.getInt32(at, true);
  return Math.imul(hash ^ (hash >>> 15), GOLDEN);
}

/** Values of different lengths differ in their first four bytes, so only one length need be known. */
function isSame(view: DataView, start: number, end: number, other: number): boolean {
  for (let at = 0; start + at + 4 < end; at += 4)
    if (view.getInt32(start + at, true) !== view.getInt32(other + at, true)) return false;
  return view.getInt32(end - 4, true) === view.getInt32(other + end - start - 4, true);
}

const codeBytes: Coder = (table, { view, offsets, leaf: { width } }, from, to) => {
  const { slots, firsts, codes, shift } = table;
  for (let index = from; index < to; index++) {
    const start = width ? width * index : offsets[index]!;
    const end = width ? start + width : offsets[index + 1]!;
    let slot = hashOf(view, start, end) >>> shift;
    let code = slots[slot]! - 1;
    while (code >= 0 && !isSame(view, start, end, width ? width * firsts[code]! : offsets[firsts[code]!]!)) {
      if (--table.probesLeft < 0) return false;
      slot = (slot + 1) & (slots.length - 1);
      code = slots[slot]! - 1;
    }
    if (code >= 0) codes[index] = code;
    else if (!table.add(slot, index)) return false;
  }
  return true;
};

/** Undefined unless the values repeat enough to gain by it. Values are equal if their bytes are. */
export function dictionaryOf(values: ColumnValues): Dictionary | undefined {
  const { count } = values;
  const { width } = values.leaf;
  const most = Math.min(Math.floor(count / 4), MOST_ENTRIES);
  if (most === 0 || (width > 0 && width < 4)) return undefined;
  const table = new Table(count, most);
  const code = width === 4 || width === 8 ? codeWords : codeBytes;
  const tried = Math.min(count, TRIAL);
  if (!code(table, values, 0, tried)) return undefined;
  // Of n values drawn from d, about n * n / 2d repeat an earlier one.
  if ((tried - table.size) * 4 * most < tried * tried && most > TRIAL) return undefined;
  if (!code(table, values, tried, count)) return undefined;
  const firsts = table.firsts.subarray(0, table.size);
  const size = firsts.reduce((bytes, index) => bytes + values.startOf(index + 1) - values.startOf(index), 0);
  return size > MOST_BYTES ? undefined : { firsts, codes: table.codes, size };
}

// A column's values as the pages of Parquet's first version, which every reader knows.
import type { Dictionary } from './dictionary.js';
import type { ColumnValues } from './values.js';

export interface Page {
  /** They may lie in the column's own memory. */
  readonly pieces: readonly Buffer[];
  readonly entries: number;
}

type Numbers = Uint8Array | Uint16Array;

export const PAGE_BYTES = 2 ** 20;
/** The longest packed run whose header fits a byte, and the longest that Java's writer makes. */
const BLOCK = 504;

const bitsFor = (greatest: number): number => 32 - Math.clz32(greatest);

/** Packs a multiple of eight numbers, with zeros for those past `end`. Returns where the bytes end. */
function pack(numbers: Numbers, start: number, end: number, bits: number, bytes: Buffer, at: number): number {
  const bytesEnd = at + Math.ceil((end - start) / 8) * bits;
  let held = 0;
  let heldBits = 0;
  for (let index = start; index < end; index++) {
    held |= numbers[index]! << heldBits;
    heldBits += bits;
    if (heldBits < 16) continue;
    bytes[at++] = held;
    bytes[at++] = held >>> 8;
    held >>>= 16;
    heldBits -= 16;
  }
  for (; at < bytesEnd; held >>>= 8) bytes[at++] = held;
  return at;
}

/** Parquet's hybrid of repeated and packed runs, after `reserved` bytes for the caller. */
function runsOf(numbers: Numbers, bits: number, reserved: number, areAlike = false): Buffer {
  const bytes = Buffer.allocUnsafe(reserved + Math.ceil(numbers.length / BLOCK) * (8 + (BLOCK * bits) / 8));
  let at = reserved;
  for (let start = 0; start < numbers.length;) {
    let end = areAlike ? numbers.length : start + 1;
    while (end < numbers.length && numbers[end] === numbers[start]) end++;
    if (end - start >= BLOCK || end === numbers.length) {
      let header = 2 * (end - start);
      for (; header > 0x7f; header >>>= 7) bytes[at++] = header | 0x80;
      bytes[at++] = header;
      at = bytes.writeUIntLE(numbers[start]!, at, Math.ceil(bits / 8));
    } else {
      end = Math.min(start + BLOCK, numbers.length);
      bytes[at++] = 2 * Math.ceil((end - start) / 8) + 1;
      at = pack(numbers, start, end, bits, bytes, at);
    }
    start = end;
  }
  return bytes.subarray(0, at);
}

function levelsOf(levels: Uint8Array, greatest: number, areAlike = false): Buffer[] {
  if (greatest === 0) return [];
  const bytes = runsOf(levels, bitsFor(greatest), 4, areAlike);
  bytes.writeInt32LE(bytes.length - 4);
  return [bytes];
}

function valueBytes(values: ColumnValues, start: number, end: number, dictionary?: Dictionary): Buffer {
  if (dictionary) {
    const bits = Math.max(1, bitsFor(dictionary.firsts.length - 1));
    return runsOf(dictionary.codes.subarray(start, end), bits, 1).fill(bits, 0, 1);
  }
  if (values.leaf.physical !== 'BOOLEAN') return values.bytes.subarray(values.startOf(start), values.startOf(end));
  const packed = Buffer.allocUnsafe(Math.ceil((end - start) / 8));
  pack(values.bytes, start, end, 1, packed, 0);
  return packed;
}

export function dictionaryPage(values: ColumnValues, { firsts, size }: Dictionary): Page {
  const { bytes } = values;
  const page = Buffer.allocUnsafe(size);
  let to = 0;
  for (const index of firsts)
    for (let at = values.startOf(index), end = values.startOf(index + 1); at < end; at++) page[to++] = bytes[at]!;
  return { pieces: [page], entries: firsts.length };
}

export function* dataPages(values: ColumnValues, dictionary?: Dictionary): Generator<Page> {
  const { leaf, entries, definitions, repetitions } = values;
  const perPage = Math.ceil(entries / Math.ceil((dictionary ? 1 : values.startOf(values.count) + 1) / PAGE_BYTES));
  let start = 0;
  let first = 0;
  while (start < entries) {
    let end = Math.min(start + perPage, entries);
    // A page holds whole rows.
    while (leaf.maxRepetition > 0 && end < entries && repetitions[end]! > 0) end++;
    let last = first + end - start;
    if (values.count < entries) for (let at = start; at < end; at++) if (definitions[at]! < leaf.maxDefinition) last--;
    const pieces = [
      ...levelsOf(repetitions.subarray(start, end), leaf.maxRepetition),
      ...levelsOf(definitions.subarray(start, end), leaf.maxDefinition, values.count === entries),
      valueBytes(values, first, last, dictionary),
    ];
    yield { pieces, entries: end - start };
    start = end;
    first = last;
  }
}

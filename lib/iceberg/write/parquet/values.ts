import { asBuffer, viewOf } from '../../../base/bytes.js';
import { kindOf } from '../../format/types.js';
import { deserializeValue, serializeValue, unscaledBytes, type Value } from '../../format/values.js';
import { WIDEST_BOUND } from '../bounds.js';
import type { Leaf } from './schema.js';

/** Bytes are copied four at a time, which may read or write this far past a value's end. */
export const SLACK = 4;

function grown<Items extends Uint8Array | Int32Array>(items: Items, length: number): Items {
  if (items.length >= length) return items;
  const larger = new (items.constructor as new (length: number) => Items)(Math.max(length, 2 * items.length));
  larger.set(items);
  return larger;
}

/** A value in the PLAIN encoding, without the length that comes before one whose width varies. */
export function plainBytes({ type, physical, width }: Leaf, value: Value): Buffer {
  if (kindOf(type) !== 'decimal') return serializeValue(type, value);
  const bytes = unscaledBytes(value as bigint, width);
  // Parquet stores a short decimal as an integer, with its low byte first.
  return physical === 'FIXED' ? bytes : bytes.reverse();
}

/** One column of a row group, with its values in Parquet's PLAIN encoding. */
export class ColumnValues {
  leaf!: Leaf;
  /** The values that are not null. A boolean takes a byte. */
  bytes: Buffer = Buffer.allocUnsafeSlow(SLACK);
  view = viewOf(this.bytes);
  count = 0;
  /** Where each value starts, and the last one ends. Kept only for values whose width varies. */
  offsets = new Int32Array(1);
  /** There is an entry of levels for each value, null and empty list. */
  entries = 0;
  definitions = new Uint8Array(0);
  repetitions = new Uint8Array(0);

  /** Gives its methods back to one that was sent from another thread. */
  static from(copy: ColumnValues): ColumnValues {
    return Object.assign(new ColumnValues(), copy, { bytes: asBuffer(copy.bytes) });
  }

  /** Empties it, and keeps its memory. */
  begin(leaf: Leaf): this {
    this.leaf = leaf;
    this.count = 0;
    this.entries = 0;
    return this;
  }

  startOf(index: number): number {
    return this.leaf.width ? index * this.leaf.width : this.offsets[index]!;
  }

  /** Makes room for so many more values. `length` is that of them all, and matters only if their width varies. */
  reserve(count: number, length = 0): void {
    const { width } = this.leaf;
    const used = this.startOf(this.count);
    const needed = used + (width ? width * count : 4 * count + length) + SLACK;
    if (!width) this.offsets = grown(this.offsets, this.count + count + 1);
    if (needed <= this.bytes.length) return;
    const larger = Buffer.allocUnsafeSlow(Math.max(needed, 2 * this.bytes.length));
    this.bytes.copy(larger, 0, 0, used);
    this.bytes = larger;
    this.view = viewOf(larger);
  }

  reserveLevels(entries: number): void {
    this.definitions = grown(this.definitions, this.entries + entries);
    if (this.leaf.maxRepetition > 0) this.repetitions = grown(this.repetitions, this.entries + entries);
  }

  addLevels(definition: number, repetition: number): void {
    this.reserveLevels(1);
    if (this.leaf.maxRepetition > 0) this.repetitions[this.entries] = repetition;
    this.definitions[this.entries++] = definition;
  }

  /** Takes what `plainBytes` gives. */
  addBytes(plain: Uint8Array): void {
    this.reserve(1, plain.length);
    const at = this.startOf(this.count++);
    if (this.leaf.width) return this.bytes.set(plain, at);
    this.view.setInt32(at, plain.length, true);
    this.bytes.set(plain, at + 4);
    this.offsets[this.count] = at + 4 + plain.length;
  }

  add(value: Value): void {
    const { physical } = this.leaf;
    if (physical !== 'INT32' && physical !== 'INT64') return this.addBytes(plainBytes(this.leaf, value));
    this.reserve(1);
    if (physical === 'INT32') this.view.setInt32(4 * this.count++, Number(value), true);
    else this.view.setBigInt64(8 * this.count++, value as bigint, true);
  }

  /** A long string or binary is cut, past the point that any bound of it reaches. */
  boundAt(index: number): Value {
    const { type, width, physical } = this.leaf;
    const start = this.startOf(index) + (width ? 0 : 4);
    const bytes = Buffer.from(
      this.bytes.subarray(start, start + (width || Math.min(this.startOf(index + 1) - start, 5 * WIDEST_BOUND))),
    );
    return deserializeValue(type, kindOf(type) === 'decimal' && physical !== 'FIXED' ? bytes.reverse() : bytes);
  }
}

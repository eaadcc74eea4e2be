import { viewOf } from '../../../base/bytes.js';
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

/** One column of a row group, with its values in Parquet's PLAIN encoding. Each column reuses the last one's memory. */
export class ColumnValues {
  leaf!: Leaf;
  /** The values that are not null. A boolean takes a byte. */
  bytes: Buffer = Buffer.alloc(0);
  view = viewOf(this.bytes);
  count = 0;
  /** Where each value starts, and the last one ends. Kept only for values whose width varies. */
  offsets = new Int32Array(1);
  /** There is an entry of levels for each value, null and empty list. */
  entries = 0;
  definitions = new Uint8Array(0);
  repetitions = new Uint8Array(0);

  begin(leaf: Leaf, rows: number): void {
    this.leaf = leaf;
    this.count = 0;
    this.entries = 0;
    this.definitions = grown(this.definitions, rows);
    this.offsets = grown(this.offsets, rows + 1);
  }

  startOf(index: number): number {
    return this.leaf.width ? index * this.leaf.width : this.offsets[index]!;
  }

  /** Makes room for more bytes after the last value. */
  reserve(length: number): void {
    const used = this.startOf(this.count);
    if (used + length + SLACK <= this.bytes.length) return;
    // Memory that is never touched costs nothing, and memory that is outgrown stays until it is collected.
    const larger = Buffer.allocUnsafeSlow(Math.max(used + length + SLACK, 2 * this.bytes.length, 2 ** 24));
    this.bytes.copy(larger, 0, 0, used);
    this.bytes = larger;
    this.view = viewOf(larger);
  }

  addLevels(definition: number, repetition: number): void {
    this.definitions = grown(this.definitions, this.entries + 1);
    this.repetitions = grown(this.repetitions, this.entries + 1);
    this.definitions[this.entries] = definition;
    this.repetitions[this.entries++] = repetition;
  }

  add(value: Value): void {
    const { type, width, physical } = this.leaf;
    const at = this.startOf(this.count);
    this.reserve(width);
    if (physical === 'INT32') this.view.setInt32(at, Number(value), true);
    else if (physical === 'INT64') this.view.setBigInt64(at, value as bigint, true);
    else if (physical === 'DOUBLE') this.view.setFloat64(at, value as number, true);
    else if (typeof value === 'bigint') unscaledBytes(value, width).copy(this.bytes, at);
    else if (physical !== 'BYTE_ARRAY') serializeValue(type, value).copy(this.bytes, at);
    else {
      const bytes = serializeValue(type, value);
      this.reserve(4 + bytes.length);
      this.offsets = grown(this.offsets, this.count + 2);
      this.offsets[this.count + 1] = this.bytes.writeInt32LE(bytes.length, at) + bytes.copy(this.bytes, at + 4);
    }
    this.count++;
  }

  /** A long string or binary is cut, past the point that any bound of it reaches. */
  boundAt(index: number): Value {
    const { type, width, physical } = this.leaf;
    const start = this.startOf(index) + (width ? 0 : 4);
    const bytes = Buffer.from(
      this.bytes.subarray(start, start + (width || Math.min(this.startOf(index + 1) - start, 5 * WIDEST_BOUND))),
    );
    // Parquet stores a short decimal as an integer, with its low byte first.
    return deserializeValue(type, kindOf(type) === 'decimal' && physical.startsWith('INT') ? bytes.reverse() : bytes);
  }
}

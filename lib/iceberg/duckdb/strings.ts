// The bytes of the strings or blobs in one of DuckDB's vectors. Its driver fetches each by a call of its own, which is slow.
import duckdb, { type Vector } from '@duckdb/node-bindings';
import { viewOf } from '../../base/bytes.js';

/** An entry is a length, and then the string if it is short. A longer one's entry ends in a pointer. */
const ENTRY_BYTES = 16;
const INLINE_BYTES = 12;

export class Strings {
  private readonly entries: Uint8Array;
  private readonly view: DataView;

  constructor(vector: Vector, size: number) {
    this.entries = duckdb.vector_get_data(vector, ENTRY_BYTES * size);
    this.view = viewOf(this.entries);
  }

  private lengthOf(index: number): number {
    return this.view.getUint32(ENTRY_BYTES * index, true);
  }

  private addressOf(index: number): number {
    const at = ENTRY_BYTES * index;
    const address = this.view.getUint32(at + 8, true) + 2 ** 32 * this.view.getUint32(at + 12, true);
    // Some machines keep a tag in a pointer's highest bits.
    return Number.isSafeInteger(address) ? address : NaN;
  }

  /** It is good for as long as the vector's chunk is. The string must not be null. */
  bytesOf(index: number, length = this.lengthOf(index)): Uint8Array {
    const { entries } = this;
    const at = ENTRY_BYTES * index;
    if (length <= INLINE_BYTES) return entries.subarray(at + 4, at + 4 + length);
    return duckdb.get_data_from_pointer(entries.buffer as ArrayBuffer, entries.byteOffset + at + 8, length);
  }

  /** The first `count`, one after another. Those that DuckDB has just made mostly lie so already. */
  joined(count: number): Buffer {
    const runs = [];
    for (let index = 0; index < count;) {
      const first = index++;
      const address = this.addressOf(first);
      let length = this.lengthOf(first);
      const isNext = (): boolean => this.lengthOf(index) > INLINE_BYTES && this.addressOf(index) === address + length;
      while (length > INLINE_BYTES && index < count && isNext()) length += this.lengthOf(index++);
      runs.push(this.bytesOf(first, length));
    }
    return Buffer.concat(runs);
  }
}

export const firstColumnOf = (chunk: duckdb.DataChunk): Strings =>
  new Strings(duckdb.data_chunk_get_vector(chunk, 0), duckdb.data_chunk_get_size(chunk));

// ORC's compressed streams of bytes.
import { decompress } from '../../../base/compression.js';

/** Undefined where the file is not compressed, and so has no chunks. */
export type Inflate = ((chunk: Buffer) => Buffer) | undefined;

/** By their numbers in the postscript. */
export const CODECS = ['NONE', 'ZLIB', 'SNAPPY', 'LZO', 'LZ4', 'ZSTD', 'BROTLI'];

export const INFLATERS: Partial<Record<string, (chunk: Buffer, mostBytes: number) => Buffer>> = {
  ZLIB: decompress.deflate,
  SNAPPY: decompress.snappy,
  LZ4: decompress.lz4,
  ZSTD: decompress.zstd,
  BROTLI: decompress.brotli,
};

const CHUNK_HEADER = 3;
const NOTHING = Buffer.alloc(0);

/** Inflates a chunk at a time, as it is read. */
export class ByteStream {
  private chunk: Buffer;
  private at = 0;
  private unread: Buffer;

  constructor(
    stored: Buffer,
    private readonly inflate: Inflate,
  ) {
    [this.chunk, this.unread] = inflate ? [NOTHING, stored] : [stored, NOTHING];
  }

  private nextChunk(): void {
    const header = this.unread.length < CHUNK_HEADER ? Infinity : this.unread.readUIntLE(0, CHUNK_HEADER);
    const end = CHUNK_HEADER + Math.floor(header / 2);
    if (end > this.unread.length) throw new Error('a stream ends early');
    const stored = this.unread.subarray(CHUNK_HEADER, end);
    this.chunk = header % 2 ? stored : this.inflate!(stored);
    this.at = 0;
    this.unread = this.unread.subarray(end);
  }

  byte(): number {
    while (this.at === this.chunk.length) this.nextChunk();
    return this.chunk[this.at++]!;
  }

  take(length: number): Buffer {
    if (length < 0) throw new Error('a length is negative');
    if (this.at + length <= this.chunk.length) return this.chunk.subarray(this.at, (this.at += length));
    const parts = [];
    for (let left = length; left > 0; left -= parts.at(-1)!.length) {
      while (this.at === this.chunk.length) this.nextChunk();
      parts.push(this.take(Math.min(left, this.chunk.length - this.at)));
    }
    return Buffer.concat(parts);
  }

  rest(): Buffer {
    const parts = [this.take(this.chunk.length - this.at)];
    while (this.unread.length) {
      this.nextChunk();
      parts.push(this.take(this.chunk.length));
    }
    return Buffer.concat(parts);
  }
}

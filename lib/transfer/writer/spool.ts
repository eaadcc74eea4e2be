import { appendFileSync, closeSync, openSync, readSync, rmSync } from 'node:fs';
import { BufferPool } from '../../base/buffer-pool.js';
import { viewOf } from '../../base/bytes.js';
import { SLACK } from '../../iceberg/write/parquet/values.js';

/** From this length, a call to native code is quicker than a loop. */
const LONG_RUN = 256;

/** Each holds a row group. */
export const groupBuffers = new BufferPool();

/** The tuples of one partition that wait to become a row group. Those that overflow its buffer go to disk. */
export class Spool {
  rows = 0;
  size = 0;
  private buffered = 0;
  private buffer!: Buffer;
  private view!: DataView;

  /** With `ownBytes` it has a small buffer. Without, it borrows one of `groupBytes`, and needs no disk. */
  constructor(
    private readonly path: string,
    private readonly groupBytes: number,
    private readonly ownBytes?: number,
  ) {}

  append(bytes: Buffer, view: DataView, start: number, end: number, rows: number): void {
    if (this.size === 0 && !(this.ownBytes && this.buffer)) {
      this.buffer = this.ownBytes ? Buffer.allocUnsafeSlow(this.ownBytes) : groupBuffers.take(this.groupBytes);
      this.view = viewOf(this.buffer);
    }
    const length = end - start;
    const room = this.buffer.length - SLACK;
    if (this.buffered + length > room && this.buffered > 0) {
      appendFileSync(this.path, this.buffer.subarray(0, this.buffered));
      this.buffered = 0;
    }
    if (length > room) appendFileSync(this.path, bytes.subarray(start, end));
    else {
      if (length >= LONG_RUN || end + SLACK > bytes.length) bytes.copy(this.buffer, this.buffered, start, end);
      else
        for (let at = 0; at < length; at += 4)
          this.view.setInt32(this.buffered + at, view.getInt32(start + at, true), true);
      this.buffered += length;
    }
    this.rows += rows;
    this.size += length;
  }

  /** Empties the spool into a buffer, which the caller is to give back to `groupBuffers`. */
  take(): Buffer {
    const { size, buffered } = this;
    this.rows = 0;
    this.size = 0;
    this.buffered = 0;
    if (size === buffered && !this.ownBytes) return this.buffer;
    const gathered = groupBuffers.take(Math.max(size + SLACK, this.groupBytes));
    if (size > buffered) this.readBack(gathered, size - buffered);
    this.buffer.copy(gathered, size - buffered, 0, buffered);
    if (!this.ownBytes) groupBuffers.giveBack(this.buffer);
    return gathered;
  }

  private readBack(into: Buffer, length: number): void {
    const file = openSync(this.path, 'r');
    try {
      if (readSync(file, into, 0, length, 0) !== length)
        throw new Error(`${this.path} has lost rows. Is something cleaning TMPDIR?`);
    } finally {
      closeSync(file);
    }
    rmSync(this.path);
  }
}

import { appendFileSync, closeSync, openSync, readSync, rmSync } from 'node:fs';
import { viewOf } from '../../base/bytes.js';
import { SLACK } from '../../iceberg/write/parquet/values.js';

/** From this length, a call to native code is quicker than a loop. */
const LONG_RUN = 256;

/** Where a spool that has overflowed is put together. All writers of a process share it. */
let gathered = Buffer.alloc(0);

/** The tuples of one partition that wait to become a row group. Those that overflow its buffer go to disk. */
export class Spool {
  rows = 0;
  size = 0;
  private buffered = 0;
  private readonly view: DataView;

  constructor(
    private readonly path: string,
    readonly buffer: Buffer,
  ) {
    this.view = viewOf(buffer);
  }

  append(bytes: Buffer, view: DataView, start: number, end: number, rows: number): void {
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

  /** Empties the spool. The tuples that it returns are good until this or any other spool is next used. */
  take(): Buffer {
    const { size, buffered } = this;
    this.rows = 0;
    this.size = 0;
    this.buffered = 0;
    if (size === buffered) return this.buffer;
    if (gathered.length < size + SLACK) gathered = Buffer.allocUnsafeSlow(Math.max(size + SLACK, 2 ** 25));
    const file = openSync(this.path, 'r');
    try {
      if (readSync(file, gathered, 0, size - buffered, 0) !== size - buffered)
        throw new Error(`${this.path} has lost rows. Is something cleaning TMPDIR?`);
    } finally {
      closeSync(file);
    }
    rmSync(this.path);
    this.buffer.copy(gathered, size - buffered, 0, buffered);
    return gathered;
  }
}

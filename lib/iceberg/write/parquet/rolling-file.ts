// The files of one partition. Row groups are encoded on threads, several at a time, and added in their order.
import { randomUUID } from 'node:crypto';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { noteProgress } from '../../../base/progress.js';
import { semaphore } from '../../../base/semaphore.js';
import { THREADS } from '../../../base/threads.js';
import type { LocalFile } from '../metrics.js';
import type { RowGroup } from './chunk.js';
import { ParquetFile, type FileShape } from './file.js';

/** A file is closed once it is this near to the target size. */
const NEAR_ENOUGH = 0.97;

/** For all writers of a process. A row group that waited for a thread would only hold memory. */
const encoding = semaphore(THREADS);

export interface EncodedGroup extends RowGroup {
  /** Called once its bytes are no longer needed. */
  readonly release?: () => void;
}

export class RollingFile {
  /** How many bytes of rows the next row group should have. */
  groupBytes: number;
  private file?: ParquetFile;
  /** Of the rows of the groups that are on their way. */
  private pendingBytes = 0;
  private added: Promise<void> = Promise.resolve();
  private hasFailed = false;
  private compressionRatio = 1;

  /** `deliver` gets each finished file, which is removed when it returns. */
  constructor(
    private readonly folder: string,
    private readonly shape: FileShape,
    private readonly deliver: (file: LocalFile) => Promise<void>,
  ) {
    this.groupBytes = shape.settings.rowGroupBytes;
  }

  /** What it takes on disk, or soon will at most. */
  get size(): number {
    return (this.file?.size ?? 0) + this.pendingBytes;
  }

  /** Adds a group of `bytes` of rows. It calls `encode` before it returns, but may not wait for the result. */
  async add(bytes: number, encode: () => Promise<EncodedGroup>): Promise<void> {
    const { targetFileBytes, rowGroupBytes } = this.shape.settings;
    const file = (this.file ??= new ParquetFile(join(this.folder, `${randomUUID()}.parquet`), this.shape));
    const endTurn = await encoding.acquire();
    const encoded = encode();
    this.pendingBytes += bytes;
    this.added = Promise.allSettled([this.added, encoded])
      .then(async ([before]) => {
        if (before.status === 'rejected') throw before.reason;
        const group = await encoded;
        this.pendingBytes -= bytes;
        this.compressionRatio = group.bytes.length / bytes;
        await file.addGroup(group);
        group.release?.();
        noteProgress();
      })
      .finally(endTurn);
    this.added.catch(() => {
      this.hasFailed = true;
    });
    if (!this.hasFailed && this.size + rowGroupBytes < NEAR_ENOUGH * targetFileBytes) return;
    await this.added;
    if (file.size >= NEAR_ENOUGH * targetFileBytes) await this.finish();
    this.groupBytes = Math.min(rowGroupBytes, Math.ceil((targetFileBytes - this.size) / this.compressionRatio));
  }

  /** Delivers the open file, if there is one. */
  async finish(): Promise<void> {
    await this.added;
    const finished = await this.file?.finish();
    this.file = undefined;
    if (!finished) return;
    await this.deliver(finished);
    await rm(finished.path);
  }

  /** After an error: returns once nothing more is being written to the folder. */
  abandon(): Promise<void> {
    return this.added.catch(() => undefined);
  }
}

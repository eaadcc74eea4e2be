// The partitions that one writer has open. Each has a spool, and a file that grows whenever the spool is full.
import { randomUUID } from 'node:crypto';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import pLimit from 'p-limit';
import { BufferPool } from '../../base/buffer-pool.js';
import { minBy, sum } from '../../base/collections.js';
import type { DataFile } from '../../iceberg/format/manifest.js';
import { codecOf } from '../../iceberg/write/parquet/codecs.js';
import { ParquetFile, fileShape } from '../../iceberg/write/parquet/file.js';
import type { FilePlacement, FileStore } from '../../iceberg/write/sink.js';
import type { WireColumn } from '../types/wire.js';
import type { KeyedPartition } from './partitioner.js';
import { rowGroupEncoder } from './row-group.js';
import { Spool } from './spool.js';

export interface OpenPartition extends KeyedPartition {
  readonly spool: Spool;
  /** The size at which the spool is to become a row group. */
  fullSize: number;
  file?: ParquetFile;
  /** The number of the writer's last run of rows that went here. */
  lastUsed: number;
}

/** A file is closed once it is this near to the target size. */
const NEAR_ENOUGH = 0.97;
/** Room for the row that fills a row group. */
const SPARE_BYTES = 65_536;
const bufferBytes = (openPartitions: number): number => (openPartitions < 32 ? 65_536 : 8192);

const largeBuffers = new BufferPool();

/** Two row groups at a time keep a process's threads busy. More would only hold memory. */
const inTurn = pLimit(2);

export function openPartitions(
  store: FileStore,
  columns: readonly WireColumn[],
  destination: Omit<FilePlacement, 'partition'>,
) {
  const { settings, scratch } = store;
  const { rowGroupBytes, targetFileBytes } = settings;
  const shape = fileShape(
    columns.map(({ field }) => field),
    codecOf(settings),
    settings,
  );
  const encode = rowGroupEncoder(columns, shape);
  const open = new Map<string, OpenPartition>();
  const files: DataFile[] = [];
  // One partition at a time has a buffer for a whole row group, and needs no disk.
  let holder: OpenPartition | undefined;

  async function finishFile(each: OpenPartition): Promise<void> {
    const file = await each.file!.finish();
    each.file = undefined;
    files.push(await store.store(file, { ...destination, partition: each.partition }));
    await rm(file.path);
  }

  async function flush(each: OpenPartition): Promise<void> {
    const { rows, size } = each.spool;
    const file = (each.file ??= new ParquetFile(join(scratch, `${randomUUID()}.parquet`), shape));
    const before = file.size;
    await file.addGroup(rows, await inTurn(() => encode(each.spool.take(), rows)));
    const ratio = (file.size - before) / size;
    if (file.size >= NEAR_ENOUGH * targetFileBytes) await finishFile(each);
    each.fullSize = Math.min(rowGroupBytes, Math.ceil((targetFileBytes - (each.file?.size ?? 0)) / ratio));
  }

  async function close(each: OpenPartition): Promise<void> {
    if (each.spool.rows > 0) await flush(each);
    if (each.file) await finishFile(each);
    open.delete(each.key);
    if (each !== holder) return;
    largeBuffers.giveBack(each.spool.buffer);
    holder = undefined;
  }

  return {
    open,
    files,
    flush,
    start(keyed: KeyedPartition): OpenPartition {
      const buffer = holder
        ? Buffer.allocUnsafeSlow(bufferBytes(open.size))
        : largeBuffers.take(rowGroupBytes + SPARE_BYTES);
      const spool = new Spool(join(scratch, `${randomUUID()}.rows`), buffer);
      const each = { ...keyed, spool, fullSize: rowGroupBytes, file: undefined, lastUsed: 0 };
      holder ??= each;
      open.set(keyed.key, each);
      return each;
    },
    close,
    closeStalest: (): Promise<void> => close(minBy(open.values(), ({ lastUsed }) => lastUsed)!),
    heldBytes: (): number => sum(Array.from(open.values(), ({ spool, file }) => spool.size + (file?.size ?? 0))),
  };
}

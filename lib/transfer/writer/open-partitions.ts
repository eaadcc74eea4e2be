// The partitions that one writer has open. Each has a spool, and a file that grows whenever the spool is full.
import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { minBy, sum } from '../../base/collections.js';
import { onThread } from '../../base/threads.js';
import type { DataFile } from '../../iceberg/format/manifest.js';
import { RollingFile, type EncodedGroup } from '../../iceberg/write/parquet/rolling-file.js';
import type { FilePlacement, FileStore } from '../../iceberg/write/sink.js';
import { outletOf } from '../../iceberg/write/outlet.js';
import type { ChangedValues } from '../types/unfit.js';
import type { WireColumn } from '../types/wire.js';
import type { KeyedPartition } from './partitioner.js';
import type { encodeTuples } from './row-group.js';
import { Spool, groupBuffers } from './spool.js';

export interface OpenPartition extends KeyedPartition {
  readonly spool: Spool;
  readonly file: RollingFile;
  /** The number of the writer's last run of rows that went here. */
  lastUsed: number;
}

/** Room for the row that fills a row group. */
const SPARE_BYTES = 65_536;
const bufferBytes = (openPartitions: number): number => (openPartitions < 32 ? 65_536 : 8192);

const encodeOnThread = onThread<typeof encodeTuples>(
  import.meta.resolve('#built/transfer/writer/row-group'),
  'encodeTuples',
);

export function openPartitions(
  store: FileStore,
  columns: readonly WireColumn[],
  destination: Omit<FilePlacement, 'partition'>,
  onChanges?: (changes: readonly ChangedValues[]) => void,
) {
  const { scratch } = store;
  const outlet = outletOf(
    store,
    columns.map(({ field }) => field),
    destination.content,
  );
  const { compression, rowGroupBytes } = outlet.shape.settings;
  const open = new Map<string, OpenPartition>();
  const files: DataFile[] = [];
  // One partition at a time has a buffer for a whole row group.
  let holder: OpenPartition | undefined;

  async function encode(spool: Spool): Promise<EncodedGroup> {
    const { rows } = spool;
    const tuples = spool.take();
    const { result, lent } = await encodeOnThread({ tuples, rows, columns, compression }, [
      tuples.buffer as ArrayBuffer,
    ]);
    onChanges?.(result.changes);
    return { ...result, release: () => groupBuffers.giveBack(Buffer.from(lent[0]!)) };
  }

  const flush = ({ file, spool }: OpenPartition): Promise<void> => file.add(spool.size, () => encode(spool));

  async function close(each: OpenPartition): Promise<void> {
    if (each.spool.rows > 0) await flush(each);
    await each.file.finish();
    open.delete(each.key);
    if (each === holder) holder = undefined;
  }

  return {
    open,
    files,
    flush,
    start(keyed: KeyedPartition): OpenPartition {
      const path = join(scratch, `${randomUUID()}.rows`);
      const spool = new Spool(path, rowGroupBytes + SPARE_BYTES, holder && bufferBytes(open.size));
      const file = new RollingFile(scratch, outlet.shape, async (local) => {
        files.push(...(await outlet.deliver(local, { ...destination, partition: keyed.partition })));
      });
      const each = { ...keyed, spool, file, lastUsed: 0 };
      holder ??= each;
      open.set(keyed.key, each);
      return each;
    },
    close,
    closeStalest: (): Promise<void> => close(minBy(open.values(), ({ lastUsed }) => lastUsed)!),
    heldBytes: (): number => sum(Array.from(open.values(), ({ spool, file }) => spool.size + file.size)),
    abandon: (): Promise<unknown> => Promise.all(Array.from(open.values(), ({ file }) => file.abandon())),
  };
}

// From a stream of rows to data files.
import { viewOf } from '../../base/bytes.js';
import { Refusal } from '../../base/errors.js';
import type { DataFile } from '../../iceberg/format/manifest.js';
import { partitionPath, type TypedSpec } from '../../iceberg/format/partition.js';
import type { FilePlacement, FileStore } from '../../iceberg/write/sink.js';
import type { TextRow } from '../../postgres/copy-text.js';
import { tuplesOfText, type Tuples } from '../../postgres/tuples.js';
import type { ChangedValues } from '../types/unfit.js';
import type { WireColumn } from '../types/wire.js';
import { openPartitions, type OpenPartition } from './open-partitions.js';
import { partitioner, type KeyedPartition } from './partitioner.js';

export type WriterStrategy = 'fanout' | 'clustered';

export interface RowOptions extends Partial<Pick<FilePlacement, 'content' | 'equalityIds'>> {
  /** One for each value of a row. */
  readonly columns: readonly WireColumn[];
  readonly spec: TypedSpec;
  /** `clustered` keeps one partition open, and needs each partition's rows together. Default: `fanout`. */
  readonly strategy?: WriterStrategy;
  /** Past either limit, fanout closes the partition that has waited longest for a row. */
  readonly maxOpenPartitions?: number;
  readonly maxSpoolBytes?: number;
  readonly signal?: AbortSignal;
  /** Hears of the values that were changed to fit, a row group at a time. */
  readonly onChanges?: (changes: readonly ChangedValues[]) => void;
}

type Batches<Batch> = AsyncIterable<Batch> | Iterable<Batch>;

const MAX_OPEN_PARTITIONS = 4096;
const MAX_SPOOL_BYTES = 2 ** 32;
/** Beyond this, a fanout writer may have to close partitions early, unless each one's rows come together. */
export const UNSORTED_BYTES = MAX_SPOOL_BYTES / 4;

/** Writes batches of tuples, whose values are as `options.columns` say. It has done with a batch when it asks for the next. */
export async function writeTuples(
  store: FileStore,
  batches: Batches<Tuples>,
  options: RowOptions,
): Promise<DataFile[]> {
  const { columns, spec, strategy, signal, content = 'data', equalityIds } = options;
  const { maxOpenPartitions = MAX_OPEN_PARTITIONS, maxSpoolBytes = MAX_SPOOL_BYTES } = options;
  const partitionOf = partitioner(spec, columns);
  const partitions = openPartitions(store, columns, { spec, content, equalityIds }, options.onChanges);
  const { open } = partitions;
  const finished = new Set<string>();
  let runs = 0;
  let lastKey = '';

  async function start(keyed: KeyedPartition): Promise<void> {
    if (strategy === 'clustered' && keyed.key !== lastKey) {
      if (finished.has(keyed.key)) {
        throw new Refusal(
          `The clustered writer met partition ${partitionPath(spec, keyed.partition)} again after closing it: the rows are ` +
            'not grouped by partition. Use --dist-by auto, or --writer fanout.',
        );
      }
      lastKey = keyed.key;
      finished.add(lastKey);
    }
    if (open.size >= (strategy === 'clustered' ? 1 : maxOpenPartitions)) await partitions.closeStalest();
    partitions.start(keyed);
  }

  /** Spools the tuples from `at`, up to one whose partition is not open, or one that fills its spool. */
  function spoolFrom(bytes: Buffer, at: number): { at: number; unopened?: KeyedPartition; full?: OpenPartition } {
    const view = viewOf(bytes);
    for (let next = partitionOf(bytes, view, at); at < bytes.length;) {
      const keyed = next;
      const each = open.get(keyed.key);
      if (!each) return { at, unopened: keyed };
      const first = at;
      const limit = at + each.file.groupBytes - each.spool.size;
      let rows = 0;
      do {
        at += 1 + view.getInt32(at + 1);
        rows++;
        if (at >= bytes.length || at >= limit) break;
        next = partitionOf(bytes, view, at);
      } while (next === keyed);
      each.spool.append(bytes, view, first, at, rows);
      each.lastUsed = ++runs;
      if (at >= limit) return { at, full: each };
    }
    return { at };
  }

  async function take(bytes: Buffer): Promise<void> {
    for (let done = 0; done < bytes.length;) {
      signal?.throwIfAborted();
      const { at, unopened, full } = spoolFrom(bytes, done);
      if (unopened) await start(unopened);
      if (full) await partitions.flush(full);
      done = at;
    }
    while (partitions.heldBytes() > maxSpoolBytes) await partitions.closeStalest();
  }

  try {
    for await (const { bytes } of batches) await take(bytes);
    for (const each of open.values()) {
      signal?.throwIfAborted();
      await partitions.close(each);
    }
    return partitions.files;
  } finally {
    await partitions.abandon();
  }
}

/** Writes batches of rows, whose values are the server's text with ISO dates and hexadecimal bytes. */
export function writeRows(
  store: FileStore,
  batches: Batches<readonly TextRow[]>,
  options: RowOptions,
): Promise<DataFile[]> {
  const { length } = options.columns;
  async function* tuples(): AsyncGenerator<Tuples> {
    for await (const rows of batches) {
      const odd = rows.find((row) => row.length !== length);
      if (odd) throw new Refusal(`A row has ${odd.length} values for ${length} columns.`);
      yield tuplesOfText(rows);
    }
  }
  return writeTuples(store, tuples(), options);
}

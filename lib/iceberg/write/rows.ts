// From a stream of rows to data files: one spool for each partition, made a Parquet file when it is big enough.
import { rm } from 'node:fs/promises';
import { Refusal } from '../../errors.js';
import type { TextRow } from '../../greengage/export/copy-text.js';
import { minBy, sum } from '../../topology/collections.js';
import type { DataFile } from '../format/manifest.js';
import { partitionKey, partitionPath, type Partition, type TypedSpec } from '../format/partition.js';
import { transformer } from '../format/transforms.js';
import { cellMaker, valueOfCell, type InputColumn } from './cells.js';
import { withParquet, type Rows } from './parquet.js';
import type { Destination, FileSink } from './sink.js';
import { append, bytesInFlight, flush, lineMaker, newSpool, selectSpool, type Spool } from './spool.js';

export type Strategy = 'fanout' | 'clustered';

export interface RowOptions extends Partial<Pick<Destination, 'content' | 'equalityIds'>> {
  /** One for each value of a row. */
  readonly columns: readonly InputColumn[];
  readonly spec: TypedSpec;
  /** `clustered` keeps one partition open, and needs each partition's rows together. Default: `fanout`. */
  readonly strategy?: Strategy;
  /** Past either limit, fanout closes the partition that has waited longest for a row. */
  readonly maxOpenPartitions?: number;
  readonly maxSpoolBytes?: number;
  readonly signal?: AbortSignal;
}

const MB = 2 ** 20;
export const MAX_OPEN_PARTITIONS = 4096;
export const MAX_SPOOL_BYTES = 4096 * MB;
const bufferBytes = (openPartitions: number): number => (openPartitions < 32 ? 65_536 : 8192);
const SAMPLE_BYTES = 8 * MB;
/** DuckDB keeps what it has read until it reaches its limit, so the limit is what it uses. */
const DUCK_BYTES = 80 * MB;
const DUCK_BYTES_PER_COLUMN = MB / 2;

type Cells = readonly (string | null)[];

function partitioner({ spec, columns }: RowOptions): (cells: Cells) => Partition {
  const parts = spec.fields.map(({ name, transform, sourceType, 'source-id': id }) => {
    if (transform === 'void') return () => null;
    const at = columns.findIndex(({ field }) => field.id === id);
    if (at < 0) throw new Refusal(`The partition field ${name} has no column of its own. Change the partition spec.`);
    const apply = transformer(transform, sourceType);
    return (cells: Cells) => (cells[at] === null ? null : apply(valueOfCell(sourceType, cells[at]!)));
  });
  return (cells) => parts.map((part) => part(cells));
}

/** The open partitions of one writer. */
function openSpools(sink: FileSink, options: RowOptions) {
  const { spec, content = 'data', equalityIds } = options;
  const fields = options.columns.map(({ field }) => field);
  const { duck, settings } = sink;
  const sampleSize = Math.min(SAMPLE_BYTES, settings.targetFileBytes);
  const open = new Map<string, Spool>();
  const files: DataFile[] = [];
  /** Bytes of Parquet for each unit of a spool's size. */
  let ratio: number | undefined;

  function rowsOf(spool: Spool): Rows {
    options.signal?.throwIfAborted();
    flush(spool);
    const memoryBytes = DUCK_BYTES + DUCK_BYTES_PER_COLUMN * fields.length + 2 * bytesInFlight(spool);
    return { fields, select: selectSpool(spool, fields), count: spool.rows, memoryBytes };
  }

  return {
    open,
    files,
    fullSize: (): number => (ratio === undefined ? sampleSize : settings.targetFileBytes / ratio),
    /** How well rows compress is known only by trying, so the first spool to grow is encoded once for nothing. */
    async sample(spool: Spool): Promise<void> {
      ratio ??= await withParquet(
        duck,
        rowsOf(spool),
        settings,
        (trial) => sum(trial.map(({ metrics }) => metrics.sizeInBytes)) / spool.size,
      );
    },
    async close(key: string): Promise<void> {
      const spool = open.get(key)!;
      const written = await sink.write(rowsOf(spool), { spec, partition: spool.partition, content, equalityIds });
      if (spool.size >= sampleSize) ratio = sum(written.map((file) => file.sizeInBytes)) / spool.size;
      files.push(...written);
      open.delete(key);
      await rm(spool.path);
    },
  };
}

/** Writes batches of rows, whose values are the server's text with ISO dates and hexadecimal bytes. */
export async function writeRows(
  sink: FileSink,
  batches: AsyncIterable<readonly TextRow[]> | Iterable<readonly TextRow[]>,
  options: RowOptions,
): Promise<DataFile[]> {
  const { columns, spec, strategy, maxOpenPartitions = MAX_OPEN_PARTITIONS, maxSpoolBytes = MAX_SPOOL_BYTES } = options;
  const toCells = columns.map(cellMaker);
  const [toLine, partitionOf] = [lineMaker(columns.map(({ field }) => field)), partitioner(options)];
  const spools = openSpools(sink, options);
  const { open } = spools;
  const finished = new Set<string>();
  let [rowNumber, fullSize, lastKey] = [0, spools.fullSize(), ''];
  const closeStalest = (): Promise<void> => spools.close(minBy(open, ([, spool]) => spool.lastUsed)![0]);

  async function start(key: string, partition: Partition): Promise<Spool> {
    if (strategy === 'clustered' && key !== lastKey) {
      if (finished.has(key)) {
        throw new Refusal(
          `The clustered writer met partition ${partitionPath(spec, partition)} again after closing it: the rows are ` +
            'not grouped by partition. Use --dist-by auto, or --writer fanout.',
        );
      }
      finished.add(key);
    }
    if (open.size >= (strategy === 'clustered' ? 1 : maxOpenPartitions)) await closeStalest();
    const spool = newSpool(sink.duck.scratch, partition, bufferBytes(open.size));
    open.set(key, spool);
    return spool;
  }

  for await (const batch of batches) {
    options.signal?.throwIfAborted();
    for (const row of batch) {
      if (row.length !== columns.length)
        throw new Refusal(`A row has ${row.length} values for ${columns.length} columns.`);
      const cells = row.map((text, at) => toCells[at]!(text));
      const partition = partitionOf(cells);
      const key = partitionKey(0, partition);
      const spool = open.get(key) ?? (await start(key, partition));
      append(spool, toLine(cells));
      [spool.lastUsed, lastKey] = [++rowNumber, key];
      if (spool.size >= fullSize) {
        await spools.sample(spool);
        if (spool.size >= spools.fullSize()) await spools.close(key);
        fullSize = spools.fullSize();
      }
    }
    while (sum(Array.from(open.values(), ({ size }) => size)) > maxSpoolBytes) await closeStalest();
  }
  for (const key of [...open.keys()]) await spools.close(key);
  return spools.files;
}

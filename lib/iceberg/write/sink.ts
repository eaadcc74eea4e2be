import pMap from 'p-map';
import type { Duck } from '../duckdb/duckdb.js';
import { pad } from '../format/calendar.js';
import type { DataFile } from '../format/manifest.js';
import { dataFolder } from '../format/metadata.js';
import { partitionPath, type Partition, type TypedSpec } from '../format/partition.js';
import { joinLocation } from '../storage/storage.js';
import type { Table } from '../table/table.js';
import type { LocalFile } from './metrics.js';
import { withParquet, type QueryRows } from './query-files.js';
import { writeSettings, type WriteSettings } from './settings.js';
import type { WriteAttempt } from './staged-files.js';

export interface FilePlacement extends Pick<DataFile, 'content' | 'equalityIds' | 'referencedDataFile'> {
  readonly spec: TypedSpec;
  readonly partition: Partition;
}

/** Puts one attempt's Parquet files into a table's data folder. No reader sees them before a commit. */
export interface FileStore {
  /** A local folder to make them in. */
  readonly scratch: string;
  readonly settings: WriteSettings;
  store(file: LocalFile, destination: FilePlacement): Promise<DataFile>;
}

/** A store that also takes the rows of a query. */
export interface FileSink extends FileStore {
  readonly duck: Duck;
  write(rows: QueryRows, destination: FilePlacement): Promise<DataFile[]>;
}

export interface SinkOptions {
  /** The first number in each file's name: the segment, as in the names that PXF gives. */
  readonly task: number;
  readonly signal?: AbortSignal;
}

/** A file system takes 255 bytes for a name, and S3 1,024 for a whole key. */
function foldersOf(spec: TypedSpec, partition: Partition): string[] {
  if (spec.fields.length === 0) return [];
  const longest = Math.min(200, Math.floor(600 / spec.fields.length));
  return partitionPath(spec, partition)
    .split('/')
    .map((folder) => folder.slice(0, longest).replace(/%.?$/, ''));
}

export function fileStore(
  table: Table,
  attempt: WriteAttempt,
  scratch: string,
  { task, signal }: SinkOptions,
): FileStore {
  let count = 0;
  return {
    scratch,
    settings: writeSettings(table.metadata),
    async store(file, { spec, ...description }) {
      signal?.throwIfAborted();
      const kind = description.content === 'data' ? '' : '-deletes';
      const name = `${pad(task, 5)}-${attempt.token}-${pad(++count, 5)}${kind}.parquet`;
      const path = joinLocation(dataFolder(table.metadata), ...foldersOf(spec, description.partition), name);
      await attempt.announce(path);
      await table.storage.upload(path, file.path, signal);
      return { ...description, ...file.metrics, path, format: 'PARQUET', specId: spec['spec-id'] };
    },
  };
}

export const sinkOver = (store: FileStore, duck: Duck): FileSink => ({
  ...store,
  duck,
  write: (rows, destination) =>
    withParquet(duck, rows, store.settings, (files) =>
      pMap(files, (file) => store.store(file, destination), { concurrency: 1 }),
    ),
});

export const fileSink = (table: Table, attempt: WriteAttempt, duck: Duck, options: SinkOptions): FileSink =>
  sinkOver(fileStore(table, attempt, duck.scratch, options), duck);

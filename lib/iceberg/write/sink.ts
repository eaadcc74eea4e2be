import type { Attempt } from '../commit/staged-files.js';
import type { Duck } from '../duckdb.js';
import { pad } from '../format/calendar.js';
import type { DataFile } from '../format/manifest.js';
import { dataFolder } from '../format/metadata.js';
import { partitionPath, type Partition, type TypedSpec } from '../format/partition.js';
import { joinLocation } from '../storage/storage.js';
import type { Table } from '../table.js';
import { withParquet, type Rows } from './parquet.js';
import { writeSettings, type WriteSettings } from './settings.js';

export interface Destination extends Pick<DataFile, 'content' | 'equalityIds' | 'referencedDataFile'> {
  readonly spec: TypedSpec;
  readonly partition: Partition;
}

/** Puts one attempt's Parquet files into a table's data folder. No reader sees them before a commit. */
export interface FileSink {
  readonly duck: Duck;
  readonly settings: WriteSettings;
  write(rows: Rows, destination: Destination): Promise<DataFile[]>;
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

export function fileSink(table: Table, attempt: Attempt, duck: Duck, { task, signal }: SinkOptions): FileSink {
  const settings = writeSettings(table.metadata);
  let count = 0;
  return {
    duck,
    settings,
    write: (rows, { spec, ...description }) =>
      withParquet(duck, rows, settings, async (files) => {
        const stored = [];
        for (const file of files) {
          signal?.throwIfAborted();
          const kind = description.content === 'data' ? '' : '-deletes';
          const name = `${pad(task, 5)}-${attempt.token}-${pad(++count, 5)}${kind}.parquet`;
          const path = joinLocation(dataFolder(table.metadata), ...foldersOf(spec, description.partition), name);
          await attempt.announce(path);
          await table.storage.upload(path, file.path, signal);
          stored.push({ ...description, ...file.metrics, path, format: 'PARQUET', specId: spec['spec-id'] });
        }
        return stored;
      }),
  };
}

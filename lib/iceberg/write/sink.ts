import { pad } from '../format/calendar.js';
import type { DataFile } from '../format/manifest.js';
import type { Partition, TypedSpec } from '../format/partition.js';
import type { Table } from '../table/table.js';
import { newFileLocation } from './locations.js';
import type { LocalFile } from './metrics.js';
import { writeSettings, type WriteSettings } from './settings.js';
import type { WriteAttempt } from './staged-files.js';

export interface FilePlacement extends Pick<
  DataFile,
  'content' | 'equalityIds' | 'referencedDataFile' | 'sortOrderId'
> {
  readonly spec: TypedSpec;
  readonly partition: Partition;
}

/** Puts one attempt's Parquet files into a table's data folder. No reader sees them before a commit. */
export interface FileStore {
  /** A local folder to make them in. */
  readonly scratch: string;
  readonly settings: WriteSettings;
  readonly signal?: AbortSignal;
  store(file: LocalFile, destination: FilePlacement): Promise<DataFile>;
}

export interface SinkOptions {
  /** The first number in each file's name: the segment, as in the names that PXF gives. */
  readonly task: number;
  readonly signal?: AbortSignal;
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
    signal,
    settings: writeSettings(table.metadata),
    async store(file, { spec, ...description }) {
      signal?.throwIfAborted();
      const kind = description.content === 'data' ? '' : '-deletes';
      const name = `${pad(task, 5)}-${attempt.token}-${pad(++count, 5)}${kind}.parquet`;
      const path = newFileLocation(table.metadata, spec, description.partition, name);
      await attempt.announce(path);
      await table.storage.upload(path, file.path, signal);
      return { ...description, ...file.metrics, path, format: 'PARQUET', specId: spec['spec-id'] };
    },
  };
}

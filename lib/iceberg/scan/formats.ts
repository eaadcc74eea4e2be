import { Refusal } from '../../base/errors.js';
import type { DataFile } from '../format/manifest.js';
import { isDeletionVector } from './delete-index.js';
import type { FileFormat } from './file-format.js';
import { openParquet } from './parquet.js';
import type { FileTask } from './plan.js';

const FORMATS = new Map<string, FileFormat>([
  ['PARQUET', openParquet],
  // These load DuckDB's native code, which planning does not need.
  ['AVRO', async (...args) => (await import('./avro.js')).openAvroFile(...args)],
  ['ORC', async (...args) => (await import('./orc.js')).openOrcFile(...args)],
]);

export function formatOf({ path, format, keyMetadata }: DataFile): FileFormat {
  const open = FORMATS.get(format);
  if (keyMetadata?.length) throw new Refusal(`${path} is encrypted, which is not supported.`);
  if (!open) throw new Refusal(`${path} is in ${format} format, which is not supported. Rewrite the table as Parquet.`);
  return open;
}

/** Refuses before the first row is read, rather than halfway. */
export function checkReadable(tasks: readonly FileTask[]): void {
  for (const { file, deletes } of tasks) {
    formatOf(file);
    for (const each of deletes) if (!isDeletionVector(each)) formatOf(each);
  }
}

// The result of a query in DuckDB as Parquet files, for a merge that rewrites a file or lists positions in it.
import { mkdtemp, readdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { sum } from '../../base/collections.js';
import { messageOf } from '../../base/errors.js';
import { duckName, duckString, type Duck } from '../duckdb/duckdb.js';
import { allFields } from '../format/schema.js';
import { childrenOf, isPrimitive, kindOf, type Field } from '../format/types.js';
import { measureFile, type LocalFile } from './metrics.js';
import { withStoredNames } from './parquet/schema.js';
import type { WriteSettings } from './settings.js';

/** A query in DuckDB with one column for each field, in order, and how many rows it must give. */
export interface QueryRows {
  readonly fields: readonly Field[];
  readonly select: string;
  readonly count: number;
}

/** How far past the target size a file may grow before the rest goes into another. */
const OVERSHOOT = 1.25;
const USUAL_MEMORY = 2 ** 28;
const MOST_MEMORY = 2 ** 32;
const LARGEST_DICTIONARY = 65_536;

function fieldIds(fields: readonly Field[]): string {
  const idsOf = ({ id, type }: Field): string =>
    isPrimitive(type) ? String(id) : `{__duckdb_field_id: ${id}, ${fieldIds(childrenOf(type))}}`;
  return fields.map((field) => `${duckString(field.name)}: ${idsOf(field)}`).join(', ');
}

const hasFixed = (fields: readonly Field[]): boolean =>
  allFields({ type: 'struct', fields }).some(({ type }) => isPrimitive(type) && kindOf(type) === 'fixed');

async function copyTo(
  duck: Duck,
  folder: string,
  rows: QueryRows,
  settings: WriteSettings,
  memoryBytes = USUAL_MEMORY,
): Promise<void> {
  const { codec, level, rowGroupBytes, targetFileBytes } = settings;
  const { fields, select, count } = rows;
  try {
    // Row groups can be limited by size only with the order off. With one thread it is kept all the same.
    await duck.connection.run(
      `SET memory_limit = '${memoryBytes}B'; SET preserve_insertion_order = false;
       COPY (SELECT * FROM (${select}) named (${fields.map(({ name }) => duckName(name)).join(', ')}))
         TO ${duckString(folder)} (FORMAT parquet, FIELD_IDS {${fieldIds(fields)}}, OVERWRITE,
            COMPRESSION ${codec}${level ? `, COMPRESSION_LEVEL ${level}` : ''}, WRITE_BLOOM_FILTER false,
            ROW_GROUP_SIZE 1048576, ROW_GROUP_SIZE_BYTES '${rowGroupBytes}B',
            DICTIONARY_SIZE_LIMIT ${Math.min(Math.ceil(count / 4), LARGEST_DICTIONARY)},
            FILE_SIZE_BYTES ${Math.ceil(targetFileBytes * OVERSHOOT)})`,
    );
  } catch (error) {
    // DuckDB works on 2,048 rows at a time, however large they are.
    if (!/^Out of Memory|Failed to change memory limit/.test(messageOf(error)) || memoryBytes >= MOST_MEMORY)
      throw error;
    await copyTo(duck, folder, rows, settings, Math.min(3 * memoryBytes, MOST_MEMORY));
  }
}

/** Writes rows as Parquet in the scratch folder, and keeps the files for as long as `use` runs. */
export async function withParquet<Result>(
  duck: Duck,
  rows: QueryRows,
  settings: WriteSettings,
  use: (files: readonly LocalFile[]) => Promise<Result> | Result,
): Promise<Result> {
  const { codec } = settings;
  const fields = withStoredNames(rows.fields);
  const folder = await mkdtemp(join(duck.scratch, 'parquet-'));
  try {
    await copyTo(duck, folder, { ...rows, fields }, settings);
    const files = [];
    for (const name of (await readdir(folder)).sort((a, b) => a.length - b.length || a.localeCompare(b))) {
      let path = join(folder, name);
      if (hasFixed(fields))
        path = await (await import('./fixed-length.js')).withFixedLengths(duck, path, fields, codec);
      const metrics = await measureFile(duck, path, fields, settings);
      if (metrics.recordCount > 0) files.push({ path, metrics });
    }
    const written = sum(files.map(({ metrics }) => metrics.recordCount));
    if (written !== rows.count) throw new Error(`${rows.count} rows went into Parquet, but ${written} came out.`);
    return await use(files);
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}

import { stat } from 'node:fs/promises';
import { duckName, duckString, type Duck } from '../duckdb.js';
import type { DataFile } from '../format/manifest.js';
import { allFields } from '../format/schema.js';
import { isFloating, isPrimitive, type Field, type PrimitiveType } from '../format/types.js';
import { lowerBound, upperBound } from './bounds.js';
import { textSql, valueOfText } from './cell-sql.js';
import type { WriteSettings } from './settings.js';

export type Metrics = Omit<DataFile, 'content' | 'path' | 'format' | 'specId' | 'partition'>;

async function readLayout({ connection }: Duck, path: string, fields: readonly Field[]) {
  const chunks = await connection.runAndReadAll(
    `SELECT column_id::INTEGER, total_compressed_size::DOUBLE,
            coalesce(nullif(dictionary_page_offset, 0), data_page_offset)::DOUBLE
       FROM parquet_metadata(${duckString(path)}) ORDER BY row_group_id, column_id`,
  );
  const leaves = allFields({ type: 'struct', fields }).filter(({ type }) => isPrimitive(type));
  const [columnSizes, splitOffsets] = [new Map<number, number>(), [] as number[]];
  for (const [column, size, offset] of chunks.getRows() as [number, number, number][]) {
    const { id } = leaves[column]!;
    columnSizes.set(id, (columnSizes.get(id) ?? 0) + size);
    if (column === 0) splitOffsets.push(offset);
  }
  return { columnSizes, splitOffsets };
}

/** Measures a finished file with a query, which reads the columns whose statistics are missing or inexact. */
export async function measureFile(
  duck: Duck,
  path: string,
  fields: readonly Field[],
  settings: Pick<WriteSettings, 'metricsOf'>,
): Promise<Metrics> {
  const measured = fields.filter((field) => isPrimitive(field.type) && settings.metricsOf(field).counts);
  const aggregates = measured.flatMap(({ name, type }) => {
    const column = duckName(name);
    const ordered = isFloating(type) ? `CASE WHEN NOT isnan(${column}) THEN ${column} END` : column;
    const extremes = ['min', 'max'].map((extreme) => textSql(type, `${extreme}(${ordered})`));
    return [`count(${column})`, `count(${ordered})`, ...extremes];
  });
  const result = await duck.connection.runAndReadAll(
    `SELECT ${['count(*)', ...aggregates].join(', ')} FROM read_parquet(${duckString(path)}, hive_partitioning = false)`,
  );
  const [total, ...values] = result.getRows()[0]!;
  const recordCount = Number(total);
  const [valueCounts, nullCounts, nanCounts] = [0, 0, 0].map(() => new Map<number, number>());
  const [lowerBounds, upperBounds] = [new Map<number, Buffer>(), new Map<number, Buffer>()];
  for (const [at, field] of measured.entries()) {
    const [present, ordered, least, greatest] = values.slice(4 * at, 4 * at + 4);
    const [{ id }, type, { bounds }] = [field, field.type as PrimitiveType, settings.metricsOf(field)];
    valueCounts!.set(id, recordCount);
    nullCounts!.set(id, recordCount - Number(present));
    if (isFloating(type)) nanCounts!.set(id, Number(present) - Number(ordered));
    if (bounds === 0 || least === null) continue;
    lowerBounds.set(id, lowerBound(type, valueOfText(type, least as string), bounds));
    const upper = upperBound(type, valueOfText(type, greatest as string), bounds);
    if (upper) upperBounds.set(id, upper);
  }
  const counts = { recordCount, valueCounts, nullCounts, nanCounts, lowerBounds, upperBounds };
  return { ...counts, ...(await readLayout(duck, path, fields)), sizeInBytes: (await stat(path)).size };
}

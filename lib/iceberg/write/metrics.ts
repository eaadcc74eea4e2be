import { stat } from 'node:fs/promises';
import { duckName, duckString, type Duck } from '../duckdb/duckdb.js';
import type { DataFile } from '../format/manifest.js';
import { allFields } from '../format/schema.js';
import { isFloating, isPrimitive, type Field, type PrimitiveType } from '../format/types.js';
import { uuidBounds } from '../format/uuid-bounds.js';
import type { Value } from '../format/values.js';
import { lowerBound, upperBound } from './bounds.js';
import { cellTextSql, valueOfText } from './cell-sql.js';
import type { WriteSettings } from './settings.js';

export type Metrics = Omit<DataFile, 'content' | 'path' | 'format' | 'specId' | 'partition'>;

export interface LocalFile {
  readonly path: string;
  readonly metrics: Metrics;
}

/** The least and the greatest value leave out NaN. */
export interface ColumnFacts {
  readonly field: Field;
  readonly nulls: number;
  readonly nans: number;
  readonly least?: Value;
  readonly greatest?: Value;
}

/** As much of a file's counts and bounds as the table wants kept. */
export function metricsOf(
  recordCount: number,
  columns: readonly ColumnFacts[],
  settings: Pick<WriteSettings, 'metricsOf'>,
) {
  const [valueCounts, nullCounts, nanCounts] = [0, 0, 0].map(() => new Map<number, number>());
  const lowerBounds = new Map<number, Buffer>();
  const upperBounds = new Map<number, Buffer>();
  for (const { field, nulls, nans, least, greatest } of columns) {
    const { id } = field;
    const type = field.type as PrimitiveType;
    const { counts, bounds } = settings.metricsOf(field);
    if (!counts) continue;
    valueCounts!.set(id, recordCount);
    nullCounts!.set(id, nulls);
    if (isFloating(type)) nanCounts!.set(id, nans);
    if (bounds === 0 || least === undefined || greatest === undefined) continue;
    const { lower, upper } =
      type === 'uuid'
        ? { ...uuidBounds(least as string, greatest as string) }
        : { lower: lowerBound(type, least, bounds), upper: upperBound(type, greatest, bounds) };
    if (lower) lowerBounds.set(id, lower);
    if (upper) upperBounds.set(id, upper);
  }
  return { recordCount, valueCounts, nullCounts, nanCounts, lowerBounds, upperBounds };
}

async function readLayout({ connection }: Duck, path: string, fields: readonly Field[]) {
  const chunks = await connection.runAndReadAll(
    `SELECT column_id::INTEGER, total_compressed_size::DOUBLE,
            coalesce(nullif(dictionary_page_offset, 0), data_page_offset)::DOUBLE
       FROM parquet_metadata(${duckString(path)}) ORDER BY row_group_id, column_id`,
  );
  const leaves = allFields({ type: 'struct', fields }).filter(({ type }) => isPrimitive(type));
  const columnSizes = new Map<number, number>();
  const splitOffsets: number[] = [];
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
    const extremes = ['min', 'max'].map((extreme) => cellTextSql(type, `${extreme}(${ordered})`));
    return [`count(${column})`, `count(${ordered})`, ...extremes];
  });
  const result = await duck.connection.runAndReadAll(
    `SELECT ${['count(*)', ...aggregates].join(', ')} FROM read_parquet(${duckString(path)}, hive_partitioning = false)`,
  );
  const [total, ...values] = result.getRows()[0]!;
  const columns = measured.map((field, at) => {
    const [present, ordered, ...extremes] = values.slice(4 * at, 4 * at + 4);
    const [least, greatest] = extremes.map((text) =>
      text === null ? undefined : valueOfText(field.type as PrimitiveType, text as string),
    );
    return { field, nulls: Number(total) - Number(present), nans: Number(present) - Number(ordered), least, greatest };
  });
  const counts = metricsOf(Number(total), columns, settings);
  return { ...counts, ...(await readLayout(duck, path, fields)), sizeInBytes: (await stat(path)).size };
}

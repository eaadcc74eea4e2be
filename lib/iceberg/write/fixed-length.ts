// DuckDB writes all bytes as BYTE_ARRAY, which other readers reject for fixed[N]. Such files are encoded a second time.
import { ParquetWriter, fileWriter } from 'hyparquet-writer';
import { compressSync } from '../../base/compression.js';
import { duckName, duckString, type Duck } from '../duckdb/duckdb.js';
import { isPrimitive, type Field, type ListType, type Type } from '../format/types.js';
import { cellTextSql, valueOfText } from './cell-sql.js';
import { schemaOf } from './parquet/schema.js';

const CELLS_PER_GROUP = 400_000;
const KEPT_CODECS = new Map<string, 'SNAPPY' | 'UNCOMPRESSED'>([
  ['snappy', 'SNAPPY'],
  ['uncompressed', 'UNCOMPRESSED'],
]);

function valueOf(type: Type, cell: unknown): unknown {
  if (cell === null) return null;
  if (isPrimitive(type)) return valueOfText(type, cell as string);
  return (cell as unknown[]).map((item) => valueOf((type as ListType).element, item));
}

/** Copies a file beside itself, and returns the copy's path. Gzip stands in for zstd, as this writer cannot wait. */
export async function withFixedLengths(
  duck: Duck,
  path: string,
  fields: readonly Field[],
  codec: string,
): Promise<string> {
  const copy = `${path}.fixed`;
  const writer = new ParquetWriter({
    writer: fileWriter(copy),
    schema: schemaOf(fields),
    codec: KEPT_CODECS.get(codec) ?? 'GZIP',
    compressors: { GZIP: compressSync.gzip },
    statistics: false,
  });
  const cells = fields.map(({ name, type }) => cellTextSql(type, duckName(name)));
  const result = await duck.connection.stream(
    `SELECT ${cells.join(', ')} FROM read_parquet(${duckString(path)}, hive_partitioning = false)`,
  );
  let group: unknown[][] = [];
  const flush = async (): Promise<void> => {
    const columnData = fields.map(({ name, type }, at) => ({
      name,
      encoding: 'PLAIN' as const,
      data: group.map((row) => valueOf(type, row[at])),
    }));
    if (group.length > 0) await writer.write({ columnData, rowGroupSize: group.length });
    group = [];
  };
  for await (const rows of result.yieldRowsJs()) {
    group.push(...rows);
    if (group.length * fields.length >= CELLS_PER_GROUP) await flush();
  }
  await flush();
  await writer.finish();
  return copy;
}

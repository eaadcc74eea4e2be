// DuckDB writes all bytes as BYTE_ARRAY, which other readers reject for fixed[N]. Such files are encoded a second time.
import { gzipSync } from 'node:zlib';
import { ParquetWriter, fileWriter } from 'hyparquet-writer';
import { duckName, duckString, type Duck } from '../duckdb/duckdb.js';
import { isPrimitive, type Field, type ListType, type Type } from '../format/types.js';
import { textSql, valueOfText } from './cell-sql.js';
import { schemaOf } from './parquet/schema.js';

const CELLS_PER_GROUP = 400_000;

function valueOf(type: Type, cell: unknown): unknown {
  if (cell === null) return null;
  if (isPrimitive(type)) return valueOfText(type, cell as string);
  return (cell as unknown[]).map((item) => valueOf((type as ListType).element, item));
}

/** Copies a file beside itself, and returns the copy's path. Node has no zstd, so gzip stands in for it. */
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
    codec: codec === 'snappy' ? 'SNAPPY' : codec === 'uncompressed' ? 'UNCOMPRESSED' : 'GZIP',
    compressors: { GZIP: (bytes) => gzipSync(bytes) },
    statistics: false,
  });
  const cells = fields.map(({ name, type }) => textSql(type, duckName(name)));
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

// DuckDB writes all bytes as BYTE_ARRAY, which other readers reject for fixed[N]. Such files are encoded a second time.
import { gzipSync } from 'node:zlib';
import { ParquetWriter, fileWriter } from 'hyparquet-writer';
import { duckName, duckString, type Duck } from '../duckdb.js';
import { decimalSize } from '../format/manifest-schemas.js';
import {
  childrenOf,
  decimalOf,
  fixedLength,
  isPrimitive,
  kindOf,
  type Field,
  type ListType,
  type PrimitiveType,
  type Type,
} from '../format/types.js';
import { textSql, valueOfText } from './cell-sql.js';

type Element = ConstructorParameters<typeof ParquetWriter>[0]['schema'][number];

const CELLS_PER_GROUP = 400_000;

function physical(type: PrimitiveType): Omit<Element, 'name'> {
  const kind = kindOf(type);
  if (kind === 'fixed') return { type: 'FIXED_LEN_BYTE_ARRAY', type_length: fixedLength(type) };
  if (kind === 'uuid') return { type: 'FIXED_LEN_BYTE_ARRAY', type_length: 16, logical_type: { type: 'UUID' } };
  if (kind === 'string') return { type: 'BYTE_ARRAY', converted_type: 'UTF8', logical_type: { type: 'STRING' } };
  if (kind === 'date') return { type: 'INT32', converted_type: 'DATE', logical_type: { type: 'DATE' } };
  if (kind.startsWith('time')) {
    const unit = { isAdjustedToUTC: kind === 'timestamptz', unit: 'MICROS' } as const;
    return { type: 'INT64', logical_type: { type: kind === 'time' ? 'TIME' : 'TIMESTAMP', ...unit } };
  }
  if (kind === 'decimal') {
    const { precision, scale } = decimalOf(type);
    const meaning = {
      converted_type: 'DECIMAL',
      precision,
      scale,
      logical_type: { type: 'DECIMAL', precision, scale },
    } as const;
    if (precision <= 18) return { ...meaning, type: precision <= 9 ? 'INT32' : 'INT64' };
    return { ...meaning, type: 'FIXED_LEN_BYTE_ARRAY', type_length: decimalSize(precision) };
  }
  const plain = { boolean: 'BOOLEAN', int: 'INT32', long: 'INT64', float: 'FLOAT', double: 'DOUBLE' } as const;
  return { type: plain[kind as keyof typeof plain] ?? 'BYTE_ARRAY' };
}

function elementsOf({ id, name, required, type }: Field): Element[] {
  const common = { name, field_id: id, repetition_type: required ? 'REQUIRED' : 'OPTIONAL' } as const;
  if (isPrimitive(type)) return [{ ...common, ...physical(type) }];
  return [
    { ...common, converted_type: 'LIST', num_children: 1 },
    { name: 'list', repetition_type: 'REPEATED', num_children: 1 },
    ...elementsOf(childrenOf(type)[0]!),
  ];
}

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
    schema: [{ name: 'table', num_children: fields.length }, ...fields.flatMap(elementsOf)],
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

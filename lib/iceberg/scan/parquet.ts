import { open } from 'node:fs/promises';
import { Refusal, messageOf } from '../../base/errors.js';
import { duckString, type Duck } from '../duckdb/duckdb.js';
import { ANYTHING, type Extent } from '../expression/bounds.js';
import { BrokenFile } from '../format/errors.js';
import type { DataFile } from '../format/manifest.js';
import type { PrimitiveType } from '../format/types.js';
import { parseValue, rangeOf } from '../format/value-text.js';
import type { ByteRange, Storage } from '../storage/storage.js';
import { duckType } from './duck-sql.js';
import type { OpenFile, Selection, StoredColumn } from './file-format.js';
import { liesIn } from './fragments.js';
import { localCopy, type LocalCopy } from './local-copy.js';
import { SCHEMA_COLUMNS, leafCount, storedColumns, type SchemaElement } from './parquet-schema.js';

/** One leaf column of one row group. */
interface Chunk extends ByteRange {
  readonly rowGroup: number;
  readonly leaf: number;
  readonly rows: number;
  readonly min: string | null;
  readonly max: string | null;
  readonly isInteger: boolean;
}

interface RowGroup {
  readonly firstRow: number;
  readonly rows: number;
  readonly chunks: Chunk[];
}

const CHUNK_COLUMNS = `row_group_id::INTEGER AS rowGroup, column_id::INTEGER AS leaf, row_group_num_rows::DOUBLE AS "rows",
  least(nullif(dictionary_page_offset, 0), data_page_offset)::DOUBLE AS "offset", total_compressed_size::DOUBLE AS length,
  stats_min_value AS min, stats_max_value AS max, type IN ('INT32', 'INT64') AS isInteger`;
const LARGEST_TEXT = `max(total_uncompressed_size) FILTER (type = 'BYTE_ARRAY')::DOUBLE AS bytes`;
/** Enough to hold most footers, and DuckDB's guess at one. */
const TAIL_BYTES = 2 ** 18;

/**
 * No footer tells how long the longest value is, so a chunk of text may be a single one. To decompress it and make JSON
 * of it, DuckDB reserves up to twelve times its size, most of which it never touches.
 */
function roomFor(chunkBytes: number): number {
  return chunkBytes < 17 * 2 ** 20 ? 0 : 12 * Math.min(2 ** Math.ceil(Math.log2(chunkBytes)), 2 ** 29);
}

async function fetchFooter(copy: LocalCopy, file: DataFile): Promise<void> {
  const { size, path } = copy;
  const tailStart = Math.max(0, size - TAIL_BYTES);
  await copy.fetch([{ offset: tailStart, length: size - tailStart }]);
  const handle = await open(path);
  const { buffer } = await handle.read(Buffer.alloc(8), 0, 8, Math.max(0, size - 8)).finally(() => handle.close());
  const magic = buffer.toString('latin1', 4);
  if (magic === 'PARE') throw new Refusal(`${file.path} is encrypted, which is not supported.`);
  const footerStart = size - 8 - buffer.readUInt32LE();
  if (magic !== 'PAR1' || footerStart < 0) {
    const isShort = size < file.sizeInBytes;
    throw new BrokenFile(
      file.path,
      isShort ? `is truncated: it has ${size} of its ${file.sizeInBytes} bytes` : 'is not a Parquet file',
    );
  }
  await copy.fetch([{ offset: footerStart, length: tailStart - footerStart }]);
}

function rowGroupsOf(chunks: readonly Chunk[]): RowGroup[] {
  const groups: RowGroup[] = [];
  for (const chunk of chunks) {
    const last = groups.at(-1);
    groups[chunk.rowGroup] ??= { firstRow: last ? last.firstRow + last.rows : 0, rows: chunk.rows, chunks: [] };
    groups[chunk.rowGroup]!.chunks.push(chunk);
  }
  return groups;
}

const spanOf = ({ chunks }: RowGroup): ByteRange => ({
  offset: chunks[0]!.offset,
  length: chunks.reduce((sum, chunk) => sum + chunk.length, 0),
});

/**
 * Only what is stored as an integer is believed. Old Java ordered text by signed bytes, old Arrow did so with
 * decimals, and the order of INT96 was never defined.
 */
function extentOf({ min, max, isInteger }: Chunk, stored: StoredColumn, type: PrimitiveType): Extent {
  const isPlain = stored.duckType.replace(' WITH TIME ZONE', 'TZ') === duckType(type) && !type.endsWith('_ns');
  if (min === null || max === null || !isInteger || !rangeOf(type) || !isPlain) return ANYTHING;
  const lower = parseValue(type, min);
  const upper = parseValue(type, max);
  return lower !== undefined && upper !== undefined && lower <= upper ? { ...ANYTHING, lower, upper } : ANYTHING;
}

/** All but the unwanted chunks: DuckDB also reads the Bloom filters and indexes between them. */
function bytesAround(unwanted: readonly ByteRange[], size: number): ByteRange[] {
  let offset = 0;
  return [...unwanted.toSorted((left, right) => left.offset - right.offset), { offset: size, length: 0 }].map(
    (hole) => {
      const before = { offset, length: hole.offset - offset };
      offset = Math.max(offset, hole.offset + hole.length);
      return before;
    },
  );
}

function rowsSql(groups: readonly RowGroup[]): string {
  const runs: { from: number; to: number }[] = [];
  for (const { firstRow, rows } of groups) {
    if (runs.at(-1)?.to === firstRow) runs.at(-1)!.to += rows;
    else runs.push({ from: firstRow, to: firstRow + rows });
  }
  return runs.map(({ from, to }) => `file_row_number >= ${from} AND file_row_number < ${to}`).join(' OR ') || 'false';
}

export async function openParquet(
  duck: Duck,
  storage: Storage,
  file: DataFile,
  signal?: AbortSignal,
): Promise<OpenFile> {
  const copy = await localCopy(duck.scratch, storage, file, signal);
  const path = duckString(copy.path);
  async function describe<Row>(select: string, source: string): Promise<Row[]> {
    const result = await duck.connection
      .runAndReadAll(`SELECT ${select} FROM ${source}(${path})`)
      .catch((error: unknown) => {
        signal?.throwIfAborted();
        throw new BrokenFile(file.path, `has a corrupt footer (${messageOf(error).split('\n')[0]!})`);
      });
    return result.getRowObjects() as Row[];
  }

  async function read(): Promise<OpenFile> {
    await fetchFooter(copy, file);
    const columns = storedColumns(await describe<SchemaElement>(SCHEMA_COLUMNS, 'parquet_schema'));
    const [footer] = await describe<{ n: number }>('num_rows::DOUBLE AS n', 'parquet_file_metadata');
    const owners = columns.flatMap((column, at) => Array<number>(leafCount(column)).fill(at));

    async function narrow({ columns: wanted, range, mightMatch = () => true }: Selection): Promise<string> {
      const groups = rowGroupsOf(await describe<Chunk>(CHUNK_COLUMNS, 'parquet_metadata'));
      const isWanted = (group: RowGroup): boolean =>
        (!range || liesIn(spanOf(group), range, file)) &&
        mightMatch((at, type) => extentOf(group.chunks[owners.indexOf(at)]!, columns[at]!, type));
      const kept = new Set(groups.filter(isWanted));
      const unwanted = groups.flatMap((group) =>
        group.chunks.filter((chunk) => !kept.has(group) || !wanted.has(owners[chunk.leaf]!)),
      );
      if (kept.size) await copy.fetch(bytesAround(unwanted, copy.size));
      return kept.size === groups.length ? 'true' : rowsSql([...kept]);
    }

    return {
      columns,
      rowCount: footer!.n,
      async select(selection) {
        const rows = copy.isWhole && !selection.range && !selection.mightMatch ? 'true' : await narrow(selection);
        const [largest] = await describe<{ bytes: number | null }>(LARGEST_TEXT, 'parquet_metadata');
        if (file.content === 'data') await duck.makeRoom(roomFor(largest!.bytes ?? 0));
        const selected = ['file_row_number AS pos', ...[...selection.columns].map((at) => `s${at}`)];
        return `SELECT ${selected.join(', ')} FROM read_parquet(${path}, hive_partitioning = false, can_have_nan = true)
                  AS stored (${columns.map((_, at) => `s${at}`).join(', ')}) WHERE ${rows}`;
      },
      close: () => copy.remove(),
    };
  }

  return read().catch(async (error: unknown) => {
    await copy.remove();
    throw error;
  });
}

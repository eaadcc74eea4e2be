import { sum } from '../../base/collections.js';
import { duckString, type Duck } from '../duckdb/duckdb.js';
import { ANYTHING, type Extent } from '../expression/bounds.js';
import type { DataFile } from '../format/manifest.js';
import type { PrimitiveType } from '../format/types.js';
import { parseValue, rangeOf } from '../format/value-text.js';
import type { ByteRange, Storage } from '../storage/storage.js';
import { duckType } from './duck-sql.js';
import type { OpenFile, Selection, StoredColumn } from './file-format.js';
import { isTiny, liesIn } from './fragments.js';
import { localCopy } from './local-copy.js';
import { verifyPages } from './page-checksums.js';
import { corruptFooter, readFooter, type Chunk, type RowGroup } from './parquet-footer.js';
import { SCHEMA_COLUMNS, leafCount, storedColumns, type SchemaElement } from './parquet-schema.js';

interface Statistics {
  readonly rowGroup: number;
  readonly leaf: number;
  readonly min: string | null;
  readonly max: string | null;
}

const STATISTICS = `row_group_id::INTEGER AS rowGroup, column_id::INTEGER AS leaf, stats_min_value AS min, stats_max_value AS max`;

/** Each query of a file has this once. */
export const POSITION_SQL = 'file_row_number AS pos';

/** A table's files share few schemas, and asking DuckDB about one takes longer than reading a small file. */
const knownSchemas = new WeakMap<Duck, Map<string, StoredColumn[]>>();
const MOST_KNOWN_SCHEMAS = 16;

/**
 * No footer tells how long the longest value is, so a chunk of text may be a single one. To decompress it and make JSON
 * of it, DuckDB reserves up to twelve times its size, most of which it never touches.
 */
function roomFor(groups: readonly RowGroup[]): number {
  const bytes = groups.flatMap(({ chunks }) => chunks).reduce((most, chunk) => Math.max(most, chunk.textBytes), 0);
  return bytes < 17 * 2 ** 20 ? 0 : 12 * Math.min(2 ** Math.ceil(Math.log2(bytes)), 2 ** 29);
}

const spanOf = ({ chunks }: RowGroup): ByteRange => ({
  offset: chunks[0]!.offset,
  length: sum(chunks.map(({ length }) => length)),
});

/**
 * Only what is stored as an integer is believed. Old Java ordered text by signed bytes, old Arrow did so with
 * decimals, and the order of INT96 was never defined.
 */
function extentOf({ isInteger }: Chunk, { min, max }: Statistics, stored: StoredColumn, type: PrimitiveType): Extent {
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

/** DuckDB matches the columns of several files by name, whatever its case. */
const hasDistinctNames = (columns: readonly StoredColumn[]): boolean =>
  new Set(columns.map(({ name }) => name.toLowerCase())).size === columns.length &&
  columns.every(({ children }) => hasDistinctNames(children));

/** DuckDB has a column of this name, which tells the files of one query apart. */
const hidesFileIndex = (columns: readonly StoredColumn[]): boolean =>
  columns.some(({ name }) => name.toLowerCase() === 'file_index');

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
        throw corruptFooter(file, error);
      });
    return result.getRowObjects() as Row[];
  }

  async function columnsOf(key: string): Promise<StoredColumn[]> {
    const known = knownSchemas.get(duck) ?? new Map<string, StoredColumn[]>();
    knownSchemas.set(duck, known);
    const columns = known.get(key) ?? storedColumns(await describe<SchemaElement>(SCHEMA_COLUMNS, 'parquet_schema'));
    if (known.size >= MOST_KNOWN_SCHEMAS) known.clear();
    known.set(key, columns);
    return columns;
  }

  async function read(): Promise<OpenFile> {
    const { rowCount, groups, schemaKey } = await readFooter(copy, file);
    const columns = await columnsOf(schemaKey);
    const owners = columns.flatMap((column, at) => Array<number>(leafCount(column)).fill(at));
    if (groups.some(({ chunks }) => chunks.length !== owners.length))
      throw corruptFooter(file, 'a row group does not have the columns of the schema');
    const room = roomFor(groups);

    async function groupsFor({ range, mightMatch }: Selection): Promise<readonly RowGroup[]> {
      const inRange = (group: RowGroup): boolean => !range || liesIn(spanOf(group), range, file);
      if (!mightMatch || (isTiny(file) && groups.length === 1)) return groups.filter(inRange);
      const statistics = groups.map((): Statistics[] => []);
      for (const each of await describe<Statistics>(STATISTICS, 'parquet_metadata'))
        statistics[each.rowGroup]![each.leaf] = each;
      return groups.filter(
        (group, at) =>
          inRange(group) &&
          mightMatch((column, type) => {
            const leaf = owners.indexOf(column);
            return extentOf(group.chunks[leaf]!, statistics[at]![leaf]!, columns[column]!, type);
          }),
      );
    }

    return {
      columns,
      rowCount,
      joinable: room === 0 && hasDistinctNames(columns) && !hidesFileIndex(columns) ? { schemaKey, path } : undefined,
      async select(selection) {
        const kept = await groupsFor(selection);
        const wanted = new Set(
          kept.flatMap(({ chunks }) => chunks.filter(({ leaf }) => selection.columns.has(owners[leaf]!))),
        );
        const unwanted = groups.flatMap(({ chunks }) =>
          chunks.filter((chunk) => !wanted.has(chunk) && chunk.offset < copy.size),
        );
        if (kept.length > 0) await copy.fetch(bytesAround(unwanted, copy.size));
        for (const chunk of wanted) await verifyPages(copy, file.path, chunk);
        if (file.content === 'data') await duck.makeRoom(room);
        const selected = [POSITION_SQL, ...[...selection.columns].map((at) => `s${at}`)];
        return `SELECT ${selected.join(', ')} FROM read_parquet(${path}, hive_partitioning = false, can_have_nan = true)
                  AS stored (${columns.map((_, at) => `s${at}`).join(', ')}) WHERE ${kept.length === groups.length || rowsSql(kept)}`;
      },
      close: () => copy.remove(),
    };
  }

  return read().catch(async (error: unknown) => {
    await copy.remove();
    throw error;
  });
}

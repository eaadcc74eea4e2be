import { sum } from '../../base/collections.js';
import { duckString, type Duck } from '../duckdb/duckdb.js';
import { METRICS_PROPERTY } from '../expression/statistics.js';
import type { DataFile } from '../format/manifest.js';
import type { ByteRange, Storage } from '../storage/storage.js';
import { refusalSql, textLiteral } from './duck-sql.js';
import type { OpenFile, Selection, StoredColumn } from './file-format.js';
import { isTiny, liesIn } from './fragments.js';
import { localCopy } from './local-copy.js';
import { verifyPages } from './page-checksums.js';
import { STATISTICS, extentOf, isOutsideSql, type BoundedGroup, type Statistics } from './parquet-bounds.js';
import { corruptFooter, readFooter, type RowGroup } from './parquet-footer.js';
import { SCHEMA_COLUMNS, leafCount, storedColumns, type SchemaElement } from './parquet-schema.js';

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

/** Each OFFSET keeps DuckDB's optimizer from taking the footer's word, or from dropping rows before they are checked. */
function withinBounds(sql: string, file: DataFile, groups: readonly BoundedGroup[]): string {
  const problem =
    `${file.path} has a row outside the bounds that its footer gives, so a filter could miss it. ` +
    `Rewrite the file, or set the table's ${METRICS_PROPERTY} to false.`;
  return `SELECT * EXCLUDE (in_file) FROM (${sql} OFFSET 0)
           WHERE CASE WHEN ${isOutsideSql(groups)} THEN ${refusalSql(textLiteral(problem))} ELSE true END OFFSET 0`;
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

    async function groupsFor({ range, mightMatch }: Selection): Promise<readonly BoundedGroup[]> {
      const bounded = groups.map((group): BoundedGroup => ({ ...group, believed: new Map() }));
      const inRange = (group: RowGroup): boolean => !range || liesIn(spanOf(group), range, file);
      if (!mightMatch || (isTiny(file) && groups.length === 1)) return bounded.filter(inRange);
      const statistics = groups.map((): Statistics[] => []);
      for (const each of await describe<Statistics>(STATISTICS, 'parquet_metadata'))
        statistics[each.rowGroup]![each.leaf] = each;
      return bounded.filter(
        (group, at) =>
          inRange(group) &&
          mightMatch((column, type) => {
            const leaf = owners.indexOf(column);
            const extent = extentOf(group.chunks[leaf]!, statistics[at]![leaf]!, columns[column]!, type);
            group.believed.set(column, { type, extent });
            return extent;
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
        const isChecked = selection.checksBounds && kept.some(({ believed }) => believed.size > 0);
        const selected = [POSITION_SQL, ...[...selection.columns].map((at) => `s${at}`)];
        if (isChecked) selected.push('file_row_number AS in_file');
        const sql = `SELECT ${selected.join(', ')} FROM read_parquet(${path}, hive_partitioning = false, can_have_nan = true)
                  AS stored (${columns.map((_, at) => `s${at}`).join(', ')}) WHERE ${kept.length === groups.length || rowsSql(kept)}`;
        return isChecked ? withinBounds(sql, file, kept) : sql;
      },
      close: () => copy.remove(),
    };
  }

  return read().catch(async (error: unknown) => {
    await copy.remove();
    throw error;
  });
}

import { Refusal, messageOf } from '../../base/errors.js';
import { noteProgress } from '../../base/progress.js';
import type { Duck } from '../duckdb/duckdb.js';
import { ANYTHING, mightMatch, type Extent } from '../expression/bounds.js';
import { TRUE, type Predicate } from '../expression/predicate.js';
import { usesMetrics } from '../expression/statistics.js';
import { BrokenFile } from '../format/errors.js';
import type { DataFile } from '../format/manifest.js';
import { specById } from '../format/metadata.js';
import type { NameMapping } from '../format/name-mapping.js';
import { isPrimitive, type Field } from '../format/types.js';
import type { ByteRange } from '../storage/storage.js';
import type { Table } from '../table/table.js';
import { REFUSAL_MARK, columnName } from './duck-sql.js';
import type { Joinable, Selection } from './file-format.js';
import { formatOf } from './formats.js';
import { projectFile } from './projection.js';

export interface ReadContext {
  readonly duck: Duck;
  readonly table: Table;
  readonly mapping?: NameMapping;
  readonly signal?: AbortSignal;
}

/** A data or delete file, read by field id. */
export interface FileSource {
  /** A DuckDB query of `pos`, and `c<id>` for each field asked for. It is valid until `close`. */
  readonly sql: string;
  readonly joinable?: Joinable;
  close(): Promise<void>;
}

export interface FileSourceRequest {
  /** Each leads through structs to a different field. */
  readonly paths: readonly (readonly Field[])[];
  readonly range?: ByteRange;
  /** Rows that do not match may be left out. */
  readonly filter?: Predicate;
  readonly checksBounds?: Selection['checksBounds'];
}

export async function openFileSource(
  context: ReadContext,
  file: DataFile,
  request: FileSourceRequest,
): Promise<FileSource> {
  const { duck, table, mapping, signal } = context;
  const { paths, range, filter = TRUE, checksBounds } = request;
  signal?.throwIfAborted();
  noteProgress();
  const opened = await formatOf(file)(duck, table.storage, file, signal);
  try {
    if (opened.rowCount !== file.recordCount)
      throw new BrokenFile(file.path, `has ${opened.rowCount} rows, but its manifest says ${file.recordCount}`);
    const projection = projectFile(file, specById(table.metadata, file.specId), opened.columns, mapping);
    const positions = paths.map(([top]) => projection.positionOf(top!.id));
    // Taken for null, a missing key would delete the wrong rows.
    if (file.content !== 'data' && positions.includes(undefined))
      throw new BrokenFile(file.path, `lacks the column ${paths[positions.indexOf(undefined)]![0]!.name}`);
    const selected = paths.map((path) => `, ${projection.sqlOf(path)} AS ${columnName(path.at(-1)!.id)}`);
    const byStatistics: Selection['mightMatch'] = (extentOf) =>
      mightMatch(filter, ({ id, type }) => {
        const at = projection.positionOf(id);
        return at !== undefined && isPrimitive(type) ? extentOf(at, type) : ANYTHING;
      });
    const stored = await opened.select({
      columns: new Set(positions.filter((at) => at !== undefined)),
      range,
      mightMatch: filter !== TRUE && usesMetrics(table.metadata) ? byStatistics : undefined,
      checksBounds,
    });
    return {
      sql: `SELECT pos${selected.join('')} FROM (${stored})`,
      joinable: opened.joinable,
      close: () => opened.close(),
    };
  } catch (error) {
    await opened.close();
    throw error;
  }
}

/** What a file's own index says of a column, for each row group. Empty if it has none. Only the footer is read. */
export async function groupExtents(context: ReadContext, file: DataFile, { id, type }: Field): Promise<Extent[]> {
  const { duck, table, mapping, signal } = context;
  if (!usesMetrics(table.metadata) || !isPrimitive(type) || file.format !== 'PARQUET') return [];
  const opened = await formatOf(file)(duck, table.storage, file, signal);
  try {
    const at = projectFile(file, specById(table.metadata, file.specId), opened.columns, mapping).positionOf(id);
    const extents: Extent[] = [];
    const note: Selection['mightMatch'] = (extentOf) => {
      extents.push(extentOf(at!, type));
      return false;
    };
    if (at !== undefined) await opened.select({ columns: new Set(), mightMatch: note });
    return extents;
  } finally {
    await opened.close();
  }
}

/** Puts the table's name for a file on DuckDB's complaint about its pages, which names only a scratch file. */
export function blameFile(file: DataFile, error: unknown): unknown {
  const message = messageOf(error).split('\n')[0]!;
  if (message.startsWith('Out of Memory Error: failed to allocate'))
    return new Refusal(`${file.path} has values too large to read. Leave their column out with --select.`);
  const match = /^(?:(?:Invalid Input|Invalid|IO|Binder|Conversion|Not implemented|INTERNAL) )?Error: (.*)/.exec(
    message,
  );
  if (!match || /No space left|Could not write/.test(message)) return error;
  if (match[1]!.startsWith(REFUSAL_MARK)) return new Refusal(match[1]!.slice(REFUSAL_MARK.length));
  return new BrokenFile(file.path, `cannot be read (${match[1]!.replace(/Failed to read file "[^"]*": /, '')})`);
}

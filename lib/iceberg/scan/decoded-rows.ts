// Rows of the formats that DuckDB cannot read. They are decoded here into a table of its own, which can spill to disk.
import { isUtf8 } from 'node:buffer';
import { setImmediate as yieldTurn } from 'node:timers/promises';
import { DuckDBDataChunk, type DuckDBValue } from '@duckdb/node-api';
import { noteProgress } from '../../base/progress.js';
import type { Duck } from '../duckdb/duckdb.js';
import type { DataFile } from '../format/manifest.js';
import type { Storage } from '../storage/storage.js';
import type { OpenFile, Selection, StoredColumn } from './file-format.js';
import { localCopy, type LocalCopy } from './local-copy.js';

/** The `duckType` of a column that no Iceberg type matches. It is all nulls, and asking for it is refused. */
export const UNREADABLE = 'a type that Iceberg lacks';

/** Rows that follow each other in the file: their position, and each selected column's value. */
export type DecodedRows = Iterable<DuckDBValue[]>;

export interface DecodedFile extends Pick<OpenFile, 'columns' | 'rowCount'> {
  /** `columns` are in the order in which each row must have them. */
  rows(selection: Omit<Selection, 'columns'> & { readonly columns: readonly number[] }): AsyncIterable<DecodedRows>;
}

export type FileBytes = Pick<LocalCopy, 'size' | 'fetch' | 'read'>;

/** A struct's fields are named by position, as their own names may clash or be empty. */
export const memberName = (at: number): string => `f${at}`;

/** Decoding alone would put U+FFFD in place of bad bytes. */
export function decodeString(bytes: Buffer): string {
  const text = bytes.toString();
  if (text.includes('\ufffd') && !isUtf8(bytes)) throw new Error('a string is not valid UTF-8');
  return text;
}

function sqlType({ shape, duckType, children }: StoredColumn): string {
  const inner = children.map(sqlType);
  if (shape === 'primitive') return duckType === UNREADABLE ? 'BOOLEAN' : duckType;
  if (shape === 'struct') return `STRUCT(${inner.map((type, at) => `${memberName(at)} ${type}`).join(', ')})`;
  return shape === 'list' ? `${inner[0]!}[]` : `MAP(${inner.join(', ')})`;
}

/** DuckDB's limit. */
const CHUNK_ROWS = 2048;

async function fill(
  duck: Duck,
  table: string,
  batches: AsyncIterable<DecodedRows>,
  signal?: AbortSignal,
): Promise<void> {
  const appender = await duck.connection.createAppender(table);
  try {
    const chunk = DuckDBDataChunk.create(
      Array.from({ length: appender.columnCount }, (_, at) => appender.columnType(at)),
    );
    let pending: DuckDBValue[][] = [];
    const append = async (): Promise<void> => {
      chunk.reset();
      chunk.setRows(pending);
      appender.appendDataChunk(chunk);
      // Left to itself, it would hold a hundred chunks, however wide their rows.
      appender.flushSync();
      pending = [];
      noteProgress();
      // Heartbeats and cancels need the thread too.
      await yieldTurn();
      signal?.throwIfAborted();
    };
    for await (const rows of batches) for (const row of rows) if (pending.push(row) === CHUNK_ROWS) await append();
    if (pending.length) await append();
  } finally {
    appender.closeSync();
  }
}

let tables = 0;

export async function openDecoded(
  { duck, storage, file, signal }: { duck: Duck; storage: Storage; file: DataFile; signal?: AbortSignal },
  decode: (bytes: FileBytes) => Promise<DecodedFile>,
): Promise<OpenFile> {
  const copy = await localCopy(duck.scratch, storage, file, signal);
  const made: string[] = [];
  async function close(): Promise<void> {
    await copy.remove();
    for (const table of made.splice(0)) await duck.connection.run(`DROP TABLE ${table}`);
  }
  const decoded = await decode(copy).catch(async (error: unknown) => {
    await close();
    throw error;
  });
  return {
    columns: decoded.columns,
    rowCount: decoded.rowCount,
    async select(selection) {
      const table = `decoded_rows_${tables++}`;
      const columns = [...selection.columns];
      const definitions = columns.map((at) => `, s${at} ${sqlType(decoded.columns[at]!)}`);
      await duck.connection.run(`CREATE TABLE ${table} (pos BIGINT${definitions.join('')})`);
      made.push(table);
      await fill(duck, table, decoded.rows({ ...selection, columns }), signal);
      return `FROM ${table}`;
    },
    close,
  };
}

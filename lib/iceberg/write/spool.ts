import { randomUUID } from 'node:crypto';
import { appendFileSync } from 'node:fs';
import { join } from 'node:path';
import { duckString } from '../duckdb.js';
import type { Partition } from '../format/partition.js';
import type { Field } from '../format/types.js';
import { cellType, valueSql } from './cell-sql.js';

/** The rows of one partition that wait on local disk to become a file. It holds no descriptor open. */
export interface Spool {
  readonly partition: Partition;
  readonly path: string;
  /** Lines that are not on disk yet. As strings they would outlive the young heap, and bloat the old one. */
  readonly buffer: Buffer;
  buffered: number;
  rows: number;
  /** In UTF-16 units, as is `longestLine`: near enough to bytes for planning. */
  size: number;
  longestLine: number;
  /** The number of the writer's last row that went here. */
  lastUsed: number;
}

const NULL = 'N';
const ROWS_PER_VECTOR = 2048;

/** Makes a row of cells one line of CSV. */
export function lineMaker(fields: readonly Field[]): (cells: readonly (string | null)[]) => string {
  const isText = fields.map(({ type }) => cellType(type) === 'VARCHAR');
  return (cells) => {
    let line = '';
    for (let at = 0; at < cells.length; at++) {
      const cell = cells[at]!;
      if (at > 0) line += ',';
      if (cell === null) line += NULL;
      else line += isText[at] ? `"${cell.includes('"') ? cell.replaceAll('"', '""') : cell}"` : cell;
    }
    return `${line}\n`;
  };
}

export function newSpool(folder: string, partition: Partition, bufferBytes: number): Spool {
  const [path, buffer] = [join(folder, `${randomUUID()}.csv`), Buffer.allocUnsafeSlow(bufferBytes)];
  // A value cut from a batch of rows would keep the whole batch alive.
  return {
    partition: structuredClone(partition),
    path,
    buffer,
    buffered: 0,
    rows: 0,
    size: 0,
    longestLine: 0,
    lastUsed: 0,
  };
}

export function flush(spool: Spool): void {
  if (spool.buffered > 0) appendFileSync(spool.path, spool.buffer.subarray(0, spool.buffered));
  spool.buffered = 0;
}

export function append(spool: Spool, line: string): void {
  const mostBytes = 3 * line.length;
  if (spool.buffered + mostBytes > spool.buffer.length) flush(spool);
  if (mostBytes > spool.buffer.length) appendFileSync(spool.path, line);
  else spool.buffered += spool.buffer.write(line, spool.buffered);
  spool.rows++;
  spool.size += line.length;
  spool.longestLine = Math.max(spool.longestLine, line.length);
}

/** The most bytes of a spool that DuckDB holds at once as it reads. */
export const bytesInFlight = ({ size, longestLine }: Spool): number =>
  3 * Math.min(size, ROWS_PER_VECTOR * longestLine);

/** A query for the values of a flushed spool. */
export function selectSpool({ path, longestLine }: Spool, fields: readonly Field[]): string {
  const lineBytes = 3 * longestLine + 1024;
  const columns = fields.map(({ type }, at) => `c${at}: '${cellType(type)}'`);
  return `SELECT ${fields.map(({ type }, at) => valueSql(type, `c${at}`)).join(', ')}
            FROM read_csv(${duckString(path)}, columns = {${columns.join(', ')}}, auto_detect = false, header = false,
                          delim = ',', quote = '"', escape = '"', new_line = '\\n', nullstr = '${NULL}',
                          allow_quoted_nulls = false, parallel = false, hive_partitioning = false,
                          max_line_size = ${lineBytes}, buffer_size = ${Math.max(2 ** 20, 2 * lineBytes)})`;
}

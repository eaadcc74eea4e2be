import { isPrimitive, type Field } from '../format/types.js';
import { columnName } from './duck-sql.js';
import type { Fragment } from './fragments.js';
import type { RowReader } from './reader.js';
import { objectSql, textSql } from './text-sql.js';

export interface Lines {
  readonly bytes: Buffer;
  readonly count: number;
}

/** The rows of the fragments as UTF-8, each made by the expression `line` and ended with a line feed. */
export async function* readLines(
  reader: RowReader,
  fragments: readonly Fragment[],
  line: string,
  limit = Infinity,
): AsyncGenerator<Lines> {
  if (limit <= 0) return;
  // It loads DuckDB's native code, which planning does not need.
  const { firstColumnOf } = await import('../duckdb/strings.js');
  let left = limit;
  for await (const { chunk, rowCount } of reader.chunks(fragments, `concat(${line}, chr(10))`)) {
    const count = Math.min(rowCount, left);
    yield { count, bytes: firstColumnOf(chunk).joined(count) };
    if ((left -= count) <= 0) return;
  }
}

export const jsonLine = (columns: readonly Field[]): string => objectSql(columns, ({ id }) => columnName(id));

/** A JSON array of each column's text. */
export const gridLine = (columns: readonly Field[]): string =>
  `to_json([${columns.map(({ id, type }) => textSql(type, columnName(id))).join(', ')}]::VARCHAR[])::VARCHAR`;

/** As PostgreSQL writes it: null is nothing, and an empty string is a pair of quotes. */
export function csvLine(columns: readonly Field[]): string {
  const cells = columns.map(({ id, type }) => {
    const text = textSql(type, columnName(id));
    const quoted = `'"' || replace(${text}, '"', '""') || '"'`;
    if (!isPrimitive(type)) return quoted;
    if (type === 'binary') return `if(${text} = '', '""', ${text})`;
    return type === 'string' ? `if(regexp_matches(${text}, '[",\\r\\n]|^(\\\\\\.)?$'), ${quoted}, ${text})` : text;
  });
  return `concat(${cells.join(", ',', ")})`;
}

export const csvHeader = (columns: readonly Field[]): string =>
  columns.map(({ name }) => (/[",\r\n]/.test(name) ? `"${name.replaceAll('"', '""')}"` : name)).join(',');

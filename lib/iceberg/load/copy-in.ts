// From fragments of an Iceberg table into a table of the cluster, by COPY.
import { createReadStream } from 'node:fs';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { from as copyFrom } from 'pg-copy-streams';
import { Refusal, codeOf, messageOf } from '../../errors.js';
import type { Session } from '../../greengage/session.js';
import { duckString, withDuck, type Duck } from '../duckdb.js';
import type { Fragment } from '../scan/fragments.js';
import { RowReader } from '../scan/reader.js';
import type { View } from '../scan/view.js';
import type { Table } from '../table.js';

export interface CopySource {
  readonly table: Table;
  readonly view: View;
  readonly fragments: readonly Fragment[];
  /** SQL for a row's line of COPY text. */
  readonly line: string;
  readonly signal: AbortSignal;
}

// Local, so that they do not change how the rest of the session reads and prints.
const INPUT_SETTINGS = [
  "DateStyle = 'ISO, YMD'",
  "TimeZone = 'UTC'",
  'IntervalStyle = postgres',
  'array_nulls = on',
  'xmloption = content',
]
  .map((setting) => `SET LOCAL ${setting}`)
  .join('; ');

/** By way of a file, since fetching each line from DuckDB takes longer than making it. The next is made meanwhile. */
async function* linesOf(
  duck: Duck,
  { table, view, fragments, line, signal }: CopySource,
  onRows: (rows: number) => void,
) {
  const reader = new RowReader(duck, table, view, signal);
  function spool(at: number): Promise<string> | undefined {
    if (at === fragments.length) return undefined;
    const path = join(duck.scratch, `${at}.copy`);
    const spooled = reader.withRows(fragments[at]!, async (rows) => {
      const { rowsChanged } = await duck.connection.run(
        `COPY (SELECT ${line} FROM (${rows})) TO ${duckString(path)} (FORMAT csv, HEADER false, QUOTE '', ESCAPE '')`,
      );
      onRows(rowsChanged);
      return path;
    });
    spooled.catch(() => undefined);
    return spooled;
  }
  let next = spool(0);
  try {
    for (let at = 1; next; at++) {
      const path = await next;
      signal.throwIfAborted();
      next = spool(at);
      yield* createReadStream(path, { highWaterMark: 2 ** 18 }) as AsyncIterable<Buffer>;
      await rm(path);
    }
  } finally {
    await next?.catch(() => undefined);
  }
}

/** `target` is a table, with or without a list of columns. Returns how many rows it took. Call in a transaction. */
export async function copyIn(session: Session, target: string, source: CopySource): Promise<number> {
  await session.execute(INPUT_SETTINGS);
  return withDuck({ signal: source.signal }, async (duck) => {
    let sent = 0;
    const [copy, lines] = [
      session.client.query(copyFrom(`COPY ${target} FROM STDIN`)),
      linesOf(duck, source, (rows) => (sent += rows)),
    ];
    try {
      await pipeline(lines, copy);
    } catch (error) {
      if (!/^(22|23|54)/.test(codeOf(error) ?? '')) throw error;
      const column = /, column (.*)/s.exec((error as { where?: string }).where ?? '')?.[1];
      throw new Refusal(`A value does not fit${column ? ` column ${column.slice(0, 200)}` : ''}: ${messageOf(error)}.`);
    } finally {
      // The reader must be at rest before its DuckDB closes.
      await lines.return(undefined);
    }
    if (copy.rowCount !== sent) throw new Error(`${sent} rows were sent to ${target}, but it took ${copy.rowCount}.`);
    return sent;
  });
}

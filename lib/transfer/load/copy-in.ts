// From fragments of an Iceberg table into a table of the cluster, by COPY.
import { createReadStream } from 'node:fs';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import type { Writable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { from as copyFrom } from 'pg-copy-streams';
import { Refusal, codeOf, messageOf } from '../../base/errors.js';
import { beginWait } from '../../base/progress.js';
import { duckString, withDuck, type Duck } from '../../iceberg/duckdb/duckdb.js';
import type { Fragment } from '../../iceberg/scan/fragments.js';
import { RowReader } from '../../iceberg/scan/reader.js';
import type { View } from '../../iceberg/scan/view.js';
import type { Table } from '../../iceberg/table/table.js';
import { backendOf, type Session } from '../../postgres/session.js';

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

/** Time that the server takes over the lines is a wait. Time that it takes to make them is not. */
async function send(lines: AsyncIterable<Buffer>, copy: Writable, server: string): Promise<void> {
  let endWait: (() => void) | undefined;
  async function* paced(): AsyncGenerator<Buffer> {
    for await (const chunk of lines) {
      endWait = beginWait(server);
      yield chunk;
      endWait();
    }
    endWait = beginWait(server);
  }
  await pipeline(paced(), copy).finally(() => endWait?.());
}

const UNTRANSLATABLE = '22P05';

/** The server converts a whole line to its encoding at once, and so names the character and no column. */
async function columnWithCharacter(duck: Duck, source: CopySource, message: string): Promise<string | undefined> {
  const { table, view, fragments, line, signal } = source;
  const bytes = [...message.matchAll(/0x([\da-f]{2})/g)].map(([, hex]) => hex).join('');
  const character = `decode(unhex('${bytes}'))`;
  const reader = new RowReader(duck, table, view, signal);
  for (const fragment of fragments) {
    const found = await reader.withRows(fragment, (rows) =>
      duck.connection.runAndReadAll(
        `SELECT len(string_split(split_part(line, ${character}, 1), chr(9)))
           FROM (SELECT ${line} AS line FROM (${rows})) WHERE contains(line, ${character}) LIMIT 1`,
      ),
    );
    if (found.currentRowCount > 0) return view.columns[Number(found.value(0, 0)) - 1]?.name;
  }
  return undefined;
}

async function explainBadValue(error: unknown, source: CopySource): Promise<never> {
  if (!/^(22|23|54)/.test(codeOf(error) ?? '')) throw error;
  const search = (duck: Duck) => columnWithCharacter(duck, source, messageOf(error));
  const column =
    codeOf(error) === UNTRANSLATABLE
      ? await withDuck({ signal: source.signal }, search).catch(() => undefined)
      : /, column (.*)/s.exec((error as { where?: string }).where ?? '')?.[1];
  throw new Refusal(`A value does not fit${column ? ` column ${column.slice(0, 200)}` : ''}: ${messageOf(error)}.`);
}

/** `target` is a table, with or without a list of columns. Returns how many rows it took. Call in a transaction. */
export async function copyIn(session: Session, target: string, source: CopySource): Promise<number> {
  await session.execute(INPUT_SETTINGS);
  return withDuck({ signal: source.signal }, async (duck) => {
    let sent = 0;
    const copy = session.client.query(copyFrom(`COPY ${target} FROM STDIN`));
    const lines = linesOf(duck, source, (rows) => (sent += rows));
    try {
      await send(lines, copy, backendOf(session.client));
    } finally {
      // The reader must be at rest before its DuckDB closes.
      await lines.return(undefined);
    }
    if (copy.rowCount !== sent) throw new Error(`${sent} rows were sent to ${target}, but it took ${copy.rowCount}.`);
    return sent;
  }).catch((error: unknown) => explainBadValue(error, source));
}

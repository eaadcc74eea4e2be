// From rows of an Iceberg table into a table of the cluster, by COPY.
import { randomUUID } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import type { Writable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { from as copyFrom } from 'pg-copy-streams';
import { Refusal, codeOf, messageOf } from '../../base/errors.js';
import { counted, listOf } from '../../base/phrases.js';
import { beginWait } from '../../base/progress.js';
import { duckString, withDuck, type Duck } from '../../iceberg/duckdb/duckdb.js';
import { backendOf, type Session } from '../../postgres/session.js';
import { UNTRANSLATABLE, findBadCharacters, type LoadSource } from './characters.js';

export interface CopySource extends LoadSource {
  /** SQL for a row's line of COPY text. */
  readonly line: string;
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
async function* linesOf(duck: Duck, source: CopySource, onRows: (rows: number) => void) {
  const { view, line, signal } = source;
  const queries = source.queries(duck, view);
  async function spool(): Promise<string | undefined> {
    const next = await queries.next();
    if (next.done) return undefined;
    const path = join(duck.scratch, `${randomUUID()}.copy`);
    const { rowsChanged } = await duck.connection
      .run(
        `COPY (SELECT ${line} FROM (${next.value.sql})) TO ${duckString(path)} (FORMAT csv, HEADER false, QUOTE '', ESCAPE '')`,
      )
      .catch(async (error: unknown) => {
        throw await next.value.blame(error);
      });
    onRows(rowsChanged);
    return path;
  }
  let next = spool();
  try {
    for (let path = await next; path; path = await next) {
      signal.throwIfAborted();
      next = spool();
      next.catch(() => undefined);
      yield* createReadStream(path, { highWaterMark: 2 ** 18 }) as AsyncIterable<Buffer>;
      await rm(path);
    }
  } finally {
    await next.catch(() => undefined);
    await queries.return(undefined);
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

/** The server converts a whole line to its encoding at once, and so names the character and no column. */
async function refuseCharacters(error: unknown, source: CopySource): Promise<void> {
  const found = await findBadCharacters(source, source.view.columns).catch(() => undefined);
  const columns = [...(found?.rows ?? [])].map(([{ name }, rows]) => `column ${name} (${counted(rows, 'row')})`);
  if (columns.length === 0) return;
  throw new Refusal(
    `A value does not fit ${listOf(columns)}: ${messageOf(error)}. --unfit COLUMN=replace loads ? for each such character.`,
  );
}

async function explainBadValue(error: unknown, source: CopySource): Promise<never> {
  if (!/^(22|23|54)/.test(codeOf(error) ?? '')) throw error;
  if (codeOf(error) === UNTRANSLATABLE) await refuseCharacters(error, source);
  const column = /, column (.*)/s.exec((error as { where?: string }).where ?? '')?.[1];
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

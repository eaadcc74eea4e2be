import { userInfo } from 'node:os';
import pg from 'pg';
import { whileWaiting } from '../base/progress.js';

export const { escapeIdentifier, escapeLiteral } = pg;

export interface Session {
  /** Rows of one statement. `bigint` columns arrive as strings. */
  query<Row = Record<string, unknown>>(sql: string, values?: readonly unknown[]): Promise<Row[]>;
  /** Runs one statement, or several without values, and returns how many rows the last one touched. */
  execute(sql: string, values?: readonly unknown[]): Promise<number>;
  close(): Promise<void>;
  /** The driver itself, for COPY and for the types of a result. */
  readonly client: pg.Client;
}

/** What a statement waits for, as pg_stat_activity and pg_locks would show it. */
export const backendOf = (client: pg.Client): string =>
  `server process ${(client as unknown as { processID: number }).processID} at ${client.host}:${client.port}`;

/** Unset options come from `PGHOST`, `PGPORT`, `PGUSER` and `.pgpass`. */
export async function openSession(config: pg.ClientConfig): Promise<Session> {
  const client = new pg.Client({
    user: process.env.PGUSER ?? userInfo().username,
    connectionTimeoutMillis: 20_000,
    keepAlive: true,
    keepAliveInitialDelayMillis: 10_000,
    ...config,
  });
  // A lost connection also fails the next statement, which is where it is reported.
  client.on('error', () => undefined);
  await client.connect();
  let last: Promise<unknown> = Promise.resolve();
  const send = (sql: string, values?: readonly unknown[]): Promise<pg.QueryResult> => {
    const answer = last.then(async () => [await client.query(sql, values && [...values])].flat().at(-1)!);
    last = answer.catch(() => undefined);
    return whileWaiting(backendOf(client), answer);
  };
  return {
    query: async <Row>(sql: string, values?: readonly unknown[]) => (await send(sql, values)).rows as Row[],
    execute: async (sql, values) => (await send(sql, values)).rowCount ?? 0,
    close: () => client.end(),
    client,
  };
}

/** The first column of the first row. */
export async function queryValue<Value>(session: Session, sql: string, values?: readonly unknown[]): Promise<Value> {
  const [row] = await session.query(sql, values);
  if (!row) throw new Error(`No row came back from: ${sql}`);
  return Object.values(row)[0] as Value;
}

export async function withSession<Result>(
  opening: Promise<Session>,
  work: (session: Session) => Promise<Result>,
): Promise<Result> {
  const session = await opening;
  try {
    return await work(session);
  } finally {
    await session.close();
  }
}

/** Always READ COMMITTED, whatever the database's default: under an older snapshot a table move loses rows. */
export async function inTransaction<Result>(session: Session, work: () => Promise<Result>): Promise<Result> {
  await session.execute('BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE');
  try {
    const result = await work();
    await session.execute('COMMIT');
    return result;
  } catch (error) {
    await session.execute('ROLLBACK').catch(() => undefined);
    throw error;
  }
}

/** As psql would choose it. */
export const defaultDatabase = (): string => process.env.PGDATABASE || process.env.PGUSER || userInfo().username;

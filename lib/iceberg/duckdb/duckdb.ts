import { join } from 'node:path';
import type { DuckDBConnection } from '@duckdb/node-api';
import { noteProgress } from '../../base/progress.js';
import { makeScratch, removeScratch } from '../../base/scratch.js';

export interface DuckOptions {
  /** What DuckDB may hold before it spills to the scratch folder. Default: 256. */
  readonly memoryMb?: number;
  /** Default: 1. More speed comes from more activities, each with its own database. */
  readonly threads?: number;
  /** Interrupts the running statement. */
  readonly signal?: AbortSignal;
}

export interface Duck {
  readonly connection: DuckDBConnection;
  /** A private folder under TMPDIR, removed on close. */
  readonly scratch: string;
  /** Raises what DuckDB may hold by so many bytes, in place of the last such call. */
  makeRoom(bytes: number): Promise<void>;
  close(): Promise<void>;
}

export const duckString = (text: string): string => `'${text.replaceAll("'", "''")}'`;

export const duckName = (name: string): string => `"${name.replaceAll('"', '""')}"`;

export const numberFrom = async ({ connection }: Duck, sql: string): Promise<number> =>
  Number((await connection.runAndReadAll(sql)).getRows()[0]![0]);

const WATCH_MS = 500;

// By the statistics in a file's footer, which may be wrong, the optimizer would drop tests and joins.
const SETTINGS = `SET TimeZone = 'UTC'; SET enable_external_file_cache = false;
  SET disabled_optimizers = 'statistics_propagation';
  SET enable_progress_bar = true; SET enable_progress_bar_print = false; SET progress_bar_time = 0`;

/** Reports statements' progress, and stops them once `signal` aborts. Returns the function that ends the watch. */
function watch(connection: DuckDBConnection, signal?: AbortSignal): () => void {
  const interrupt = (): void => connection.interrupt();
  let last = connection.progress.percentage;
  const timer = setInterval(() => {
    // An interrupt that falls between two statements is forgotten.
    if (signal?.aborted) interrupt();
    const { percentage } = connection.progress;
    if (percentage !== last) noteProgress();
    last = percentage;
  }, WATCH_MS).unref();
  signal?.addEventListener('abort', interrupt);
  return () => {
    clearInterval(timer);
    signal?.removeEventListener('abort', interrupt);
  };
}

/** An in-memory DuckDB in UTC that never downloads an extension. */
export async function openDuck({ memoryMb = 256, threads = 1, signal }: DuckOptions = {}): Promise<Duck> {
  // Its native code is slow to load, and most commands do not need it.
  const { DuckDBInstance } = await import('@duckdb/node-api');
  const scratch = await makeScratch();
  const instance = await DuckDBInstance.create(':memory:', {
    autoinstall_known_extensions: 'false',
    autoload_known_extensions: 'false',
    allow_community_extensions: 'false',
    memory_limit: `${memoryMb}MiB`,
    threads: String(threads),
    // With these, a COPY that meets an error sometimes never returns, and cannot be interrupted.
    async_threads: '0',
    temp_directory: join(scratch, 'spill'),
  });
  const connection = await instance.connect();
  await connection.run(SETTINGS);
  const endWatch = watch(connection, signal);
  let roomMb = 0;
  return {
    connection,
    scratch,
    async makeRoom(bytes) {
      const wantedMb = Math.ceil(bytes / 2 ** 20);
      if (wantedMb !== roomMb) await connection.run(`SET memory_limit = '${memoryMb + wantedMb}MiB'`);
      roomMb = wantedMb;
    },
    async close() {
      endWatch();
      connection.closeSync();
      instance.closeSync();
      await removeScratch(scratch);
    },
  };
}

export async function withDuck<Result>(options: DuckOptions, work: (duck: Duck) => Promise<Result>): Promise<Result> {
  const duck = await openDuck(options);
  try {
    return await work(duck);
  } finally {
    await duck.close();
  }
}

import { rmSync } from 'node:fs';
import { lstat, mkdtemp, readdir, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { DuckDBConnection } from '@duckdb/node-api';
import { isAlive } from '../daemon.js';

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
  close(): Promise<void>;
}

export const duckString = (text: string): string => `'${text.replaceAll("'", "''")}'`;

export const duckName = (name: string): string => `"${name.replaceAll('"', '""')}"`;

const scratchFolders = new Set<string>();

// A command whose output is piped into `head` exits in the middle of a scan.
process.once('exit', () => scratchFolders.forEach((folder) => rmSync(folder, { recursive: true, force: true })));

/** Its process could be alive in another container that shares the folder, so a dead pid alone is no proof. */
const ABANDONED_MS = 24 * 3600_000;
let nextSweep = 0;

/** Removes the scratch folders of workers that were killed. */
async function sweepScratch(): Promise<void> {
  if (Date.now() < nextSweep) return;
  nextSweep = Date.now() + 3600_000;
  for (const name of await readdir(tmpdir())) {
    const pid = /^ggflow-(\d+)-\w{6}$/.exec(name)?.[1];
    if (!pid || isAlive(Number(pid))) continue;
    const { uid, mtimeMs } = await lstat(join(tmpdir(), name));
    if (uid === process.getuid?.() && Date.now() - mtimeMs > ABANDONED_MS)
      await rm(join(tmpdir(), name), { recursive: true, force: true });
  }
}

/** An in-memory DuckDB in UTC that never downloads an extension. */
export async function openDuck({ memoryMb = 256, threads = 1, signal }: DuckOptions = {}): Promise<Duck> {
  // Its native code is slow to load, and most commands do not need it.
  const { DuckDBInstance } = await import('@duckdb/node-api');
  await sweepScratch().catch(() => undefined);
  const scratch = await mkdtemp(join(tmpdir(), `ggflow-${process.pid}-`));
  scratchFolders.add(scratch);
  const instance = await DuckDBInstance.create(':memory:', {
    autoinstall_known_extensions: 'false',
    autoload_known_extensions: 'false',
    allow_community_extensions: 'false',
    memory_limit: `${memoryMb}MiB`,
    threads: String(threads),
    temp_directory: join(scratch, 'spill'),
  });
  const connection = await instance.connect();
  await connection.run("SET TimeZone = 'UTC'; SET enable_external_file_cache = false");
  const interrupt = (): void => connection.interrupt();
  signal?.addEventListener('abort', interrupt);
  return {
    connection,
    scratch,
    async close() {
      signal?.removeEventListener('abort', interrupt);
      connection.closeSync();
      instance.closeSync();
      await rm(scratch, { recursive: true, force: true });
      scratchFolders.delete(scratch);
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

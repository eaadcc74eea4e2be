// Private folders under TMPDIR, named after their process.
import { rmSync } from 'node:fs';
import { lstat, mkdtemp, readdir, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { isAlive } from './daemon.js';

const scratchFolders = new Set<string>();

// A command whose output is piped into `head` exits in the middle of a scan.
process.once('exit', () => scratchFolders.forEach((folder) => rmSync(folder, { recursive: true, force: true })));

/** Its process could be alive in another container that shares the folder, so a dead pid alone is no proof. */
const ABANDONED_MS = 24 * 3600_000;
let nextSweep = 0;

/** A worker that was killed leaves gigabytes of spools. With `age`, they are kept until they are that old. */
export async function removeDeadScratch(age = -Infinity): Promise<void> {
  // Without /proc, every process would pass for dead.
  if (!isAlive(process.pid)) return;
  for (const name of await readdir(tmpdir())) {
    const pid = /^ggflow-(\d+)-\w{6}$/.exec(name)?.[1];
    if (!pid || isAlive(Number(pid))) continue;
    const path = join(tmpdir(), name);
    const found = await lstat(path).catch(() => undefined);
    if (found?.isDirectory() && found.uid === process.getuid?.() && Date.now() - found.mtimeMs > age)
      await rm(path, { recursive: true, force: true });
  }
}

export async function makeScratch(): Promise<string> {
  if (Date.now() >= nextSweep) {
    nextSweep = Date.now() + 3600_000;
    await removeDeadScratch(ABANDONED_MS).catch(() => undefined);
  }
  const folder = await mkdtemp(join(tmpdir(), `ggflow-${process.pid}-`));
  scratchFolders.add(folder);
  return folder;
}

export async function removeScratch(folder: string): Promise<void> {
  await rm(folder, { recursive: true, force: true });
  scratchFolders.delete(folder);
}

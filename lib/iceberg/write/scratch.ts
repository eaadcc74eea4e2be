import { lstat, readdir, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { isAlive } from '../../daemon.js';

/** A worker that was killed leaves gigabytes of spools in the folders that `openDuck` named after it. */
export async function removeDeadScratch(): Promise<void> {
  // Without /proc, every process would pass for dead.
  if (!isAlive(process.pid)) return;
  for (const name of await readdir(tmpdir())) {
    const pid = /^ggflow-(\d+)-\w{6}$/.exec(name)?.[1];
    if (!pid || isAlive(Number(pid))) continue;
    const path = join(tmpdir(), name);
    const found = await lstat(path).catch(() => undefined);
    if (found?.isDirectory() && found.uid === process.getuid?.()) await rm(path, { recursive: true, force: true });
  }
}

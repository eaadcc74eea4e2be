// Starts the flusher, which is a process of its own: gpexpand changes the cluster's size whether or not the worker lives.
import { spawn } from 'node:child_process';
import { mkdir, open } from 'node:fs/promises';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import type { Flusher } from '../../cluster/redistribution.js';

const PROGRAM = fileURLToPath(new URL('program.js', import.meta.url));

export async function startFlusher(workDir: string): Promise<Flusher> {
  await mkdir(workDir, { recursive: true });
  const logFile = join(workDir, 'flusher.log');
  const log = await open(logFile, 'a');
  const child = spawn(process.execPath, [PROGRAM], { detached: true, stdio: ['pipe', 'pipe', log.fd] });
  const requests = child.stdin!;
  const replies = child.stdout!;
  for (const emitter of [child, requests]) emitter.on('error', () => undefined);
  child.unref();
  const [firstLine] = await Promise.all([createInterface(replies)[Symbol.asyncIterator]().next(), log.close()]);
  if (firstLine.done) throw new Error(`Open sessions cannot be told of a change of size. See ${logFile}.`);
  return {
    dismiss() {
      requests.end('dismissed\n');
      replies.destroy();
    },
  };
}

import { spawn, type StdioOptions } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, openSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pollUntil } from './poll.js';

/** A process that outlives the terminal, known by `<name>.pid` and `<name>.log` in a folder. */
export interface Daemon {
  readonly folder: string;
  readonly name: string;
}

const pidFile = ({ folder, name }: Daemon): string => join(folder, `${name}.pid`);
export const daemonLog = ({ folder, name }: Daemon): string => join(folder, `${name}.log`);

/** Differs between two processes that had the same pid, across reboots too. Absent if the process has ended. */
function birthmark(pid: number): string | undefined {
  try {
    const stat = readFileSync(`/proc/${pid}/stat`, 'utf8');
    const [state, ...fields] = stat.slice(stat.lastIndexOf(')') + 2).split(' ');
    if (state === 'Z') return undefined;
    return `${readFileSync('/proc/sys/kernel/random/boot_id', 'utf8').trim()}/${fields[18]}`;
  } catch {
    return undefined;
  }
}

export const isAlive = (pid: number): boolean => birthmark(pid) !== undefined;

export function daemonPid(daemon: Daemon): number | undefined {
  try {
    const [pid, mark] = readFileSync(pidFile(daemon), 'utf8').split('\n');
    return mark && birthmark(Number(pid)) === mark ? Number(pid) : undefined;
  } catch {
    return undefined;
  }
}

/** It gets the `inherited` as its file descriptors from 3 on. */
export async function startDaemon(
  daemon: Daemon,
  program: string,
  args: string[],
  env = process.env,
  inherited: readonly number[] = [],
): Promise<void> {
  const log = openSync(daemonLog(daemon), 'a');
  try {
    const stdio: StdioOptions = ['ignore', log, log, ...inherited];
    const child = spawn(program, args, { detached: true, stdio, cwd: daemon.folder, env });
    if (child.pid) writeFileSync(pidFile(daemon), `${child.pid}\n${birthmark(child.pid)}\n`);
    await once(child, 'spawn');
    child.unref();
  } finally {
    closeSync(log);
  }
}

/** Returns whether it was running. */
export async function stopDaemon(daemon: Daemon): Promise<boolean> {
  const pid = daemonPid(daemon);
  if (pid) {
    const hasEnded = (): boolean => daemonPid(daemon) === undefined;
    process.kill(pid, 'SIGTERM');
    if (!(await pollUntil(hasEnded, { timeoutMs: 8000, intervalMs: 100 }))) process.kill(pid, 'SIGKILL');
    await pollUntil(hasEnded, { intervalMs: 100 });
  }
  rmSync(pidFile(daemon), { force: true });
  return pid !== undefined;
}

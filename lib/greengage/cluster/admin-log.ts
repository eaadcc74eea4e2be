import { appendFileSync, mkdirSync } from 'node:fs';
import { homedir, hostname, userInfo } from 'node:os';
import { dirname, join } from 'node:path';
import type { Level, Log } from '../../base/log.js';

const two = (value: number): string => String(value).padStart(2, '0');
const dayOf = (now: Date): string => `${now.getFullYear()}${two(now.getMonth() + 1)}${two(now.getDate())}`;

/** Lines in the format of the Greengage utilities. Each has the prefix, so that text cannot pass for another entry. */
export function formatLogEntry(level: Level, message: string, now = new Date()): string {
  const time = [now.getHours(), now.getMinutes(), now.getSeconds()].map(two).join(':');
  const who = `ggrebalance:${hostname().split('.')[0]}:${userInfo().username}`;
  const prefix = `${dayOf(now)}:${time}:${String(process.pid).padStart(6, '0')} ${who}-[${level}]:-`;
  return message
    .split('\n')
    .map((line) => `${prefix}${line.replace(/\p{Cc}/gu, ' ')}\n`)
    .join('');
}

export const journalFile = (workDir: string): string => join(workDir, 'journal.log');

/** Writes to the day's file among the utilities' logs, and to the cluster's journal, which terminals follow. */
export function adminLog(workDir: string, options: { readonly logDir?: string; readonly verbose?: boolean }): Log {
  const append = (file: string, text: string): void => {
    try {
      mkdirSync(dirname(file), { recursive: true });
      appendFileSync(file, text);
    } catch {
      // A full log disk must not stop a step half-way. The worker's own output gets the line.
      process.stderr.write(text);
    }
  };
  return (level, message) => {
    const text = formatLogEntry(level, message);
    append(journalFile(workDir), text);
    if (level === 'DEBUG' && !options.verbose) return;
    append(join(options.logDir ?? join(homedir(), 'gpAdminLogs'), `ggrebalance_${dayOf(new Date())}.log`), text);
  };
}

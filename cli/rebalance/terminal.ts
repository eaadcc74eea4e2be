import { closeSync, fstatSync, openSync, readSync } from 'node:fs';
import { createInterface } from 'node:readline/promises';
import { StringDecoder } from 'node:string_decoder';
import type { Level } from '../../lib/base/log.js';
import { formatLogEntry, journalFile } from '../../lib/greengage/cluster/admin-log.js';
import type { ClusterHome } from '../../workers/home.js';
import type { RebalanceInput } from '../../workflows/rebalance/contracts.js';

const PROGRESS_EVERY_MS = 15_000;

/** Log lines and progress, on standard error. */
export function openTerminal(home: ClusterHome, { quiet, verbose, noProgress, nonInteractiveMode }: RebalanceInput) {
  const { stderr, stdin } = process;
  const journal = openSync(journalFile(home.folder), 'a+');
  const decoder = new StringDecoder();
  let position = fstatSync(journal).size;
  let partial = '';
  let progress = { lines: 0, text: '', at: 0 };
  process.once('exit', () => closeSync(journal));

  const eraseProgress = (): void => {
    if (progress.lines === 0) return;
    stderr.moveCursor(0, -progress.lines);
    stderr.clearScreenDown();
    progress.lines = 0;
  };
  const print = (text: string): void => {
    eraseProgress();
    stderr.write(text);
  };
  const isShown = (level?: string): boolean => (level === 'DEBUG' ? Boolean(verbose) : level !== 'INFO' || !quiet);
  const say = (level: Level, message: string): void => {
    if (isShown(level)) print(formatLogEntry(level, message));
  };

  return {
    say,
    print,
    canAsk: Boolean(stdin.isTTY && stderr.isTTY && !nonInteractiveMode),

    /** Shows what the worker has logged since the last call. */
    catchUp(): void {
      const bytes = Buffer.alloc(Math.max(0, fstatSync(journal).size - position));
      position += readSync(journal, bytes, 0, bytes.length, position);
      const lines = (partial + decoder.write(bytes)).split('\n');
      partial = lines.pop()!;
      for (const line of lines) if (isShown(/-\[(\w+)\]:-/.exec(line)?.[1])) print(`${line}\n`);
    },

    /** A terminal gets lines that are redrawn. A file gets them now and then, if they have changed. */
    showProgress(lines: readonly string[]): void {
      const text = lines.join('\n');
      if (quiet || noProgress) return;
      if (stderr.isTTY) {
        print(lines.map((line) => `${line.slice(0, (stderr.columns || 80) - 1)}\n`).join(''));
        progress.lines = lines.length;
      } else if (text !== progress.text && Date.now() - progress.at > PROGRESS_EVERY_MS) {
        say('INFO', text);
        progress = { lines: 0, text, at: Date.now() };
      }
    },

    /** Undefined if `signal` withdraws the question. Ctrl-C and Ctrl-D detach. */
    async ask(question: string, signal: AbortSignal): Promise<string | undefined> {
      eraseProgress();
      const prompt = createInterface({ input: stdin, output: stderr });
      const detach = (): boolean => process.emit('SIGINT');
      prompt.on('SIGINT', detach).on('close', detach);
      const answer = await prompt.question(question, { signal }).catch(() => undefined);
      prompt.off('close', detach).close();
      return answer?.trim().toLowerCase();
    },
  };
}

export type Terminal = ReturnType<typeof openTerminal>;

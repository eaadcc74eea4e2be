import { setTimeout as sleep } from 'node:timers/promises';
import { whileWaiting } from './progress.js';

export interface PollOptions {
  readonly signal?: AbortSignal;
  /** Default: no limit. */
  readonly timeoutMs?: number;
  /** The pause starts at 50 ms and doubles up to this. Default: 1000. */
  readonly intervalMs?: number;
  /** Within an activity, a long wait must say what it is for. See `whileWaiting`. */
  readonly waitingFor?: string;
}

/** Repeats `check` until it holds. Returns false if time ran out first. */
export async function pollUntil(check: () => boolean | Promise<boolean>, options: PollOptions = {}): Promise<boolean> {
  const { signal, timeoutMs = Infinity, intervalMs = 1000, waitingFor } = options;
  if (waitingFor) return whileWaiting(waitingFor, pollUntil(check, { signal, timeoutMs, intervalMs }));
  const end = Date.now() + timeoutMs;
  for (let pause = 50; !(await check()); pause *= 2) {
    if (Date.now() >= end) return false;
    await sleep(Math.min(pause, intervalMs), undefined, { signal });
  }
  return true;
}

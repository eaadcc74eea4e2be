// Tells work that is slow from work that hangs.
//
// Work is alive while it moves rows or bytes, or while it waits for something outside this process and can say what.
// Code at the edges reports the one or the other, and whoever watches the work gives up on it when there is neither.
// Outside a watch, reporting does nothing.
import { AsyncLocalStorage } from 'node:async_hooks';

export interface Wait {
  /** Completes "Waiting for ...". It is shown to people and kept by Temporal, so it holds no secret. */
  readonly reason: string;
  readonly sinceMs: number;
}

interface Pulse {
  lastProgressMs: number;
  /** Oldest first. */
  readonly waits: Set<Wait>;
}

const pulses = new AsyncLocalStorage<Pulse>();

/** Call whenever rows or bytes have moved. */
export function noteProgress(): void {
  const pulse = pulses.getStore();
  if (pulse) pulse.lastProgressMs = performance.now();
}

/** Returns the function that ends the wait. `whileWaiting` is the simpler way where there is a promise. */
export function beginWait(reason: string): () => void {
  const pulse = pulses.getStore();
  const wait = { reason, sinceMs: performance.now() };
  pulse?.waits.add(wait);
  return () => {
    if (pulse?.waits.delete(wait)) pulse.lastProgressMs = performance.now();
  };
}

/**
 * For a wait that may rightly be long, such as a COPY that a lock holds up. Cover only the wait for the other side:
 * a hang of our own within `promise` would pass for it.
 */
export async function whileWaiting<Result>(reason: string, promise: Promise<Result>): Promise<Result> {
  const endWait = beginWait(reason);
  try {
    return await promise;
  } finally {
    endWait();
  }
}

/** The same for each item of a stream that the other side sends. */
export async function* waitingOnEach<Item>(reason: string, items: AsyncIterable<Item>): AsyncGenerator<Item> {
  const iterator = items[Symbol.asyncIterator]();
  try {
    for (;;) {
      const next = await whileWaiting(reason, iterator.next());
      if (next.done) return;
      yield next.value;
    }
  } finally {
    await iterator.return?.();
  }
}

export interface ProgressWatch<Result> {
  readonly result: Promise<Result>;
  /** How long the work has neither moved nor waited. */
  idleMs(): number;
  /** The longest of its waits. */
  wait(): Wait | undefined;
}

export function watchProgress<Result>(work: () => Promise<Result>): ProgressWatch<Result> {
  const pulse: Pulse = { lastProgressMs: performance.now(), waits: new Set() };
  return {
    result: pulses.run(pulse, work),
    idleMs: () => (pulse.waits.size > 0 ? 0 : performance.now() - pulse.lastProgressMs),
    wait: () => [...pulse.waits][0],
  };
}

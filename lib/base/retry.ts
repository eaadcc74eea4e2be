import { setTimeout as sleep } from 'node:timers/promises';

export interface RetryPolicy {
  /** The pause before each retry. There is one try more than there are pauses. */
  readonly pausesMs: readonly number[];
  /** Any other error ends the tries at once. */
  readonly isTransient: (error: unknown) => boolean;
  readonly signal?: AbortSignal;
}

/** Pauses that double from `firstMs`, up to `longestMs`. */
export const doublingPauses = (count: number, firstMs: number, longestMs = Infinity): number[] =>
  Array.from({ length: count }, (_, at) => Math.min(longestMs, firstMs * 2 ** at));

/** Repeats work that may fail for a moment. What the last try returns or throws stands. */
export async function retry<Result>(
  { pausesMs, isTransient, signal }: RetryPolicy,
  work: (isLastTry: boolean) => Promise<Result>,
): Promise<Result> {
  for (const pauseMs of pausesMs) {
    try {
      return await work(false);
    } catch (error) {
      if (!isTransient(error)) throw error;
    }
    await sleep(pauseMs, undefined, { signal });
  }
  return work(true);
}

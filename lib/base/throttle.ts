import { pollUntil } from './poll.js';

export interface Throttle {
  /** Waits until all that was taken before has been paid for, and then takes `amount`. */
  take(amount: number): Promise<void>;
  /** For work that was not done after all. */
  giveBack(amount: number): void;
}

/** Keeps work that comes in large pieces to an average rate. `perSecond` may change, and gives 0 for no limit. */
export function throttle(perSecond: () => number, signal?: AbortSignal): Throttle {
  let owed = 0;
  let paidUntilMs = performance.now();
  function tryToTake(amount: number): boolean {
    const now = performance.now();
    owed = perSecond() > 0 ? Math.max(0, owed - (perSecond() * (now - paidUntilMs)) / 1000) : 0;
    paidUntilMs = now;
    if (owed > 0) return false;
    owed = amount;
    return true;
  }
  return {
    async take(amount) {
      await pollUntil(() => tryToTake(amount), { signal, intervalMs: 200, waitingFor: 'the rate limit' });
    },
    giveBack(amount) {
      owed = Math.max(0, owed - amount);
    },
  };
}

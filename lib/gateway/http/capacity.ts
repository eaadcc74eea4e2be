import { Rejection } from './rejection.js';

export type Capacity = <Result>(stream: () => Promise<Result>) => Promise<Result>;

/** Refuses a stream past the limit. It cannot be queued: the streams that run may be waiting for its rows. */
export function streamCapacity(most: number): Capacity {
  let running = 0;
  return async (stream) => {
    if (running >= most)
      throw new Rejection(
        503,
        `The gateway is at its limit of ${most} streams. Try again, or raise its --max-streams.`,
      );
    running++;
    try {
      return await stream();
    } finally {
      running--;
    }
  };
}

// Heartbeats for an activity, which go on only while its work moves or can say what it waits for.
import { Context } from '@temporalio/activity';
import { watchProgress } from '../../lib/base/progress.js';

/** A heartbeat's details. */
export interface Heartbeat {
  /** Set once a wait is long enough to be worth telling. */
  readonly waitingFor?: string;
}

const HEARTBEAT_MS = 500;
const LONG_WAIT_MS = 15_000;
/** In heartbeat timeouts: ten minutes with the default of 30 s. Work that was cancelled gets one. */
const PATIENCE = 20;

/**
 * Runs an activity's work. If it stalls, `signal` aborts as it does on a cancel, and this fails without waiting for
 * the work, which the next attempt cuts off like that of a frozen worker.
 */
export async function supervised<Result>(work: (signal: AbortSignal) => Promise<Result>): Promise<Result> {
  const context = Context.current();
  const { cancellationSignal, info } = context;
  const timeoutMs = info.heartbeatTimeoutMs || 30_000;
  const stall = new AbortController();
  const watch = watchProgress(() => work(AbortSignal.any([cancellationSignal, stall.signal])));
  let timer: NodeJS.Timeout | undefined;
  const stalled = new Promise<never>((_resolve, reject) => {
    // Counted in ticks too, since a process that was frozen has had no chance to move.
    let idleTicks = 0;
    timer = setInterval(() => {
      const limitMs = timeoutMs * (cancellationSignal.aborted ? 1 : PATIENCE);
      idleTicks = watch.idleMs() < HEARTBEAT_MS ? 0 : idleTicks + 1;
      if (idleTicks * HEARTBEAT_MS >= limitMs) {
        const error = new Error(`The step made no progress for ${limitMs / 1000} s, and was waiting for nothing.`);
        reject(error);
        return stall.abort(error);
      }
      const wait = watch.wait();
      const isLong = wait && performance.now() - wait.sinceMs > LONG_WAIT_MS;
      context.heartbeat((isLong ? { waitingFor: wait.reason } : {}) satisfies Heartbeat);
    }, HEARTBEAT_MS);
  });
  try {
    return await Promise.race([watch.result, stalled]);
  } finally {
    clearInterval(timer);
  }
}

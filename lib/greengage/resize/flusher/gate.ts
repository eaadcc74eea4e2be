// To learn a new size, a session reads gp_segment_configuration. The gate is a lock on that table, so it stops a session at the
// very moment at which its caches go out of date.
//
// Two sessions take turns to ask for the lock. In a turn, the second queues behind those who wait, they are seen to, and the first
// is cancelled. So they pass, and nobody who comes later does. A request ends by itself if the flusher hangs.
import { setTimeout as sleep } from 'node:timers/promises';
import { codeOf } from '../../../base/errors.js';
import { queryValue, type Session } from '../../../postgres/session.js';
import { connect } from './connect.js';

const LONGEST_MS = 1500;
const RENEW_AFTER_MS = 300;
const LOOK_EVERY_MS = 10;
/** Reading pg_locks holds up a server that has many locks, so the gate rests this many times as long as a look took. */
const REST_FACTOR = 4;
const CANCELLED = '57014';

const REQUEST = `DO $$ BEGIN LOCK gp_segment_configuration IN ACCESS EXCLUSIVE MODE; PERFORM pg_sleep(60); END $$`;
const LOCKS = `SELECT pid, granted FROM pg_locks WHERE locktype = 'relation' AND relation = 'gp_segment_configuration'::regclass`;

interface Keeper {
  readonly session: Session;
  readonly pid: number;
}

interface Request {
  readonly madeAt: number;
  withdraw(): Promise<void>;
}

export interface Gate {
  /** Keeps the gate until `signal` says to remove it. Sessions pass only after a call of `beforePassing` that lists them. */
  keep(beforePassing: (pids: number[]) => Promise<void>, signal: AbortSignal): Promise<void>;
}

async function openKeeper(): Promise<Keeper> {
  const session = await connect();
  return { session, pid: await queryValue(session, `SET statement_timeout = ${LONGEST_MS}; SELECT pg_backend_pid()`) };
}

/** Returns once the request is in the queue. */
async function request(watcher: Session, { session, pid }: Keeper): Promise<Request> {
  const madeAt = Date.now();
  let hasEnded = false;
  const failure = session
    .execute(REQUEST)
    .then(
      () => undefined,
      (error: Error) => (codeOf(error) === CANCELLED ? undefined : error),
    )
    .finally(() => {
      hasEnded = true;
    });
  while (!hasEnded && (await watcher.execute(`${LOCKS} AND pid = ${pid}`)) === 0);
  return {
    madeAt,
    async withdraw() {
      await watcher.execute(`SELECT pg_cancel_backend(${pid})`);
      const error = await failure;
      if (error) throw error;
    },
  };
}

/** `watcher` must not read gp_segment_configuration, or it would wait at the gate too. */
export async function closeGate(watcher: Session): Promise<Gate> {
  const keepers = await Promise.all([openKeeper(), openKeeper()]);
  let current = await request(watcher, keepers[0]);

  async function listWaiting(): Promise<number[]> {
    const own = keepers.map(({ pid }) => pid).join(', ');
    const rows = await watcher.query<{ pid: number }>(`${LOCKS} AND NOT granted AND pid NOT IN (${own})`);
    return rows.map(({ pid }) => pid);
  }

  return {
    async keep(beforePassing, signal) {
      while (!signal.aborted) {
        const lookedAt = Date.now();
        const isWanted = (await listWaiting()).length > 0 || lookedAt > current.madeAt + RENEW_AFTER_MS;
        const rest = Math.min(RENEW_AFTER_MS, Math.max(LOOK_EVERY_MS, REST_FACTOR * (Date.now() - lookedAt)));
        if (isWanted) {
          keepers.reverse();
          const next = await request(watcher, keepers[0]);
          await beforePassing(await listWaiting());
          await current.withdraw();
          current = next;
        }
        await sleep(rest);
      }
      await current.withdraw();
    },
  };
}

// The gate keeps sessions from learning a new size until they have been flushed. To learn it they read gp_segment_configuration,
// so they queue behind a request to lock that. The request is never granted, and times out if the flusher hangs.
import { queryValue, type Session } from '../../../postgres/session.js';

const LONGEST_MS = 1500;

export interface Gate {
  open(): Promise<void>;
}

/** `reader` is in a transaction that has read gp_segment_configuration, and can go on reading it. */
export async function closeGate(gatekeeper: Session, reader: Session): Promise<Gate> {
  const pid = await queryValue<number>(gatekeeper, `SET lock_timeout = ${LONGEST_MS}; SELECT pg_backend_pid()`);
  let hasEnded = false;
  const ended = gatekeeper
    .execute('BEGIN; LOCK gp_segment_configuration IN ACCESS EXCLUSIVE MODE; ROLLBACK')
    .catch(() => undefined)
    .finally(() => {
      hasEnded = true;
    });
  const isQueued = `SELECT count(*) > 0 FROM pg_locks WHERE pid = ${pid} AND NOT granted`;
  while (!hasEnded && !(await queryValue(reader, isQueued)));
  return {
    async open() {
      await reader.execute(`SELECT pg_cancel_backend(${pid})`);
      await ended;
    },
  };
}

// A replicated table is written on all the segments that it spans, and read on any. No class can part the two, so rules A
// and B of protocol.ts are kept by holding up its writers: see replicated-shrink.ts and replicated-expand.ts. Readers go on.
//
// In both, one session holds the lock and another declares the new size. A worker that dies must not free the writers before
// the declaration's commit is through. So the holder is first sent a statement that waits for that commit, and the server
// finishes a statement whether or not its client is there.
import { pollUntil } from '../../base/poll.js';
import { inTransaction, queryValue, type Session } from '../../postgres/session.js';
import { silenceEventTriggers } from '../resize/event-triggers.js';
import { ADVISORY_CLASS } from '../resize/locks.js';
import { OUTLIVE_CLIENT } from '../resize/snapshots.js';
import { setPolicies } from './catalog-edits.js';
import type { OnlineJob } from './job.js';
import { requireUnchanged } from './locks.js';
import type { Member } from './members.js';

export const LOOK_EVERY_MS = 200;

export interface LockHolder {
  /** In a transaction that has locked out the writers. */
  readonly session: Session;
  readonly pid: number;
  /** SQL that it runs once the declaration has ended. */
  readonly afterwards: string;
}

/** Gives the tables the job's size. `held` settles when the holder has finished its part. */
export async function declareUnderLock(job: OnlineJob, members: readonly Member[], holder: LockHolder) {
  const { session, signal, segmentCount } = job;
  const turn = `SELECT pg_advisory_xact_lock(${ADVISORY_CLASS + 2}, ${holder.pid})`;
  const resized = members.map((member) => ({ ...member, width: segmentCount }));
  await holder.session.execute(OUTLIVE_CLIENT);
  return inTransaction(session, async () => {
    const restoreEventTriggers = await silenceEventTriggers(session);
    await session.execute(`${turn}; ${setPolicies(resized, 'for good')}`);
    await restoreEventTriggers();
    await requireUnchanged(job, holder.pid, { leaves: members });

    const held = holder.session.execute(`${turn}; ${holder.afterwards}`);
    const isQueued = (): Promise<boolean> =>
      queryValue(
        session,
        `SELECT count(*) > 0 FROM pg_locks WHERE pid = ${holder.pid} AND locktype = 'advisory' AND NOT granted`,
      );
    // Until this transaction ends, the holder can only end by failing.
    await pollUntil(() => Promise.race([held.then(() => false), isQueued()]), { signal, intervalMs: 50 });
    return { held };
  });
}

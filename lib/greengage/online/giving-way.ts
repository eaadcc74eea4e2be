// Our locks hold up no reader. But a TRUNCATE or an ALTER that waits for one of them does, since readers queue behind it.
import { setTimeout as sleep } from 'node:timers/promises';
import { IS_RELATION_LOCK } from '../../postgres/relations.js';
import type { Session } from '../../postgres/session.js';
import type { Blocker, Holdup } from '../cluster/redistribution.js';
import { BLOCKING_TRANSACTION, Busy, holdupBy } from '../resize/blockers.js';

const LOOK_EVERY_MS = 400;

/** Describes a session that waits for backend `pid` and for nobody else, while a reader waits for it in turn. */
export async function sessionBeforeReaders(coordinator: Session, pid: number): Promise<Holdup | undefined> {
  const [found] = await coordinator.query<Blocker>(
    `SELECT pg_stat_clear_snapshot();
     WITH locks AS (SELECT pid, relation, mode, granted FROM pg_locks WHERE ${IS_RELATION_LOCK})
     SELECT ${BLOCKING_TRANSACTION}
       FROM locks wanted JOIN pg_stat_activity a USING (pid)
      WHERE NOT wanted.granted AND wanted.relation IN (SELECT relation FROM locks WHERE pid = ${pid} AND granted)
        AND wanted.pid IN (SELECT barring.pid FROM locks barring JOIN locks reader USING (relation)
                            WHERE barring.mode = 'AccessExclusiveLock' AND reader.mode = 'AccessShareLock' AND NOT reader.granted)
        AND NOT EXISTS (SELECT 1 FROM locks other WHERE other.relation = wanted.relation AND other.granted
                           AND other.pid NOT IN (${pid}, wanted.pid) AND wanted.mode = 'AccessExclusiveLock')
      LIMIT 1`,
  );
  return found && holdupBy([found], 'readers queued behind it');
}

/** A session that backend `pid` waits for, and that waits for it in turn. The server might end either of them. */
async function sessionInDeadlock(coordinator: Session, pid: number): Promise<Holdup | undefined> {
  const found = await coordinator.query<Blocker>(
    `WITH locks AS (SELECT pid, relation, granted FROM pg_locks WHERE ${IS_RELATION_LOCK} AND mode <> 'AccessShareLock'),
          edges AS (SELECT wanted.pid AS waiter, held.pid AS holder FROM locks wanted JOIN locks held USING (relation)
                     WHERE NOT wanted.granted AND held.granted AND held.pid <> wanted.pid)
     SELECT ${BLOCKING_TRANSACTION} FROM pg_stat_activity a
      WHERE a.pid IN (SELECT holder FROM edges WHERE waiter = ${pid} INTERSECT SELECT waiter FROM edges WHERE holder = ${pid})`,
  );
  return found.length > 0 ? holdupBy(found, 'a lock on one partition, and need of another') : undefined;
}

/** Runs `work`, whose statements are those of backend `pid`. If readers come to wait for it, it is cancelled with Busy. */
export async function givingWay<Result>(
  coordinator: Session,
  pid: number,
  work: () => Promise<Result>,
  onLook?: () => Promise<void>,
): Promise<Result> {
  const ended = new AbortController();
  let cause: Holdup | undefined;
  async function watch(): Promise<never> {
    for (;;) {
      await sleep(LOOK_EVERY_MS, undefined, { signal: ended.signal });
      cause ??= (await sessionBeforeReaders(coordinator, pid)) ?? (await sessionInDeadlock(coordinator, pid));
      // A cancel that arrives between two statements is lost.
      if (cause) await coordinator.execute('SELECT pg_cancel_backend($1)', [pid]);
      await onLook?.();
    }
  }
  // If the coordinator's session is lost, the checks before the commit say so.
  const watching = watch().catch(() => undefined);
  try {
    return await work();
  } catch (error) {
    throw cause ? new Busy(cause) : error;
  } finally {
    ended.abort();
    await watching;
  }
}

// Names the sessions that are in the way of a resize.
import { codeOf } from '../../base/errors.js';
import type { Session } from '../../postgres/session.js';
import type { Blocker, Holdup } from '../cluster/redistribution.js';

/**
 * The application name of sessions that keep answers right by holding a lock, and must outlive the worker. It is no worker's,
 * since a new worker ends the sessions of the old.
 */
export const GUARD = 'ggflow guard';

/** SQL for whether the pg_stat_activity row `a` is neither this worker's nor a guard. Those read no table but their own. */
export const IS_OTHER_SESSION = `a.application_name NOT IN (current_setting('application_name'), '${GUARD}')`;

export class Busy extends Error {
  override readonly name = 'Busy';

  constructor(readonly holdup: Holdup) {
    super(holdup.blocker);
  }
}

/** SQL for a moment as text that sorts, and is the same in every session. */
export const isoTime = (time: string): string =>
  `to_char((${time}) AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"')`;

/** SQL that describes the pg_stat_activity row `a`. Query text is left out, because it may hold secrets. */
export const DESCRIBE_SESSION = `format('pid %s (user %s, database %s%s, %s)', a.pid, a.usename, a.datname,
  ', application ' || nullif(a.application_name, ''),
  coalesce(a.state, 'starting') || coalesce(' for ' || date_trunc('second', clock_timestamp() - a.xact_start), ''))`;

/** For telling whether a description has any news. */
export const withoutAges = (text: string): string => text.replace(/ for \d+:\d\d:\d\d/g, '');

const blockerColumns = (began: string): string =>
  `a.pid, ${isoTime(began)} AS began, ${DESCRIBE_SESSION} AS description`;

/** SQL for the columns of a `Blocker`, from the pg_stat_activity row `a`, which is in the way until its transaction ends. */
export const BLOCKING_TRANSACTION = blockerColumns('coalesce(a.xact_start, a.backend_start)');
/** The same for one that may be in the way until it disconnects. */
export const BLOCKING_SESSION = blockerColumns('a.backend_start');

const SHOWN = 3;

/** `cause` completes "with ...". */
export function holdupBy(blockers: readonly Blocker[], cause: string): Holdup {
  const rest = blockers.length - SHOWN;
  const shown = blockers.slice(0, SHOWN).map(({ description }) => description);
  const who = shown.join(', ') + (rest > 0 ? ` and ${rest} more` : '');
  return {
    blocker: `${who || 'a prepared transaction, or one that has just ended'}, with ${cause}`,
    sessions: blockers.map(({ pid, began }) => ({ pid, began, cause })),
  };
}

export const lockTimeout = (milliseconds: number): string =>
  `SET LOCAL lock_timeout = ${Math.max(1, Math.ceil(milliseconds))}`;

/** A lock timeout or a deadlock. */
export const isLockFailure = (error: unknown): boolean => ['55P03', '40P01'].includes(codeOf(error) ?? '');

/** The sessions that hold a lock `l` for which `condition` is true, oldest transaction first. */
export const lockHolders = (session: Session, condition: string, values?: readonly unknown[]): Promise<Blocker[]> =>
  session.query(
    `SELECT ${BLOCKING_TRANSACTION} FROM pg_stat_activity a
      WHERE a.pid <> pg_backend_pid() AND a.pid IN (SELECT l.pid FROM pg_locks l WHERE l.granted AND ${condition})
      ORDER BY a.xact_start`,
    values,
  );

/** Every transaction that has changed a catalog shares the lock that a change of the cluster's size needs. */
export const catalogLockHolders = (session: Session): Promise<Blocker[]> =>
  lockHolders(session, `l.locktype = 'userlock'`);

/** SQL for whether a change of size has that lock. */
export const IS_CATALOG_LOCKED = `EXISTS (SELECT 1 FROM pg_locks WHERE locktype = 'userlock' AND mode = 'AccessExclusiveLock')`;

export const catalogHoldup = async (session: Session): Promise<Holdup> =>
  holdupBy(await catalogLockHolders(session), 'uncommitted catalog changes');

// A transaction keeps the number of segments that it began with. It cannot read a table that spans more, and fails if one
// of its segments is stopped. So after a change of size, the next steps wait for the older transactions that are at work.
import { groupBy } from '../../base/collections.js';
import { IS_RELATION_LOCK } from '../../postgres/relations.js';
import type { Session } from '../../postgres/session.js';
import type { Blocker, Holdup } from '../cluster/redistribution.js';
import { BLOCKING_TRANSACTION, IS_OTHER_SESSION, holdupBy, isoTime } from './blockers.js';

/** SQL for whether the pg_stat_activity row `a` is in a transaction that began before $1. */
const IS_OLDER = `a.xact_start < $1::timestamptz AND a.sess_id > 0 AND ${IS_OTHER_SESSION}`;
/** One that has been left open with no snapshot could keep us for ever, and has no report to lose. */
const IS_AT_WORK = `(a.backend_xmin IS NOT NULL OR a.state_change > clock_timestamp() - interval '5 seconds')`;

const CAUSE = 'a transaction from before the number of segments changed';

export const NOW = `SELECT ${isoTime('clock_timestamp()')}`;

/** `since` is the server's time just after the change of size. */
export async function olderTransactions(
  session: Session,
  since: string,
  scope: 'cluster' | 'database',
  cause = CAUSE,
): Promise<Holdup | undefined> {
  const older = await session.query<Blocker>(
    `SELECT ${BLOCKING_TRANSACTION} FROM pg_stat_activity a
      WHERE ${IS_OLDER} AND ${IS_AT_WORK} AND ${scope === 'cluster' || 'a.datname = current_database()'} ORDER BY a.xact_start`,
    [since],
  );
  return older.length > 0 ? holdupBy(older, cause) : undefined;
}

/** Those of the tables that an older transaction has locked, even an idle one. It would hold up their moves anyway. */
export async function lockedByOlder(
  session: Session,
  since: string,
  oids: readonly number[],
): Promise<Map<number, Holdup>> {
  const holders = await session.query<Blocker & { oid: number }>(
    `SELECT DISTINCT relation AS oid, ${BLOCKING_TRANSACTION} FROM pg_stat_activity a JOIN pg_locks USING (pid)
      WHERE ${IS_OLDER} AND ${IS_RELATION_LOCK} AND relation = ANY ($2::oid[])`,
    [since, oids],
  );
  return new Map([...groupBy(holders, ({ oid }) => oid)].map(([oid, group]) => [oid, holdupBy(group, CAUSE)]));
}

// The newest servers can be told how many segments a new table spans. A shrink then need not chase the tables that are
// created while it runs. The server forgets it at a restart, so nothing relies on it: the commit point has its own proof.
import { inTransaction, queryValue, withSession, type Session } from '../../postgres/session.js';
import type { ClusterSessions } from '../cluster/sessions.js';
import type { Holdup, Resize } from '../cluster/redistribution.js';
import { catalogHoldup, isLockFailure, lockTimeout } from './blockers.js';

const LOCK_TIMEOUT_MS = 200;

/** Undefined if the server has no such setting. */
async function isWidthSet(session: Session): Promise<boolean | undefined> {
  const isKnown = await queryValue<boolean>(
    session,
    `SELECT count(*) > 0 FROM pg_proc JOIN pg_namespace n ON n.oid = pronamespace
      WHERE nspname = 'gp_toolkit' AND proname = 'gp_rebalance_numsegments_is_set'`,
  );
  return isKnown ? queryValue(session, 'SELECT gp_toolkit.gp_rebalance_numsegments_is_set()::int <> 0') : undefined;
}

/** Call under the catalog lock. */
export async function resetNewTableWidth(session: Session): Promise<void> {
  if (await isWidthSet(session)) await session.execute('SELECT gp_toolkit.gp_reset_rebalance_numsegments()');
}

/** Returns false if other sessions' catalog changes are in the way. */
async function underCatalogLock(
  cluster: ClusterSessions,
  work: (session: Session) => Promise<unknown>,
): Promise<boolean> {
  // DDL fails while the lock is even asked for, so it is not asked for in vain.
  if (await queryValue(cluster.session, `SELECT count(*) > 0 FROM pg_locks WHERE locktype = 'userlock'`)) return false;
  try {
    await withSession(cluster.connect(), (session) =>
      inTransaction(session, async () => {
        await session.execute(`${lockTimeout(LOCK_TIMEOUT_MS)}; SELECT gp_expand_lock_catalog()`);
        await work(session);
      }),
    );
    return true;
  } catch (error) {
    if (isLockFailure(error)) return false;
    throw error;
  }
}

/** Makes new tables start at the size that a resize is heading for. Returns who is in the way, if it must wait for that. */
export async function alignNewTables(
  cluster: ClusterSessions,
  { direction, segmentCount }: Resize,
): Promise<Holdup | undefined> {
  const isSet = await isWidthSet(cluster.session);
  if (direction === 'shrink' && isSet === false) {
    const set = `SELECT gp_toolkit.gp_set_rebalance_numsegments(${segmentCount})`;
    if (await underCatalogLock(cluster, (session) => session.execute(set))) {
      cluster.log('INFO', `Updated target segment count to ${segmentCount}`);
    }
  }
  const mustWait = direction === 'expand' && isSet && !(await underCatalogLock(cluster, resetNewTableWidth));
  return mustWait ? catalogHoldup(cluster.session) : undefined;
}

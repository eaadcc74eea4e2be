// The commit point of a shrink: the departing segments leave the catalog. Before it, a shrink can be rolled back.
//
// A row that is still on one of them at that moment is lost. Every table has been moved by now, but users go on creating
// tables, and a new one spans all the segments that its session knows of. So the proof and the removal must be one act:
//
// 1. Look through every database without a lock. If a relation still spans a departing segment, stop here, and spare
//    other sessions the lock.
// 2. One session, the holder, takes the cluster's catalog lock. It is granted only once no catalog change is pending,
//    and while it is held, DDL fails.
// 3. Look again, for tables and for temporary tables. Nothing can be created now, so what this finds stays true.
// 4. The holder deletes the segments from gp_segment_configuration. If it loses its session, it loses the lock and the
//    delete together. So the delete cannot outlive the proof.
// 5. Open sessions remember the old size until the cluster's expansion version is raised, and that must come after the
//    commit, which releases the lock. So a second session, the heir, first queues for the lock. The holder commits, the
//    heir inherits the lock, and no DDL gets in between. Each has the raising of the version in the message that it has
//    already sent, so this process may die at any moment.
//
// After an error the outcome is unknown, and the catalog tells it: the segments are there, or they are not. The next
// attempt starts again in the one case, and only raises the version in the other. The departing servers are stopped and
// deleted by a later step.
import { StalePlan, codeOf } from '../../base/errors.js';
import { pollUntil } from '../../base/poll.js';
import { queryValue, withSession, type Session } from '../../postgres/session.js';
import { segmentCount as countSegments } from '../../topology/model/topology.js';
import { listDatabases, readTopology, type Database } from '../cluster/catalog.js';
import type { Cluster } from '../cluster/cluster.js';
import type { Holdup } from '../cluster/redistribution.js';
import { catalogHoldup, catalogLockHolders, holdupBy, isLockFailure, lockTimeout } from './blockers.js';
import { connectDatabase, recloseDatabases } from './databases.js';
import { flushSessionCaches } from './session-caches.js';
import { resetNewTableWidth } from './new-tables.js';

export type RemovalOutcome =
  | { readonly state: 'removed' }
  /** Nothing changed. Shrink what is pending, then try again. */
  | { readonly state: 'tablesRemain' }
  /** Nothing changed. */
  | ({ readonly state: 'busy' } & Holdup);

const NO_SUCH_DATABASE = '3D000';
/** The delete has to pass the flusher's gate. */
const GATE_TIMEOUT_MS = 2000;
const BUMP = 'SELECT gp_expand_bump_version()';

/** What in one database still needs the departing segments, if anything. */
async function obstacleIn(cluster: Cluster, session: Session, segmentCount: number) {
  const pending = await cluster.tables.pending(cluster, session, { direction: 'shrink', segmentCount });
  if (pending.length > 0) return { state: 'tablesRemain' } as const;
  const owners = await cluster.tables.temporaryTableOwners(session, segmentCount);
  if (owners.length === 0) return undefined;
  return { state: 'busy', ...holdupBy(owners, 'temp tables on the departing segments') } as const;
}

/** A look without the lock, which spares other sessions' DDL when the answer is no. */
async function survey(cluster: Cluster, segmentCount: number): Promise<RemovalOutcome | undefined> {
  let busy: RemovalOutcome | undefined;
  for (const database of await listDatabases(cluster.session)) {
    const obstacle = await withSession(connectDatabase(cluster, database), async (session) => {
      for (const schema of await cluster.tables.dropAbandonedTempTables(session, segmentCount))
        cluster.log(
          'INFO',
          `Dropped ${schema} in database ${database.name}: its session had ended, and left temp tables`,
        );
      return obstacleIn(cluster, session, segmentCount);
    }).catch((error: unknown) => {
      if (codeOf(error) !== NO_SUCH_DATABASE) throw error;
    });
    if (obstacle?.state === 'tablesRemain') return obstacle;
    busy ??= obstacle ?? undefined;
  }
  return busy;
}

/** DDL fails while the lock is even asked for, so it is not asked for behind a transaction that lasts. */
async function awaitCatalogChanges(
  { session, signal }: Cluster,
  timeoutMs: number,
): Promise<RemovalOutcome | undefined> {
  let lasting = await catalogLockHolders(session);
  async function haveEnded(): Promise<boolean> {
    const now = await catalogLockHolders(session);
    lasting = now.filter(({ pid, began }) => lasting.some((one) => one.pid === pid && one.began === began));
    return lasting.length === 0;
  }
  if (await pollUntil(haveEnded, { signal, timeoutMs, intervalMs: 100 })) return undefined;
  return { state: 'busy', ...holdupBy(lasting, 'uncommitted catalog changes') };
}

/** Under the lock, no table or database can be created, so what this finds stays true. */
async function prove(cluster: Cluster, opened: ReadonlyMap<number, Session>, segmentCount: number) {
  const inspect = (session: Session) => obstacleIn(cluster, session, segmentCount);
  const obstacleOf = async ({ oid, name, allowsConnections }: Database): Promise<RemovalOutcome | undefined> => {
    const session = opened.get(oid);
    if (session) return inspect(session);
    // It was closed a moment ago, and opening it would be a catalog change.
    if (!allowsConnections) return { state: 'tablesRemain' };
    return withSession(cluster.connect(name), inspect);
  };
  for (const database of await listDatabases(cluster.session)) {
    const obstacle = await obstacleOf(database);
    if (obstacle) return obstacle;
  }
  return undefined;
}

/**
 * Commits the holder's transaction and bumps the version, with no moment between the two at which DDL can run:
 * a session that missed the bump would create tables on the removed segments. A second session queues for the lock
 * and inherits it. Each has its bump in the message already sent, so either one is enough, even if this process dies.
 */
async function commitAndBump(cluster: Cluster, holder: Session, heir: Session): Promise<void> {
  const pid = await queryValue<number>(heir, 'SELECT pg_backend_pid()');
  let ended = false;
  const inherited = heir.execute(`SELECT gp_expand_lock_catalog(); ${BUMP}`).finally(() => {
    ended = true;
  });
  inherited.catch(() => undefined);
  const isQueued = (): Promise<boolean> =>
    queryValue(cluster.session, 'SELECT count(*) > 0 FROM pg_locks WHERE pid = $1 AND NOT granted', [pid]);
  await pollUntil(async () => ended || (await isQueued()), {
    signal: cluster.signal,
    intervalMs: 50,
    waitingFor: 'a second session to queue for the catalog lock',
  });
  if (ended) {
    await inherited;
    throw new Error('The catalog lock was lost before the segments were removed. Nothing changed; try again.');
  }
  await cluster.guard();
  await holder.execute(`COMMIT; ${BUMP}`);
  await inherited;
}

async function removeUnderLock(
  cluster: Cluster,
  opened: ReadonlyMap<number, Session>,
  segmentCount: number,
  lockTimeoutMs: number,
): Promise<RemovalOutcome | undefined> {
  const flusher = await cluster.tables.startFlusher(cluster.workDir);
  return withSession(cluster.connect(), (heir) =>
    withSession(cluster.connect(), async (holder) => {
      await holder.execute('SET allow_system_table_mods = on');
      try {
        await holder.execute(`BEGIN ISOLATION LEVEL READ COMMITTED; ${lockTimeout(lockTimeoutMs)}`);
        await holder.execute('SELECT gp_expand_lock_catalog()');
        await holder.execute(lockTimeout(Math.max(lockTimeoutMs, GATE_TIMEOUT_MS)));
        const obstacle = await prove(cluster, opened, segmentCount);
        if (obstacle) return obstacle;
        await resetNewTableWidth(holder);
        // The session that holds the lock deletes, so the delete cannot outlive the proof.
        await holder.execute('DELETE FROM gp_segment_configuration WHERE content >= $1', [segmentCount]);
        await commitAndBump(cluster, holder, heir);
        return undefined;
      } catch (error) {
        if (!isLockFailure(error)) throw error;
        return { state: 'busy', ...(await catalogHoldup(cluster.session)) } as const;
      } finally {
        // Closing would release the lock too, but only after this function has returned.
        await holder.execute('ROLLBACK').catch(() => undefined);
      }
    }),
  ).finally(() => flusher.dismiss());
}

/**
 * The commit point of a shrink: takes every content from `segmentCount` up out of the catalog, on proof that no
 * relation spans it. The segments keep running. After an error the outcome is unknown: call it again.
 */
export async function removeSegments(
  cluster: Cluster,
  segmentCount: number,
  { lockTimeoutMs }: { readonly lockTimeoutMs: number },
): Promise<RemovalOutcome> {
  await cluster.guard();
  const current = countSegments(await readTopology(cluster.session));
  if (!Number.isInteger(segmentCount) || segmentCount < 1 || current < segmentCount) {
    throw new StalePlan(`A cluster of ${current} segments cannot shrink to ${segmentCount}. Make a new plan.`);
  }
  if (current === segmentCount) {
    // An earlier attempt may have died just after its commit, before it bumped or closed a database again.
    await cluster.session.execute(BUMP);
    await recloseDatabases(cluster);
  } else {
    const opened = new Map<number, Session>();
    try {
      const early = (await survey(cluster, segmentCount)) ?? (await awaitCatalogChanges(cluster, lockTimeoutMs));
      if (early) return early;
      for (const database of await listDatabases(cluster.session)) {
        if (!database.allowsConnections) opened.set(database.oid, await connectDatabase(cluster, database));
      }
      const obstacle = await removeUnderLock(cluster, opened, segmentCount, lockTimeoutMs);
      if (obstacle) return obstacle;
    } finally {
      for (const session of opened.values()) await session.close();
    }
  }
  await flushSessionCaches(cluster);
  await cluster.session.execute('SELECT gp_request_fts_probe_scan()');
  return { state: 'removed' };
}

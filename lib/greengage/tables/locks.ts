import { queryValue, type Session } from '../session.js';
import { lockHolders } from './blockers.js';
import type { Member } from './relations.js';

const THIS_DATABASE = 'l.database = (SELECT oid FROM pg_database WHERE datname = current_database())';

/** The first key of our advisory locks: "ggfl" in ASCII. */
export const ADVISORY_CLASS = 0x6767666c;

/** Waits, holding nothing else, until no other session of ours has the turn in this database. */
export const takeTurn = (session: Session): Promise<unknown> =>
  session.execute(`SELECT pg_advisory_xact_lock(${ADVISORY_CLASS}, 0)`);

export const lockTimeout = (milliseconds: number): string =>
  `SET LOCAL lock_timeout = ${Math.max(1, Math.ceil(milliseconds))}`;

/** Locks every member against all use. The waits share one timeout, since the first locks already stall others. */
export async function lockTree(session: Session, tree: readonly Member[], timeoutMs: number): Promise<void> {
  const deadline = Date.now() + timeoutMs;
  for (const { kind, name, owner } of tree) {
    // LOCK refuses both other kinds. An external table has no rows to protect.
    if (kind === 'external table') continue;
    const lock =
      kind === 'table'
        ? `LOCK TABLE ONLY ${name} IN ACCESS EXCLUSIVE MODE`
        : `ALTER MATERIALIZED VIEW ${name} OWNER TO ${owner}`;
    await session.execute(`${lockTimeout(deadline - Date.now())}; ${lock}`);
  }
  await session.execute(lockTimeout(timeoutMs));
}

/**
 * Statements name tables, and a name can pass to another table at any time, since renaming a schema locks no table.
 * The locks that this transaction holds tell which tables its statements really reached.
 */
export function locksMatch(session: Session, tree: readonly Member[]): Promise<boolean> {
  return queryValue(
    session,
    `SELECT count(DISTINCT c.oid) = $2 AND coalesce(bool_and(c.oid IN (SELECT unnest($1::oid[]))), true)
       FROM pg_locks l JOIN pg_class c ON c.oid = l.relation
      WHERE l.pid = pg_backend_pid() AND l.gp_segment_id = -1 AND l.mode <> 'AccessShareLock' AND ${THIS_DATABASE}
        AND c.oid IN (SELECT localoid FROM gp_distribution_policy) AND c.relpersistence <> 't'
        AND c.oid NOT IN (SELECT unnest($3::oid[]))`,
    [
      tree.map((member) => member.oid),
      tree.filter((member) => member.kind !== 'external table' && member.segmentCount !== null).length,
      tree.filter((member) => member.kind === 'external table').map((member) => member.oid),
    ],
  );
}

/** Describes who holds a lock on the tree, or on the catalogs that a move writes to. */
export const treeLockHolders = (session: Session, tree: readonly Member[]): Promise<string> =>
  lockHolders(
    session,
    `l.gp_segment_id = -1 AND ${THIS_DATABASE} AND (l.relation IN (SELECT unnest($1::oid[]))
       OR l.relation IN ('pg_class'::regclass, 'gp_distribution_policy'::regclass) AND l.mode <> 'AccessShareLock')`,
    [tree.map((member) => member.oid)],
  );

import { IS_RELATION_LOCK } from '../../postgres/relations.js';
import type { Session } from '../../postgres/session.js';
import type { Holdup } from '../cluster/redistribution.js';
import { holdupBy, lockHolders, lockTimeout } from './blockers.js';
import type { TreeMember } from './relations.js';

/** The first key of our advisory locks: "ggfl" in ASCII. */
export const ADVISORY_CLASS = 0x6767666c;

/** Waits, holding nothing else, until no other session of ours has the turn in this database. */
export const takeTurn = (session: Session): Promise<unknown> =>
  session.execute(`SELECT pg_advisory_xact_lock(${ADVISORY_CLASS}, 0)`);

/** An external table has no rows to protect. */
export const lockableMembers = (tree: readonly TreeMember[]): TreeMember[] =>
  tree.filter(({ kind }) => kind !== 'external table');

/** LOCK refuses a materialized view. */
export const lockStatement = ({ kind, name, owner }: TreeMember): string =>
  kind === 'table'
    ? `LOCK TABLE ONLY ${name} IN ACCESS EXCLUSIVE MODE`
    : `ALTER MATERIALIZED VIEW ${name} OWNER TO ${owner}`;

/** Locks every member against all use. The waits share one timeout, since the first locks already stall others. */
export async function lockTree(session: Session, tree: readonly TreeMember[], timeoutMs: number): Promise<void> {
  const deadline = Date.now() + timeoutMs;
  for (const member of lockableMembers(tree)) {
    await session.execute(`${lockTimeout(deadline - Date.now())}; ${lockStatement(member)}`);
  }
  await session.execute(lockTimeout(timeoutMs));
}

/**
 * Statements name tables, and a name can pass to another table at any time, since renaming a schema locks no table.
 * The locks that this transaction holds tell which tables its statements really reached. Returns what is amiss.
 */
export async function lockMismatch(session: Session, tree: readonly TreeMember[]): Promise<string | undefined> {
  const rows = await session.query<{ oid: number; name: string; distributed: boolean }>(
    `SELECT c.oid, c.oid::regclass::text AS name,
            EXISTS (SELECT 1 FROM gp_distribution_policy WHERE localoid = c.oid) AS distributed
       FROM pg_class c WHERE c.relpersistence <> 't' AND c.oid = ANY (ARRAY(
         SELECT relation FROM pg_locks l WHERE mppsessionid = current_setting('gp_session_id')::int
            AND mode <> 'AccessShareLock' AND ${IS_RELATION_LOCK}))`,
  );
  const locked = new Set(rows.map(({ oid }) => oid));
  const members = new Set(tree.map(({ oid }) => oid));
  const stranger = rows.find(({ oid, distributed }) => distributed && !members.has(oid));
  if (stranger) return `a statement reached ${stranger.name}, which is not part of it`;
  const missed = tree.find(({ oid, kind }) => kind !== 'external table' && !locked.has(oid));
  return missed && `the name ${missed.name} led to another table`;
}

export async function treeLockHolders(session: Session, tree: readonly TreeMember[]): Promise<Holdup> {
  const holders = await lockHolders(
    session,
    `l.gp_segment_id = -1 AND ${IS_RELATION_LOCK} AND l.relation IN (SELECT unnest($1::oid[]))`,
    [tree.map((member) => member.oid)],
  );
  return holdupBy(holders, 'a lock on it');
}

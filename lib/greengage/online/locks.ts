import { IS_RELATION_LOCK } from '../../postgres/relations.js';
import type { Session } from '../../postgres/session.js';
import { lockHolders, lockTimeout } from '../resize/blockers.js';
import { TableChanged } from './job.js';
import type { Member } from './tables.js';

/** Holds up the members' writers until the transaction ends. Readers go on, also while this waits. */
export async function lockOutWriters(session: Session, members: readonly Member[], timeoutMs: number): Promise<void> {
  const names = members.map(({ name }) => `ONLY ${name}`);
  await session.execute(`${lockTimeout(timeoutMs)}; LOCK TABLE ${names.join(', ')} IN EXCLUSIVE MODE`);
}

/**
 * Statements name tables, and a name can pass to another table at any time, since renaming a schema locks no table. The
 * locks that backend `pid` holds tell which tables its statements reached.
 */
export async function requireLocksOn(coordinator: Session, pid: number, members: readonly Member[]): Promise<void> {
  const locked = await coordinator.query<{ oid: number }>(
    `SELECT DISTINCT localoid AS oid FROM pg_locks JOIN gp_distribution_policy ON localoid = relation
      WHERE pid = $1 AND mode <> 'AccessShareLock' AND ${IS_RELATION_LOCK}`,
    [pid],
  );
  const wanted = new Set(members.map(({ oid }) => oid));
  if (locked.length === wanted.size && locked.every(({ oid }) => wanted.has(oid))) return;
  throw new TableChanged('a name led to another table');
}

/** Throws unless `now` are the members that a step was chosen for. */
export function requireSameMembers(seen: readonly Member[], now: readonly Member[]): void {
  const outline = ({ name, version, columns, isUnique }: Member) => JSON.stringify([name, version, columns, isUnique]);
  const [longer, shorter] = [seen, now].toSorted((a, b) => b.length - a.length);
  const outlines = new Set(shorter!.map(outline));
  const changed = longer!.find((member) => !outlines.has(outline(member)));
  if (changed) throw new TableChanged(`${changed.name} was altered, added or dropped`);
}

/** Describes who writes to the members, or changes them. */
export const writersOf = (coordinator: Session, members: readonly Member[]): Promise<string> =>
  lockHolders(coordinator, `${IS_RELATION_LOCK} AND l.relation = ANY ($1::oid[]) AND l.mode <> 'AccessShareLock'`, [
    members.map(({ oid }) => oid),
  ]);

import { codeOf, messageOf } from '../../base/errors.js';
import type { Dialect } from '../cluster/dialect.js';
import type { Resize, ResizeOptions, ResizeOutcome } from '../cluster/redistribution.js';
import { inTransaction, type Session } from '../../postgres/session.js';
import { Busy, isLockFailure } from './blockers.js';
import { silenceEventTriggers } from './event-triggers.js';
import { lockTimeout, lockTree, locksMatch, treeLockHolders } from './locks.js';
import { readTree, type Member } from './relations.js';
import { outwaitSnapshots } from './snapshots.js';

export interface Job extends Resize, ResizeOptions {
  readonly session: Session;
  readonly dialect: Dialect;
  readonly signal: AbortSignal;
}

/** One way to give a tree its new size. Both steps run inside the tree's transaction. */
export interface Method {
  /** Runs before any table is locked, so it may wait for as long as it likes. */
  prepare?(job: Job): Promise<void>;
  move(job: Job, tree: readonly Member[]): Promise<void>;
}

class TreeChanged extends Error {}

const RENAME_ATTEMPTS = 3;
const CANCELLED = '57014';

const SETTINGS = `SET LOCAL gp_autostats_mode = none; SET LOCAL gp_select_invisible = off; SET LOCAL optimizer = off`;

const namesOf = (tree: readonly Member[]): string => JSON.stringify(tree.map(({ oid, name }) => [oid, name]));

// Locking a materialized view sets its owner, which must prove to have changed nothing.
const viewVersionsOf = (tree: readonly Member[]): string =>
  tree.flatMap((member) => (member.kind === 'materialized view' ? member.version : [])).join();

async function moveTree(job: Job, seen: readonly Member[], method: Method, read: () => Promise<Member[]>) {
  const { session, lockTimeoutMs, signal } = job;
  await session.execute(SETTINGS);
  await method.prepare?.(job);
  const restoreEventTriggers = await silenceEventTriggers(session);
  await lockTree(session, seen, lockTimeoutMs);
  const tree = await read();
  const unchanged = namesOf(tree) === namesOf(seen) && viewVersionsOf(tree) === viewVersionsOf(seen);
  if (!unchanged || !(await locksMatch(session, tree))) throw new TreeChanged();

  if (tree.some((member) => member.pending)) await method.move(job, tree);

  const after = await read();
  if (namesOf(after) !== namesOf(tree) || !(await locksMatch(session, after))) throw new TreeChanged();
  const missed = after.find((member) => member.pending);
  if (missed) {
    throw new Error(
      `${missed.name} is not distributed over ${job.segmentCount} segments after its move, which was undone. ` +
        'Check that the cluster has the expected number of segments.',
    );
  }
  await restoreEventTriggers();
  if (tree.some((member) => member.holdsRows)) await outwaitSnapshots(session, lockTimeoutMs, signal);
  signal.throwIfAborted();
}

/** The rows have moved by now, so a failure is only worth a warning. */
async function analyze({ session, lockTimeoutMs }: Job, tree: readonly Member[]): Promise<string[]> {
  const warnings = [];
  for (const { name, partitioning, holdsRows } of tree) {
    if (partitioning === 'part' || (partitioning === null && !holdsRows)) continue;
    try {
      await inTransaction(session, () => session.execute(`${lockTimeout(lockTimeoutMs)}; ANALYZE ${name}`));
    } catch (error) {
      warnings.push(`${name} was not analyzed: ${messageOf(error)}. Run ANALYZE on it.`);
    }
  }
  return warnings;
}

async function finish(job: Job, tree: readonly Member[]): Promise<ResizeOutcome> {
  const withOids = tree.find((member) => member.hasOids && member.pending);
  const warnings = [
    ...(withOids ? [`${withOids.name} is WITH OIDS, and its moved rows have new OIDs.`] : []),
    ...(job.analyze ? await analyze(job, tree) : []),
  ];
  return warnings.length > 0 ? { state: 'done', warning: warnings.join(' ') } : { state: 'done' };
}

/** Gives the tree around `oid` its new size in one transaction. */
export async function resizeRelation(job: Job, oid: number, method: Method): Promise<ResizeOutcome> {
  const { session } = job;
  const read = (): Promise<Member[]> => readTree(session, job.dialect, job, oid);
  for (let attempt = 0; attempt < RENAME_ATTEMPTS; attempt++) {
    const tree = await read();
    if (tree.length === 0) return { state: 'dropped' };
    if (!tree.some((member) => member.pending)) return { state: 'done' };
    try {
      // A snapshot that would undo the move at its end is cheaper to find now.
      if (tree.some((member) => member.holdsRows)) await outwaitSnapshots(session, job.lockTimeoutMs, job.signal);
      await inTransaction(session, () => moveTree(job, tree, method, read));
    } catch (error) {
      if (error instanceof Busy) return { state: 'busy', blocker: error.message };
      if (isLockFailure(error)) return { state: 'busy', blocker: await treeLockHolders(session, tree) };
      if (error instanceof TreeChanged) continue;
      if (codeOf(error) === CANCELLED || job.signal.aborted) throw error;
      // A statement that reached another table, or none, can fail in any way.
      const now = await read().catch(() => tree);
      if (namesOf(now) !== namesOf(tree) || viewVersionsOf(now) !== viewVersionsOf(tree)) continue;
      throw error;
    }
    return finish(job, tree);
  }
  return { state: 'busy', blocker: 'sessions that keep renaming or altering it' };
}

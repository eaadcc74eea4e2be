import { codeOf, messageOf } from '../../base/errors.js';
import type { Log } from '../../base/log.js';
import { formatDuration } from '../../base/time.js';
import { inTransaction, type Session } from '../../postgres/session.js';
import type { Dialect } from '../cluster/dialect.js';
import type { Resize, ResizeOptions, ResizeOutcome } from '../cluster/redistribution.js';
import { Busy, isLockFailure, lockTimeout } from './blockers.js';
import { silenceEventTriggers } from './event-triggers.js';
import { lockMismatch, lockTree, treeLockHolders } from './locks.js';
import { readTree, type TreeMember } from './relations.js';
import { awaitOlderSnapshots } from './snapshots.js';

export interface RelationResize extends Resize, ResizeOptions {
  readonly session: Session;
  readonly dialect: Dialect;
  readonly signal: AbortSignal;
  readonly log: Log;
}

/** One way to give a tree its new size. Both steps run inside the tree's transaction. */
export interface ResizeMethod {
  /** Runs before any table is locked, so it may wait for as long as it likes. */
  prepare?(job: RelationResize): Promise<void>;
  move(job: RelationResize, tree: readonly TreeMember[]): Promise<void>;
}

class TreeChanged extends Error {}

const RENAME_ATTEMPTS = 3;
const CANCELLED = '57014';

const SETTINGS = `SET LOCAL gp_autostats_mode = none; SET LOCAL gp_select_invisible = off`;

/** What has been renamed, added or taken away. */
function changeOfNames(before: readonly TreeMember[], after: readonly TreeMember[]): string | undefined {
  const names = new Map(after.map(({ oid, name }) => [oid, name]));
  for (const { oid, name } of before) {
    if (!names.has(oid)) return `${name} was dropped or detached`;
    if (names.get(oid) !== name) return `${name} was renamed to ${names.get(oid)}`;
    names.delete(oid);
  }
  const [added] = names.values();
  return added && `${added} was attached`;
}

/** Locking a materialized view sets its owner, which must prove to have changed nothing. */
function changeBeforeLock(before: readonly TreeMember[], after: readonly TreeMember[]): string | undefined {
  const altered = before.find(
    ({ kind, version }, at) => kind === 'materialized view' && version !== after[at]?.version,
  );
  return changeOfNames(before, after) ?? (altered && `${altered.name} was altered`);
}

/** `onBegin` is called once the locks are held, when there begins to be work to lose. */
async function moveTree(
  job: RelationResize,
  seen: readonly TreeMember[],
  method: ResizeMethod,
  read: () => Promise<TreeMember[]>,
  onBegin: () => void,
) {
  const { session, lockTimeoutMs, signal } = job;
  await session.execute(SETTINGS);
  await method.prepare?.(job);
  const restoreEventTriggers = await silenceEventTriggers(session);
  await lockTree(session, seen, lockTimeoutMs);
  const tree = await read();
  const changeBefore = changeBeforeLock(seen, tree) ?? (await lockMismatch(session, tree));
  if (changeBefore) throw new TreeChanged(changeBefore);

  onBegin();
  if (tree.some((member) => member.pending)) await method.move(job, tree);

  const after = await read();
  const changeDuring = changeOfNames(tree, after) ?? (await lockMismatch(session, after));
  if (changeDuring) throw new TreeChanged(changeDuring);
  const missed = after.find((member) => member.pending);
  if (missed) {
    throw new Error(
      `${missed.name} is not distributed over ${job.segmentCount} segments after its move. ` +
        'Check that the cluster has the expected number of segments.',
    );
  }
  await restoreEventTriggers();
  await awaitOlderSnapshots(job, tree);
  signal.throwIfAborted();
}

/** The rows have moved by now, so a failure is only worth a warning. */
async function analyze({ session, lockTimeoutMs }: RelationResize, tree: readonly TreeMember[]): Promise<string[]> {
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

async function finish(job: RelationResize, tree: readonly TreeMember[]): Promise<ResizeOutcome> {
  const withOids = tree.find((member) => member.hasOids && member.pending);
  const warnings = [
    ...(withOids ? [`${withOids.name} is WITH OIDS, and its moved rows have new OIDs.`] : []),
    ...(job.analyze ? await analyze(job, tree) : []),
  ];
  return warnings.length > 0 ? { state: 'done', warning: warnings.join(' ') } : { state: 'done' };
}

/** What lies behind a failed move: other sessions, a change to the tree, or else the error itself. */
async function diagnose(job: RelationResize, tree: readonly TreeMember[], error: unknown): Promise<unknown> {
  if (error instanceof Busy || error instanceof TreeChanged) return error;
  if (isLockFailure(error)) return new Busy(await treeLockHolders(job.session, tree));
  if (codeOf(error) === CANCELLED || job.signal.aborted) return error;
  // A statement that reached another table, or none, can fail in any way.
  const now = await readTree(job.session, job.dialect, job, tree[0]!.oid).catch(() => tree);
  const change = changeBeforeLock(tree, now);
  return change ? new TreeChanged(change) : error;
}

function logUndone(
  { session, signal, log }: RelationResize,
  tree: readonly TreeMember[],
  began: number,
  cause: unknown,
) {
  const what = `The move of ${session.client.database}.${tree[0]!.name}`;
  const after = formatDuration((Date.now() - began) / 1000);
  const why = signal.aborted ? 'the run was interrupted' : messageOf(cause);
  log('WARNING', `${what} was undone after ${after}: ${cause instanceof Busy ? `it gave way to ${why}` : why}`);
}

/** Gives the tree around `oid` its new size in one transaction. */
export async function resizeRelation(job: RelationResize, oid: number, method: ResizeMethod): Promise<ResizeOutcome> {
  const { session } = job;
  const read = (): Promise<TreeMember[]> => readTree(session, job.dialect, job, oid);
  for (let attempt = 1; ; attempt++) {
    const tree = await read();
    if (tree.length === 0) return { state: 'dropped' };
    if (!tree.some((member) => member.pending)) return { state: 'done' };
    let began: number | undefined;
    const onBegin = (): void => {
      began = Date.now();
    };
    try {
      // A snapshot that would undo the move at its end is cheaper to find now.
      await awaitOlderSnapshots(job, tree);
      await inTransaction(session, () => moveTree(job, tree, method, read, onBegin));
    } catch (error) {
      const cause = await diagnose(job, tree, error);
      if (began) logUndone(job, tree, began, cause);
      if (cause instanceof Busy) return { state: 'busy', blocker: cause.message };
      if (!(cause instanceof TreeChanged)) throw cause;
      if (attempt < RENAME_ATTEMPTS) continue;
      return { state: 'busy', blocker: `changes during each of ${attempt} tries. In the last, ${cause.message}` };
    }
    return finish(job, tree);
  }
}

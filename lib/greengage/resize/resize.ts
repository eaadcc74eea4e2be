// The locked method: one transaction moves a table, which it has locked against all use.
import { codeOf, messageOf } from '../../base/errors.js';
import type { Log } from '../../base/log.js';
import { formatDuration } from '../../base/time.js';
import { inTransaction, type Session } from '../../postgres/session.js';
import type { Dialect } from '../cluster/dialect.js';
import {
  OPEN_GATE,
  type MovingPart,
  type Resize,
  type ResizeOptions,
  type ResizeOutcome,
} from '../cluster/redistribution.js';
import { Busy, isLockFailure, lockTimeout } from './blockers.js';
import { silenceEventTriggers } from './event-triggers.js';
import { lockMismatch, lockTree, treeLockHolders } from './locks.js';
import { readTree, readTreeMembers, type TreeMember } from './relations.js';
import { withSentries } from './snapshots.js';
import { verifying, whole } from './verification.js';

export interface RelationResize extends Resize, ResizeOptions {
  readonly session: Session;
  readonly dialect: Dialect;
  readonly signal: AbortSignal;
  readonly log: Log;
  connectBeside(): Promise<Session>;
}

/** One way to give a tree its new size. It runs inside the tree's transaction. */
export interface ResizeMethod {
  /** It moves no row, and leaves the leaves pending. */
  readonly isPreparation?: boolean;
  move(job: RelationResize, tree: readonly TreeMember[]): Promise<void>;
}

/** One leaf that moves by itself. */
export interface Leaf extends Pick<TreeMember, 'oid' | 'name'> {
  readonly share: number;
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

/** `onBegin` is called once the locks are held, when there begins to be work to lose. Call what it returns after the commit. */
async function moveTree(
  job: RelationResize,
  seen: readonly TreeMember[],
  method: ResizeMethod,
  read: () => Promise<TreeMember[]>,
  onBegin: () => void,
) {
  const { session, lockTimeoutMs } = job;
  await session.execute(SETTINGS);
  const restoreEventTriggers = await silenceEventTriggers(session);
  await lockTree(session, seen, lockTimeoutMs);
  const tree = await read();
  const changeBefore = changeBeforeLock(seen, tree) ?? (await lockMismatch(session, tree));
  if (changeBefore) throw new TreeChanged(changeBefore);

  onBegin();
  const moving = tree.filter(({ pending, holdsRows }) => pending && holdsRows && !method.isPreparation);
  const onCommit = await verifying(
    job,
    moving.map(({ name }) => whole(tree[0]!.oid, name)),
    async () => {
      if (tree.some((member) => member.pending)) await method.move(job, tree);
    },
  );

  const after = await read();
  const changeDuring = changeOfNames(tree, after) ?? (await lockMismatch(session, after));
  if (changeDuring) throw new TreeChanged(changeDuring);
  const missed = after.find((member) => member.pending);
  if (missed && !method.isPreparation) {
    throw new Error(
      `${missed.name} is not distributed over ${job.segmentCount} segments after its move. ` +
        'Check that the cluster has the expected number of segments.',
    );
  }
  await restoreEventTriggers();
  return onCommit;
}

/** The rows have moved by now, so a failure is only worth a warning. */
export async function analyze(
  { session, lockTimeoutMs }: Pick<RelationResize, 'session' | 'lockTimeoutMs'>,
  tree: readonly TreeMember[],
): Promise<string[]> {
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
async function diagnose(
  job: RelationResize,
  tree: readonly TreeMember[],
  read: () => Promise<TreeMember[]>,
  error: unknown,
): Promise<unknown> {
  if (error instanceof Busy || error instanceof TreeChanged) return error;
  if (isLockFailure(error)) return new Busy(await treeLockHolders(job.session, tree));
  if (codeOf(error) === CANCELLED || job.signal.aborted) return error;
  // A statement that reached another table, or none, can fail in any way.
  const now = await read().catch(() => tree);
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

/** Gives the table `oid` its new size in one transaction: all of it, or one leaf. */
export async function resizeRelation(
  job: RelationResize,
  oid: number,
  method: ResizeMethod,
  leaf?: Leaf,
): Promise<ResizeOutcome> {
  const { session, dialect, signal, gate = OPEN_GATE } = job;
  const read = (): Promise<TreeMember[]> =>
    leaf ? readTreeMembers(session, dialect, job, [oid, leaf.oid]) : readTree(session, dialect, job, oid);
  const part: MovingPart = { oid, leaf: leaf?.name, share: method.isPreparation ? 0 : (leaf?.share ?? 1) };
  for (let attempt = 1; ; attempt++) {
    const tree = await read();
    if (tree.length === 0) return { state: 'dropped' };
    if (!tree.some((member) => member.pending)) return { state: 'done' };
    let began: number | undefined;
    let onCommit: (() => void) | undefined;
    async function move(onLocked: () => void): Promise<void> {
      const transaction = (clearForCommit?: () => Promise<void>): Promise<void> =>
        inTransaction(session, async () => {
          onCommit = await moveTree(job, tree, method, read, () => {
            began = Date.now();
            onLocked();
          });
          await clearForCommit?.();
          signal.throwIfAborted();
        });
      if (method.isPreparation || !tree.some((member) => member.holdsRows)) return transaction();
      await withSentries(job, tree, transaction);
    }
    try {
      await gate([part], move);
    } catch (error) {
      const cause = await diagnose(job, tree, read, error);
      if (began) logUndone(job, tree, began, cause);
      if (cause instanceof Busy) return { state: 'busy', ...cause.holdup };
      if (!(cause instanceof TreeChanged)) throw cause;
      if (attempt < RENAME_ATTEMPTS) continue;
      const blocker = `changes during each of ${attempt} tries. In the last, ${cause.message}`;
      return { state: 'busy', blocker, sessions: [] };
    }
    onCommit?.();
    return finish(job, tree);
  }
}

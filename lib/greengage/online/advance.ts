// Takes tables through the steps of protocol.ts, as far as each can go without waiting.
import { codeOf } from '../../base/errors.js';
import { isLockFailure, listBlockers } from '../resize/blockers.js';
import { checkBarrier, raiseBarrier, takeCensus, type Census } from './barriers.js';
import { TableChanged, type OnlineJob, type Progress } from './job.js';
import { writersOf } from './locks.js';
import { hasEverHadStrays, moveParts, type MovePart } from './move.js';
import { declarePolicies, type Declaration } from './policies.js';
import { nextStep, type Step } from './protocol.js';
import { readTables, type Member, type Table } from './tables.js';

export type OnlineOutcome =
  | { readonly state: 'done' | 'dropped' }
  /** It needs another method. Nothing changed. */
  | { readonly state: 'unsuited'; readonly reason: string }
  /** Call again later. `blocker` describes the sessions in the way, without their query text. */
  | { readonly state: 'busy'; readonly blocker: string }
  | { readonly state: 'failed'; readonly error: unknown };

/** The longest way has six steps. The rest is for tables that other sessions keep altering. */
const MOST_ROUNDS = 12;
/** While several tables are being locked, the writers of the first wait for those of the last. */
const TOGETHER_TIMEOUT_MS = 50;
const NO_SUCH_TABLE = /^(42P01|3F000)$/;

const oidOf = ({ members }: Table): number => members[0].oid;

const progressOf = async (job: OnlineJob, table: Table): Promise<Progress> =>
  (await job.progress.read(oidOf(table))) ?? { moved: [] };

function unmovedMembers(table: Table, { moved }: Progress): Member[] {
  const versions = new Set(moved);
  return table.members.filter(({ holdsRows, version }) => holdsRows && !versions.has(version));
}

function stepOf(job: OnlineJob, table: Table, progress: Progress): Step | undefined {
  if (table.isClosed) return { kind: 'declare', after: [], policy: table };
  return nextStep({ ...table, hasMoved: unmovedMembers(table, progress).length === 0 }, job.segmentCount);
}

/** Describes whom the step must wait for. The census is later than the reading of the table. */
async function blockerOf(job: OnlineJob, table: Table, progress: Progress, { after }: Step, census: Census) {
  if (after.length === 0) return undefined;
  const purpose = `${after.join(' and ')} older than ${table.members[0].version}`;
  const raised =
    progress.barrier?.purpose === purpose
      ? progress.barrier
      : raiseBarrier(purpose, after, new Set(table.members.map(({ oid }) => oid)), census);
  const { barrier, blockers } = checkBarrier(raised, census);
  if (blockers.length === 0 && raised !== progress.barrier) return undefined;
  await job.progress.write(oidOf(table), { ...progress, barrier });
  if (blockers.length === 0) return undefined;
  const cause = barrier.plans.length > 0 ? 'a plan that would miss moved rows' : 'a snapshot from before the move';
  return `${listBlockers(blockers.map(({ description }) => description))}, with ${cause}`;
}

/** Undefined if the step is worth choosing again. */
async function outcomeOf(
  job: OnlineJob,
  members: readonly Member[],
  error: unknown,
): Promise<OnlineOutcome | undefined> {
  job.signal.throwIfAborted();
  if (error instanceof TableChanged || NO_SUCH_TABLE.test(codeOf(error) ?? '')) return undefined;
  if (isLockFailure(error)) return { state: 'busy', blocker: await writersOf(job.coordinator, members) };
  return { state: 'failed', error };
}

/** Moves strays, and notes that they have moved. */
async function moveAndNote(job: OnlineJob, parts: readonly MovePart[]): Promise<void> {
  const strays = parts.filter(({ move }) => !move.turnsWrites);
  for (const part of strays) {
    // A leaf that was added during the wait for snapshots starts it again, unless no snapshot could see the difference.
    const { barrier, moved } = await progressOf(job, part.table);
    if (barrier && (await hasEverHadStrays(job, part, part.members[0]!)))
      await job.progress.write(oidOf(part.table), { moved });
  }
  await moveParts(job, parts);
  for (const { table, members } of strays) {
    const progress = await progressOf(job, table);
    await job.progress.write(oidOf(table), { ...progress, moved: [...progress.moved, members[0]!.version] });
  }
}

/** One step for each table. Sets the outcome of those that can go no further. */
async function runRound(job: OnlineJob, tables: readonly Table[], outcomes: Map<number, OnlineOutcome>): Promise<void> {
  /** One transaction serves all, as a rule. If not, one table is in the way, and must hold up no other. */
  async function attempt<Item extends Declaration | MovePart>(
    items: readonly Item[],
    work: (job: OnlineJob, items: readonly Item[]) => Promise<void>,
  ): Promise<void> {
    if (items.length === 0) return;
    job.signal.throwIfAborted();
    const [first] = items as [Item];
    try {
      await work(items.length > 1 ? { ...job, lockTimeoutMs: TOGETHER_TIMEOUT_MS } : job, items);
    } catch (error) {
      if (items.length > 1) {
        await attempt(items.slice(0, items.length >> 1), work);
        return attempt(items.slice(items.length >> 1), work);
      }
      const outcome = await outcomeOf(job, 'members' in first ? first.members : first.table.members, error);
      if (outcome) outcomes.set(oidOf(first.table), outcome);
    }
  }

  const census = await takeCensus(job.coordinator);
  const declarations: Declaration[] = [];
  const wholes: MovePart[] = [];
  const leaves: MovePart[] = [];
  for (const table of tables) {
    const progress = await progressOf(job, table);
    const step = stepOf(job, table, progress);
    const blocker = step && (await blockerOf(job, table, progress, step, census));
    if (!step) outcomes.set(oidOf(table), { state: 'done' });
    else if (blocker) outcomes.set(oidOf(table), { state: 'busy', blocker });
    else if (step.kind === 'declare') declarations.push({ table, policy: step.policy });
    else if (step.turnsWrites || !table.isPartitioned) wholes.push({ table, move: step, members: table.members });
    else leaves.push(...unmovedMembers(table, progress).map((leaf) => ({ table, move: step, members: [leaf] })));
  }
  await attempt(declarations, declarePolicies);
  await attempt(wholes, moveAndNote);
  for (const leaf of leaves) await attempt([leaf], moveAndNote);
}

/**
 * Brings tables nearer to the job's size. They share transactions, and so each one's writers wait for all: pass a large
 * table by itself. `oids` are not partitions. Safe to repeat, and to kill.
 */
export async function advance(job: OnlineJob, oids: readonly number[]): Promise<Map<number, OnlineOutcome>> {
  const outcomes = new Map<number, OnlineOutcome>();
  for (let round = 0; round < MOST_ROUNDS; round++) {
    const tables = await readTables(
      job,
      oids.filter((oid) => outcomes.get(oid)?.state !== 'done'),
    );
    const open: Table[] = [];
    for (const oid of oids.filter((oid) => outcomes.get(oid)?.state !== 'done')) {
      const table = tables.get(oid);
      if (!table) outcomes.set(oid, { state: 'dropped' });
      else if ('reason' in table) outcomes.set(oid, { state: 'unsuited', reason: table.reason });
      else if (!outcomes.has(oid) || table.isClosed) open.push(table);
    }
    if (open.length === 0) break;
    await runRound(job, open, outcomes);
  }
  const restless: OnlineOutcome = { state: 'busy', blocker: 'sessions that keep altering it' };
  return new Map(oids.map((oid) => [oid, outcomes.get(oid) ?? restless]));
}

// Takes tables through the steps of protocol.ts, as far as each can go without waiting.
import { codeOf } from '../../base/errors.js';
import type { MovingPart } from '../cluster/redistribution.js';
import { Busy, isLockFailure } from '../resize/blockers.js';
import { progressOf, takeCensus, waitAtBarrier } from './barriers.js';
import {
  RESTLESS,
  TableChanged,
  TableUnsuited,
  TablesBusy,
  type OnlineJob,
  type OnlineOutcome,
  type Progress,
} from './job.js';
import { writersOf } from './locks.js';
import type { Member } from './members.js';
import { hasEverHadStrays, membersOf, moveParts, type MovePart } from './move.js';
import { uniqueTreeToTurn } from './new-tables.js';
import { nextPatience } from './patience.js';
import { declarePolicies, type Declaration } from './policies.js';
import { nextStep } from './protocol.js';
import { widenReplicated } from './replicated-expand.js';
import { guardedTables, narrowReplicated } from './replicated-shrink.js';
import { readTables, type Table } from './tables.js';

type Outcomes = Map<number, OnlineOutcome>;

/** The longest way has six steps. The rest is for tables that other sessions keep altering. */
const MOST_ROUNDS = 12;
/** While several tables are being locked, the writers of the first wait for those of the last. */
const TOGETHER_TIMEOUT_MS = 50;
const NO_SUCH_TABLE = /^(42P01|3F000)$/;

const oidOf = ({ members }: Table): number => members[0].oid;

function unmovedMembers(table: Table, { moved }: Progress): Member[] {
  const versions = new Set(moved);
  return table.members.filter(({ holdsRows, version }) => holdsRows && !versions.has(version));
}

/** Undefined if the step is worth choosing again. */
export async function outcomeOf(job: OnlineJob, oid: number, members: readonly Member[], error: unknown) {
  job.signal.throwIfAborted();
  if (error instanceof TableChanged || NO_SUCH_TABLE.test(codeOf(error) ?? '')) return undefined;
  if (error instanceof TableUnsuited) return { state: 'unsuited', reason: error.message } as const;
  if (error instanceof Busy) return { state: 'busy', ...error.holdup } as const;
  if (!isLockFailure(error)) return { state: 'failed', error } as const;
  const holdup = await writersOf(job.coordinator, members);
  if (job.writersTimeoutMs !== TOGETHER_TIMEOUT_MS) {
    const progress = await progressOf(job, oid);
    await job.progress.write(oid, { ...progress, patience: nextPatience(progress.patience, holdup, Date.now()) });
  }
  return { state: 'busy', ...holdup } as const;
}

/** The job, with as long a wait for this table's writers as they have proved to need. */
export async function withPatience(job: OnlineJob, oid: number): Promise<OnlineJob> {
  const timeoutMs = (await progressOf(job, oid)).patience?.timeoutMs ?? 0;
  return timeoutMs > job.lockTimeoutMs && !job.writersTimeoutMs ? { ...job, writersTimeoutMs: timeoutMs } : job;
}

function movingPartOf({ table, leaf }: MovePart): MovingPart {
  const share = leaf ? 1 / table.members.filter(({ holdsRows }) => holdsRows).length : 1;
  return { oid: oidOf(table), leaf: leaf?.name, share };
}

/** Moves rows, and notes which leaves have no more strays. */
async function moveAndNote(job: OnlineJob, parts: readonly MovePart[]): Promise<void> {
  const strays = parts.filter(({ move }) => !move.turnsWrites);
  for (const part of strays) {
    // A leaf that was added during the wait for snapshots starts it again, unless no snapshot could see the difference.
    const { barrier, moved } = await progressOf(job, oidOf(part.table));
    if (barrier && part.leaf && (await hasEverHadStrays(job, part, part.leaf))) {
      await job.progress.write(oidOf(part.table), { moved });
    }
  }
  const versionOf = await job.gate(parts.map(movingPartOf), (onLocked) => moveParts(job, parts, onLocked));
  for (const part of strays) {
    const progress = await progressOf(job, oidOf(part.table));
    const moved = [...progress.moved, ...membersOf(part).map(versionOf)];
    await job.progress.write(oidOf(part.table), { ...progress, moved });
  }
}

/** One kind of work, and how to find the table and the members that an item of it is about. */
interface Work<Item> {
  run(job: OnlineJob, items: readonly Item[]): Promise<void>;
  subjectOf(item: Item): { oid: number; members: readonly Member[] };
}

const DECLARING: Work<Declaration> = {
  run: declarePolicies,
  subjectOf: ({ table }) => ({ oid: oidOf(table), members: table.members }),
};
const MOVING: Work<MovePart> = {
  run: moveAndNote,
  subjectOf: (part) => ({ oid: oidOf(part.table), members: membersOf(part) }),
};
const NARROWING: Work<Member> = { run: narrowReplicated, subjectOf: (one) => ({ oid: one.oid, members: [one] }) };
const WIDENING: Work<Member> = { ...NARROWING, run: widenReplicated };

/** One transaction serves all, as a rule. If not, one table is in the way, and must hold up no other. */
async function attempt<Item>(job: OnlineJob, work: Work<Item>, items: readonly Item[], outcomes: Outcomes) {
  if (items.length === 0) return;
  job.signal.throwIfAborted();
  const { oid, members } = work.subjectOf(items[0]!);
  const own = items.length > 1 ? { ...job, writersTimeoutMs: TOGETHER_TIMEOUT_MS } : await withPatience(job, oid);
  if (job.stopsAtMoves && (own.writersTimeoutMs ?? 0) > Math.max(job.lockTimeoutMs, TOGETHER_TIMEOUT_MS)) {
    outcomes.set(oid, { state: 'ready' });
    return;
  }
  try {
    await work.run(own, items);
  } catch (error) {
    if (error instanceof TablesBusy) {
      for (const busy of error.oids) outcomes.set(busy, { state: 'busy', ...error.holdup });
      return;
    }
    if (items.length > 1) {
      await attempt(job, work, items.slice(0, items.length >> 1), outcomes);
      await attempt(job, work, items.slice(items.length >> 1), outcomes);
      return;
    }
    const outcome = await outcomeOf(own, oid, members, error);
    if (outcome) outcomes.set(oid, outcome);
  }
}

/** One step for each table. Sets the outcome of those that can go no further. */
async function stepTables(job: OnlineJob, tables: readonly Table[], outcomes: Outcomes): Promise<void> {
  const census = await takeCensus(job.coordinator);
  const declarations: Declaration[] = [];
  const wholes: MovePart[] = [];
  const leaves: MovePart[] = [];
  for (const table of tables) {
    const unmoved = unmovedMembers(table, await progressOf(job, oidOf(table)));
    const step = nextStep({ ...table, hasMoved: unmoved.length === 0 }, job.segmentCount);
    const purpose = `${step?.after.join(' and ')} older than ${table.members[0].version}`;
    const oids = table.members.map(({ oid }) => oid);
    const isLastOfTree = table.isPartitioned && step?.kind === 'declare' && !step.policy.transit;
    const holdup =
      (step?.after.length && (await waitAtBarrier(job, oids, purpose, step.after, census))) ||
      (isLastOfTree && (await uniqueTreeToTurn(job)));
    if (!step) outcomes.set(oidOf(table), { state: 'done' });
    else if (holdup) outcomes.set(oidOf(table), { state: 'busy', ...holdup });
    else if (step.kind === 'declare') declarations.push({ table, policy: step.policy });
    else if (job.stopsAtMoves) outcomes.set(oidOf(table), { state: 'ready' });
    else if (step.turnsWrites || !table.isPartitioned) wholes.push({ table, move: step });
    else leaves.push(...unmoved.map((leaf) => ({ table, move: step, leaf })));
  }
  await attempt(job, DECLARING, declarations, outcomes);
  await attempt(job, MOVING, wholes, outcomes);
  for (const leaf of leaves) {
    // The session that is in the way of one leaf is often in the way of all.
    const writersTimeoutMs = outcomes.has(oidOf(leaf.table)) ? TOGETHER_TIMEOUT_MS : undefined;
    await attempt({ ...job, writersTimeoutMs }, MOVING, [leaf], outcomes);
  }
}

async function stepReplicated(job: OnlineJob, oids: readonly number[], outcomes: Outcomes): Promise<void> {
  // A guard that ends may take a table's new size back, so the tables are read after the guards.
  const guarded = await guardedTables(job, oids);
  const tables = [...(await readTables(job, oids)).values()].flatMap((one) =>
    'replicated' in one ? one.replicated : [],
  );
  for (const [oid, holdup] of guarded) outcomes.set(oid, { state: 'busy', ...holdup });
  const open = tables.filter(({ oid }) => !guarded.has(oid));
  const withWidth = (sign: number): Member[] =>
    open.filter(({ width }) => Math.sign(width - job.segmentCount) === sign);
  for (const { oid } of withWidth(0)) outcomes.set(oid, { state: 'done' });
  await attempt(job, NARROWING, withWidth(1), outcomes);
  if (job.stopsAtMoves) for (const { oid } of withWidth(-1)) outcomes.set(oid, { state: 'ready' });
  else await attempt(job, WIDENING, withWidth(-1), outcomes);
}

/**
 * Brings tables nearer to the job's size. They share transactions, and so each one's writers wait for all: pass a large
 * table by itself. One that has become a partition counts as dropped. Safe to repeat, and to kill.
 */
export async function advance(job: OnlineJob, oids: readonly number[]): Promise<Outcomes> {
  const outcomes: Outcomes = new Map();
  for (let round = 0; round < MOST_ROUNDS && outcomes.size < oids.length; round++) {
    const open = oids.filter((oid) => !outcomes.has(oid));
    const found = await readTables(job, open);
    const tables: Table[] = [];
    const replicated: number[] = [];
    for (const oid of open) {
      const table = found.get(oid);
      if (!table) outcomes.set(oid, { state: 'dropped' });
      else if ('reason' in table) outcomes.set(oid, { state: 'unsuited', reason: table.reason });
      else if ('replicated' in table) replicated.push(oid);
      else tables.push(table);
    }
    if (tables.length > 0) await stepTables(job, tables, outcomes);
    if (replicated.length > 0) await stepReplicated(job, replicated, outcomes);
  }
  return new Map(oids.map((oid) => [oid, outcomes.get(oid) ?? RESTLESS]));
}

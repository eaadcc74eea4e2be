import { IS_RELATION_LOCK } from '../../postgres/relations.js';
import { inTransaction, queryValue, type Session } from '../../postgres/session.js';
import type { Holdup } from '../cluster/redistribution.js';
import { holdupBy, lockHolders, lockTimeout } from '../resize/blockers.js';
import { silenceEventTriggers } from '../resize/event-triggers.js';
import { givingWay } from './giving-way.js';
import { TableChanged, type OnlineJob } from './job.js';
import { readMembers, readTrees, type Member, type Tree } from './members.js';
import { PlannerHold } from './planners.js';

/** Whole tables, which must not gain or lose a partition, and single leaves. */
export interface Scope {
  readonly trees?: readonly Pick<Tree, 'members'>[];
  readonly leaves?: readonly Member[];
  /** Those of the trees that get another policy for good. */
  readonly redeclared?: readonly Pick<Tree, 'members'>[];
}

const membersOf = ({ trees = [], leaves = [] }: Scope): Member[] => [
  ...trees.flatMap((tree) => tree.members),
  ...leaves,
];

/** LOCK refuses a materialized view. The lock that a DELETE takes as it is prepared keeps out a REFRESH, its only writer. */
function lockStatements(members: readonly Member[]): string[] {
  const tables = members.filter(({ relkind }) => relkind !== 'm').map(({ name }) => `ONLY ${name}`);
  const views = members.filter(({ relkind }) => relkind === 'm');
  return [
    ...(tables.length > 0 ? [`LOCK TABLE ${tables.join(', ')} IN EXCLUSIVE MODE`] : []),
    ...views.map(({ name }) => `PREPARE ggflow_lock AS DELETE FROM ${name}; DEALLOCATE ggflow_lock`),
  ];
}

/**
 * Statements name tables, and a name can pass to another table at any time, since renaming a schema locks no table. The
 * locks that backend `pid` holds tell which tables its statements reached.
 */
async function requireLocksOn(coordinator: Session, pid: number, members: readonly Member[]): Promise<void> {
  const locked = await coordinator.query<{ oid: number }>(
    `SELECT DISTINCT localoid AS oid FROM pg_locks JOIN gp_distribution_policy ON localoid = relation
      WHERE pid = $1 AND mode <> 'AccessShareLock' AND ${IS_RELATION_LOCK}`,
    [pid],
  );
  const wanted = new Set(members.map(({ oid }) => oid));
  if (locked.length === wanted.size && locked.every(({ oid }) => wanted.has(oid))) return;
  throw new TableChanged('a name led to another table');
}

/** All that a step may rely on. */
const outline = (member: Member): string => JSON.stringify(member);

/** Throws unless backend `pid` has locked the scope, and that is still as the step was chosen for. */
export async function requireUnchanged(job: OnlineJob, pid: number, scope: Scope): Promise<void> {
  const { trees = [], leaves = [] } = scope;
  const seen = membersOf(scope);
  await requireLocksOn(job.coordinator, pid, seen);
  const treesNow = await readTrees(
    job,
    trees.map(({ members }) => members[0].oid),
  );
  const leavesNow = await readMembers(
    job,
    leaves.map(({ oid }) => oid),
  );
  const now = membersOf({ trees: [...treesNow.values()], leaves: [...leavesNow.values()] });
  const [longer, shorter] = [seen, now].toSorted((a, b) => b.length - a.length);
  const outlines = new Set(shorter!.map(outline));
  const changed = longer!.find((member) => !outlines.has(outline(member)));
  if (changed) throw new TableChanged(`${changed.name} was altered, added or dropped`);
}

/** Holds up the scope's writers until the transaction of `holder` ends. Readers go on, also while this waits. Returns its pid. */
export async function lockOutWriters(job: OnlineJob, holder: Session, scope: Scope): Promise<number> {
  const pid = await queryValue<number>(
    holder,
    [
      lockTimeout(job.writersTimeoutMs ?? job.lockTimeoutMs),
      ...lockStatements(membersOf(scope)),
      lockTimeout(job.lockTimeoutMs),
      'SELECT pg_backend_pid()',
    ].join('; '),
  );
  await requireUnchanged(job, pid, scope);
  return pid;
}

/** Runs `work` in a transaction of the job's session, which has locked out the scope's writers. */
export async function withoutWriters<Result>(
  job: OnlineJob,
  scope: Scope,
  work: () => Promise<Result>,
): Promise<Result> {
  const { session } = job;
  const planners = new PlannerHold(job);
  return inTransaction(session, async () => {
    const pid = await queryValue<number>(
      session,
      'SET LOCAL gp_autostats_mode = none; SET LOCAL gp_select_invisible = off; SELECT pg_backend_pid()',
    );
    const restoreEventTriggers = await silenceEventTriggers(session);
    const tellOfWriters = async (): Promise<void> =>
      job.onWait?.(await writersOf(job.coordinator, membersOf(scope), pid));
    await givingWay(job.coordinator, pid, () => lockOutWriters(job, session, scope), tellOfWriters);
    const result = await givingWay(job.coordinator, pid, work);
    await restoreEventTriggers();
    await requireUnchanged(job, pid, scope);
    await planners.begin(scope.redeclared ?? []);
    job.signal.throwIfAborted();
    return result;
  }).finally(() => planners.release());
}

/** Who writes to the members, or changes them. */
export async function writersOf(coordinator: Session, members: readonly Member[], ownPid = 0): Promise<Holdup> {
  const condition = `${IS_RELATION_LOCK} AND l.relation = ANY ($1::oid[]) AND l.mode <> 'AccessShareLock' AND l.pid <> ${ownPid}`;
  return holdupBy(await lockHolders(coordinator, condition, [members.map(({ oid }) => oid)]), 'a lock for writing');
}

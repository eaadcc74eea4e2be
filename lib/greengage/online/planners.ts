// Keeps ORCA away from a table while a new policy for it is committed.
//
// ORCA goes through the columns of a table's policy with no copy of it. If the policy is replaced meanwhile, and has several
// columns, ORCA reads freed memory, and the coordinator may crash. A statement plans only once it has locked the table, so new
// statements are held for the moment of the commit, and those that are being planned are given time to finish.
import { setTimeout as sleep } from 'node:timers/promises';
import { codeOf } from '../../base/errors.js';
import { IS_RELATION_LOCK } from '../../postgres/relations.js';
import { queryValue, type Session } from '../../postgres/session.js';
import { isLockFailure, lockHolders } from '../resize/blockers.js';
import { HAS_ORCA } from '../resize/session-caches.js';
import type { OnlineJob } from './job.js';
import type { Member, Tree } from './members.js';

type Members = Tree['members'];

/** For the statements that have begun. Readers are held for up to twice this, and then for the commit. */
const GRACE_MS = 400;
/** A gate opens by itself if the worker hangs. */
const GATE_TIMEOUT_MS = 1200;
const CANCELLED = '57014';

/** LOCK refuses a materialized view. Neither statement is ever committed. */
const gateStatement = ({ name, relkind }: Member): string =>
  relkind === 'm' ? `ALTER TABLE ${name} RENAME TO ggflow_gate` : `LOCK TABLE ONLY ${name} IN ACCESS EXCLUSIVE MODE`;

async function canBeLocked({ coordinator }: OnlineJob, members: Members): Promise<boolean> {
  const isLasting = `${IS_RELATION_LOCK} AND l.relation = ANY ($1::oid[]) AND l.mode = 'AccessShareLock'
    AND a.application_name <> current_setting('application_name') AND a.xact_start < clock_timestamp() - interval '${GRACE_MS} ms'`;
  const oids = members.map(({ oid }) => oid);
  return members[0].relkind !== 'm' && (await lockHolders(coordinator, isLasting, [oids])).length === 0;
}

/** Returns false if their readers do not end in time. */
async function lockBriefly({ session }: OnlineJob, members: readonly Member[]): Promise<boolean> {
  await session.execute(`SAVEPOINT ggflow_planners; SET LOCAL statement_timeout = ${GRACE_MS}`);
  try {
    await session.execute(
      `LOCK TABLE ${members.map(({ name }) => `ONLY ${name}`).join(', ')} IN ACCESS EXCLUSIVE MODE`,
    );
    await session.execute('SET LOCAL statement_timeout = 0; RELEASE ggflow_planners');
    return true;
  } catch (error) {
    if (codeOf(error) !== CANCELLED && !isLockFailure(error)) throw error;
    await session.execute('ROLLBACK TO ggflow_planners');
    return false;
  }
}

/** Holds off planners for the rest of a transaction that has locked out the trees' writers. Call `release` once that has ended. */
export class PlannerHold {
  private readonly gates: { session: Session; pid: number; root: Member; ended?: Promise<unknown> }[] = [];

  constructor(private readonly job: OnlineJob) {}

  private async prepareGate([root]: Members): Promise<void> {
    const session = await this.job.connect();
    const gate = { session, root, pid: 0 };
    this.gates.push(gate);
    gate.pid = await queryValue(
      session,
      `SET session_replication_role = replica; SET lock_timeout = ${GATE_TIMEOUT_MS}; SELECT pg_backend_pid()`,
    );
  }

  async begin(trees: readonly Pick<Tree, 'members'>[]): Promise<void> {
    const { job, gates } = this;
    const exposed = trees.map(({ members }) => members).filter(([root]) => root.listed.length > 1);
    if (exposed.length === 0 || !(await queryValue(job.coordinator, HAS_ORCA))) return;
    // A table that a report is reading cannot be locked. Statements queue behind another session's request for it all the same.
    const free: Members[] = [];
    for (const members of exposed) {
      if (await canBeLocked(job, members)) free.push(members);
      else await this.prepareGate(members);
    }
    if (free.length > 0 && !(await lockBriefly(job, free.flat())))
      for (const members of free) await this.prepareGate(members);
    for (const gate of gates)
      gate.ended = gate.session.execute(`BEGIN; ${gateStatement(gate.root)}; ROLLBACK`).catch(() => undefined);
    if (gates.length > 0) await sleep(GRACE_MS);
  }

  async release(): Promise<void> {
    for (const { pid } of this.gates)
      await this.job.coordinator.execute('SELECT pg_cancel_backend($1)', [pid]).catch(() => undefined);
    for (const { session, ended } of this.gates) {
      await ended;
      await session.close();
    }
  }
}

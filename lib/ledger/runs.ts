import { Refusal } from '../base/errors.js';
import { inTransaction, queryValue, type Session } from '../postgres/session.js';
import type { Plan } from '../topology/model/plan.js';
import { stepsOf } from '../topology/run/progress.js';
import { hasLedger, lockLedger, requireKnownVersion } from './schema.js';

/** The workflow that may change the cluster. */
export interface Holder {
  readonly workflowId: string;
  /** Its first run's id, which continue-as-new keeps. */
  readonly runId: string;
  /** Tells one Temporal service and namespace from another. */
  readonly namespaceId: string;
  /** Where the coordinator was. A standby that has taken over is elsewhere. */
  readonly coordinator: string;
}

export interface Lease {
  /** The latest plan. */
  readonly planId?: string;
  readonly holder?: Holder;
}

/** `open` and `cancelled` plans can be resumed. `replaced` gave way to a rollback or to another plan. */
export type PlanState = 'open' | 'cancelled' | 'done' | 'incomplete' | 'replaced';

export interface PlanRecord {
  readonly id: string;
  readonly state: PlanState;
  readonly plan: Plan;
  /** What a later workflow needs to go on in the same way. */
  readonly settings: object;
  /** The plan that this one rolls back. */
  readonly undoes?: string;
  /** The schedule that works through it. */
  readonly schedule?: string;
}

export const isResumable = ({ state }: PlanRecord): boolean => state === 'open' || state === 'cancelled';

export async function readLease(session: Session): Promise<Lease> {
  if (!(await hasLedger(session))) return {};
  const [row] = await session.query<{ version: number; plan_id: string | null; holder: string | null }>(
    'SELECT * FROM ggrebalance.ggflow_lease',
  );
  requireKnownVersion(row?.version);
  return { planId: row?.plan_id ?? undefined, holder: row?.holder ? (JSON.parse(row.holder) as Holder) : undefined };
}

export async function readPlan(session: Session, id: string): Promise<PlanRecord> {
  const [row] = await session.query<{
    state: PlanState;
    body: string;
    settings: string;
    undoes: string | null;
    schedule: string | null;
  }>('SELECT * FROM ggrebalance.plan WHERE id = $1', [id]);
  if (!row) throw new Refusal(`The ledger has no plan ${id}. Start a new run.`);
  const { state, body, settings, undoes, schedule } = row;
  return {
    id,
    state,
    plan: JSON.parse(body) as Plan,
    settings: JSON.parse(settings) as object,
    undoes: undoes ?? undefined,
    schedule: schedule ?? undefined,
  };
}

export async function latestPlan(session: Session): Promise<PlanRecord | undefined> {
  const { planId } = await readLease(session);
  return planId ? readPlan(session, planId) : undefined;
}

/** This plan, and those that it replaced before they could end. */
export async function lineageOf(session: Session, id: string): Promise<Plan[]> {
  const rows = await session.query<{ body: string }>(
    `SELECT body FROM ggrebalance.plan WHERE created_at > (
       SELECT coalesce(max(created_at), '-infinity') FROM ggrebalance.plan WHERE id <> $1 AND state <> 'replaced')`,
    [id],
  );
  return rows.map(({ body }) => JSON.parse(body) as Plan);
}

/** Takes the lease if it is still as `seen`, and does `work` in the same transaction. */
export async function takeLease(
  session: Session,
  seen: Lease,
  holder: Holder,
  work: () => Promise<unknown> = () => Promise.resolve(),
): Promise<void> {
  await inTransaction(session, async () => {
    await lockLedger(session);
    const now = await readLease(session);
    if (now.planId !== seen.planId || now.holder?.runId !== seen.holder?.runId) {
      throw new Refusal('Another rebalance has just started on this cluster. See it with "ggflow status".');
    }
    await session.execute('UPDATE ggrebalance.ggflow_lease SET holder = $1', [JSON.stringify(holder)]);
    await work();
  });
}

export async function setPlanState(session: Session, id: string, state: PlanState): Promise<void> {
  await session.execute('UPDATE ggrebalance.plan SET state = $2 WHERE id = $1', [id, state]);
}

export async function saveSettings(session: Session, id: string, settings: object): Promise<void> {
  await session.execute('UPDATE ggrebalance.plan SET settings = $2 WHERE id = $1', [id, JSON.stringify(settings)]);
}

/** Makes a plan the latest. Call while taking the lease. */
export async function insertPlan(
  session: Session,
  { id, plan, settings, undoes, schedule }: Omit<PlanRecord, 'state'>,
): Promise<void> {
  await session.execute(
    `UPDATE ggrebalance.plan SET state = 'replaced', ended_at = now() WHERE state IN ('open', 'cancelled')`,
  );
  await session.execute(`INSERT INTO ggrebalance.plan VALUES ($1, 'open', $2, $3, $4, $5)`, [
    id,
    JSON.stringify(plan),
    JSON.stringify(settings),
    undoes,
    schedule,
  ]);
  await session.execute('INSERT INTO ggrebalance.step (plan_id, id) SELECT $1::text, unnest($2::text[])', [
    id,
    stepsOf(plan).map((step) => step.id),
  ]);
  await session.execute('UPDATE ggrebalance.ggflow_lease SET plan_id = $1', [id]);
}

export async function bindToSchedule(session: Session, id: string, schedule: string): Promise<void> {
  await session.execute('UPDATE ggrebalance.plan SET schedule = $2 WHERE id = $1', [id, schedule]);
}

/** Whether a plan of this schedule has ended in any way, by a person's cancel too. */
export async function isScheduleSpent(session: Session, schedule: string): Promise<boolean> {
  const sql = `SELECT count(*) > 0 AND count(*) FILTER (WHERE state = 'open') = 0 FROM ggrebalance.plan WHERE schedule = $1`;
  return (await hasLedger(session)) && queryValue(session, sql, [schedule]);
}

/** Racks and weights are not in the catalog, so a plan that is made without them may undo what an earlier one arranged. */
export function withForgottenHardware(plan: Plan, earlier?: PlanRecord): Plan {
  if (plan.target.hostsInfo || !earlier?.plan.target.hostsInfo || plan.stages.length === 0) return plan;
  const warning = `Plan ${earlier.id} had --hosts-info. This one has none, and takes no account of racks or weights.`;
  return { ...plan, warnings: [...plan.warnings, warning] };
}

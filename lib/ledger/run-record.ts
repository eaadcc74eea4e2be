// What the ledger keeps of each run for afterwards: for its report, and for the estimates of later ones.
import { groupBy, sum } from '../base/collections.js';
import { queryValue, type Session } from '../postgres/session.js';
import type { PhaseEstimate } from '../topology/review/estimate.js';
import { isFinished, stepsOf, type StepProgress } from '../topology/run/progress.js';
import { readPlan, type PlanState } from './runs.js';
import { hasLedger } from './schema.js';

export interface ListedRun {
  readonly id: string;
  readonly state: PlanState;
  readonly startedAt: Date;
  /** Null while it is open, and for a run of release 0.1.0. */
  readonly endedAt: Date | null;
  readonly estimate: readonly PhaseEstimate[] | null;
}

export interface MeasuredPhase {
  readonly step: number;
  readonly isDone: boolean;
  readonly startedAt?: Date;
  /** At work, without pauses and waits for a person. */
  readonly seconds?: number;
  /** Of the copies that it made, without their WAL. */
  readonly bytesCopied?: number;
  /** What the primaries wrote while tables moved, for other sessions too. */
  readonly walBytes?: number;
}

export interface TableRecord {
  readonly done: number;
  readonly left: number;
  readonly bytes: number;
  /** Those that changed segments by the online method. The locked method does not count them. */
  readonly rowsMoved: number;
  readonly verified: number;
  /** A row counts once for each transaction that checked it. */
  readonly rowsVerified: number;
  readonly mismatches: readonly { readonly table: string; readonly times: number }[];
  readonly longestLocks: readonly { readonly table: string; readonly seconds: number }[];
}

export interface EndedSession {
  readonly at: Date;
  readonly pid: number;
  readonly what: string;
}

const LOCKS_SHOWN = 10;

/** Oldest first. */
export async function readRunList(session: Session): Promise<ListedRun[]> {
  if (!(await hasLedger(session))) return [];
  return session.query(
    `SELECT id, state, created_at AS "startedAt", ended_at AS "endedAt", estimate::json FROM ggrebalance.plan ORDER BY created_at`,
  );
}

export async function saveEstimate(session: Session, id: string, phases: readonly PhaseEstimate[]): Promise<void> {
  await session.execute('UPDATE ggrebalance.plan SET estimate = $2 WHERE id = $1', [id, JSON.stringify(phases)]);
}

export async function saveSummary(session: Session, id: string, summary: readonly string[]): Promise<void> {
  await session.execute('UPDATE ggrebalance.plan SET summary = $2, ended_at = now() WHERE id = $1', [
    id,
    JSON.stringify(summary),
  ]);
}

export const readSummary = (session: Session, id: string): Promise<string[]> =>
  queryValue(session, `SELECT coalesce(summary, '[]')::json FROM ggrebalance.plan WHERE id = $1`, [id]);

export async function readMeasuredPhases(session: Session, id: string): Promise<MeasuredPhase[]> {
  type Row = Pick<StepProgress, 'id' | 'state'> & {
    startedAt: Date | null;
    seconds: number | null;
    bytes: number | null;
  };
  // The step of the tables starts afresh after a pause, and their queue keeps the time.
  const rows = await session.query<Row>(
    `SELECT id, state, started_at AS "startedAt", bytes, greatest(seconds / coalesce(batch_size, 1), CASE id WHEN 'tables' THEN worked END) AS seconds
       FROM ggrebalance.step, (SELECT max(worked_seconds) AS worked FROM ggrebalance.relation WHERE plan_id = $1) tables
      WHERE plan_id = $1 ORDER BY started_at`,
    [id],
  );
  const stages = new Map(stepsOf((await readPlan(session, id)).plan).map((step) => [step.id, step.stage]));
  const phases = [...groupBy(rows, (row) => stages.get(row.id)!)].map(([stage, steps]): MeasuredPhase => {
    const total = (figure: 'seconds' | 'bytes'): number | undefined =>
      steps.some((step) => step[figure] !== null) ? sum(steps.map((step) => step[figure] ?? 0)) : undefined;
    return {
      step: stage + 1,
      isDone: steps.every(isFinished),
      startedAt: steps[0]!.startedAt ?? undefined,
      seconds: total('seconds'),
      [steps[0]!.id === 'tables' ? 'walBytes' : 'bytesCopied']: total('bytes'),
    };
  });
  return phases.sort((a, b) => a.step - b.step);
}

export async function readTableRecord(session: Session, id: string): Promise<TableRecord> {
  const tables = `FROM ggrebalance.relation WHERE plan_id = $1`;
  const [totals] = await session.query<Omit<TableRecord, 'mismatches' | 'longestLocks'>>(
    `SELECT count(*) FILTER (WHERE state = 'done')::int AS done, count(*) FILTER (WHERE state <> 'done')::int AS left,
            coalesce(sum(bytes) FILTER (WHERE state = 'done'), 0) AS bytes, coalesce(sum(rows_moved), 0) AS "rowsMoved",
            count(rows_verified)::int AS verified, coalesce(sum(rows_verified), 0) AS "rowsVerified" ${tables}`,
    [id],
  );
  const name = `database || '.' || name AS table`;
  return {
    ...totals!,
    mismatches: await session.query(`SELECT ${name}, mismatches AS times ${tables} AND mismatches > 0 ORDER BY 1`, [
      id,
    ]),
    longestLocks: await session.query(
      `SELECT ${name}, lock_seconds AS seconds ${tables} AND lock_seconds > 0 ORDER BY 2 DESC LIMIT ${LOCKS_SHOWN}`,
      [id],
    ),
  };
}

export async function recordEndedSession(session: Session, id: string, pid: number, what: string): Promise<void> {
  await session.execute('INSERT INTO ggrebalance.ended_session VALUES ($1, clock_timestamp(), $2, $3)', [
    id,
    pid,
    what,
  ]);
}

export const readEndedSessions = (session: Session, id: string): Promise<EndedSession[]> =>
  session.query('SELECT at, pid, what FROM ggrebalance.ended_session WHERE plan_id = $1 ORDER BY at', [id]);

/** Since a step last began or ended, or rows last moved. */
export const secondsSinceProgress = (session: Session, id: string): Promise<number> =>
  queryValue(
    session,
    `SELECT extract(epoch FROM now() - greatest(created_at,
              (SELECT max(started_at + coalesce(seconds, 0) * interval '1 second') FROM ggrebalance.step WHERE plan_id = $1),
              (SELECT moved_at FROM ggrebalance.activity WHERE plan_id = $1)))::float8 FROM ggrebalance.plan WHERE id = $1`,
    [id],
  );

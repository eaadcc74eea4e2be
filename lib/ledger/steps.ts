import type { Session } from '../postgres/session.js';
import { stepsOf, type StepProgress } from '../topology/run/progress.js';
import type { PlanRecord } from './runs.js';

export async function readSteps(session: Session, { id, plan }: PlanRecord): Promise<StepProgress[]> {
  const rows = await session.query(
    `SELECT id, state, attempted, error, note, seconds, batch_size AS "batchSize", unmirrored_seconds AS "unmirroredSeconds"
       FROM ggrebalance.step WHERE plan_id = $1`,
    [id],
  );
  const facts = new Map(
    rows.map((row) => [row.id, Object.fromEntries(Object.entries(row).filter(([, value]) => value !== null))]),
  );
  return stepsOf(plan).map((step) => ({ ...facts.get(step.id), ...step }) as StepProgress);
}

const SECONDS_SINCE = (column: string): string => `extract(epoch FROM now() - ${column})`;
const MIRRORED_AGAIN = `unmirrored_seconds = coalesce(unmirrored_seconds, 0) + coalesce(${SECONDS_SINCE('unmirrored_since')}, 0), unmirrored_since = NULL`;

/** The changes that a step's row goes through. Each is one statement, and safe to repeat. */
export function stepLedger(session: Session, planId: string) {
  const update = async (
    ids: readonly string[],
    changes: string,
    from = 'true',
    ...values: unknown[]
  ): Promise<void> => {
    const sql = `UPDATE ggrebalance.step SET ${changes} WHERE plan_id = $1 AND id = ANY ($2) AND ${from}`;
    if (ids.length > 0) await session.execute(sql, [planId, ids, ...values]);
  };
  const OPEN = `state IN ('pending', 'running', 'failed')`;
  return {
    start: (ids: readonly string[]) =>
      update(
        ids,
        `state = 'running', error = NULL, started_at = now(), batch_size = $3`,
        `state = 'pending'`,
        ids.length,
      ),
    /** Call before the step's first change to the cluster. */
    begin: (ids: readonly string[]) => update(ids, 'attempted = true'),
    loseMirror: (ids: readonly string[]) => update(ids, 'unmirrored_since = now()', 'unmirrored_since IS NULL'),
    regainMirror: (ids: readonly string[]) => update(ids, MIRRORED_AGAIN, 'unmirrored_since IS NOT NULL'),
    apply: (ids: readonly string[]) =>
      update(
        ids,
        `state = 'applied', attempted = true, error = NULL, seconds = ${SECONDS_SINCE('started_at')}, ${MIRRORED_AGAIN}`,
        OPEN,
      ),
    /** By the server's clock. Undefined if the plan has no such step, or it is still open. */
    async appliedAt(id: string): Promise<string | undefined> {
      const [step] = await session.query<{ at: string | null }>(
        `SELECT (started_at + seconds * interval '1 second')::text AS at FROM ggrebalance.step WHERE plan_id = $1 AND id = $2`,
        [planId, id],
      );
      return step?.at ?? undefined;
    },
    addBytes: (id: string, bytes: number) => update([id], 'bytes = coalesce(bytes, 0) + $3', 'true', bytes),
    finish: (id: string, note?: string) => update([id], `state = 'done', note = $3`, `state = 'applied'`, note),
    /** Keeps the cause of an attempt that will be retried. */
    blame: (id: string, error: string) => update([id], 'error = $3', OPEN, error),
    fail: (id: string, error: string) => update([id], `state = 'failed', error = $3`, OPEN, error),
    skip: (ids: readonly string[]) => update(ids, `state = 'skipped'`, OPEN),
    reopen: (ids: readonly string[]) => update(ids, `state = 'pending', error = NULL`),
  };
}

export type StepLedger = ReturnType<typeof stepLedger>;

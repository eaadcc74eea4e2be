import { acrossDatabases } from '../../lib/greengage/cluster/catalog.js';
import { connectReader } from '../../lib/greengage/cluster/cluster.js';
import { dialectOf } from '../../lib/greengage/cluster/dialect.js';
import { tablesInTransit } from '../../lib/greengage/online/clean-up.js';
import { SCHEMA } from '../../lib/greengage/resize/transit-schema.js';
import { readConsents, type ConsentRecord } from '../../lib/ledger/consents.js';
import { readActivity, type LiveBlocker, type MovingTable } from '../../lib/ledger/run-watch.js';
import { latestPlan, type PlanState } from '../../lib/ledger/runs.js';
import { missingMigrations } from '../../lib/ledger/schema.js';
import { readSteps } from '../../lib/ledger/steps.js';
import { readTableProgress, type TableProgress } from '../../lib/ledger/table-queue.js';
import { queryValue } from '../../lib/postgres/session.js';
import { secondsToMove } from '../../lib/topology/run/pacing.js';
import { describeStep, type StepState } from '../../lib/topology/run/progress.js';
import { readLedger } from './link.js';

/** What the ledger says of the latest plan. */
export interface LedgerReport {
  readonly planId: string;
  readonly state: PlanState;
  readonly steps: readonly {
    id: string;
    state: StepState;
    description: string;
    unmirroredSeconds?: number;
    error?: string;
  }[];
  readonly consents: readonly ConsentRecord[];
  readonly tables?: TableProgress;
  readonly moving: readonly MovingTable[];
  readonly blockers: readonly LiveBlocker[];
  /** For the tables and moves that are left, at the rates so far. Absent until there is a rate, and while nothing moves. */
  readonly secondsLeft?: number;
}

export const readReport = (): Promise<LedgerReport | undefined> =>
  readLedger(async (session) => {
    const record = await latestPlan(session);
    if (!record) return undefined;
    const steps = await readSteps(session, record);
    const tables = steps.some(({ id }) => id === 'tables') ? await readTableProgress(session) : undefined;
    const isMigrated = (await missingMigrations(session)).length === 0;
    const activity = isMigrated ? await readActivity(session, record.id) : { moving: [], blockers: [] };
    const isCopying = steps.some(({ action, state }) => action.kind === 'moves' && state === 'running');
    const forTables = tables?.secondsLeft ?? 0;
    const forMoves = secondsToMove(steps) ?? 0;
    return {
      planId: record.id,
      state: record.state,
      steps: steps.map((step) => ({
        id: step.id,
        state: step.state,
        description: describeStep(step),
        unmirroredSeconds: step.unmirroredSeconds,
        error: step.error,
      })),
      consents: await readConsents(session, record.id),
      tables,
      ...activity,
      secondsLeft: ((isCopying || activity.moving.length > 0) && forTables + forMoves) || undefined,
    };
  });

/** From the catalogs, which also know of tables that no ledger does. */
export const readTablesInTransit = (): Promise<string[]> =>
  readLedger(async (session) => {
    const version = await queryValue<string>(session, 'SELECT version()');
    return acrossDatabases({ session, connect: connectReader }, async (inside, database) => {
      if (!(await queryValue(inside, 'SELECT count(*) > 0 FROM pg_namespace WHERE nspname = $1', [SCHEMA]))) return [];
      return (await tablesInTransit(inside, dialectOf(version))).map((name) => `${database}.${name}`);
    });
  });

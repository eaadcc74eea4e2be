import { readConsents, type ConsentRecord } from '../../lib/ledger/consents.js';
import { latestPlan, type PlanState } from '../../lib/ledger/runs.js';
import { readSteps } from '../../lib/ledger/steps.js';
import { readTableProgress, type TableProgress } from '../../lib/ledger/table-queue.js';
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
  /** For the tables and moves that are left, at the rates so far. Absent until there is a rate. */
  readonly secondsLeft?: number;
}

export const readReport = (): Promise<LedgerReport | undefined> =>
  readLedger(async (session) => {
    const record = await latestPlan(session);
    if (!record) return undefined;
    const steps = await readSteps(session, record);
    const tables = steps.some(({ id }) => id === 'tables') ? await readTableProgress(session) : undefined;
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
      secondsLeft: forTables + forMoves || undefined,
    };
  });

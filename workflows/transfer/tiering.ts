// What icebergOffload and icebergRecall have in common. lib/transfer/offload/piece.ts tells how they work.
import { CancellationScope, setHandler, workflowInfo } from '@temporalio/workflow';
import type { OffloadActivities } from '../../activities/transfer/offload.js';
import { sum } from '../../lib/base/collections.js';
import { counted } from '../../lib/base/phrases.js';
import type { Waiting } from '../../lib/greengage/tiering/exchange.js';
import type { TierJob } from '../../lib/transfer/offload/piece.js';
import { activitiesOf } from '../shared/activities.js';
import type { Ending } from '../shared/notify.js';
import { causeOf } from '../shared/validation.js';
import { tierStatus, type MovedLeaf, type RecallInput, type TierResult, type TierStatus } from './offload-contracts.js';
import { beginRun, enterPhase, forCleaning, warn, type RequestRun } from './request.js';

export type Run = RequestRun<TierStatus>;

/** What passes from run to run when the workflow continues as new. */
export interface Progress<Opening> {
  readonly opening: Opening;
  readonly status: TierStatus;
  readonly moved: MovedLeaf[];
}

export const steps = activitiesOf<OffloadActivities>;

export function beginTiering(
  input: Pick<RecallInput, 'requestId' | 'cluster' | 'retries' | 'workerTimeout'>,
  parallel: number,
  carried?: TierStatus,
): Run {
  const { requestId = workflowInfo().runId } = input;
  const status = carried ?? { phase: 'checking', requestId, leavesTotal: 0, leavesDone: 0, warnings: [] };
  setHandler(tierStatus, () => status);
  return beginRun({ ...input, parallel }, status);
}

/** Repeats a step for as long as it says that it waits. */
export async function patiently<Result, Wait extends Waiting>(
  { status }: Run,
  step: (last?: Wait) => Promise<{ readonly result: Result } | Wait>,
): Promise<Result> {
  let outcome = await step();
  while ('waitingFor' in outcome) {
    status.waitingFor = outcome.waitingFor;
    outcome = await step(outcome);
  }
  status.waitingFor = undefined;
  return outcome.result;
}

export async function settle(run: Run, job: TierJob, id: string, takesOver = false): Promise<void> {
  const step = (last?: Waiting & { readonly since: string }) =>
    steps(forCleaning(run), 'Finish or undo a leaf').settlePiece(run.caller, job, id, {
      takesOver,
      since: last?.since,
    });
  warn(run, await patiently(run, step));
}

/** Whatever comes of `work`, its pieces are taken on to cold or removed. After a failure, that waits for nobody. */
export async function settlingAfter<Result>(
  run: Run,
  job: TierJob,
  ids: readonly string[],
  work: () => Promise<Result>,
): Promise<Result> {
  try {
    const result = await work();
    enterPhase(run, 'cleaning');
    for (const id of ids) await settle(run, job, id);
    return result;
  } catch (error) {
    for (const id of ids)
      await CancellationScope.nonCancellable(() =>
        steps(forCleaning(run), 'Finish or undo a leaf').settlePiece(run.caller, job, id, {}),
      ).catch((failure: unknown) =>
        warn(run, [`The next offload or recall of the table will clean up: ${causeOf(failure)}`]),
      );
    throw error;
  }
}

export function resultOf(
  run: Run,
  outcome: TierResult['outcome'],
  { job, source }: { job: TierJob; source: string },
  leaves: readonly MovedLeaf[],
): TierResult {
  enterPhase(run, 'finished');
  return {
    outcome: leaves.length > 0 || outcome === 'explained' ? outcome : 'unchanged',
    table: job.table,
    source,
    leaves,
    rows: sum(leaves.map(({ rows = 0 }) => rows)),
    warnings: run.status.warnings,
  };
}

export function describeEnd({ outcome, source, table, leaves, rows, warnings }: TierResult): Ending | undefined {
  if (outcome === 'explained') return undefined;
  return {
    outcome,
    details: [
      `${source} and ${table}: ${counted(leaves.length, 'leaf', 'leaves')} with ${counted(rows, 'row')}.`,
      ...warnings,
    ],
  };
}

// icebergLoad: pin a snapshot, stage its parts at once, and publish them in one transaction.
import {
  ApplicationFailure,
  CancellationScope,
  setCurrentDetails,
  setHandler,
  workflowInfo,
} from '@temporalio/workflow';
import type { ExportCaller } from '../../activities/transfer/insert.js';
import type { LoadActivities, ReaderActivities } from '../../activities/transfer/load.js';
import type { Leftovers, LoadJob, LoadReceipt } from '../../lib/transfer/load/job.js';
import { range } from '../../lib/base/collections.js';
import { DATA_TASK_QUEUE } from '../rebalance/contracts.js';
import { EXPORT_DEFAULTS } from './insert-contracts.js';
import { OPENING_RETRIES, steps } from './insert.js';
import { inLanes } from '../shared/lanes.js';
import {
  DEFAULT_READERS,
  loadStatus,
  parseLoadInput,
  type LoadInput,
  type LoadResult,
  type LoadStatus,
} from './load-contracts.js';
import { causeOf } from '../shared/validation.js';

interface Run extends Readonly<typeof EXPORT_DEFAULTS> {
  readonly caller: ExportCaller;
  readonly status: LoadStatus;
}

function enter({ status }: Run, phase: LoadStatus['phase']): void {
  status.phase = phase;
  setCurrentDetails(`Request ${status.requestId} is ${phase}.`);
}

async function stageAndPublish(run: Run, job: LoadJob): Promise<LoadReceipt> {
  const { caller, status } = run;
  Object.assign(status, { snapshotId: job.scan.snapshotId, partsTotal: job.parts });
  enter(run, 'loading');
  await inLanes(range(job.parts), run.parallel, async (part) => {
    const readers = steps<ReaderActivities>(run, `Part ${part + 1} of ${job.parts}`, DATA_TASK_QUEUE);
    const rows = await readers.loadPart(caller, job, part);
    status.rowsLoaded += rows;
    status.partsDone++;
  });
  enter(run, 'publishing');
  return steps<LoadActivities>(run, 'Publish in one transaction').publishLoad(caller, job, status.rowsLoaded);
}

function settle(run: Run, { database, claim, token }: Leftovers): Promise<LoadReceipt | undefined> {
  enter(run, 'cleaning');
  const patient = { ...run, retries: Math.max(run.retries, OPENING_RETRIES) };
  return CancellationScope.nonCancellable(() =>
    steps<LoadActivities>(patient, 'Drop the staging tables').settleLoad(run.caller, { database, claim, token }),
  );
}

async function tidyAfter(run: Run, leftovers: Leftovers, receipt: LoadReceipt): Promise<LoadReceipt> {
  await settle(run, leftovers).catch((error: unknown) =>
    run.status.warnings.push(
      `The staging tables could not be dropped: ${causeOf(error)} The same --request-id drops them.`,
    ),
  );
  return receipt;
}

/** A publishing step that failed or was cancelled may have committed all the same. The ledger knows. */
async function outcomeAfter(run: Run, job: LoadJob, failure: unknown): Promise<LoadReceipt> {
  const receipt = await settle(run, job).catch(() => {
    throw ApplicationFailure.nonRetryable(
      `${causeOf(failure)} The cluster could not then be asked what became of the load. ` +
        `To settle it, run the request again with --request-id ${job.claim.id}.`,
      'CommitUnknown',
    );
  });
  if (!receipt) throw failure;
  return receipt;
}

export async function icebergLoad(raw: LoadInput): Promise<LoadResult> {
  const { cluster, retries, workerTimeout, ...input } = parseLoadInput(raw);
  const { runId, workflowId } = workflowInfo();
  const { requestId = runId, parallel = DEFAULT_READERS } = input;
  const status: LoadStatus = { phase: 'checking', requestId, partsTotal: 0, partsDone: 0, rowsLoaded: 0, warnings: [] };
  setHandler(loadStatus, () => status);
  const run: Run = {
    caller: { runId, workflowId, cluster },
    status,
    parallel,
    retries: retries ?? EXPORT_DEFAULTS.retries,
    workerTimeout: workerTimeout ?? EXPORT_DEFAULTS.workerTimeout,
  };

  const hasty = { ...run, retries: Math.min(run.retries, OPENING_RETRIES) };
  const opening = await steps<LoadActivities>(hasty, 'Pin a snapshot').openLoad(
    run.caller,
    {
      ...input,
      requestId,
    },
    parallel,
  );
  status.warnings.push(...opening.warnings);
  const { job, into } = opening;
  const { snapshotId, rows, created } = await (job
    ? stageAndPublish(run, job).then(
        (receipt) => tidyAfter(run, job, receipt),
        (failure: unknown) => outcomeAfter(run, job, failure),
      )
    : tidyAfter(run, opening.leftovers, opening.receipt));
  enter(run, 'finished');
  return { repeated: !job, requestId, table: input.table, into, snapshotId, rows, created, warnings: status.warnings };
}

// icebergLoad: pin a snapshot, stage its parts at once, and publish them in one transaction.
import { CancellationScope, setHandler, workflowInfo } from '@temporalio/workflow';
import type { LoadActivities, ReaderActivities } from '../../activities/transfer/load.js';
import { range } from '../../lib/base/collections.js';
import { counted } from '../../lib/base/phrases.js';
import type { Leftovers, LoadJob, LoadOpening, LoadReceipt } from '../../lib/transfer/load/job.js';
import type { ChangedValues } from '../../lib/transfer/types/unfit.js';
import { activitiesOf } from '../shared/activities.js';
import { inLanes } from '../shared/lanes.js';
import { announcingEnd, type Ending } from '../shared/notify.js';
import { DATA_TASK_QUEUE } from '../shared/queues.js';
import { DEFAULT_READERS } from './defaults.js';
import { loadStatus, parseLoadInput, type LoadInput, type LoadResult, type LoadStatus } from './load-contracts.js';
import {
  beginRun,
  changeWarnings,
  enterPhase,
  forCleaning,
  forOpening,
  warnOfLeftovers,
  workAndSettle,
  type RequestRun,
} from './request.js';

type Run = RequestRun<LoadStatus>;

const steps = activitiesOf<LoadActivities>;
const readers = (run: Run, summary: string) =>
  activitiesOf<ReaderActivities>(run, summary, { taskQueue: DATA_TASK_QUEUE });

async function stageAndPublish(run: Run, job: LoadJob): Promise<LoadReceipt> {
  const { caller, status } = run;
  status.snapshotId = job.scan.snapshotId;
  status.partsTotal = job.parts;
  enterPhase(run, 'loading');
  const changes: ChangedValues[] = [];
  await inLanes(range(job.parts), run.parallel, async (part) => {
    const loaded = await readers(run, `Part ${part + 1} of ${job.parts}`).loadPart(caller, job, part);
    status.rowsLoaded += typeof loaded === 'number' ? loaded : loaded.rows;
    if (typeof loaded !== 'number') changes.push(...loaded.changedValues);
    status.partsDone++;
  });

  enterPhase(run, 'publishing');
  run.hasBegunCommit = true;
  return steps(run, 'Publish in one transaction').publishLoad(caller, job, status.rowsLoaded, changes);
}

/** The rows and the ledger's record commit together, so a ledger that answers leaves no doubt. */
const settle = (run: Run, { database, claim, token }: Leftovers) =>
  steps(forCleaning(run), 'Drop the staging tables')
    .settleLoad(run.caller, { database, claim, token })
    .then((receipt) => ({ receipt }), warnOfLeftovers(run, 'The staging tables'));

async function carryOut(run: Run, opening: LoadOpening): Promise<LoadReceipt> {
  const { job } = opening;
  if (job) {
    return workAndSettle(run, {
      generation: job.claim.generation,
      work: () => stageAndPublish(run, job),
      settle: () => settle(run, job),
    });
  }
  // An earlier run did the request, and may have been cut off before it cleaned up.
  enterPhase(run, 'cleaning');
  await CancellationScope.nonCancellable(() => settle(run, opening.leftovers));
  return opening.receipt;
}

async function load(raw: LoadInput): Promise<LoadResult> {
  const { cluster, retries, workerTimeout, ...input } = parseLoadInput(raw);
  const { requestId = workflowInfo().runId, parallel = DEFAULT_READERS } = input;
  const status: LoadStatus = { phase: 'checking', requestId, partsTotal: 0, partsDone: 0, rowsLoaded: 0, warnings: [] };
  setHandler(loadStatus, () => status);
  const run = beginRun({ cluster, retries, workerTimeout, parallel }, status);

  const request = { ...input, requestId };
  const opening = await steps(forOpening(run), 'Pin a snapshot').openLoad(run.caller, request, parallel);
  status.warnings.push(...opening.warnings);
  const { snapshotId, rows, deletedRows, fromSnapshotId, created, changedValues } = await carryOut(run, opening);
  status.warnings.push(...changeWarnings(changedValues));
  enterPhase(run, 'finished');

  const { job, into } = opening;
  return {
    repeated: !job,
    requestId,
    table: input.table,
    into,
    snapshotId,
    rows,
    deletedRows,
    fromSnapshotId,
    created,
    changedValues,
    warnings: status.warnings,
  };
}

const describeEnd = ({ table, into, rows, deletedRows, warnings }: LoadResult): Ending => ({
  outcome: 'loaded',
  details: [
    `${into}: ${counted(rows, 'row')} from ${table}${deletedRows ? `, and ${deletedRows} deleted` : ''}.`,
    ...warnings,
  ],
});

export const icebergLoad = (input: LoadInput): Promise<LoadResult> =>
  announcingEnd('An Iceberg load', () => load(input), describeEnd);

// icebergDelete: find the rows that match a filter, and commit one snapshot without them.
import { setHandler, workflowInfo } from '@temporalio/workflow';
import type { DeleteActivities, DeleterActivities } from '../../activities/transfer/delete.js';
import { range } from '../../lib/base/collections.js';
import { counted } from '../../lib/base/phrases.js';
import type { DeleteJob } from '../../lib/transfer/delete/job.js';
import type { Receipt } from '../../lib/transfer/once/receipt.js';
import { activitiesOf } from '../shared/activities.js';
import { inLanes } from '../shared/lanes.js';
import { announcingEnd, type Ending } from '../shared/notify.js';
import { DATA_TASK_QUEUE } from '../shared/queues.js';
import { refusal } from '../shared/validation.js';
import { REQUEST_DEFAULTS } from './defaults.js';
import {
  deleteStatus,
  parseDeleteInput,
  type DeleteInput,
  type DeleteResult,
  type DeleteStatus,
} from './delete-contracts.js';
import {
  SEARCH_ROUNDS,
  beginRun,
  enterPhase,
  forOpening,
  passCommitPoint,
  settleTicket,
  workAndSettle,
  type RequestRun,
} from './request.js';

type Run = RequestRun<DeleteStatus>;

/** Each part is sent the filter, which may be long, in each of ten rounds. */
const MOST_PARTS = 32;

const steps = activitiesOf<DeleteActivities>;
const deleters = (run: Run, summary: string) =>
  activitiesOf<DeleterActivities>(run, summary, { taskQueue: DATA_TASK_QUEUE });

async function searchAndCommit(run: Run, job: DeleteJob): Promise<Receipt> {
  const { caller } = run;
  for (let round = 1; round <= SEARCH_ROUNDS; round++) {
    enterPhase(run, 'matching');
    const basis = await steps(run, 'Find the files to search').planDelete(
      caller,
      job,
      Math.min(run.parallel, MOST_PARTS),
    );
    const reports = await inLanes(range(basis.parts), run.parallel, (part) =>
      deleters(run, `Find rows: part ${part + 1} of ${basis.parts}`).deleteRows(caller, job, basis, part),
    );
    const receipt = await passCommitPoint(run, () =>
      steps(run, 'Commit one snapshot').commitDelete(caller, job, basis, reports),
    );
    if (receipt) return receipt;
  }
  throw refusal(
    `Other writers changed the rows to be deleted ${SEARCH_ROUNDS} times in a row. Nothing was committed; run it again.`,
  );
}

async function deleteWhere(raw: unknown): Promise<DeleteResult> {
  const { cluster, parallel = REQUEST_DEFAULTS.parallel, retries, workerTimeout, ...input } = parseDeleteInput(raw);
  const requestId = input.requestId ?? workflowInfo().runId;
  const status: DeleteStatus = { phase: 'checking', requestId, warnings: [] };
  setHandler(deleteStatus, () => status);
  const run = beginRun({ cluster, parallel, retries, workerTimeout }, status);

  const opening = await steps(forOpening(run), 'Check the request').openDelete(run.caller, { ...input, requestId });
  status.warnings.push(...opening.warnings);
  const carryOut = (job: DeleteJob): Promise<Receipt> =>
    workAndSettle(run, {
      generation: job.ticket.generation,
      work: () => searchAndCommit(run, job),
      settle: () => settleTicket(run, job),
    });
  const { snapshotId, deletedRows, deletedFiles, addedFiles } =
    'receipt' in opening ? opening.receipt : await carryOut(opening.job);
  enterPhase(run, 'finished');
  return {
    outcome: snapshotId ? 'committed' : 'empty',
    repeated: 'receipt' in opening,
    requestId,
    table: input.table,
    snapshotId,
    deletedRows,
    deletedFiles,
    addedFiles,
    warnings: status.warnings,
  };
}

const describeEnd = ({ outcome, table, deletedRows, warnings }: DeleteResult): Ending => ({
  outcome,
  details: [`${table}: ${counted(deletedRows, 'row')} deleted.`, ...warnings],
});

export const icebergDelete = (input: DeleteInput): Promise<DeleteResult> =>
  announcingEnd('An Iceberg delete', () => deleteWhere(input), describeEnd);

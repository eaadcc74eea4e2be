// icebergPublish makes one snapshot of a committed SQL insert. icebergSweep starts it where no gateway has.
// It also starts icebergRefresh, which renews the ranges and statistics of the attached tables that have grown.
import { WorkflowExecutionAlreadyStartedError } from '@temporalio/common';
import {
  ActivityCancellationType,
  ParentClosePolicy,
  log,
  patched,
  startChild,
  workflowInfo,
} from '@temporalio/workflow';
import type { TransferCaller } from '../../activities/transfer/policy.js';
import type { PublishActivities } from '../../activities/transfer/publish.js';
import type { RefreshActivities } from '../../activities/transfer/refresh.js';
import type { PublicationOutcome } from '../../lib/transfer/publication/publish.js';
import { activitiesOf } from '../shared/activities.js';
import { announcingTrouble } from '../shared/notify.js';
import { causeOf, parseInput } from '../shared/validation.js';
import { publishInput, publishWorkflowId, sweepInput, type SweepInput } from './publish-contracts.js';

const steps = (summary: string, retries: number) =>
  activitiesOf<PublishActivities & RefreshActivities>({ retries, workerTimeout: 15 }, summary, {
    startToCloseTimeout: '1 day',
    cancellationType: ActivityCancellationType.TRY_CANCEL,
  });

function callerFor({ cluster }: SweepInput): TransferCaller {
  const { runId, workflowId } = workflowInfo();
  return { runId, workflowId, cluster };
}

async function publish(raw: unknown): Promise<PublicationOutcome> {
  const input = parseInput(publishInput, raw);
  const caller = callerFor(input);
  const { database, id } = input;
  // The rows are committed, so an outage of any length is waited out.
  const outcome = await steps('Commit one snapshot, if the transaction has', Infinity).publishInsert(
    caller,
    database,
    id,
  );
  if (outcome.state === 'published' || outcome.state === 'discarded') {
    // The outcome stands whatever becomes of this, and a later sweep tries again.
    await steps('Remove unused files', 4)
      .settleInsert(caller, database, id)
      .catch((error: unknown) => log.warn(`Unused files could not be removed: ${causeOf(error)}`));
  }
  return outcome;
}

/** False if it is running already. It outlives the sweep, which must not hold up the next one. */
const startApart = (
  workflow: (raw: unknown) => Promise<unknown>,
  workflowId: string,
  input: object,
): Promise<boolean> =>
  startChild(workflow, { workflowId, args: [input], parentClosePolicy: ParentClosePolicy.ABANDON }).then(
    () => true,
    (error: unknown) => {
      if (error instanceof WorkflowExecutionAlreadyStartedError) return false;
      throw error;
    },
  );

async function sweep(raw: unknown): Promise<{ started: number }> {
  const input = parseInput(sweepInput, raw);
  const due = await steps('Find the inserts that are due', 0).sweepOutbox(callerFor(input), input.database);
  const start = (id: string) => startApart(icebergPublish, publishWorkflowId({ ...input, id }), { ...input, id });
  const started = (await Promise.all(due.map(start))).filter(Boolean).length;
  if (patched('refresh')) await startApart(icebergRefresh, `icebergRefresh/${input.database}`, input);
  return { started };
}

export async function icebergRefresh(raw: unknown): Promise<{ refreshed: string[] }> {
  const input = parseInput(sweepInput, raw);
  return { refreshed: await steps('Renew ranges and statistics', 0).refreshAttached(callerFor(input), input.database) };
}

export const icebergPublish = (raw: unknown): Promise<PublicationOutcome> =>
  announcingTrouble('The publication of an SQL insert', workflowInfo().workflowId, () => publish(raw));

export const icebergSweep = (raw: unknown): Promise<{ started: number }> =>
  announcingTrouble('The sweep of SQL inserts', `sweep/${sweepInput.safeParse(raw).data?.database}`, () => sweep(raw));

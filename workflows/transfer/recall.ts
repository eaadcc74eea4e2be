// icebergRecall: brings offloaded leaves back. A few are copied at once, and then exchanged one after another.
import { continueAsNew, workflowInfo } from '@temporalio/workflow';
import type { RecallActivities } from '../../activities/transfer/offload.js';
import type { RecallOpening } from '../../lib/transfer/offload/open.js';
import { activitiesOf } from '../shared/activities.js';
import { inLanes } from '../shared/lanes.js';
import { announcingEnd } from '../shared/notify.js';
import { DATA_TASK_QUEUE } from '../shared/queues.js';
import { LOCK_WAIT_SECONDS, RECALLED_AT_ONCE } from './defaults.js';
import { parseRecallInput, type RecallInput, type TierResult } from './offload-contracts.js';
import { enterPhase, forOpening, warn } from './request.js';
import {
  beginTiering,
  describeEnd,
  patiently,
  resultOf,
  settle,
  settlingAfter,
  steps,
  type Progress,
  type Run,
} from './tiering.js';

async function bringBack(
  run: Run,
  { opening: { job }, moved }: Progress<RecallOpening>,
  leaves: RecallOpening['leaves'],
): Promise<void> {
  const { caller, status } = run;
  const arrivalOf = ({ id }: { readonly id: string }) => ({ id, holder: caller.runId });
  enterPhase(run, 'copying');
  status.leaf = leaves[0]!.leaf;
  for (const due of leaves)
    await patiently(run, () => steps(run, `Begin ${due.leaf}`).beginArrival(caller, job, arrivalOf(due)));
  const copies = await inLanes(leaves, run.parallel, (due) =>
    activitiesOf<RecallActivities>(run, `Copy ${due.leaf}`, { taskQueue: DATA_TASK_QUEUE }).copyBack(
      caller,
      job,
      arrivalOf(due),
    ),
  );
  enterPhase(run, 'exchanging');
  for (const [at, due] of leaves.entries()) {
    const { rows, since, warnings } = copies[at]!;
    status.leaf = due.leaf;
    await patiently(run, () => steps(run, `Exchange ${due.leaf}`).exchangeBack(caller, job, arrivalOf(due), since));
    warn(run, warnings);
    moved.push({ leaf: due.leaf, rows });
    status.leavesDone++;
  }
}

async function open(run: Run, input: RecallInput): Promise<Progress<RecallOpening>> {
  const opening = await steps(forOpening(run), 'Find the cold leaves').openRecall(run.caller, {
    lockWait: LOCK_WAIT_SECONDS,
    ...input,
  });
  warn(run, opening.warnings);
  run.status.leavesTotal = opening.leaves.length;
  for (const id of input.dryRun ? [] : opening.unsettled) await settle(run, opening.job, id, true);
  return { opening, status: run.status, moved: [] };
}

async function recall(raw: unknown, carried?: Progress<RecallOpening>): Promise<TierResult> {
  const input = parseRecallInput(raw);
  const run = beginTiering(input, input.parallel ?? RECALLED_AT_ONCE, carried?.status);
  const progress = carried ?? (await open(run, input));
  const { opening, status, moved } = progress;
  if (input.dryRun)
    return resultOf(
      run,
      'explained',
      opening,
      opening.leaves.map(({ leaf }) => ({ leaf })),
    );

  while (status.leavesDone < opening.leaves.length) {
    if (workflowInfo().continueAsNewSuggested) return continueAsNew<typeof icebergRecall>(input, progress);
    const leaves = opening.leaves.slice(status.leavesDone, status.leavesDone + run.parallel);
    await settlingAfter(
      run,
      opening.job,
      leaves.map(({ id }) => id),
      () => bringBack(run, progress, leaves),
    );
  }
  return resultOf(run, 'recalled', opening, moved);
}

export const icebergRecall = (input: RecallInput, carried?: Progress<RecallOpening>): Promise<TierResult> =>
  announcingEnd('An Iceberg recall', () => recall(input, carried), describeEnd);

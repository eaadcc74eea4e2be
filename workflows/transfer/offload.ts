// icebergOffload: moves a table's old leaves to an Iceberg table, one after another.
import { ApplicationFailure, continueAsNew, uuid4, workflowInfo } from '@temporalio/workflow';
import { listOf } from '../../lib/base/phrases.js';
import type { RangedLeaf } from '../../lib/greengage/tiering/partitions.js';
import type { OffloadJob, OffloadOpening } from '../../lib/transfer/offload/open.js';
import { announcingEnd } from '../shared/notify.js';
import { LOCK_WAIT_SECONDS, REQUEST_DEFAULTS } from './defaults.js';
import { insertWithin } from './insert.js';
import { parseOffloadInput, type OffloadInput, type OffloadResult } from './offload-contracts.js';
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

interface OffloadProgress extends Progress<OffloadOpening> {
  /** The leaves that changed during every try. */
  readonly restless: string[];
}

const TRIES = 3;

/** Returns the leaf's rows, or `changed` if somebody wrote to it meanwhile. */
function tryLeaf(
  run: Run,
  job: OffloadJob,
  { oid, range }: RangedLeaf,
  skipDiskCheck?: boolean,
): Promise<number | 'changed'> {
  const { caller } = run;
  const departure = { oid, range, id: uuid4().replaceAll('-', '').slice(-16), holder: caller.runId };
  return settlingAfter(run, job, [departure.id], async () => {
    enterPhase(run, 'writing');
    const begun = await steps(run, `Begin ${run.status.leaf}`).beginDeparture(caller, job, departure);
    if (!begun) return 0;
    await insertWithin(run, { ...begun.insert, skipDiskCheck });
    enterPhase(run, 'verifying');
    // A gateway that is misnamed should be reported soon.
    const proof = await steps(forOpening(run), 'Read the rows back').readBack(caller, job, departure, begun.evidence);
    if (!proof) return 'changed';
    enterPhase(run, 'exchanging');
    const isExchanged = await patiently(run, () =>
      steps(run, 'Exchange the leaf').exchangeLeaf(caller, job, departure, proof),
    );
    return isExchanged ? proof.rows : 'changed';
  });
}

async function open(run: Run, input: OffloadInput): Promise<OffloadProgress> {
  const opening = await steps(forOpening(run), 'Find the old leaves').openOffload(run.caller, {
    lockWait: LOCK_WAIT_SECONDS,
    ...input,
  });
  warn(run, opening.warnings);
  run.status.leavesTotal = opening.leaves.length;
  for (const id of input.dryRun ? [] : opening.unsettled) await settle(run, opening.job, id, true);
  return { opening, status: run.status, moved: [], restless: [] };
}

async function offload(raw: unknown, carried?: OffloadProgress): Promise<OffloadResult> {
  const input = parseOffloadInput(raw);
  const run = beginTiering(input, input.parallel ?? REQUEST_DEFAULTS.parallel, carried?.status);
  const progress = carried ?? (await open(run, input));
  const { opening, status, moved, restless } = progress;
  const { job, leaves, before, refused } = opening;
  const about = { before, view: job.view, refused };
  if (input.dryRun)
    return {
      ...resultOf(
        run,
        'explained',
        opening,
        leaves.map(({ leaf }) => ({ leaf })),
      ),
      ...about,
    };

  for (const due of leaves.slice(status.leavesDone)) {
    if (workflowInfo().continueAsNewSuggested) return continueAsNew<typeof icebergOffload>(input, progress);
    status.leaf = due.leaf;
    let rows: number | 'changed' = 'changed';
    for (let tries = 0; tries < TRIES && rows === 'changed'; tries++)
      rows = await tryLeaf(run, job, due, input.skipDiskCheck);
    if (rows === 'changed') restless.push(due.leaf);
    else if (rows > 0) moved.push({ leaf: due.leaf, rows });
    status.leavesDone++;
  }
  const result = { ...resultOf(run, 'offloaded', opening, moved), ...about };
  if (restless.length === 0) return result;
  throw ApplicationFailure.nonRetryable(
    `${listOf(restless)} changed during each of ${TRIES} tries, and stayed in the cluster. Any other old leaves are offloaded.`,
    'LeavesChanged',
    result,
  );
}

export const icebergOffload = (input: OffloadInput, carried?: OffloadProgress): Promise<OffloadResult> =>
  announcingEnd('An Iceberg offload', () => offload(input, carried), describeEnd);

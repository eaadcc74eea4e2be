import { Context } from '@temporalio/activity';
import { releaseSnapshots } from '../../lib/ledger/snapshot-holds.js';
import { withSession } from '../../lib/postgres/session.js';
import { openLoad, type Leftovers, type LoadJob, type LoadRequest } from '../../lib/transfer/load/job.js';
import { loadPart, readersTag, type LoadedPart } from '../../lib/transfer/load/part.js';
import { dropStaged, endOlderReaders, publishLoad, settleLoad } from '../../lib/transfer/load/publish.js';
import type { ChangedValues } from '../../lib/transfer/types/unfit.js';
import { onCluster, type WorkerCluster } from '../shared/on-cluster.js';
import { ALONE, besideOthers, type TransferCaller } from './policy.js';

export const loadActivities = (worker: WorkerCluster) => ({
  openLoad: (caller: TransferCaller, request: LoadRequest, readers: number) =>
    onCluster(worker, caller, ALONE, async (cluster) => {
      const opening = await openLoad(cluster, request, caller.runId, readers);
      const { job } = opening;
      // Earlier runs of the request were cut off before they could clean up.
      if (job && job.claim.generation > 1)
        await withSession(cluster.connect(job.database), (session) =>
          dropStaged(cluster, session, job, job.claim.generation),
        );
      return opening;
    }),

  publishLoad: (caller: TransferCaller, job: LoadJob, rows: number, changes?: readonly ChangedValues[]) =>
    onCluster(worker, caller, ALONE, (cluster) => publishLoad(cluster, job, rows, changes)),

  settleLoad: (caller: TransferCaller, leftovers: Leftovers) =>
    onCluster(worker, caller, ALONE, async (cluster) => {
      await releaseSnapshots(cluster.session, caller.runId);
      return settleLoad(cluster, leftovers);
    }),
});

/** For the data queue. */
export const readerActivities = (worker: WorkerCluster) => ({
  loadPart(caller: TransferCaller, job: LoadJob, part: number): Promise<LoadedPart> {
    const { attempt } = Context.current().info;
    const tag = `${readersTag(job)} ${job.claim.generation} ${part}`;
    return onCluster(worker, caller, besideOthers(`${tag} ${attempt}`), async (cluster) => {
      // A frozen worker's open transaction would hold the staging table's name for ever.
      if (attempt > 1) await endOlderReaders(cluster, tag, attempt);
      return loadPart(cluster, job, part, `workflow ${caller.workflowId}`);
    });
  },
});

export type LoadActivities = ReturnType<typeof loadActivities>;
export type ReaderActivities = ReturnType<typeof readerActivities>;

import { Context } from '@temporalio/activity';
import { withSession } from '../../lib/postgres/session.js';
import { openLoad, type Leftovers, type LoadJob, type LoadRequest } from '../../lib/transfer/load/job.js';
import { loadPart, readersTag } from '../../lib/transfer/load/part.js';
import { dropStaged, endReaders, publishLoad, settleLoad } from '../../lib/transfer/load/publish.js';
import { withExportCluster, type ExportCaller, type WriterDependencies } from './insert.js';

export const loadActivities = (dependencies: WriterDependencies) => ({
  openLoad: (caller: ExportCaller, request: LoadRequest, readers: number) =>
    withExportCluster(dependencies, caller, async (cluster) => {
      const opening = await openLoad(cluster, request, caller.runId, readers);
      const { job } = opening;
      // Earlier runs of the request were cut off before they could clean up.
      if (job && job.claim.generation > 1)
        await withSession(cluster.connect(job.database), (session) =>
          dropStaged(cluster, session, job, job.claim.generation),
        );
      return opening;
    }),

  publishLoad: (caller: ExportCaller, job: LoadJob, rows: number) =>
    withExportCluster(dependencies, caller, (cluster) => publishLoad(cluster, job, rows)),

  settleLoad: (caller: ExportCaller, leftovers: Leftovers) =>
    withExportCluster(dependencies, caller, (cluster) => settleLoad(cluster, leftovers)),
});

/** For the data queue. */
export const readerActivities = (dependencies: WriterDependencies) => ({
  loadPart(caller: ExportCaller, job: LoadJob, part: number): Promise<number> {
    const { attempt } = Context.current().info;
    const tag = `${readersTag(job)} ${job.claim.generation} ${part}`;
    return withExportCluster(
      dependencies,
      caller,
      async (cluster) => {
        // A frozen worker's open transaction would hold the staging table's name for ever.
        if (attempt > 1) await endReaders(cluster, tag, attempt);
        return loadPart(cluster, job, part, `workflow ${caller.workflowId}`);
      },
      { tag: `${tag} ${attempt}` },
    );
  },
});

export type LoadActivities = ReturnType<typeof loadActivities>;
export type ReaderActivities = ReturnType<typeof readerActivities>;

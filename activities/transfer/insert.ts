import { refreshAfterJob } from '../../lib/gateway/upkeep/refresh.js';
import type { TableShare } from '../../lib/greengage/staging/freeze.js';
import { readerTag } from '../../lib/greengage/staging/staging-table.js';
import type { FileReport } from '../../lib/iceberg/write/staged-files.js';
import { holdSnapshot, releaseSnapshots } from '../../lib/ledger/snapshot-holds.js';
import { commitFiles, type InsertFiles } from '../../lib/transfer/insert/commit.js';
import { stagingNameOf, type InsertJob } from '../../lib/transfer/insert/job.js';
import { openInsertJob } from '../../lib/transfer/insert/open.js';
import type { InsertRequest } from '../../lib/transfer/insert/request.js';
import { writeShare } from '../../lib/transfer/insert/share.js';
import { dropStaging, stageSource } from '../../lib/transfer/insert/stage.js';
import { planMatch, type MatchBasis } from '../../lib/transfer/merge/basis.js';
import { matchKeys } from '../../lib/transfer/merge/match.js';
import { unlessStale } from '../../lib/transfer/merge/search.js';
import { trimSource } from '../../lib/transfer/merge/trim.js';
import { settleJob, type TicketedJob } from '../../lib/transfer/once/ticketed-job.js';
import { awaitCommittedDeletes } from '../../lib/transfer/publication/pending.js';
import { onCluster, type ActivityPolicy, type WorkerCluster } from '../shared/on-cluster.js';
import { ALONE, besideOthers, type TransferCaller } from './policy.js';

// "Export" in a name stands for an insert or a merge. Histories hold these names, so they stay as they are.
export const insertActivities = (worker: WorkerCluster) => ({
  openExport: (caller: TransferCaller, request: InsertRequest, explains: boolean) =>
    onCluster(worker, caller, ALONE, (cluster) => openInsertJob(cluster, request, explains ? undefined : caller.runId)),

  stageExport: (caller: TransferCaller, request: InsertRequest, job: InsertJob) =>
    onCluster(worker, caller, ALONE, (cluster) => stageSource(cluster, request, job, `workflow ${caller.workflowId}`)),

  planMatch: (
    caller: TransferCaller,
    job: InsertJob,
    keys: readonly FileReport[],
    parts: number,
    rows?: readonly FileReport[],
  ) =>
    onCluster(worker, caller, ALONE, async (cluster) => {
      await awaitCommittedDeletes(cluster, job.ticket);
      const basis = await planMatch(cluster, job, keys, parts, rows);
      await holdSnapshot(cluster.session, caller.runId, basis.snapshotId, true);
      return basis;
    }),

  /** Returns nothing if a merge must match its keys again. */
  commitExport: (caller: TransferCaller, job: InsertJob, files: InsertFiles) =>
    onCluster(worker, caller, ALONE, ({ session }) => unlessStale(commitFiles(session, job, files))),

  dropStaging: (caller: TransferCaller, job: InsertJob) =>
    onCluster(worker, caller, ALONE, (cluster) => dropStaging(cluster, job)),

  /** For every request that has a ticket. */
  settleExport: (caller: TransferCaller, job: TicketedJob) =>
    onCluster(worker, caller, ALONE, async (cluster) => {
      await releaseSnapshots(cluster.session, caller.runId);
      const settlement = await settleJob(cluster.session, job);
      if (settlement.receipt?.snapshotId) await refreshAfterJob(cluster, [job.destination.table]);
      return settlement;
    }),
});

const asWriter = ({ ticket }: InsertJob): ActivityPolicy => besideOthers(readerTag(stagingNameOf(ticket)));

/** For the data queue. */
export const writerActivities = (worker: WorkerCluster) => ({
  writeShare: (caller: TransferCaller, job: InsertJob, share: TableShare) =>
    onCluster(worker, caller, asWriter(job), (cluster) => writeShare(cluster, job, share)),

  matchKeys: (caller: TransferCaller, job: InsertJob, basis: MatchBasis, part: number) =>
    onCluster(worker, caller, asWriter(job), (cluster) => matchKeys(cluster, job, basis, part)),

  trimSource: (caller: TransferCaller, job: InsertJob, basis: MatchBasis, unchanged: readonly FileReport[]) =>
    onCluster(worker, caller, asWriter(job), (cluster) => trimSource(cluster, job, basis, unchanged)),
});

export type InsertActivities = ReturnType<typeof insertActivities>;
export type WriterActivities = ReturnType<typeof writerActivities>;

import { refreshAfterJob } from '../../lib/gateway/upkeep/refresh.js';
import { readerTag } from '../../lib/greengage/staging/staging-table.js';
import { requestsBeginning } from '../../lib/ledger/requests.js';
import { commitSync, type SyncReport } from '../../lib/transfer/sync/commit.js';
import { compareRows } from '../../lib/transfer/sync/compare.js';
import {
  stagingPrefixOf,
  tableRequestsOf,
  type SyncJob,
  type SyncRequest,
  type SyncRun,
} from '../../lib/transfer/sync/job.js';
import { openSync, previewSync } from '../../lib/transfer/sync/open.js';
import type { TablePart } from '../../lib/transfer/sync/plan.js';
import { takeRound } from '../../lib/transfer/sync/round.js';
import { failuresSoFar, settleSync } from '../../lib/transfer/sync/settle.js';
import { verifyTables } from '../../lib/transfer/sync/verify.js';
import { writePart } from '../../lib/transfer/sync/write.js';
import { onCluster, type ActivityPolicy, type WorkerCluster } from '../shared/on-cluster.js';
import { ALONE, besideOthers, type TransferCaller } from './policy.js';

export const syncActivities = (worker: WorkerCluster) => ({
  previewSync: (caller: TransferCaller, request: SyncRequest) =>
    onCluster(worker, caller, ALONE, (cluster) => previewSync(cluster, request)),

  openSync: (caller: TransferCaller, request: SyncRequest) =>
    onCluster(worker, caller, ALONE, (cluster) => openSync(cluster, request, caller.runId)),

  takeSyncRound: (caller: TransferCaller, job: SyncJob, round: number) =>
    onCluster(worker, caller, ALONE, (cluster) =>
      takeRound(cluster, job, round, { holder: caller.runId, owner: `workflow ${caller.workflowId}` }),
    ),

  /** Returns nothing if some tables' rows must be compared again. */
  commitSync: (caller: TransferCaller, job: SyncJob, round: number, time: string) =>
    onCluster(worker, caller, ALONE, (cluster) => commitSync(cluster, job, round, time)),

  readSyncFailures: (caller: TransferCaller, run: SyncRun) =>
    onCluster(worker, caller, ALONE, ({ session }) => failuresSoFar(session, run)),

  settleSync: (caller: TransferCaller, run: SyncRun, report?: SyncReport) =>
    onCluster(worker, caller, ALONE, async (cluster) => {
      const doubts = await settleSync(cluster, run, report ?? undefined);
      const requests = await requestsBeginning(cluster.session, tableRequestsOf(run));
      await refreshAfterJob(
        cluster,
        requests.map(({ label }) => label),
      );
      return doubts;
    }),
});

const asWriter = (run: SyncRun): ActivityPolicy => besideOthers(readerTag(stagingPrefixOf(run) + run.claim.generation));

/** For the data queue. */
export const syncWriterActivities = (worker: WorkerCluster) => ({
  writeSyncPart: (caller: TransferCaller, run: SyncRun, round: number, part: number) =>
    onCluster(worker, caller, asWriter(run), (cluster) => writePart(cluster, run, round, part)),

  compareSyncRows: (caller: TransferCaller, run: SyncRun, part: TablePart, pass: number) =>
    onCluster(worker, caller, asWriter(run), (cluster) => compareRows(cluster, run, part, pass)),

  verifySyncTables: (caller: TransferCaller, run: SyncRun, part: TablePart, tag: string) =>
    onCluster(worker, caller, asWriter(run), (cluster) => verifyTables(cluster, run, part, tag)),
});

export type SyncActivities = ReturnType<typeof syncActivities>;
export type SyncWriterActivities = ReturnType<typeof syncWriterActivities>;

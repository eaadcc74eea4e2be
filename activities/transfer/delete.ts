import { readerTag } from '../../lib/greengage/staging/staging-table.js';
import type { FileReport } from '../../lib/iceberg/write/staged-files.js';
import { holdSnapshot } from '../../lib/ledger/snapshot-holds.js';
import { openDelete, type DeleteJob, type DeleteRequest } from '../../lib/transfer/delete/job.js';
import { commitDelete, deleteRows, planDelete } from '../../lib/transfer/delete/rows.js';
import { stagingNameOf } from '../../lib/transfer/insert/job.js';
import { unlessStale, type SearchBasis } from '../../lib/transfer/merge/search.js';
import { onCluster, type WorkerCluster } from '../shared/on-cluster.js';
import { ALONE, besideOthers, type TransferCaller } from './policy.js';

export const deleteActivities = (worker: WorkerCluster) => ({
  openDelete: (caller: TransferCaller, request: DeleteRequest) =>
    onCluster(worker, caller, ALONE, ({ session }) => openDelete(session, request, caller.runId)),

  planDelete: (caller: TransferCaller, job: DeleteJob, parts: number) =>
    onCluster(worker, caller, ALONE, async ({ session }) => {
      const basis = await planDelete(job, parts);
      await holdSnapshot(session, caller.runId, basis.snapshotId, true);
      return basis;
    }),

  /** Returns nothing if the rows must be searched for again. */
  commitDelete: (caller: TransferCaller, job: DeleteJob, basis: SearchBasis, reports: readonly FileReport[]) =>
    onCluster(worker, caller, ALONE, ({ session }) => unlessStale(commitDelete(session, job, basis, reports))),
});

/** For the data queue. */
export const deleterActivities = (worker: WorkerCluster) => ({
  deleteRows: (caller: TransferCaller, job: DeleteJob, basis: SearchBasis, part: number) =>
    onCluster(worker, caller, besideOthers(readerTag(stagingNameOf(job.ticket))), (cluster) =>
      deleteRows(cluster, job, basis, part),
    ),
});

export type DeleteActivities = ReturnType<typeof deleteActivities>;
export type DeleterActivities = ReturnType<typeof deleterActivities>;

import { Context } from '@temporalio/activity';
import type { Client } from '@temporalio/client';
import { whileWaiting } from '../../lib/base/progress.js';
import type { CatalogChoice } from '../../lib/iceberg/catalog/choice.js';
import { MissingFile } from '../../lib/iceberg/format/errors.js';
import type { FileReport } from '../../lib/iceberg/write/staged-files.js';
import {
  commitManifests,
  commitRound,
  planManifests,
  planRound,
  rewriteShare,
  type Rewrite,
  type RoundJob,
} from '../../lib/transfer/maintain/compaction.js';
import { deleteExpired, expireSnapshots } from '../../lib/transfer/maintain/expiry.js';
import { removeOrphans } from '../../lib/transfer/maintain/orphans.js';
import { previewMaintenance } from '../../lib/transfer/maintain/preview.js';
import type { Maintainer, Maintenance, MaintenanceStep } from '../../lib/transfer/maintain/request.js';
import { checkTable, listTablePage } from '../../lib/transfer/maintain/tables.js';
import type { TicketedJob } from '../../lib/transfer/once/ticketed-job.js';
import { onCluster, type ActivityPolicy, type WorkerCluster } from '../shared/on-cluster.js';
import { ALONE, besideOthers, type TransferCaller } from './policy.js';

/** Temporal lists a new run late, forgets an old one, and knows none of another service. */
const UNKNOWN_RUN_LASTS_MS = 3 * 86_400_000;
const TRIES_AT_A_MISSING_FILE = 3;

export async function hasEnded(client: Client, run: string, silentMs: number): Promise<boolean> {
  if (/^[\da-f-]{36}$/.test(run))
    for await (const { status } of client.workflow.list({ query: `RunId = '${run}'` }))
      return status.name !== 'RUNNING';
  return silentMs > UNKNOWN_RUN_LASTS_MS;
}

/** A file may be missing only because another expiry has just passed. */
const POLICY: ActivityPolicy = {
  ...ALONE,
  isFinal: (error) =>
    error instanceof MissingFile ? Context.current().info.attempt >= TRIES_AT_A_MISSING_FILE : ALONE.isFinal(error),
};

export function maintainActivities(worker: WorkerCluster, client: Client) {
  const maintaining = <Result>(caller: TransferCaller, work: (maintainer: Maintainer) => Promise<Result>) =>
    onCluster(worker, caller, POLICY, (cluster) =>
      work({
        ...cluster,
        run: caller.runId,
        hasEnded: (run, silentMs) => whileWaiting('Temporal', hasEnded(client, run, silentMs)),
      }),
    );

  return {
    listMaintained: (
      caller: TransferCaller,
      choice: CatalogChoice,
      target: string,
      steps: readonly MaintenanceStep[],
      after?: string,
    ) => maintaining(caller, () => listTablePage(choice, target, steps, after ?? undefined)),

    checkMaintained: (caller: TransferCaller, maintenance: Maintenance, sharers?: string) =>
      maintaining(caller, () => checkTable(maintenance, sharers)),

    previewMaintenance: (caller: TransferCaller, maintenance: Maintenance) =>
      maintaining(caller, (maintainer) => previewMaintenance(maintainer, maintenance)),

    planCompaction: (caller: TransferCaller, maintenance: Maintenance, round: number, parallel: number) =>
      maintaining(caller, (maintainer) => planRound(maintainer, maintenance, round, parallel)),

    commitCompaction: (caller: TransferCaller, job: RoundJob, rewrites: readonly Rewrite[]) =>
      maintaining(caller, ({ session }) => commitRound(session, job, rewrites)),

    planManifests: (caller: TransferCaller, maintenance: Maintenance, round: number) =>
      maintaining(caller, (maintainer) => planManifests(maintainer, maintenance, round)),

    commitManifests: (caller: TransferCaller, job: TicketedJob) =>
      maintaining(caller, ({ session }) => commitManifests(session, job)),

    expireSnapshots: (caller: TransferCaller, maintenance: Maintenance) =>
      maintaining(caller, (maintainer) => expireSnapshots(maintainer, maintenance)),

    deleteExpiredFiles: (caller: TransferCaller, maintenance: Maintenance) =>
      maintaining(caller, (maintainer) => deleteExpired(maintainer, maintenance)),

    removeOrphans: (caller: TransferCaller, maintenance: Maintenance) =>
      maintaining(caller, (maintainer) => removeOrphans(maintainer, maintenance)),
  };
}

/** For the data queue. */
export const compactorActivities = (worker: WorkerCluster) => ({
  rewriteFiles: (
    caller: TransferCaller,
    job: RoundJob,
    share: readonly FileReport[],
    task: number,
    deadlineMs?: number,
  ) =>
    onCluster(worker, caller, besideOthers(`compaction ${job.ticket.snapshotId}`), (cluster) =>
      rewriteShare(cluster, job, share, task, deadlineMs ?? undefined),
    ),
});

export type MaintainActivities = ReturnType<typeof maintainActivities>;
export type CompactorActivities = ReturnType<typeof compactorActivities>;

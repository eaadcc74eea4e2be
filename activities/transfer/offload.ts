import { Context } from '@temporalio/activity';
import type { Client } from '@temporalio/client';
import { whileWaiting } from '../../lib/base/progress.js';
import { endOlderReaders } from '../../lib/transfer/load/publish.js';
import { beginArrival, copyBack, exchangeBack, type Arrival } from '../../lib/transfer/offload/inbound.js';
import {
  openOffload,
  openRecall,
  type OffloadJob,
  type OffloadRequest,
  type RecallRequest,
} from '../../lib/transfer/offload/open.js';
import {
  beginDeparture,
  exchangeLeaf,
  readBack,
  type Departure,
  type Proof,
} from '../../lib/transfer/offload/outbound.js';
import type { TierJob } from '../../lib/transfer/offload/piece.js';
import { settlePiece } from '../../lib/transfer/offload/settle.js';
import { onCluster, type WorkerCluster } from '../shared/on-cluster.js';
import { hasEnded } from './maintain.js';
import { ALONE, besideOthers, type TransferCaller } from './policy.js';

export function offloadActivities(worker: WorkerCluster, client: Client) {
  // To take over from a run that Temporal does not list is safe: each of its changes checks that it still holds the piece.
  const isOver = (run: string): Promise<boolean> => whileWaiting('Temporal', hasEnded(client, run, Infinity));
  return {
    openOffload: (caller: TransferCaller, request: OffloadRequest) =>
      onCluster(worker, caller, ALONE, (cluster) => openOffload(cluster, request, isOver)),

    beginDeparture: (caller: TransferCaller, job: OffloadJob, departure: Departure) =>
      onCluster(worker, caller, ALONE, (cluster) => beginDeparture(cluster, job, departure)),

    readBack: (caller: TransferCaller, job: OffloadJob, departure: Departure, evidence: string) =>
      onCluster(worker, caller, ALONE, (cluster) => readBack(cluster, job, departure, evidence)),

    exchangeLeaf: (caller: TransferCaller, job: OffloadJob, departure: Departure, proof: Proof) =>
      onCluster(worker, caller, ALONE, (cluster) => exchangeLeaf(cluster, job, departure, proof)),

    openRecall: (caller: TransferCaller, request: RecallRequest) =>
      onCluster(worker, caller, ALONE, (cluster) => openRecall(cluster, request, isOver)),

    beginArrival: (caller: TransferCaller, job: TierJob, arrival: Arrival) =>
      onCluster(worker, caller, ALONE, (cluster) => beginArrival(cluster, job, arrival)),

    exchangeBack: (caller: TransferCaller, job: TierJob, arrival: Arrival, since: string) =>
      onCluster(worker, caller, ALONE, (cluster) => exchangeBack(cluster, job, arrival, since)),

    settlePiece: (caller: TransferCaller, job: TierJob, id: string, options: Parameters<typeof settlePiece>[3]) =>
      onCluster(worker, caller, ALONE, (cluster) => settlePiece(cluster, job, { id, holder: caller.runId }, options)),
  };
}

/** For the data queue. */
export const recallActivities = (worker: WorkerCluster) => ({
  copyBack(caller: TransferCaller, job: TierJob, arrival: Arrival) {
    const { attempt } = Context.current().info;
    const tag = `recall ${arrival.id}`;
    return onCluster(worker, caller, besideOthers(`${tag} ${attempt}`), async (cluster) => {
      // A frozen worker's open transaction would hold the copy for ever.
      if (attempt > 1) await endOlderReaders(cluster, tag, attempt);
      return copyBack(cluster, job, arrival);
    });
  },
});

export type OffloadActivities = ReturnType<typeof offloadActivities>;
export type RecallActivities = ReturnType<typeof recallActivities>;

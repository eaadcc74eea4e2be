import { sweepStatistics } from '../../lib/gateway/upkeep/refresh.js';
import { onCluster, type WorkerCluster } from '../shared/on-cluster.js';
import { ALONE, type TransferCaller } from './policy.js';

export const refreshActivities = (worker: WorkerCluster) => ({
  /** Returns the views that were due. */
  refreshAttached: (caller: TransferCaller, database: string) =>
    onCluster(worker, caller, ALONE, (cluster) => sweepStatistics(cluster, database)),
});

export type RefreshActivities = ReturnType<typeof refreshActivities>;

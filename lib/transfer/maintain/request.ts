import type { Cluster } from '../../greengage/cluster/cluster.js';
import type { Retention } from '../../iceberg/maintain/retention.js';
import type { Destination } from '../once/ticketed-job.js';

export type MaintenanceStep = 'compact' | 'rewriteManifests' | 'expire' | 'removeOrphans';

/** The maintenance of one table. Plain JSON. */
export interface Maintenance extends Destination, Retention {
  readonly steps: readonly MaintenanceStep[];
  readonly minInputFiles?: number;
  readonly forceParquet?: boolean;
  readonly orphanAgeMs: number;
}

/** What was done to a table, or would be. */
export interface Tally {
  readonly compactedFiles: number;
  readonly compactedBytes: number;
  readonly writtenFiles: number;
  readonly writtenBytes: number;
  readonly droppedDeleteFiles: number;
  readonly rewrittenManifests: number;
  /** How many snapshots the compaction and the rewriting of manifests made. */
  readonly addedSnapshots: number;
  readonly expiredSnapshots: number;
  readonly expiredRefs: number;
  readonly expiredFiles: number;
  readonly expiredBytes: number;
  readonly orphanFiles: number;
  readonly orphanBytes: number;
  readonly abortedUploads: number;
  /** Requests that had ended without cleaning up. */
  readonly settledRequests: number;
}

export interface StepResult {
  readonly tally: Partial<Tally>;
  readonly warnings: readonly string[];
}

export interface Maintainer extends Pick<Cluster, 'session' | 'connect' | 'signal'> {
  /** The id of the workflow's run. */
  readonly run: string;
  /** Whether another run is over. `silentMs` is how long ago it last left a trace in the ledger. */
  hasEnded(run: string, silentMs: number): Promise<boolean>;
}

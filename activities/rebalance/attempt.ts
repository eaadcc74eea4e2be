// What surrounds the activities of a rebalance: its log, its dead hosts and its lease.
import type { Client } from '@temporalio/client';
import { Refusal, StalePlan, messageOf } from '../../lib/base/errors.js';
import { adminLog } from '../../lib/greengage/cluster/admin-log.js';
import { withDeadHosts, withPlansDeadHosts, type Cluster, type Platform } from '../../lib/greengage/cluster/cluster.js';
import { raiseFence } from '../../lib/greengage/cluster/utility.js';
import { readLease, readPlan, type PlanRecord } from '../../lib/ledger/runs.js';
import { migrateLedger } from '../../lib/ledger/schema.js';
import { readSteps, stepLedger, type StepLedger } from '../../lib/ledger/steps.js';
import type { StepProgress } from '../../lib/topology/run/progress.js';
import type { Settings } from '../../lib/topology/run/settings.js';
import { onCluster, type ActivityPolicy, type Caller, type WorkerCluster } from '../shared/on-cluster.js';

export interface Dependencies extends WorkerCluster {
  readonly client: Client;
  /** The folder for this cluster's drafts, utility logs and journal. */
  readonly workDir: string;
  readonly identity: string;
}

export interface RebalanceCaller extends Caller {
  readonly settings: Settings;
  /** Names that must not be contacted, besides those that the plan itself knows to be dead. */
  readonly deadHosts?: readonly string[];
}

export interface RunCaller extends RebalanceCaller {
  readonly planId: string;
}

/** A run as the ledger has it at the start of an activity. */
export interface RunAttempt extends PlanRecord {
  readonly cluster: Cluster;
  readonly steps: readonly StepProgress[];
  readonly ledger: StepLedger;
}

/** `beforeOpening` is for what must be known even if the cluster takes no session. */
export function withCluster<Result>(
  dependencies: Dependencies,
  caller: RebalanceCaller,
  work: (cluster: Cluster) => Promise<Result>,
  beforeOpening?: (platform: Platform) => Promise<void>,
): Promise<Result> {
  const { platform, workDir } = dependencies;
  const policy: ActivityPolicy = {
    isFinal: (error) => error instanceof Refusal || error instanceof StalePlan,
    log: adminLog(workDir, caller.settings),
    workDir,
    async around(connect) {
      await beforeOpening?.(platform);
      return connect();
    },
  };
  return onCluster(dependencies, caller, policy, async (cluster) => {
    // DDL fails while a gpexpand is at work, and the next activity then tries again.
    await migrateLedger(cluster.session).catch((error: unknown) =>
      cluster.log('WARNING', `The ledger is not migrated yet: ${messageOf(error)}`),
    );
    return work(withDeadHosts(cluster, caller.deadHosts ?? []));
  });
}

export async function loadRunAttempt(cluster: Cluster, planId: string): Promise<RunAttempt> {
  const record = await readPlan(cluster.session, planId);
  return {
    ...record,
    cluster: withPlansDeadHosts(cluster, record.plan),
    steps: await readSteps(cluster.session, record),
    ledger: stepLedger(cluster.session, planId),
  };
}

/** For work on a recorded plan, which only the lease's holder may do. */
export const withRun = <Result>(
  dependencies: Dependencies,
  run: RunCaller,
  work: (attempt: RunAttempt) => Promise<Result>,
): Promise<Result> =>
  withCluster(dependencies, run, async (cluster) => {
    const { holder } = await readLease(cluster.session);
    if (holder?.runId !== run.runId) {
      throw new Refusal(
        `This workflow no longer holds the cluster's lease${holder ? `: "${holder.workflowId}" took it over` : ''}. It has stopped.`,
      );
    }
    await raiseFence(cluster);
    return work(await loadRunAttempt(cluster, run.planId));
  });

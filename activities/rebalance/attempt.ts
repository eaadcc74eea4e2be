// What surrounds every activity: heartbeats, the cluster's identity, the lease, and the end of older attempts.
import { ApplicationFailure, Context } from '@temporalio/activity';
import type { Client } from '@temporalio/client';
import { adminLog } from '../../lib/greengage/cluster/admin-log.js';
import { Refusal, StalePlan, messageOf } from '../../lib/base/errors.js';
import { openCluster, withDeadHosts, type Cluster, type Platform } from '../../lib/greengage/cluster/cluster.js';
import { sqlLogin } from '../../lib/transfer/once/login.js';
import { raiseFence } from '../../lib/greengage/cluster/utility.js';
import { readLease, readPlan, type PlanRecord } from '../../lib/ledger/runs.js';
import { readSteps, stepLedger, type StepLedger } from '../../lib/ledger/steps.js';
import { deadHostsIn, namesOf } from '../../lib/topology/model/dead-hosts.js';
import type { StepProgress } from '../../lib/topology/run/progress.js';
import type { Settings } from '../../workflows/rebalance/contracts.js';
import { supervised } from '../shared/supervision.js';

export interface Dependencies {
  readonly platform: Platform;
  readonly client: Client;
  /** The folder for this cluster's drafts, utility logs and journal. */
  readonly workDir: string;
  /** The cluster that the worker was started for. */
  readonly identity: string;
}

export interface Caller {
  /** The workflow's first run id. */
  readonly runId: string;
  /** The cluster's system identifier, once it is known. */
  readonly cluster?: string;
  readonly settings: Settings;
  /** Names that must not be contacted, besides those that the plan itself knows to be dead. */
  readonly deadHosts?: readonly string[];
}

export interface Run extends Caller {
  readonly planId: string;
}

/** A run as the ledger has it at the start of an activity. */
export interface Attempt extends PlanRecord {
  readonly cluster: Cluster;
  readonly steps: readonly StepProgress[];
  readonly ledger: StepLedger;
}

const MAX_MESSAGE = 3000;

export const sessionTag = (runId: string): string => runId.slice(-12);

/** A frozen worker's sessions may hold locks, and must find themselves cut off when it thaws. */
export async function endOlderAttempts(cluster: Cluster, caller: Pick<Caller, 'runId'>): Promise<void> {
  await cluster.session.execute(
    `SELECT pg_terminate_backend(pid) FROM pg_stat_activity
      WHERE substring(application_name FROM $1)::bigint < $2 AND usename IN (current_user, $3)`,
    [`^ggflow ${sessionTag(caller.runId)} (\\d{1,15})$`, cluster.fence, sqlLogin()],
  );
}

export async function withCluster<Result>(
  dependencies: Dependencies,
  caller: Caller,
  work: (cluster: Cluster) => Promise<Result>,
  beforeOpening?: (platform: Platform) => Promise<void>,
): Promise<Result> {
  const context = Context.current();
  const log = adminLog(dependencies.workDir, caller.settings);
  const fence = context.info.currentAttemptScheduledTimestampMs;
  const { platform, workDir, identity } = dependencies;
  let cluster: Cluster | undefined;

  async function connected(signal: AbortSignal): Promise<Result> {
    await beforeOpening?.(platform);
    cluster = await openCluster(platform, { log, workDir, fence, signal, tag: `${sessionTag(caller.runId)} ${fence}` });
    const pinned = [caller.cluster ?? identity, identity].find((expected) => expected !== cluster?.identity);
    if (pinned) {
      throw new Refusal(
        `This run is for cluster ${pinned}, but the worker is connected to cluster ${cluster.identity}. Give each cluster its own Temporal namespace and worker.`,
      );
    }
    await endOlderAttempts(cluster, caller);
    return work(withDeadHosts(cluster, caller.deadHosts ?? []));
  }

  try {
    return await supervised(connected);
  } catch (error) {
    if (context.cancellationSignal.aborted) await context.cancelled;
    const message = messageOf(error).slice(0, MAX_MESSAGE);
    if (error instanceof Refusal || error instanceof StalePlan) {
      log('ERROR', message);
      throw ApplicationFailure.nonRetryable(message, error.name);
    }
    log('WARNING', `Attempt ${context.info.attempt} of ${context.info.activityType} failed: ${message}`);
    throw ApplicationFailure.retryable(message, 'Error');
  } finally {
    await cluster?.close();
  }
}

export async function loadAttempt(cluster: Cluster, planId: string): Promise<Attempt> {
  const record = await readPlan(cluster.session, planId);
  return {
    ...record,
    cluster: withDeadHosts(cluster, namesOf(record.plan.before, deadHostsIn(record.plan))),
    steps: await readSteps(cluster.session, record),
    ledger: stepLedger(cluster.session, planId),
  };
}

/** For work on a recorded plan, which only the lease's holder may do. */
export const withRun = <Result>(
  dependencies: Dependencies,
  run: Run,
  work: (attempt: Attempt) => Promise<Result>,
): Promise<Result> =>
  withCluster(dependencies, run, async (cluster) => {
    const { holder } = await readLease(cluster.session);
    if (holder?.runId !== run.runId) {
      throw new Refusal(
        `This workflow no longer holds the cluster's lease${holder ? `: "${holder.workflowId}" took it over` : ''}. It has stopped.`,
      );
    }
    await raiseFence(cluster);
    return work(await loadAttempt(cluster, run.planId));
  });

// What surrounds every activity that touches the cluster, and how an older attempt is fenced off.
//
// Temporal retries an activity whose worker has gone silent. That worker may only be frozen, and may thaw at any moment
// in the middle of its work. Nothing can stop its code from running, so it is cut off from what it acts on:
//
// 1. An attempt's fence is the time at which Temporal scheduled it. A retry always has a higher one, as does each
//    later activity of the run.
// 2. Every session that an attempt opens is named `ggflow <run> <fence>`. Before it looks at anything, an attempt ends
//    the run's sessions that have a lower fence. Their transactions roll back, and their locks go.
// 3. An attempt opens further sessions only while its first one lives, and `Cluster.guard` tests that one before each
//    change that is not SQL. So an attempt that was cut off cannot come back.
// 4. A utility such as gprecoverseg outlives its worker. It starts under a file lock, and only if no higher fence has
//    been raised: see lib/greengage/cluster/utility.ts.
//
// Writers and readers of data run side by side, so they bring a `tag` of their own and cut nobody off here. They are
// fenced by the request's generation instead: see lib/transfer/once/commit-once.ts.
import { ApplicationFailure, Context } from '@temporalio/activity';
import pg from 'pg';
import { Refusal, messageOf } from '../../lib/base/errors.js';
import type { Log } from '../../lib/base/log.js';
import { openCluster, type Cluster, type Platform } from '../../lib/greengage/cluster/cluster.js';
import { sqlLogin } from '../../lib/greengage/cluster/login.js';
import { supervised } from './supervision.js';

/** What a worker knows of its cluster. */
export interface WorkerCluster {
  readonly platform: Platform;
  /** The system identifier of the cluster that the worker was started for. A data worker may have none. */
  readonly identity?: string;
}

/** The workflow that an activity works for. */
export interface Caller {
  /** A run id that stays the same for as long as the workflow's activities follow one another. */
  readonly runId: string;
  /** The system identifier of the cluster that is meant, once that is known. */
  readonly cluster?: string;
}

export interface ActivityPolicy {
  /** Whether no retry can get past this error. */
  readonly isFinal: (error: unknown) => boolean;
  readonly log?: Log;
  readonly workDir?: string;
  /** See `openCluster`. */
  readonly sparesSegments?: boolean;
  /** Names the sessions of an activity that runs beside others of its run. */
  readonly tag?: string;
  /** Stops the statements at work, on a cancel or a stall. Without it, the work stops at its next check. */
  readonly interrupt?: (cluster: Cluster) => Promise<void>;
  /** Runs around the work, which has not connected yet. */
  readonly around?: <Result>(work: () => Promise<Result>) => Promise<Result>;
}

const LONGEST_MESSAGE = 3000;
const ignore = (): void => undefined;

export const sessionTag = (runId: string): string => runId.slice(-12);

function requireSameCluster({ identity }: Cluster, expected: readonly (string | undefined)[]): void {
  const other = expected.find((each) => each && each !== identity);
  if (!other) return;
  throw new Refusal(
    `This run is for cluster ${other}, but a worker is connected to cluster ${identity}. ` +
      "Check the worker's PGHOST and PGPORT, and give each cluster its own Temporal namespace.",
  );
}

async function endOlderAttempts(cluster: Cluster, { runId }: Caller): Promise<void> {
  await cluster.session.execute(
    `SELECT pg_terminate_backend(pid) FROM pg_stat_activity
      WHERE substring(application_name FROM $1)::bigint < $2 AND usename IN (current_user, $3)`,
    [`^ggflow ${sessionTag(runId)} (\\d{1,15})$`, cluster.fence, sqlLogin()],
  );
}

/** Workflows tell our own final errors apart by their class's name. The server's errors are all of the type `Error`. */
function failureOf(error: unknown, { isFinal, log = ignore }: ActivityPolicy): ApplicationFailure {
  const message = messageOf(error).slice(0, LONGEST_MESSAGE);
  if (isFinal(error)) {
    log('ERROR', message);
    return ApplicationFailure.nonRetryable(
      message,
      error instanceof pg.DatabaseError ? 'Error' : (error as Error).name,
    );
  }
  const { attempt, activityType } = Context.current().info;
  log('WARNING', `Attempt ${attempt} of ${activityType} failed: ${message}`);
  return ApplicationFailure.retryable(message, 'Error');
}

/** Runs an activity's work with heartbeats, on the right cluster, with older attempts cut off. */
export async function onCluster<Result>(
  worker: WorkerCluster,
  caller: Caller,
  policy: ActivityPolicy,
  work: (cluster: Cluster) => Promise<Result>,
): Promise<Result> {
  const { log = ignore, workDir = '', sparesSegments, interrupt, around = (run) => run() } = policy;
  const context = Context.current();
  const fence = context.info.currentAttemptScheduledTimestampMs;
  const tag = policy.tag ?? `${sessionTag(caller.runId)} ${fence}`;
  let open: Cluster | undefined;
  let interruption: Promise<void> | undefined;

  async function connected(signal: AbortSignal): Promise<Result> {
    const cluster = await openCluster(worker.platform, { log, workDir, fence, signal, tag }, sparesSegments);
    const onAbort = (): void => {
      interruption = interrupt?.(cluster).catch(ignore);
    };
    open = cluster;
    signal.addEventListener('abort', onAbort);
    try {
      requireSameCluster(cluster, [caller.cluster, worker.identity]);
      if (!policy.tag) await endOlderAttempts(cluster, caller);
      signal.throwIfAborted();
      return await work(cluster);
    } finally {
      signal.removeEventListener('abort', onAbort);
      open = undefined;
      await cluster.close();
    }
  }

  try {
    return await supervised((signal) => around(() => connected(signal)));
  } catch (error) {
    // Work that has stalled never closes its sessions.
    void Promise.resolve(interruption).then(() => open?.close().catch(ignore));
    if (context.cancellationSignal.aborted) await context.cancelled;
    throw failureOf(error, policy);
  }
}

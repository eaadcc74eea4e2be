// How everything stands on one cluster, for `status`, its --check, and the metrics.
import { WorkflowNotFoundError, type Client } from '@temporalio/client';
import { sum } from '../lib/base/collections.js';
import { acrossDatabases, readTopology } from '../lib/greengage/cluster/catalog.js';
import { connectReader } from '../lib/greengage/cluster/cluster.js';
import { secondsSinceProgress } from '../lib/ledger/run-record.js';
import { latestPlan } from '../lib/ledger/runs.js';
import { missingMigrations } from '../lib/ledger/schema.js';
import { readSteps } from '../lib/ledger/steps.js';
import { readTableProgress } from '../lib/ledger/table-queue.js';
import { withSession, type Session } from '../lib/postgres/session.js';
import { actingPairs, isInSync } from '../lib/topology/model/acting-pairs.js';
import { movesOf } from '../lib/topology/model/plan.js';
import { isOpen } from '../lib/topology/run/progress.js';
import { readBacklog, type Backlog } from '../lib/transfer/publication/records.js';
import { REBALANCE_ID, status, type RebalanceStatus } from '../workflows/rebalance/contracts.js';
import { IS_ICEBERG_JOB } from '../workflows/transfer/defaults.js';

/** `waiting` is for a person. `stopped` is unfinished, with no worker at work on it. */
export const RUN_STATES = ['idle', 'working', 'blocked', 'waiting', 'paused', 'stopped'] as const;

export interface IcebergJob {
  readonly workflowId: string;
  readonly state: 'running' | 'failed';
  /** Since it began, or failed. */
  readonly ageSeconds: number;
}

export interface ListedSchedule {
  readonly name: string;
  readonly workflowType?: string;
  readonly paused: boolean;
  readonly next?: string;
}

export interface ClusterFigures {
  readonly isUnfinished: boolean;
  readonly secondsSinceProgress: number;
  readonly bytesLeft: number;
  readonly unmirroredContents: number;
  readonly publications: readonly (Backlog & { readonly database: string })[];
}

export interface Overview {
  readonly state: (typeof RUN_STATES)[number];
  /** Absent if no rebalance is running, or no worker answers. */
  readonly rebalance?: RebalanceStatus;
  readonly secondsBlocked: number;
  /** Absent if the cluster does not answer, as during a swap. */
  readonly cluster?: ClusterFigures;
  readonly icebergJobs: readonly IcebergJob[];
  readonly schedules: readonly ListedSchedule[];
}

const ANSWER_WITHIN_MS = 8000;
const FAILURES_KEPT_MS = 24 * 3_600_000;

const secondsSince = (moment: Date | string): number =>
  Math.max(0, Math.round((Date.now() - new Date(moment).getTime()) / 1000));

async function readRebalance(client: Client): Promise<{ isRunning: boolean; rebalance?: RebalanceStatus }> {
  const handle = client.workflow.getHandle(REBALANCE_ID);
  const described = await handle.describe().catch((error: unknown) => {
    if (!(error instanceof WorkflowNotFoundError)) throw error;
  });
  if (!['RUNNING', 'CONTINUED_AS_NEW'].includes(described?.status.name ?? '')) return { isRunning: false };
  const answer = client.withDeadline(Date.now() + ANSWER_WITHIN_MS, () => handle.query(status));
  return { isRunning: true, rebalance: await answer.catch(() => undefined) };
}

/** A job that has failed counts until a later run of its request has begun. */
async function readIcebergJobs(client: Client): Promise<IcebergJob[]> {
  const since = new Date(Date.now() - FAILURES_KEPT_MS).toISOString();
  const query = `${IS_ICEBERG_JOB} AND (ExecutionStatus = "Running" OR ExecutionStatus IN ("Failed", "TimedOut") AND CloseTime > "${since}")`;
  const jobs: IcebergJob[] = [];
  for await (const { workflowId, runId, startTime, closeTime } of client.workflow.list({ query })) {
    const isLatest = !closeTime || (await client.workflow.getHandle(workflowId).describe()).runId === runId;
    if (isLatest)
      jobs.push({
        workflowId,
        state: closeTime ? 'failed' : 'running',
        ageSeconds: secondsSince(closeTime ?? startTime),
      });
  }
  return jobs;
}

async function readSchedules(client: Client): Promise<ListedSchedule[]> {
  const schedules: ListedSchedule[] = [];
  for await (const { scheduleId: name, action, state, info } of client.schedule.list()) {
    schedules.push({
      name,
      workflowType: action?.workflowType,
      paused: state.paused,
      next: info.nextActionTimes[0]?.toISOString(),
    });
  }
  return schedules.sort((a, b) => a.name.localeCompare(b.name));
}

async function readRunFigures(
  session: Session,
): Promise<Pick<ClusterFigures, 'isUnfinished' | 'secondsSinceProgress' | 'bytesLeft'>> {
  const record = await latestPlan(session);
  if (record?.state !== 'open') return { isUnfinished: false, secondsSinceProgress: 0, bytesLeft: 0 };
  const moves = movesOf((await readSteps(session, record)).filter(isOpen).map(({ action }) => action));
  const isMigrated = (await missingMigrations(session)).length === 0;
  return {
    isUnfinished: true,
    secondsSinceProgress: isMigrated ? Math.round(await secondsSinceProgress(session, record.id)) : 0,
    bytesLeft: Math.round((await readTableProgress(session)).bytesLeft) + sum(moves.map(({ bytes = 0 }) => bytes)),
  };
}

async function readCluster(session: Session): Promise<ClusterFigures> {
  const pairs = [...actingPairs(await readTopology(session)).values()];
  return {
    ...(await readRunFigures(session)),
    unmirroredContents: pairs.filter((pair) => !isInSync(pair)).length,
    publications: await acrossDatabases({ session, connect: connectReader }, async (inside, database) =>
      (await readBacklog(inside)).map((backlog) => ({ database, ...backlog })),
    ),
  };
}

function stateOf(isUnfinished: boolean, rebalance?: RebalanceStatus): Overview['state'] {
  if (!rebalance) return isUnfinished ? 'stopped' : 'idle';
  if (rebalance.phase === 'finished') return 'idle';
  if (rebalance.phase === 'awaitingApproval' || rebalance.failures.length > 0) return 'waiting';
  if (rebalance.phase === 'paused') return 'paused';
  return rebalance.blocker ? 'blocked' : 'working';
}

/** Without a `client`, no Temporal service is running. */
export async function readOverview(client?: Client): Promise<Overview> {
  const [{ isRunning, rebalance }, cluster, icebergJobs, schedules] = await Promise.all([
    client ? readRebalance(client) : { isRunning: false, rebalance: undefined },
    withSession(connectReader(), readCluster).catch(() => undefined),
    client ? readIcebergJobs(client) : [],
    client ? readSchedules(client) : [],
  ]);
  return {
    state: stateOf(isRunning || Boolean(cluster?.isUnfinished), rebalance),
    rebalance,
    secondsBlocked: rebalance?.blockedSince ? secondsSince(rebalance.blockedSince) : 0,
    cluster,
    icebergJobs,
    schedules,
  };
}

// Works through the table queue, in lanes. table-batches.ts says which lane gets what.
import { setTimeout as sleep } from 'node:timers/promises';
import { throttle } from '../base/throttle.js';
import { listDatabases, noneIfDropped } from '../greengage/cluster/catalog.js';
import type { Cluster } from '../greengage/cluster/cluster.js';
import type { Relation } from '../greengage/cluster/redistribution.js';
import type { TableTask } from '../greengage/online/job.js';
import { prepareDatabase } from '../greengage/online/preparation.js';
import { connectDatabase } from '../greengage/resize/databases.js';
import { databasesInUse } from '../greengage/resize/session-caches.js';
import { withSession, type Session } from '../postgres/session.js';
import type { RunWatch } from './run-watch.js';
import { putBack, takeForClerk, takeForLane } from './table-batches.js';
import { openLane, type Lane, type LaneContext } from './table-lanes.js';
import type { QueuedRelation, TableQueue } from './table-queue.js';

/** The operator may change these while the work goes on. */
export interface TablePace {
  readonly parallel: number;
  /** 0 for no limit. */
  readonly bytesPerSecond: number;
}

export interface TableWork {
  readonly cluster: Cluster;
  readonly queue: TableQueue;
  readonly watch: RunWatch;
  task(): TableTask;
  pace(): TablePace;
  /** The most that one transaction should move. */
  maxBytes(): number;
  /** Whether other work on the cluster forbids new batches. */
  mustYield(): Promise<boolean>;
}

const TABLES_AT_A_TIME = 1000;
const TICK_MS = 2000;
/** While a batch takes longer than this, the other lanes fetch more, rather than wait for it. */
const LONG_BATCH_MS = 6000;

/** Queues what every database still has at the old size, and prepares those that are in use or have any. */
export async function refillQueue(cluster: Cluster, queue: TableQueue, task: TableTask): Promise<void> {
  const databases = await listDatabases(cluster.session);
  const inUse = new Set((await databasesInUse(cluster)).map(({ oid }) => oid));
  for (const database of databases) {
    async function survey(session: Session): Promise<Relation[]> {
      const pending = await cluster.tables.pending(cluster, session, task.resize);
      await prepareDatabase(cluster, session, task, pending.length > 0 || inUse.has(database.oid));
      return pending.filter(({ isInTransit }) => isInTransit || !task.onlyRestoresKeys);
    }
    const pending = await withSession(connectDatabase(cluster, database), survey).catch(noneIfDropped);
    await queue.refill(database, pending);
  }
  await queue.keepOnly(databases);
}

interface Assignment {
  readonly relations: readonly QueuedRelation[];
  readonly sinceMs: number;
  readonly ended: Promise<void>;
}

const keyOf = ({ databaseOid, oid }: QueuedRelation): string => `${databaseOid} ${oid}`;

function endStatements(cluster: Cluster, lanes: readonly Lane[]): void {
  const sql = `SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                WHERE pid = ANY ($1) AND application_name = current_setting('application_name')`;
  const pids = lanes.flatMap((lane) => lane.pid() ?? []);
  void withSession(cluster.connect(), (session) => session.execute(sql, [pids])).catch(() => undefined);
}

/** Gives each table that is due one try, or more beside a long move. A cancel ends the statements at work, which roll back. */
export async function workThroughQueue(work: TableWork): Promise<void> {
  const { cluster, queue, watch } = work;
  let due = await queue.due(TABLES_AT_A_TIME, work.maxBytes());
  if (due.length === 0) return;
  const origin = Date.now() / 1000 - (await queue.workedSeconds());
  const context: LaneContext = {
    ...work,
    throttle: throttle(() => work.pace().bytesPerSecond, cluster.signal),
    save: (relations) => queue.save(relations, Date.now() / 1000 - origin),
  };
  const clerk = openLane(context);
  const lanes: Lane[] = [];
  const assignments = new Map<Lane, Assignment>();
  const failures: unknown[] = [];
  const inHand = (): QueuedRelation[] => [...assignments.values()].flatMap(({ relations }) => relations);

  const isReady = ({ state, leafBytes, bytes, movedBytes }: QueuedRelation): boolean =>
    state === 'pending' && ((leafBytes ?? bytes) <= work.maxBytes() || movedBytes >= bytes);

  function assign(lane: Lane, relations: readonly QueuedRelation[]): boolean {
    if (relations.length === 0) return false;
    const ended = lane
      .work(relations, lane === clerk)
      .then(() => relations.filter(isReady).forEach((ready) => putBack(due, ready)))
      .catch((error: unknown) => void failures.push(error))
      .finally(() => assignments.delete(lane));
    assignments.set(lane, { relations, sinceMs: performance.now(), ended });
    return true;
  }

  function fillLanes(): void {
    if (!assignments.has(clerk)) assign(clerk, takeForClerk(due));
    const mayShare = cluster.tables.hasOnlineMethod && work.task().method === 'online';
    while (assignments.size - Number(assignments.has(clerk)) < work.pace().parallel) {
      if (lanes.every((lane) => assignments.has(lane))) lanes.push(openLane(context));
      if (
        !assign(
          lanes.find((lane) => !assignments.has(lane))!,
          takeForLane(due, mayShare),
        )
      )
        return;
    }
  }

  async function tick(): Promise<void> {
    await context.save(inHand().filter(({ progress }) => progress));
    const isStalled = !watch.isMoving() && due.every(({ state }) => state === 'busy');
    await watch.publish({ isStalled });
    const isLong = [...assignments.values()].some(({ sinceMs }) => performance.now() - sinceMs > LONG_BATCH_MS);
    if (!isLong) return;
    const taken = new Set(inHand().map(keyOf));
    const fetched = (await work.mustYield()) ? [] : await queue.due(TABLES_AT_A_TIME, work.maxBytes());
    due = fetched.filter((relation) => !taken.has(keyOf(relation)));
  }

  const onAbort = (): void => endStatements(cluster, [clerk, ...lanes]);
  const anyEnd = (): Promise<void>[] => [...assignments.values()].map(({ ended }) => ended);
  cluster.signal.addEventListener('abort', onAbort);
  try {
    let nextTickMs = performance.now() + TICK_MS / 4;
    for (fillLanes(); assignments.size > 0; fillLanes()) {
      await Promise.race([...anyEnd(), sleep(Math.max(0, nextTickMs - performance.now()), undefined, { ref: false })]);
      if (failures.length > 0) throw failures[0];
      cluster.signal.throwIfAborted();
      if (performance.now() < nextTickMs) continue;
      await tick();
      nextTickMs = performance.now() + TICK_MS;
    }
    await context.throttle.take(0);
  } catch (error) {
    if (!cluster.signal.aborted) onAbort();
    throw error;
  } finally {
    await Promise.all(anyEnd());
    cluster.signal.removeEventListener('abort', onAbort);
    for (const lane of [clerk, ...lanes]) await lane.close().catch(() => undefined);
  }
}

// Takes tables to a resize's size, each by the method that suits it.
import { groupBy } from '../../base/collections.js';
import { queryValue } from '../../postgres/session.js';
import type { Database } from '../cluster/catalog.js';
import type { Cluster } from '../cluster/cluster.js';
import type { Relation } from '../cluster/redistribution.js';
import { connectBeside, connectDatabase } from '../resize/databases.js';
import { lockedByOlder } from '../resize/older-transactions.js';
import { readTree } from '../resize/relations.js';
import { analyze } from '../resize/resize.js';
import { IS_IN_TRANSIT } from '../resize/transit-schema.js';
import { heldByTransfer } from '../staging/staging-table.js';
import { advance } from './advance.js';
import type { OnlineJob, OnlineOutcome, TableTask } from './job.js';
import { leaveTransitLocked } from './locked-exit.js';
import { prepareDatabase } from './preparation.js';
import { LEAST_BYTES_TO_RECLAIM, reclaimSpace } from './reclaim.js';
import { readTables } from './tables.js';

/** A statement may miss that a segment has died, and by default would then keep its locks for an hour. */
const SILENT_SEGMENT_SECONDS = 120;

export interface Batch extends Pick<OnlineJob, 'progress' | 'stopsAtMoves' | 'gate' | 'tally' | 'onWait'> {
  readonly relations: readonly Relation[];
}

export type TableOutcome = Exclude<OnlineOutcome, { state: 'unsuited' }>;

/** The sessions of one lane, in one database. */
export interface Mover {
  /** The session to end on a cancel. Its transaction rolls back, and the others then stop by themselves. */
  readonly pid: number;
  move(task: TableTask, batch: Batch): Promise<Map<number, TableOutcome>>;
  close(): Promise<void>;
}

/** No server has a way to shrink a table leaf by leaf, and a table that is in transit leaves it most easily by going on. */
async function choosesOnline({ session }: OnlineJob, { method, resize }: TableTask, relation: Relation) {
  if (method === 'online' || (resize.direction === 'shrink' && relation.leafBytes !== undefined)) return true;
  const sql = `SELECT count(*) > 0 FROM gp_distribution_policy WHERE localoid = $1 AND ${IS_IN_TRANSIT}`;
  return queryValue<boolean>(session, sql, [relation.oid]);
}

async function restoreKeys(job: OnlineJob, oids: readonly number[]): Promise<Map<number, OnlineOutcome>> {
  const tables = await readTables(job, oids);
  const outcomes = new Map<number, OnlineOutcome>();
  const restingSize = (oid: number): number | undefined => {
    const table = tables.get(oid);
    return table && 'transit' in table ? table.transit?.writes.segments : undefined;
  };
  for (const [segmentCount, group] of groupBy(oids, restingSize)) {
    if (!segmentCount) for (const oid of group) outcomes.set(oid, { state: 'done' });
    else for (const entry of await advance({ ...job, segmentCount }, group)) outcomes.set(...entry);
  }
  return outcomes;
}

/** What follows an online move. */
async function tidyUp(job: OnlineJob, task: TableTask, { oid, bytes }: Relation): Promise<OnlineOutcome> {
  const leavesHoles = task.resize.direction === 'expand' && bytes >= LEAST_BYTES_TO_RECLAIM;
  const outcome = leavesHoles ? await reclaimSpace(job, oid) : ({ state: 'done' } as OnlineOutcome);
  if (outcome.state !== 'done' || !task.analyze) return outcome;
  if (job.stopsAtMoves) return { state: 'ready' };
  const unanalyzed = await analyze(job, await readTree(job.session, job.dialect, task.resize, oid));
  const warning = [outcome.warning ?? [], unanalyzed].flat().join(' ');
  return warning ? { state: 'done', warning } : outcome;
}

async function moveBatch(cluster: Cluster, job: OnlineJob, task: TableTask, relations: readonly Relation[]) {
  const { session, gate, tally } = job;
  const outcomes = new Map<number, TableOutcome>(await heldByTransfer(session, relations));
  if (task.growth && cluster.tables.hasOnlineMethod && !task.onlyRestoresKeys) {
    const locked = await lockedByOlder(
      job.coordinator,
      task.growth.at,
      relations.map(({ oid }) => oid),
    );
    for (const [oid, holdup] of locked) outcomes.set(oid, { state: 'busy', ...holdup });
  }
  const free = relations.filter(({ oid }) => !outcomes.has(oid));
  const holdup = await prepareDatabase(cluster, session, task, true);
  if (holdup) return new Map(relations.map(({ oid }) => [oid, { state: 'busy', ...holdup } as const]));

  const online: number[] = [];
  for (const relation of cluster.tables.hasOnlineMethod ? free : []) {
    if (await choosesOnline(job, task, relation)) online.push(relation.oid);
  }
  const advanced = online.length > 0 ? await (task.onlyRestoresKeys ? restoreKeys : advance)(job, online) : undefined;

  async function conclude(relation: Relation, sofar?: OnlineOutcome): Promise<OnlineOutcome> {
    if (sofar?.state === 'done') return tidyUp(job, task, relation);
    // External tables are no concern of the online method, which takes them for dropped.
    if (sofar && sofar.state !== 'unsuited' && sofar.state !== 'dropped') return sofar;
    if (job.stopsAtMoves) return { state: 'ready' };
    if (sofar?.state === 'unsuited') {
      job.log('DEBUG', `${relation.name} moves by the locked method, since ${sofar.reason}`);
      const left = await leaveTransitLocked(job, relation.oid, () => connectBeside(cluster, session));
      if (left.state !== 'done') return left;
    }
    if (task.onlyRestoresKeys) return { state: 'done' };
    return cluster.tables.resize(cluster, session, relation.oid, task.resize, { ...task, gate, tally });
  }
  for (const relation of free) {
    job.signal.throwIfAborted();
    const outcome = await conclude(relation, advanced?.get(relation.oid)).catch((error: unknown): OnlineOutcome => ({
      state: 'failed',
      error,
    }));
    const isUnsuited = outcome.state === 'unsuited';
    outcomes.set(relation.oid, isUnsuited ? { state: 'failed', error: new Error(outcome.reason) } : outcome);
  }
  return outcomes;
}

export async function openMover(cluster: Cluster, database: Pick<Database, 'oid' | 'name'>): Promise<Mover> {
  const session = await connectDatabase(cluster, database);
  const opened = [session];
  const close = async (): Promise<void> => {
    for (const each of opened) await each.close();
  };
  try {
    if (cluster.tables.hasOnlineMethod) {
      opened.push(await connectBeside(cluster, session));
      await session.execute(`SET gp_interconnect_transmit_timeout = ${SILENT_SEGMENT_SECONDS}`);
    }
    const pid = await queryValue<number>(session, 'SELECT pg_backend_pid()');
    const { dialect, signal, log } = cluster;
    const connect: OnlineJob['connect'] = (segment) =>
      connectDatabase(cluster, database, (name) =>
        segment ? cluster.connectSegment(segment, name) : cluster.connect(name),
      );
    const move: Mover['move'] = (task, { relations, ...batch }) => {
      const { lockTimeoutMs, verify, resize } = task;
      const sessions = { session, coordinator: opened.at(-1)!, connect };
      const job = {
        ...sessions,
        ...batch,
        dialect,
        signal,
        log,
        lockTimeoutMs,
        verify,
        segmentCount: resize.segmentCount,
      };
      return moveBatch(cluster, job, task, relations);
    };
    return { pid, move, close };
  } catch (error) {
    await close();
    throw error;
  }
}

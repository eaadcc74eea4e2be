// The step `tables` of a resize.
import { setTimeout as sleep } from 'node:timers/promises';
import prettyBytes from 'pretty-bytes';
import { messageOf } from '../../lib/base/errors.js';
import { listOf } from '../../lib/base/phrases.js';
import { whileWaiting } from '../../lib/base/progress.js';
import type { Resize } from '../../lib/greengage/cluster/redistribution.js';
import { listTablesInTransit, removeTransitSchemas } from '../../lib/greengage/online/clean-up.js';
import type { TableTask } from '../../lib/greengage/online/job.js';
import { readTableOrder } from '../../lib/greengage/planning/input-files.js';
import { otherUtilities } from '../../lib/greengage/preflight/other-utilities.js';
import { resumingOrcaDuring } from '../../lib/greengage/resize/orca.js';
import { readTableProgress, tableQueue } from '../../lib/ledger/table-queue.js';
import { refillQueue, workThroughQueue, type TableWork } from '../../lib/ledger/table-work.js';
import { segmentCount } from '../../lib/topology/model/topology.js';
import { isFinished } from '../../lib/topology/run/progress.js';
import type { RunAttempt } from './attempt.js';
import { countingWal } from './measuring.js';
import { lockTimeoutMs, type Operator } from './operator.js';

export type TablesResult =
  | { readonly state: 'working' | 'outOfTime' | 'done' }
  /** Nothing can be done until other sessions give way, or nothing is left but the tables that have failed. */
  | { readonly state: 'blocked' | 'failed'; readonly detail: string };

const RETRY_MS = 3000;

export const resizeOf = ({ plan }: RunAttempt): Resize => plan.stages.find((stage) => stage.kind === 'tables')!;

/** `addedAt` is when this run's segments were added, if it has added any. */
export function tableTask(attempt: RunAttempt, { settings }: Pick<Operator, 'settings'>, addedAt?: string): TableTask {
  const { analyze, verify, tableMethod } = settings();
  return {
    resize: resizeOf(attempt),
    // An activity that release 0.1.0 has scheduled names no method.
    method: tableMethod ?? 'online',
    growth: addedAt ? { at: addedAt, from: segmentCount(attempt.plan.before) } : undefined,
    lockTimeoutMs: lockTimeoutMs(settings()),
    analyze,
    verify,
  };
}

async function tableWork(attempt: RunAttempt, operator: Operator, secondsLeft = Infinity): Promise<TableWork> {
  const { cluster, ledger } = attempt;
  const queue = tableQueue(cluster.session, attempt.id);
  const addedAt = await ledger.appliedAt('add');
  const bestRate = (await queue.bestRate()) ?? Infinity;
  const deadline = Date.now() / 1000 + secondsLeft;
  return {
    cluster,
    queue,
    watch: operator.watch,
    task: () => tableTask(attempt, operator, addedAt),
    pace() {
      const { parallel, maxTableRate = 0 } = operator.settings();
      return { parallel, bytesPerSecond: maxTableRate * 1e6 };
    },
    // Only a table that would take twice the time left is sure to be cancelled.
    maxBytes: () => 2 * Math.max(1, deadline - Date.now() / 1000) * bestRate,
    mustYield: async () => (await otherUtilities(cluster)).length > 0,
  };
}

/** The file is read again each time, so that it can be edited while the run goes on. */
async function rankTables({ cluster, queue }: TableWork, file: string | undefined, isFirst: boolean): Promise<void> {
  if (!file) return;
  const order = await readTableOrder(file).catch((error: unknown) =>
    cluster.log('WARNING', `Tables keep the ranks that they have. ${messageOf(error)}`),
  );
  if (!order) return;
  await queue.setRanks((database, name) => order.rankOf(database, name));
  if (isFirst && order.unused().length > 0) {
    cluster.log('WARNING', `These lines of ${file} fit no table that is to move: ${listOf(order.unused())}`);
  }
}

async function outcomeOf(work: TableWork): Promise<TablesResult> {
  const leastBytes = await work.queue.leastBytesPending();
  if (leastBytes !== null && leastBytes <= work.maxBytes()) return { state: 'working' };
  const stragglers = await work.queue.stragglers(5);
  const lines = (state: string): string =>
    stragglers.flatMap((table) => (table.state === state ? `${table.name}: ${table.detail}` : [])).join('\n');
  if (lines('busy')) return { state: 'blocked', detail: lines('busy') };
  if (leastBytes !== null) return { state: 'outOfTime' };
  return lines('failed') ? { state: 'failed', detail: lines('failed') } : { state: 'done' };
}

/** Gives up to some thousand tables a try. The queue is filled again only once every table in it has had one. */
async function workOnce(work: TableWork, orderFile?: string): Promise<TablesResult> {
  const { cluster, queue, watch } = work;
  const before = await readTableProgress(cluster.session);
  const isFirst = before.tablesDone + before.tablesLeft === 0;
  if (!isFirst) {
    await rankTables(work, orderFile, false);
    await workThroughQueue(work);
  }
  let result = await outcomeOf(work);
  if (result.state !== 'working') {
    // On a busy cluster each scan finds new tables. The commit point deals with the last of them.
    await refillQueue(cluster, queue, work.task());
    await rankTables(work, orderFile, isFirst);
    const { tablesLeft, bytesLeft } = await readTableProgress(cluster.session);
    if (isFirst && !work.task().onlyRestoresKeys)
      cluster.log('INFO', `Tables to process: ${tablesLeft} (${prettyBytes(bytesLeft)})`);
    if ((await outcomeOf(work)).state === 'working') await workThroughQueue(work);
    result = await outcomeOf(work);
  }
  await watch.publish({ isStalled: result.state !== 'working' });
  return result;
}

export async function moveTables(attempt: RunAttempt, operator: Operator, secondsLeft?: number): Promise<TablesResult> {
  const { cluster } = attempt;
  const work = await tableWork(attempt, operator, secondsLeft ?? undefined);
  return countingWal(attempt, () => resumingOrcaDuring(cluster, () => workOnce(work, operator.settings().tableOrder)));
}

async function restoreKeys(attempt: RunAttempt, operator: Operator): Promise<void> {
  const { cluster } = attempt;
  const usual = await tableWork(attempt, operator);
  const work = { ...usual, task: () => ({ ...usual.task(), onlyRestoresKeys: true }) };
  await work.queue.reopenFailed();
  await refillQueue(cluster, work.queue, work.task());
  for (;;) {
    const { state } = await workOnce(work);
    if (state === 'done' || state === 'failed') break;
    if (state === 'blocked')
      await whileWaiting('other sessions', sleep(RETRY_MS, undefined, { signal: cluster.signal }));
  }
  // The ledger lists again what a resume would have to move.
  await refillQueue(cluster, work.queue, usual.task());
}

/** For a run that ends. Gives every table its own key, removes the transit schemas, and returns what is left of either. */
export async function leaveTransit(attempt: RunAttempt, operator: Operator): Promise<string[]> {
  const { cluster, steps } = attempt;
  const step = steps.find(({ id }) => id === 'tables');
  if (!step || !cluster.tables.hasOnlineMethod) return [];
  const inTransit = await listTablesInTransit(cluster);
  if (inTransit.length > 0) cluster.log('INFO', `Giving the tables in transit their keys back: ${listOf(inTransit)}`);
  // Closed databases are not in that list.
  if (inTransit.length > 0 || (step.attempted && !isFinished(step))) await restoreKeys(attempt, operator);
  return removeTransitSchemas(cluster);
}

import { Refusal, StalePlan, messageOf } from '../../lib/base/errors.js';
import { counted } from '../../lib/base/phrases.js';
import { pollUntil } from '../../lib/base/poll.js';
import type { Holdup } from '../../lib/greengage/cluster/redistribution.js';
import { prepareDatabasesInUse } from '../../lib/greengage/online/preparation.js';
import { alignNewTables } from '../../lib/greengage/resize/new-tables.js';
import { NOW, olderTransactions } from '../../lib/greengage/resize/older-transactions.js';
import { resumeOrca, suspendOrca } from '../../lib/greengage/resize/orca.js';
import { addSegments } from '../../lib/greengage/resize/segment-addition.js';
import { removeSegments } from '../../lib/greengage/resize/segment-removal.js';
import { queryValue } from '../../lib/postgres/session.js';
import { isOpen } from '../../lib/topology/run/progress.js';
import { withRun, type Dependencies, type RunAttempt, type RunCaller } from './attempt.js';
import { requireFreshPlan } from './drift.js';
import { recordCopies } from './measuring.js';
import { consultOperator, lockTimeoutMs, type Operator } from './operator.js';
import { moveTables, resizeOf, tableTask, type TablesResult } from './tables.js';

export interface ResizeResult {
  /** Set if nothing can be done until other sessions give way. */
  readonly blocker?: string;
  readonly outOfTime?: boolean;
}

const COMMIT_TRIES = 20;

async function heldUp({ watch }: Operator, step: string, holdup: Holdup): Promise<ResizeResult> {
  watch.blocked(step, holdup);
  await watch.publish({ isStalled: true });
  return { blocker: holdup.blocker };
}

async function redistributeTables(
  attempt: RunAttempt,
  operator: Operator,
  secondsLeft?: number,
): Promise<ResizeResult> {
  const { cluster, ledger } = attempt;
  const resize = resizeOf(attempt);
  const holdup = await alignNewTables(cluster, resize);
  if (holdup) return heldUp(operator, 'the size of new tables', holdup);
  const result = await moveTables(attempt, operator, secondsLeft);
  if (result.state === 'blocked') return { blocker: result.detail };
  if (result.state === 'outOfTime') return { outOfTime: true };
  if (result.state === 'failed') await ledger.fail('tables', result.detail);
  if (result.state === 'done') {
    await resumeOrca(cluster, resize.direction === 'expand');
    await ledger.apply(['tables']);
    cluster.log('INFO', 'Tables rebalance complete');
  }
  return {};
}

/** The departing segments are stopped next, and would take these with them. */
async function awaitOlderTransactions(attempt: RunAttempt, operator: Operator): Promise<void> {
  const { cluster } = attempt;
  if (!cluster.tables.hasOnlineMethod) return;
  const since = await queryValue<string>(cluster.session, NOW);
  async function haveEnded(): Promise<boolean> {
    const holdup = await olderTransactions(cluster.session, since, 'cluster');
    if (!holdup) return true;
    await heldUp(operator, 'the stop of the departing segments', holdup);
    await operator.showBlocker(holdup.blocker);
    return false;
  }
  await pollUntil(haveEnded, { signal: cluster.signal, intervalMs: 2000, waitingFor: 'older transactions to end' });
}

/** Tables that were born since the last scan are shrunk on the spot. */
async function commitShrink(attempt: RunAttempt, operator: Operator): Promise<ResizeResult> {
  const { cluster, ledger } = attempt;
  const { segmentCount } = resizeOf(attempt);
  let tables: TablesResult = { state: 'done' };
  for (let tries = 0; tries < COMMIT_TRIES && tables.state === 'done'; tries++) {
    const outcome = await removeSegments(cluster, segmentCount, { lockTimeoutMs: lockTimeoutMs(operator.settings()) });
    if (outcome.state === 'busy') return heldUp(operator, 'the commit point', outcome);
    if (outcome.state === 'removed') {
      cluster.log('INFO', `Catalog shrink complete: the cluster has ${counted(segmentCount, 'segment')}`);
      await awaitOlderTransactions(attempt, operator);
      await ledger.apply(['remove']);
      return {};
    }
    tables = await moveTables(attempt, operator);
  }
  await ledger.reopen(['tables', 'remove']);
  return tables.state === 'done'
    ? { blocker: 'New tables keep appearing. The commit point needs a moment without CREATE TABLE.' }
    : {};
}

async function add(attempt: RunAttempt, operator: Operator, wasHeldUp: boolean): Promise<ResizeResult> {
  const { cluster, ledger } = attempt;
  const step = attempt.steps.find(({ id }) => id === 'add');
  if (step?.action.kind !== 'add' || !isOpen(step)) return {};
  if (!step.attempted) await requireFreshPlan(attempt);
  const holdup = await suspendOrca(cluster);
  if (holdup) return heldUp(operator, 'the new segments', holdup);
  if (wasHeldUp) return {};

  await ledger.start(['add']);
  await ledger.begin(['add']);
  const { segments } = step.action;
  const what = counted(segments.length, 'new primary or mirror', 'new primaries and mirrors');
  cluster.log('INFO', `Setting up ${what} with gpexpand`);
  async function onRegistered(): Promise<void> {
    const now = await queryValue<string>(cluster.session, NOW);
    await prepareDatabasesInUse(cluster, tableTask(attempt, operator, now));
  }
  await addSegments(cluster, segments, operator.settings(), onRegistered);
  await ledger.apply(['add']);
  await recordCopies(attempt, 'add', segments);
  await resumeOrca(cluster);
  return {};
}

export function resizeActivities(dependencies: Dependencies) {
  type Work = (attempt: RunAttempt, operator: Operator) => Promise<ResizeResult>;
  const withOperator = (run: RunCaller, work: Work): Promise<ResizeResult> =>
    withRun(dependencies, run, async (attempt) => work(attempt, await consultOperator(dependencies, run, attempt)));

  /** A refusal here must park the step for a person, and not end a run that is half done. */
  const runStep = (run: RunCaller, stepId: string, work: Work): Promise<ResizeResult> =>
    withOperator(run, async (attempt, operator) => {
      if (!attempt.steps.some((step) => step.id === stepId && isOpen(step))) return {};
      try {
        await attempt.ledger.start([stepId]);
        await attempt.ledger.begin([stepId]);
        return await work(attempt, operator);
      } catch (error) {
        if (!(error instanceof Refusal || error instanceof StalePlan)) throw error;
        await attempt.ledger.fail(stepId, messageOf(error));
        return {};
      }
    });

  return {
    /** Works through part of the table queue. */
    redistributeTables: (run: RunCaller, secondsLeft?: number): Promise<ResizeResult> =>
      runStep(run, 'tables', (attempt, operator) => redistributeTables(attempt, operator, secondsLeft)),

    /** The commit point. */
    commitShrink: (run: RunCaller): Promise<ResizeResult> => runStep(run, 'remove', commitShrink),

    /** If it `wasHeldUp`, it only says whether it still is. Release 0.1.0 returned nothing. */
    addSegments: (run: RunCaller, wasHeldUp = false): Promise<ResizeResult | undefined> =>
      withOperator(run, (attempt, operator) => add(attempt, operator, wasHeldUp)),
  };
}

import prettyBytes from 'pretty-bytes';
import { Refusal, StalePlan, messageOf } from '../../lib/base/errors.js';
import { counted } from '../../lib/base/phrases.js';
import type { Resize } from '../../lib/greengage/cluster/redistribution.js';
import { alignNewTables } from '../../lib/greengage/resize/new-tables.js';
import { resumeOrca, resumingOrcaDuring, suspendOrca } from '../../lib/greengage/resize/orca.js';
import { addSegments } from '../../lib/greengage/resize/segment-addition.js';
import { removeSegments } from '../../lib/greengage/resize/segment-removal.js';
import { readTableProgress, tableQueue, type TableQueue } from '../../lib/ledger/table-queue.js';
import { redistributeQueued, refillQueue } from '../../lib/ledger/table-work.js';
import { isOpen } from '../../lib/topology/run/progress.js';
import type { Settings } from '../../lib/topology/run/settings.js';
import { withRun, type Dependencies, type RunAttempt, type RunCaller } from './attempt.js';
import { requireFreshPlan } from './drift.js';

export interface ResizeResult {
  /** Set if nothing can be done until other sessions give way. */
  readonly blocker?: string;
  readonly outOfTime?: boolean;
}

const TABLES_PER_BATCH = 1000;
const COMMIT_TRIES = 20;

export const resizeOf = ({ plan }: RunAttempt): Resize => plan.stages.find((stage) => stage.kind === 'tables')!;
export const tableOptions = (settings: Settings) => ({
  ...settings,
  lockTimeoutMs: Math.ceil(settings.lockTimeout * 1000),
});

/** With nothing due and the queue just refilled: the stage is waiting, has failed, or is done. */
async function conclude(attempt: RunAttempt, queue: TableQueue): Promise<ResizeResult> {
  const { cluster, ledger } = attempt;
  const stragglers = await queue.stragglers(5);
  const lines = (state: string): string[] =>
    stragglers.filter((table) => table.state === state).map(({ name, detail }) => `${name}: ${detail}`);
  if (lines('busy').length > 0) return { blocker: lines('busy').join('\n') };
  if ((await queue.due(1, Infinity)).length > 0) return { outOfTime: true };
  if (stragglers.length > 0) await ledger.fail('tables', lines('failed').join('\n'));
  else {
    await resumeOrca(cluster, resizeOf(attempt).direction === 'expand');
    await ledger.apply(['tables']);
    cluster.log('INFO', 'Tables rebalance complete');
  }
  return {};
}

/** A refusal here must park the step for a person, and not end a run that is half done. */
async function parkOnRefusal(
  attempt: RunAttempt,
  stepId: string,
  work: () => Promise<ResizeResult>,
): Promise<ResizeResult> {
  if (!attempt.steps.some((step) => step.id === stepId && isOpen(step))) return {};
  try {
    await attempt.ledger.start([stepId]);
    await attempt.ledger.begin([stepId]);
    return await work();
  } catch (error) {
    if (!(error instanceof Refusal || error instanceof StalePlan)) throw error;
    await attempt.ledger.fail(stepId, messageOf(error));
    return {};
  }
}

export const resizeActivities = (dependencies: Dependencies) => ({
  /** Works through one batch of the table queue. */
  redistributeTables: (run: RunCaller, secondsLeft?: number): Promise<ResizeResult> =>
    withRun(dependencies, run, (attempt) =>
      parkOnRefusal(attempt, 'tables', async () => {
        const { cluster } = attempt;
        const queue = tableQueue(cluster.session, run.planId);
        const resize = resizeOf(attempt);
        const blocker = await alignNewTables(cluster, resize);
        if (blocker) return { blocker };
        // Only a table that would take twice the time left is sure to be cancelled.
        const maxBytes = 2 * Math.max(1, secondsLeft ?? Infinity) * ((await queue.bestRate()) ?? Infinity);
        let batch = await queue.due(TABLES_PER_BATCH, maxBytes);
        const moveBatch = (): Promise<void> =>
          resumingOrcaDuring(cluster, () =>
            redistributeQueued(cluster, queue, batch, resize, tableOptions(run.settings)),
          );
        if (batch.length > 0) {
          await moveBatch();
          if ((await queue.due(1, maxBytes)).length > 0) return {};
        }
        // On a busy cluster each scan finds new tables. The commit point deals with the last of them.
        await refillQueue(cluster, queue, resize);
        batch = await queue.due(TABLES_PER_BATCH, maxBytes);
        const { tablesDone, tablesLeft, bytesLeft } = await readTableProgress(cluster.session);
        if (tablesDone === 0 && batch.length === Math.min(tablesLeft, TABLES_PER_BATCH)) {
          cluster.log('INFO', `Tables to process: ${tablesLeft} (${prettyBytes(bytesLeft)})`);
        }
        await moveBatch();
        return (await queue.due(1, maxBytes)).length > 0 ? {} : conclude(attempt, queue);
      }),
    ),

  /** The commit point. Tables that were born since the last scan are shrunk on the spot. */
  commitShrink: (run: RunCaller): Promise<ResizeResult> =>
    withRun(dependencies, run, (attempt) =>
      parkOnRefusal(attempt, 'remove', async () => {
        const { cluster, ledger } = attempt;
        const queue = tableQueue(cluster.session, run.planId);
        const resize = resizeOf(attempt);
        const options = tableOptions(run.settings);
        for (let tries = 0; tries < COMMIT_TRIES; tries++) {
          const outcome = await removeSegments(cluster, resize.segmentCount, options);
          if (outcome.state === 'busy') return { blocker: outcome.blocker };
          if (outcome.state === 'removed') {
            await ledger.apply(['remove']);
            cluster.log('INFO', `Catalog shrink complete: the cluster has ${counted(resize.segmentCount, 'segment')}`);
            return {};
          }
          await refillQueue(cluster, queue, resize);
          await redistributeQueued(cluster, queue, await queue.due(TABLES_PER_BATCH, Infinity), resize, options);
          if ((await queue.stragglers(1)).length > 0) break;
        }
        await ledger.reopen(['tables', 'remove']);
        return (await queue.stragglers(1)).length > 0
          ? {}
          : { blocker: 'New tables keep appearing. The commit point needs a moment without CREATE TABLE.' };
      }),
    ),

  /** If it `wasHeldUp`, it only says whether it still is. Release 0.1.0 returned nothing. */
  addSegments: (run: RunCaller, wasHeldUp = false): Promise<ResizeResult | undefined> =>
    withRun(dependencies, run, async (attempt) => {
      const { cluster, ledger } = attempt;
      const step = attempt.steps.find(({ id }) => id === 'add');
      if (step?.action.kind !== 'add' || !isOpen(step)) return {};
      if (!step.attempted) await requireFreshPlan(attempt);
      const blocker = await suspendOrca(cluster);
      if (blocker || wasHeldUp) return { blocker };
      await ledger.start(['add']);
      await ledger.begin(['add']);
      cluster.log(
        'INFO',
        `Setting up ${counted(step.action.segments.length, 'new primary or mirror', 'new primaries and mirrors')} with gpexpand`,
      );
      await addSegments(cluster, step.action.segments, run.settings);
      await ledger.apply(['add']);
      await resumeOrca(cluster);
      return {};
    }),
});

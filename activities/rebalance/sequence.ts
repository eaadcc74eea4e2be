import { Context } from '@temporalio/activity';
import { tailOf } from '../../lib/base/log.js';
import { formatDuration } from '../../lib/base/time.js';
import { moveMethodOf } from '../../lib/greengage/mirrors/mirror-move.js';
import { tableQueue } from '../../lib/ledger/table-queue.js';
import type { Choice } from '../../lib/topology/run/defaults.js';
import { leastSecondsFor, nextBatch } from '../../lib/topology/run/pacing.js';
import {
  describeStep,
  expectedTopology,
  isFinished,
  isOpen,
  isRebuild,
  runnableSteps,
  withDependents,
  type StepProgress,
} from '../../lib/topology/run/progress.js';
import type { Settings } from '../../lib/topology/run/settings.js';
import { withRun, type Dependencies, type RunAttempt, type RunCaller } from './attempt.js';
import { driftIn, driftMessage } from './drift.js';
import type { Decision, Failure } from './messages.js';

export type NextWork =
  | { readonly kind: 'tables'; readonly direction: 'shrink' | 'expand' }
  | { readonly kind: 'moves'; readonly stepIds: readonly string[] }
  /** `begun` if the round was approved and started by an earlier workflow, and must be completed. */
  | { readonly kind: 'swaps'; readonly round: number; readonly begun: boolean }
  | { readonly kind: 'remove' | 'add' | 'cleanUp' | 'parked' | 'outOfTime' | 'finished' };

export interface RunProgress {
  readonly work: NextWork;
  readonly failures: readonly Failure[];
  readonly stepsDone: number;
  readonly stepsTotal: number;
}

/** Stands in a decision for the cluster as a whole. */
const TOPOLOGY = 'topology';
const FAILURES_SHOWN = 20;

function failureOf(step: StepProgress): Failure {
  const { action } = step;
  // Without the rest of a shrink or an expand, nothing that follows would make sense.
  const skippable =
    (action.kind === 'moves' && !isRebuild(step)) ||
    action.kind === 'swaps' ||
    (action.kind === 'tables' && action.direction === 'expand');
  const choices: Choice[] = ['retry', ...(skippable ? ['skip' as const] : []), 'rollback', 'cancel'];
  return { stepId: step.id, cause: `Could not ${describeStep(step)}. ${tailOf(step.error ?? '', 30, 2500)}`, choices };
}

export const bytesPerSecond = ({ maxRate, moveMethod }: Settings): number | undefined =>
  maxRate && moveMethod !== 'gprecoverseg' ? maxRate * 1e6 : undefined;

function workOf({ cluster, plan, steps }: RunAttempt, settings: Settings, secondsLeft = Infinity): NextWork {
  if (!steps.some(isOpen)) return { kind: 'finished' };
  const runnable = runnableSteps(steps);
  if (runnable.length === 0) return { kind: 'parked' };
  const { action } = runnable[0]!;
  const isBegun = ({ state, attempted }: StepProgress): boolean => state === 'running' && attempted;
  const leastSeconds = leastSecondsFor(steps, bytesPerSecond(settings));
  // A swap round is returned whatever the time, so that it can be approved for the next window.
  if (action.kind === 'swaps') return { kind: 'swaps', round: action.round, begun: runnable.some(isBegun) };

  const fitting = runnable.filter((step) => isBegun(step) || leastSeconds(step) <= secondsLeft);
  if (fitting.length === 0) {
    const least = Math.min(...runnable.map(leastSeconds));
    if (secondsLeft > 0)
      cluster.log(
        'INFO',
        `The next step needs at least ${formatDuration(least)}, and ${formatDuration(secondsLeft)} is left`,
      );
    return { kind: 'outOfTime' };
  }
  if (action.kind === 'tables') return { kind: 'tables', direction: action.direction };
  if (action.kind !== 'moves') return { kind: action.kind };
  const pace = { ...settings, moveMethod: moveMethodOf(settings, cluster.dialect) };
  return { kind: 'moves', stepIds: nextBatch(fitting, expectedTopology(plan, steps), pace).map(({ id }) => id) };
}

export const sequenceActivities = (dependencies: Dependencies) => ({
  /** Compares the cluster with the plan, and says what to do next. */
  nextWork: (run: RunCaller, secondsLeft?: number): Promise<RunProgress> =>
    withRun(dependencies, run, async (attempt) => {
      const { steps } = attempt;
      const failures = steps
        .filter(({ state }) => state === 'failed')
        .slice(0, FAILURES_SHOWN)
        .map(failureOf);
      const counts = { stepsDone: steps.filter(isFinished).length, stepsTotal: steps.length };
      const { metricMeter } = Context.current();
      metricMeter.createGauge('ggflow_steps_done').set(counts.stepsDone);
      metricMeter.createGauge('ggflow_steps_total').set(counts.stepsTotal);
      metricMeter.createGauge('ggflow_steps_failed').set(failures.length);

      if (steps.some(({ state }) => state === 'applied')) return { work: { kind: 'cleanUp' }, failures, ...counts };
      const drift = steps.some(isOpen) ? await driftIn(attempt) : [];
      if (drift.length === 0)
        return { work: workOf(attempt, run.settings, secondsLeft ?? undefined), failures, ...counts };
      attempt.cluster.log('ERROR', driftMessage(drift));
      const stale: Failure = { stepId: TOPOLOGY, cause: driftMessage(drift), choices: ['retry', 'rollback', 'cancel'] };
      return { work: { kind: 'parked' }, failures: [stale, ...failures], ...counts };
    }),

  applyDecision: (run: RunCaller, { stepId, choice }: Decision): Promise<void> =>
    withRun(dependencies, run, async ({ cluster, steps, ledger }) => {
      const concerned = steps.filter(
        ({ id, state }) => state === 'failed' && [id, TOPOLOGY, undefined].includes(stepId),
      );
      if (choice === 'skip') return ledger.skip(withDependents(concerned, steps).map(({ id }) => id));
      await tableQueue(cluster.session, run.planId).reopenFailed();
      await ledger.reopen(concerned.map(({ id }) => id));
    }),
});

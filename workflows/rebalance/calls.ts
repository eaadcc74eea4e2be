// The three ways in which a run calls its activities, and the one way in which it waits.
import { ActivityFailure, CancellationScope, condition, isCancellation, workflowInfo } from '@temporalio/workflow';
import type { RebalanceCaller, RunCaller } from '../../activities/rebalance/attempt.js';
import type { RebalanceActivities } from '../../activities/rebalance/index.js';
import { withDefaults } from '../../lib/topology/run/settings.js';
import { activitiesOf } from '../shared/activities.js';
import { causeOf, isRefusal } from '../shared/validation.js';
import { showInWebUi } from './display.js';
import { isInterrupted, type RunState } from './state.js';
import { setBlocker } from './transitions.js';

const CLUSTER_RETRY_MS = 10_000;

/** Each try adds to a history that cannot be continued as new just then. At a steady pace it would be full in two days. */
export const outageWaitMs = (outageMs: number): number => Math.max(CLUSTER_RETRY_MS, Math.round(outageMs / 100));

export const callerOf = (state: RunState): RebalanceCaller => ({
  runId: workflowInfo().firstExecutionRunId,
  cluster: state.cluster,
  settings: withDefaults(state.given),
  deadHosts: state.deadHosts,
});

export const runOf = (state: RunState): RunCaller => ({ ...callerOf(state), planId: state.planId! });

/** Activities with bounded retries. */
export const activities = (state: RunState, summary: string): RebalanceActivities =>
  activitiesOf<RebalanceActivities>(withDefaults(state.given), summary);

/** For work that only needs the cluster to be up: waits out an outage, saying so. A cancel ends the wait. */
export async function patiently<Result>(
  state: RunState,
  summary: string,
  call: (steps: RebalanceActivities) => Promise<Result>,
): Promise<Result> {
  let outageBegan: number | undefined;
  for (;;) {
    try {
      const result = await call(activities(state, summary));
      if (outageBegan) setBlocker(state, undefined);
      return result;
    } catch (error) {
      const isOutage = error instanceof ActivityFailure && !isRefusal(error) && !isCancellation(error);
      if (!isOutage || state.cancelRequested) throw error;
      setBlocker(state, causeOf(error));
      showInWebUi(state);
      outageBegan ??= Date.now();
      await condition(() => state.cancelRequested, outageWaitMs(Date.now() - outageBegan));
    }
  }
}

/** For work that is safe to cut short. Returns nothing if a pause, deadline, rollback or cancel did. */
export async function interruptibly<Result>(state: RunState, work: () => Promise<Result>): Promise<Result | undefined> {
  const scope = new CancellationScope();
  let ended = false;
  const running = scope.run(work).finally(() => {
    ended = true;
  });
  running.catch(() => undefined);
  await waitFor(state, () => ended);
  if (!ended) scope.cancel();
  return running.catch((error: unknown) => {
    if (isCancellation(error)) return undefined;
    throw error;
  });
}

/** Waits until `done`, an interruption, or `limitMs`. The deadline is a Temporal timer, and may be moved meanwhile. */
export async function waitFor(state: RunState, done: () => boolean, limitMs = Infinity): Promise<void> {
  const limit = Date.now() + limitMs;
  while (!done() && !isInterrupted(state) && Date.now() < limit) {
    const { deadline } = state;
    const wake = Math.min(limit, deadline ?? Infinity);
    const changed = (): boolean => done() || isInterrupted(state) || state.deadline !== deadline;
    if (wake === Infinity) await condition(changed);
    else await condition(changed, wake - Date.now());
  }
}

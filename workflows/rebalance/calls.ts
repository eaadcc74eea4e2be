// The three ways in which a run calls its activities.
import {
  ActivityCancellationType,
  ActivityFailure,
  CancellationScope,
  condition,
  isCancellation,
  proxyActivities,
  workflowInfo,
} from '@temporalio/workflow';
import type { Caller, Run } from '../../activities/rebalance/attempt.js';
import type { Activities } from '../../activities/rebalance/index.js';
import { enter, settingsOf, waitFor, type RunState } from './state.js';
import { causeOf, isRefusal } from '../shared/validation.js';

const CLUSTER_RETRY_MS = 10_000;

/** Each try adds to a history that cannot be continued as new just then. At a steady pace it would be full in two days. */
export const outageWaitMs = (outageMs: number): number => Math.max(CLUSTER_RETRY_MS, Math.round(outageMs / 100));

export const callerOf = (state: RunState): Caller => ({
  runId: workflowInfo().firstExecutionRunId,
  cluster: state.cluster,
  settings: settingsOf(state),
  deadHosts: state.deadHosts,
});

export const runOf = (state: RunState): Run => ({ ...callerOf(state), planId: state.planId! });

/** Activities with bounded retries. `summary` is their label in the web UI. */
export function activities(state: RunState, summary: string): Activities {
  const { workerTimeout, retries } = settingsOf(state);
  return proxyActivities<Activities>({
    summary,
    // Copying terabytes has no sensible limit. A lost worker shows by its heartbeat.
    startToCloseTimeout: '30 days',
    heartbeatTimeout: 1000 * workerTimeout,
    cancellationType: ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
    retry: { maximumAttempts: retries + 1, initialInterval: '1s', maximumInterval: '30s' },
  });
}

/** For work that only needs the cluster to be up: waits out an outage, saying so. A cancel ends the wait. */
export async function patiently<Result>(
  state: RunState,
  summary: string,
  call: (all: Activities) => Promise<Result>,
): Promise<Result> {
  for (let heldSince: number | undefined; ;) {
    try {
      const result = await call(activities(state, summary));
      if (heldSince) state.blocker = undefined;
      return result;
    } catch (error) {
      if (!(error instanceof ActivityFailure) || isRefusal(error) || isCancellation(error) || state.cancelRequested)
        throw error;
      state.blocker = causeOf(error);
      enter(state, state.phase, state.detail);
      heldSince ??= Date.now();
      await condition(() => state.cancelRequested, outageWaitMs(Date.now() - heldSince));
    }
  }
}

/** For work that is safe to cut short. Returns nothing if a pause, deadline, rollback or cancel did. */
export async function interruptibly<Result>(state: RunState, work: () => Promise<Result>): Promise<Result | undefined> {
  const scope = new CancellationScope();
  let ended = false;
  const running = scope.run(work).finally(() => (ended = true));
  running.catch(() => undefined);
  await waitFor(state, () => ended);
  if (!ended) scope.cancel();
  return running.catch((error: unknown) => {
    if (isCancellation(error)) return undefined;
    throw error;
  });
}

// One piece of each kind of stage. Each returns at a safe point: no step is half done.
import { ActivityFailure } from '@temporalio/workflow';
import type { Activities } from '../../activities/rebalance/index.js';
import { activities, interruptibly, patiently, runOf } from './calls.js';
import { enter, isApproved, isInterrupted, secondsLeft, waitFor, type RunState } from './state.js';
import { causeOf } from '../shared/validation.js';

const BUSY_RETRY_MS = 3000;
const RECOUNT_MS = 60_000;
const LEAST_SWAP_SECONDS = 10;

/**
 * Runs preflight again: in full after a pause and once for each `milestone`, and otherwise only for other work
 * on the cluster. If it fails, waits a little or for a decision, and the caller must look again.
 */
export async function isCleared(state: RunState, milestone?: string): Promise<boolean> {
  const thorough = state.checked === undefined || (milestone !== undefined && milestone !== state.checked);
  const since = state.heldSince ?? Date.now();
  const { blocker, fault } = await patiently(state, 'Preflight', (all) =>
    all.recheck(runOf(state), { thorough, since }),
  );
  if (blocker || state.heldSince) state.blocker = blocker;
  state.heldSince = blocker ? since : undefined;
  if (blocker) {
    enter(state, 'running', 'Waiting for other work on the cluster');
    await waitFor(state, () => false, BUSY_RETRY_MS);
    return false;
  }
  if (fault) {
    state.failures = [
      { stepId: 'preflight', cause: fault, choices: ['retry', 'rollback', 'cancel'] },
      ...state.failures,
    ];
    enter(state, 'parked', 'Waiting for a decision');
    await waitFor(state, () => state.decisions.length > 0);
    return false;
  }
  state.checked = milestone ?? state.checked ?? 'plan';
  return !isInterrupted(state);
}

/** Runs steps that cannot be cut short. If their retries run out, the mirrors are put back and the steps park. */
export async function runSteps(
  state: RunState,
  summary: string,
  stepIds: readonly string[] | undefined,
  call: (all: Activities) => Promise<void>,
): Promise<void> {
  enter(state, 'running', summary);
  try {
    await call(activities(state, summary));
  } catch (error) {
    if (!(error instanceof ActivityFailure)) throw error;
    await patiently(state, 'Settle failed steps', (all) =>
      all.settleSteps(runOf(state), { cause: causeOf(error), stepIds }),
    );
  }
}

/** Works on the table queue or the commit point, where a cancelled statement just rolls back. */
export async function runResize(
  state: RunState,
  summary: string,
  activity: 'redistributeTables' | 'commitShrink',
): Promise<void> {
  enter(state, 'running', summary);
  const result = await interruptibly(state, () =>
    patiently(state, summary, (all) => all[activity](runOf(state), secondsLeft(state))),
  );
  state.blocker = result?.blocker;
  if (!result && activity === 'commitShrink') {
    await patiently(state, 'Learn whether the shrink committed', (all) => all.settleSteps(runOf(state)));
  }
  if (result?.outOfTime) state.outOfTime = true;
  if (!result?.blocker) return;
  enter(state, 'running', summary);
  await waitFor(state, () => false, BUSY_RETRY_MS);
}

/** Publishes the round's request. An approval survives a recount of the same round, and nothing else. */
export async function requestApproval(state: RunState, round: number): Promise<void> {
  const isNew = state.request?.round !== round;
  const request = await patiently(state, 'Describe the swap round', (all) =>
    all.describeSwaps(runOf(state), round, isNew),
  );
  if (isNew) state.approval = undefined;
  state.request = request;
}

export async function runSwapRound(state: RunState, round: number, begun: boolean): Promise<void> {
  if (!begun) {
    if (!isApproved(state)) {
      enter(state, 'awaitingApproval', `Waiting for approval of swap round ${round}`);
      await waitFor(state, () => isApproved(state), RECOUNT_MS);
      // The cluster may have changed during the wait, so the caller looks again first.
      return;
    }
    enter(state, 'running', `Waiting for the mirrors of swap round ${round} to catch up`);
    const blocker = await patiently(state, 'Check replay lag', (all) => all.swapBlocker(runOf(state)));
    if (blocker || !state.heldSince) state.blocker = blocker ?? undefined;
    if (blocker) return waitFor(state, () => false, BUSY_RETRY_MS);
    if (!(await isCleared(state, `round ${round}`))) return;
    if ((secondsLeft(state) ?? Infinity) < LEAST_SWAP_SECONDS) state.outOfTime = true;
    if (isInterrupted(state)) return;
  }
  await runSteps(state, `Swapping roles, round ${round}`, undefined, (all) => all.swapRoles(runOf(state), round));
  Object.assign(state, { request: undefined, approval: undefined });
}

// One piece of each kind of work. Each returns at a safe point, with no step half done, and the run then looks at the
// cluster again. So a piece that has had to wait for anything does not go on by itself: the cluster may have changed.
import { ActivityFailure } from '@temporalio/workflow';
import type { RebalanceActivities } from '../../activities/rebalance/index.js';
import type { NextWork } from '../../activities/rebalance/sequence.js';
import { counted } from '../../lib/base/phrases.js';
import { causeOf } from '../shared/validation.js';
import { activities, interruptibly, patiently, runOf, waitFor } from './calls.js';
import { showInWebUi } from './display.js';
import { isApproved, isInterrupted, secondsLeft, type RunState } from './state.js';
import {
  announceRound,
  closeRound,
  endHoldForOtherWork,
  enter,
  failPreflight,
  holdForOtherWork,
  passPreflight,
  runOutOfTime,
  setBlocker,
} from './transitions.js';

const BUSY_RETRY_MS = 3000;
const RECOUNT_MS = 60_000;
const LEAST_SWAP_SECONDS = 10;

const waitALittle = (state: RunState): Promise<void> => waitFor(state, () => false, BUSY_RETRY_MS);

function showAndWait(state: RunState): Promise<void> {
  showInWebUi(state);
  return waitALittle(state);
}

function waitForDecision(state: RunState): Promise<void> {
  enter(state, 'parked', 'Waiting for a decision');
  return waitFor(state, () => state.decisions.length > 0);
}

/**
 * Runs preflight again: in full after a pause and once for each `milestone`, and otherwise only for other work
 * on the cluster. If it fails, this waits a little or for a decision.
 */
async function passesPreflight(state: RunState, milestone?: string): Promise<boolean> {
  const thorough = state.checked === undefined || (milestone !== undefined && milestone !== state.checked);
  const since = state.heldSince ?? Date.now();
  const { blocker, fault } = await patiently(state, 'Preflight', (steps) =>
    steps.recheck(runOf(state), { thorough, since }),
  );
  if (blocker) {
    holdForOtherWork(state, blocker, since);
    await waitALittle(state);
    return false;
  }
  endHoldForOtherWork(state);
  if (fault) {
    failPreflight(state, fault);
    await waitForDecision(state);
    return false;
  }
  passPreflight(state, milestone);
  return !isInterrupted(state);
}

/**
 * Runs steps that cannot be cut short. If their retries run out, the mirrors are put back and the steps park.
 * If that was for a restart of the cluster, they begin again.
 */
async function runToTheEnd(
  state: RunState,
  summary: string,
  stepIds: readonly string[] | undefined,
  call: (steps: RebalanceActivities) => Promise<void>,
): Promise<void> {
  enter(state, 'running', summary);
  const since = Date.now();
  try {
    await call(activities(state, summary));
  } catch (error) {
    if (!(error instanceof ActivityFailure)) throw error;
    const failure = { cause: causeOf(error), stepIds, since };
    await patiently(state, 'Settle failed steps', (steps) => steps.settleSteps(runOf(state), failure));
  }
}

/** Works on the table queue or the commit point, where a cancelled statement just rolls back. */
async function runUntilInterrupted(
  state: RunState,
  summary: string,
  activity: 'redistributeTables' | 'commitShrink',
): Promise<void> {
  enter(state, 'running', summary);
  const result = await interruptibly(state, () =>
    patiently(state, summary, (steps) => steps[activity](runOf(state), secondsLeft(state))),
  );
  setBlocker(state, result?.blocker);
  if (!result && activity === 'commitShrink') {
    await patiently(state, 'Learn whether the shrink committed', (steps) => steps.settleSteps(runOf(state)));
  }
  if (result?.outOfTime) runOutOfTime(state);
  if (result?.blocker) await showAndWait(state);
}

async function redistributeTables(state: RunState, direction: 'shrink' | 'expand'): Promise<void> {
  if (!(await passesPreflight(state))) return;
  const summary = direction === 'shrink' ? 'Shrinking tables' : 'Expanding tables';
  await runUntilInterrupted(state, summary, 'redistributeTables');
}

async function removeSegments(state: RunState): Promise<void> {
  if (!(await passesPreflight(state, 'remove'))) return;
  await runUntilInterrupted(state, 'Removing segments from the catalog', 'commitShrink');
}

async function addSegments(state: RunState): Promise<void> {
  if (!(await passesPreflight(state, 'add'))) return;
  let blocker: string | undefined;
  await runToTheEnd(state, 'Adding segments', ['add'], async (steps) => {
    blocker = (await steps.addSegments(runOf(state), Boolean(state.blocker)))?.blocker;
  });
  setBlocker(state, blocker);
  if (blocker) await showAndWait(state);
}

async function moveMirrors(state: RunState, stepIds: readonly string[]): Promise<void> {
  if (!(await passesPreflight(state))) return;
  const summary = `Moving ${counted(stepIds.length, 'mirror')}`;
  await runToTheEnd(state, summary, stepIds, (steps) => steps.moveMirrors(runOf(state), stepIds));
}

/** Says what the round would do, and how many queries it would now cancel. */
export async function requestApproval(state: RunState, round: number): Promise<void> {
  const isNew = state.request?.round !== round;
  const request = await patiently(state, 'Describe the swap round', (steps) =>
    steps.describeSwaps(runOf(state), round, isNew),
  );
  announceRound(state, request);
}

async function isReadyToSwap(state: RunState, round: number): Promise<boolean> {
  if (!isApproved(state)) {
    enter(state, 'awaitingApproval', `Waiting for approval of swap round ${round}`);
    await waitFor(state, () => isApproved(state), RECOUNT_MS);
    return false;
  }

  enter(state, 'running', `Waiting for the mirrors of swap round ${round} to catch up`);
  const lag = await patiently(state, 'Check replay lag', (steps) => steps.swapBlocker(runOf(state)));
  if (lag) {
    setBlocker(state, lag);
    await waitALittle(state);
    return false;
  }
  if (!state.heldSince) setBlocker(state, undefined);

  if (!(await passesPreflight(state, `round ${round}`))) return false;
  if ((secondsLeft(state) ?? Infinity) < LEAST_SWAP_SECONDS) runOutOfTime(state);
  return !isInterrupted(state);
}

/** A round that an earlier workflow has `begun` was approved then, and must be completed. */
async function swapRoles(state: RunState, round: number, begun: boolean): Promise<void> {
  if (!begun && !(await isReadyToSwap(state, round))) return;
  await runToTheEnd(state, `Swapping roles, round ${round}`, undefined, (steps) =>
    steps.swapRoles(runOf(state), round),
  );
  closeRound(state);
}

export async function perform(state: RunState, work: NextWork): Promise<void> {
  switch (work.kind) {
    case 'tables':
      return redistributeTables(state, work.direction);
    case 'remove':
      return removeSegments(state);
    case 'add':
      return addSegments(state);
    case 'moves':
      return moveMirrors(state, work.stepIds);
    case 'swaps':
      return swapRoles(state, work.round, work.begun);
    case 'parked':
      return waitForDecision(state);
    case 'outOfTime':
      return runOutOfTime(state);
    case 'cleanUp':
    case 'finished':
      return;
  }
}

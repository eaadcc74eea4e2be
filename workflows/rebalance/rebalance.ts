import { CancellationScope, CancelledFailure, condition, continueAsNew, workflowInfo } from '@temporalio/workflow';
import type { Work } from '../../activities/rebalance/sequence.js';
import { counted } from '../../lib/topology/model/names.js';
import { patiently, runOf } from './calls.js';
import { settingsSchema, type RebalanceResult } from './contracts.js';
import { listen, resumeRun } from './control.js';
import { openRun, startRollback } from './opening.js';
import { isCleared, requestApproval, runResize, runSteps, runSwapRound } from './stages.js';
import {
  enter,
  initialState,
  isInterrupted,
  mustPause,
  mustTurn,
  noteAdvanceConsent,
  noteConsent,
  secondsLeft,
  waitFor,
  type RunState,
} from './state.js';
import { causeOf, parseRebalanceInput } from '../shared/validation.js';

/** Far below Temporal's limit of 51,200, and quick for a new worker to replay. */
const EVENTS_PER_RUN = 1000;

async function turnToRollback(state: RunState): Promise<void> {
  enter(state, 'running', 'Planning the rollback');
  const request = state.rollbackRequest!;
  const given = state.given;
  try {
    state.given = { ...given, ...settingsSchema.parse(request) };
    await startRollback(state);
    resumeRun(state, request);
  } catch (error) {
    state.given = given;
    state.rollbackRefusal = causeOf(error);
  }
  state.rollbackRequest = undefined;
}

async function pauseUntilResumed(state: RunState): Promise<void> {
  enter(state, 'pausing', 'Waiting for every mirror to be in sync');
  const reason = (): string => (state.pausedByOperator ? 'Paused by the operator' : 'Paused for the deadline');
  const faults = await patiently(state, 'Wait for sync', (all) => all.awaitSync(runOf(state), reason()));
  state.blocker = faults.join('\n') || undefined;
  enter(state, 'paused', reason());
  await condition(() => !mustPause(state) || mustTurn(state));
  Object.assign(state, { blocker: undefined, checked: undefined, heldSince: undefined });
}

async function perform(state: RunState, work: Work): Promise<void> {
  if ((work.kind === 'tables' || work.kind === 'moves') && !(await isCleared(state))) return;
  if ((work.kind === 'remove' || work.kind === 'add') && !(await isCleared(state, work.kind))) return;
  switch (work.kind) {
    case 'tables':
      return runResize(
        state,
        work.direction === 'shrink' ? 'Shrinking tables' : 'Expanding tables',
        'redistributeTables',
      );
    case 'remove':
      return runResize(state, 'Removing segments from the catalog', 'commitShrink');
    case 'add':
      return runSteps(state, 'Adding segments', ['add'], (all) => all.addSegments(runOf(state)));
    case 'moves':
      return runSteps(state, `Moving ${counted(work.stepIds.length, 'mirror')}`, work.stepIds, (all) =>
        all.moveMirrors(runOf(state), work.stepIds),
      );
    case 'swaps':
      return runSwapRound(state, work.round, work.begun);
    case 'outOfTime':
      state.outOfTime = true;
      return;
    case 'parked':
      enter(state, 'parked', 'Waiting for a decision');
      return waitFor(state, () => state.decisions.length > 0);
    case 'cleanUp':
    case 'finished':
      return;
  }
}

async function recordConsents(state: RunState): Promise<void> {
  for (; state.consents.length > 0; state.consents.shift())
    await patiently(state, 'Record who decided', (all) => all.recordConsent(runOf(state), state.consents[0]!));
}

async function execute(state: RunState): Promise<RebalanceResult> {
  for (;;) {
    const { historyLength, continueAsNewSuggested } = workflowInfo();
    if (!state.cancelRequested && (historyLength > EVENTS_PER_RUN || continueAsNewSuggested)) {
      await continueAsNew<typeof rebalance>({}, state);
    }
    if (state.phase !== 'awaitingApproval' || isInterrupted(state) || state.approval)
      enter(state, 'running', 'Checking the cluster');
    await recordConsents(state);
    for (let decision; (decision = state.decisions[0]); state.decisions.shift()) {
      const taken = decision;
      await patiently(state, 'Record the decision', (all) => all.applyDecision(runOf(state), taken));
    }
    const { work, ...standing } = await patiently(state, 'Find the next step', (all) =>
      all.nextWork(runOf(state), secondsLeft(state)),
    );
    if (state.decisions.length > 0) continue;
    Object.assign(state, standing);

    if (work.kind === 'cleanUp') {
      enter(state, 'running', 'Deleting old directories');
      await patiently(state, 'Delete old directories', (all) => all.cleanUp(runOf(state)));
    } else if (state.rollbackRequest && !state.cancelRequested) {
      await turnToRollback(state);
    } else if (state.cancelRequested || work.kind === 'finished') {
      await recordConsents(state);
      const ending = work.kind === 'finished' ? 'done' : 'cancelled';
      return patiently(state, 'Close the run', (all) => all.closeRun(runOf(state), ending));
    } else {
      // A round is announced even before a pause, so that it can be approved between windows.
      if (work.kind === 'swaps' && !work.begun) await requestApproval(state, work.round);
      else Object.assign(state, { request: undefined, approval: undefined });
      if (mustTurn(state)) continue;
      await (mustPause(state) ? pauseUntilResumed(state) : perform(state, work));
    }
  }
}

/** Takes a cluster to the shape that `input` asks for. `carried` is the state before a continue-as-new. */
export async function rebalance(input?: unknown, carried?: RunState): Promise<RebalanceResult> {
  const request = parseRebalanceInput(input);
  const state = carried ?? { ...initialState(settingsSchema.parse(request)), cluster: request.cluster };
  listen(state);
  // A cancel from Temporal is only a request here: the run stops at its next safe point.
  const root = CancellationScope.current();
  root.cancelRequested.catch(() => {
    state.cancelRequested = true;
    noteConsent(state, 'A cancel was ordered', 'cancel');
  });
  if (request.rollback) noteConsent(state, 'A rollback was ordered', 'start');
  noteAdvanceConsent(state, request, 'start');

  const result = await CancellationScope.nonCancellable(async () => {
    if (!carried) enter(state, 'planning', 'Planning');
    return (carried ? undefined : await openRun(state, request)) ?? execute(state);
  });
  Object.assign(state, { request: undefined, failures: [] });
  enter(state, 'finished', `Finished: ${result.outcome}`);
  if (result.outcome === 'cancelled' && root.consideredCancelled)
    throw new CancelledFailure('Cancelled at a safe point');
  return result;
}

// The rebalance, as the runbook tells it: find a plan, and then do its next piece of work until none is left.
//
// The ledger knows which steps are done, and the run asks it before each piece. The run itself keeps only what people
// have ordered and what it is waiting for. Orders take effect between pieces, where no step is half done.
import { CancellationScope, CancelledFailure, condition, continueAsNew, workflowInfo } from '@temporalio/workflow';
import type { RebalanceResult } from '../../activities/rebalance/messages.js';
import type { NextWork } from '../../activities/rebalance/sequence.js';
import { settingsSchema } from '../../lib/topology/run/settings.js';
import { announcingEnd } from '../shared/notify.js';
import { causeOf } from '../shared/validation.js';
import { patiently, runOf } from './calls.js';
import type { ResumeInput } from './contracts.js';
import { takeMessages } from './control.js';
import { parseRebalanceInput } from './input.js';
import { announceSituations, describeEnd } from './notices.js';
import { adoptRollbackPlan, openRun } from './opening.js';
import { perform, requestApproval } from './stages.js';
import { initialState, isInterrupted, isLeavingPlan, mustPause, secondsLeft, type RunState } from './state.js';
import {
  beginRollback,
  changeSettings,
  closeRound,
  enter,
  finish,
  leavePause,
  markConsentRecorded,
  markDecisionRecorded,
  noteAdvanceConsent,
  noteConsent,
  noteRunProgress,
  refuseRollback,
  setBlocker,
} from './transitions.js';

/** Far below Temporal's limit of 51,200, and quick for a new worker to replay. */
const EVENTS_PER_RUN = 1000;

/** Takes a cluster to the shape that `input` asks for. `carried` is the state before a continue-as-new. */
export const rebalance = (input?: unknown, carried?: RunState): Promise<RebalanceResult> =>
  announcingEnd('The rebalance', () => takeToShape(input, carried), describeEnd);

async function takeToShape(input?: unknown, carried?: RunState): Promise<RebalanceResult> {
  const request = parseRebalanceInput(input);
  const state = carried ?? initialState(settingsSchema.parse(request), request.cluster);
  takeMessages(state);
  if (request.rollback) noteConsent(state, 'A rollback was ordered', 'start');
  noteAdvanceConsent(state, request, 'start');

  const result = await CancellationScope.nonCancellable(async () => {
    announceSituations(state);
    const nothingToRun = carried ? undefined : await openRun(state, request);
    return nothingToRun ?? runPlan(state);
  });

  finish(state, result);
  if (result.outcome === 'cancelled' && CancellationScope.current().consideredCancelled)
    throw new CancelledFailure('Cancelled at a safe point');
  return result;
}

async function runPlan(state: RunState): Promise<RebalanceResult> {
  for (;;) {
    if (isHistoryLong() && !state.cancelRequested) await continueAsNew<typeof rebalance>({}, state);
    const work = await findNextWork(state);
    if (!work) continue;

    if (work.kind === 'cleanUp') await deleteOldDirectories(state);
    else if (state.rollbackRequest && !state.cancelRequested) await turnToRollback(state, state.rollbackRequest);
    else if (work.kind === 'finished') return closeRun(state, 'done');
    else if (state.cancelRequested) return closeRun(state, 'cancelled');
    else await pauseOrPerform(state, work);
  }
}

function isHistoryLong(): boolean {
  const { historyLength, continueAsNewSuggested } = workflowInfo();
  return historyLength > EVENTS_PER_RUN || continueAsNewSuggested;
}

/** Undefined if a decision came meanwhile, which the answer does not reflect. */
async function findNextWork(state: RunState): Promise<NextWork | undefined> {
  const isOnlyRecounting = state.phase === 'awaitingApproval' && !isInterrupted(state) && !state.approval;
  if (!isOnlyRecounting) enter(state, 'running', 'Checking the cluster');
  await recordConsents(state);
  await recordDecisions(state);

  const progress = await patiently(state, 'Find the next step', (steps) =>
    steps.nextWork(runOf(state), secondsLeft(state)),
  );
  if (state.decisions.length > 0) return undefined;
  noteRunProgress(state, progress);
  return progress.work;
}

async function recordConsents(state: RunState): Promise<void> {
  while (state.consents[0]) {
    const consent = state.consents[0];
    await patiently(state, 'Record who decided', (steps) => steps.recordConsent(runOf(state), consent));
    markConsentRecorded(state);
  }
}

async function recordDecisions(state: RunState): Promise<void> {
  while (state.decisions[0]) {
    const decision = state.decisions[0];
    await patiently(state, 'Record the decision', (steps) => steps.applyDecision(runOf(state), decision));
    markDecisionRecorded(state);
  }
}

async function deleteOldDirectories(state: RunState): Promise<void> {
  enter(state, 'running', 'Deleting old directories');
  await patiently(state, 'Delete old directories', (steps) => steps.cleanUp(runOf(state)));
}

async function turnToRollback(state: RunState, order: ResumeInput): Promise<void> {
  enter(state, 'running', 'Planning the rollback');
  const { given } = state;
  try {
    changeSettings(state, { ...given, ...settingsSchema.parse(order) });
    await adoptRollbackPlan(state);
    beginRollback(state, order);
  } catch (error) {
    refuseRollback(state, causeOf(error), given);
  }
}

async function pauseOrPerform(state: RunState, work: NextWork): Promise<void> {
  // A round is announced even before a pause, so that it can be approved between windows.
  if (work.kind === 'swaps' && !work.begun) await requestApproval(state, work.round);
  else closeRound(state);

  if (isLeavingPlan(state)) return;
  if (mustPause(state)) await pauseUntilResumed(state);
  else await perform(state, work);
}

async function pauseUntilResumed(state: RunState): Promise<void> {
  const reason = (): string => (state.pausedByOperator ? 'Paused by the operator' : 'Paused for the deadline');
  enter(state, 'pausing', 'Waiting for every mirror to be in sync');
  const faults = await patiently(state, 'Wait for sync', (steps) => steps.awaitSync(runOf(state), reason()));
  setBlocker(state, faults.join('\n') || undefined);

  enter(state, 'paused', reason());
  await condition(() => !mustPause(state) || isLeavingPlan(state));
  leavePause(state);
}

async function closeRun(state: RunState, ending: 'done' | 'cancelled'): Promise<RebalanceResult> {
  enter(state, 'running', 'Closing the run');
  await recordConsents(state);
  return patiently(state, 'Close the run', (steps) => steps.closeRun(runOf(state), ending));
}

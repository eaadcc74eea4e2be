// Every change that a run's state can undergo. None waits, so a message from a person never meets one half made.
import { currentUpdateInfo, workflowInfo } from '@temporalio/workflow';
import type { ApprovalRequest, Decision, RebalanceResult } from '../../activities/rebalance/messages.js';
import type { EarlierRun } from '../../activities/rebalance/opening.js';
import type { RunProgress } from '../../activities/rebalance/sequence.js';
import { hasZone, parseEnd } from '../../lib/base/time.js';
import { settingsSchema, type GivenSettings } from '../../lib/topology/run/settings.js';
import { refusal } from '../shared/validation.js';
import type { Phase, ResumeInput } from './contracts.js';
import { showInWebUi } from './display.js';
import { concerns, deadlineAfter, isPastDeadline, type RunState, type Situation } from './state.js';

// Phases

export function enter(state: RunState, phase: Phase, detail: string): void {
  state.phase = phase;
  state.detail = detail;
  showInWebUi(state);
}

export function noteRunProgress(state: RunState, { stepsDone, stepsTotal, failures }: RunProgress): void {
  state.stepsDone = stepsDone;
  state.stepsTotal = stepsTotal;
  state.failures = failures;
}

export function finish(state: RunState, { outcome }: RebalanceResult): void {
  state.request = undefined;
  state.failures = [];
  enter(state, 'finished', `Finished: ${outcome}`);
}

// The plan

/** A deadline that a signal has set meanwhile stands. */
export function pinCluster(state: RunState, cluster: string, deadHosts?: readonly string[], deadline?: number): void {
  state.cluster = cluster;
  state.deadHosts = deadHosts;
  state.deadline ??= deadline;
}

export function takeUpPlan(state: RunState, { planId, isRollback }: EarlierRun): void {
  state.planId = planId;
  state.isRollback = isRollback;
}

/** The plan has passed preflight and is in the ledger. Nothing that was asked or allowed for another one carries over. */
export function adoptPlan(state: RunState, planId: string, isRollback: boolean): void {
  state.planId = planId;
  state.isRollback = isRollback;
  state.checked = 'plan';
  state.deadHosts = undefined;
  state.failures = [];
  state.decisions = [];
  closeRound(state);
}

export function changeSettings(state: RunState, given: GivenSettings): void {
  state.given = given;
}

// Pauses

function deadlineOf({ duration, end }: ResumeInput): number | undefined {
  if (duration !== undefined) return deadlineAfter(duration);
  if (end === undefined) return undefined;
  if (!hasZone(end)) throw refusal('Here "end" must name its zone, as in 2030-01-31T06:00:00Z.');
  return parseEnd(end, 0);
}

export function orderPause(state: RunState): void {
  state.pausedByOperator = true;
}

export function runOutOfTime(state: RunState): void {
  state.outOfTime = true;
}

export function resumeRun(state: RunState, input: ResumeInput): void {
  // Rejoining a run that is at work keeps its deadline.
  state.deadline = deadlineOf(input) ?? (isPastDeadline(state) ? undefined : state.deadline);
  state.outOfTime = false;
  if (!input.window) state.pausedByOperator = false;
  changeSettings(state, { ...state.given, ...settingsSchema.parse(input) });
}

/** Anything may have happened to the cluster meanwhile, so preflight must pass again. */
export function leavePause(state: RunState): void {
  state.blocker = undefined;
  state.checked = undefined;
  state.heldSince = undefined;
}

// Waits that need no person

export function setBlocker(state: RunState, blocker: string | undefined): void {
  state.blocker = blocker;
}

const END_ORDERS_KEPT = 100;

export function orderBlockersEnded(state: RunState, pid?: number): void {
  state.endOrders = [...(state.endOrders ?? []), { at: Date.now(), pid }].slice(-END_ORDERS_KEPT);
}

export function holdForOtherWork(state: RunState, blocker: string, since: number): void {
  state.blocker = blocker;
  state.heldSince = since;
  enter(state, 'running', 'Waiting for other work on the cluster');
}

export function endHoldForOtherWork(state: RunState): void {
  if (state.heldSince) state.blocker = undefined;
  state.heldSince = undefined;
}

export function passPreflight(state: RunState, milestone?: string): void {
  state.checked = milestone ?? state.checked ?? 'plan';
}

// Swap rounds

/** An approval survives a recount of the same round, and nothing else. */
export function announceRound(state: RunState, request: ApprovalRequest): void {
  if (state.request?.round !== request.round) state.approval = undefined;
  state.request = request;
}

export function approveRound(state: RunState, allowUnloggedLoss: boolean): void {
  state.approval = { allowUnloggedLoss };
}

export function closeRound(state: RunState): void {
  state.request = undefined;
  state.approval = undefined;
}

// Parked steps

export function failPreflight(state: RunState, cause: string): void {
  state.failures = [{ stepId: 'preflight', cause, choices: ['retry', 'rollback', 'cancel'] }, ...state.failures];
}

/** For a retry or a skip. */
export function queueDecision(state: RunState, decision: Decision): void {
  state.decisions.push(decision);
  state.failures = state.failures.filter((failure) => !concerns(decision, failure));
}

export function markDecisionRecorded(state: RunState): void {
  state.decisions.shift();
}

// Leaving the plan

export function orderCancel(state: RunState): void {
  state.cancelRequested = true;
}

/** For a run that is a rollback already, this resumes it. */
export function orderRollback(state: RunState, input: ResumeInput): void {
  // Refuses a bad deadline now, while its sender can be told.
  deadlineOf(input);
  state.rollbackRefusal = undefined;
  if (state.isRollback) resumeRun(state, input);
  else state.rollbackRequest = input;
}

export function beginRollback(state: RunState, order: ResumeInput): void {
  resumeRun(state, order);
  state.rollbackRequest = undefined;
}

/** The run goes on with its plan, and with the settings that it had before the order. */
export function refuseRollback(state: RunState, cause: string, given: GivenSettings): void {
  state.given = given;
  state.rollbackRefusal = cause;
  state.rollbackRequest = undefined;
}

// Notices

export function noteSituations(state: RunState, present: readonly Pick<Situation, 'event' | 'key'>[]): void {
  state.situations = present.map(
    (now) =>
      state.situations?.find(({ event, key }) => event === now.event && key === now.key) ?? {
        ...now,
        since: Date.now(),
      },
  );
}

export function markAnnounced(state: RunState, announced: Situation): void {
  state.situations = state.situations?.map((each) => (each === announced ? { ...each, isAnnounced: true } : each));
}

// Who allowed what

/** Call while handling the message, so that its sender can be found in the history. */
export function noteConsent(state: RunState, what: string, message: string): void {
  const { runId, historyLength } = workflowInfo();
  state.consents.push({
    what,
    message,
    updateId: currentUpdateInfo()?.id,
    runId,
    eventId: historyLength,
    at: Date.now(),
  });
}

export function noteAdvanceConsent(state: RunState, given: GivenSettings, message: string): void {
  if (given.approveSwapRoles || given.nonInteractiveMode)
    noteConsent(state, 'Every swap round was approved in advance', message);
  if (given.allowUnloggedLoss) noteConsent(state, 'The loss of unlogged rows was accepted', message);
}

export function markConsentRecorded(state: RunState): void {
  state.consents.shift();
}

// The operator's side of a run: the signals, updates and query that it takes.
import { log, setHandler } from '@temporalio/workflow';
import { messageOf } from '../../lib/base/errors.js';
import { durationSeconds, hasZone, parseEnd } from '../../lib/base/time.js';
import * as contract from './contracts.js';
import type { Decision, RebalanceStatus, ResumeInput } from './contracts.js';
import { isApproved, isPastDeadline, mustPause, noteAdvanceConsent, noteConsent, type RunState } from './state.js';
import { parseInput, refusal } from '../shared/validation.js';

function deadlineOf({ duration, end }: ResumeInput): number | undefined {
  if (duration !== undefined) return Date.now() + 1000 * durationSeconds(String(duration))!;
  if (end !== undefined && !hasZone(end)) throw refusal('Here "end" must name its zone, as in 2030-01-31T06:00:00Z.');
  return end === undefined ? undefined : parseEnd(end, 0);
}

export function resumeRun(state: RunState, input: ResumeInput): void {
  // Rejoining a run that is at work keeps its deadline.
  state.deadline = deadlineOf(input) ?? (isPastDeadline(state) ? undefined : state.deadline);
  state.outOfTime = false;
  if (!input.window) state.pausedByOperator = false;
  state.given = { ...state.given, ...contract.settingsSchema.parse(input) };
}

function checkApproval(state: RunState, raw: unknown): { allowUnloggedLoss: boolean } {
  const { planId, round, allowUnloggedLoss = false } = parseInput(contract.approvalInput, raw);
  const { request } = state;
  if (!request || isApproved(state)) throw refusal('No swap round is waiting for approval.');
  if ((planId ?? request.planId) !== request.planId || (round ?? request.round) !== request.round) {
    throw refusal(`That is not what is waiting: round ${request.round} of plan ${request.planId} is.`);
  }
  if (request.unloggedLoss && !allowUnloggedLoss && !state.given.allowUnloggedLoss) throw refusal(request.unloggedLoss);
  return { allowUnloggedLoss };
}

function checkDecision(state: RunState, raw: unknown): Decision {
  const decision = parseInput(contract.decisionInput, raw);
  const concerned = state.failures.filter(({ stepId }) => stepId === (decision.stepId ?? stepId));
  if (concerned.length === 0)
    throw refusal(`${decision.stepId ? `${decision.stepId} is not` : 'No step is'} waiting for a decision.`);
  const unfit = concerned.find(({ choices }) => !choices.includes(decision.choice));
  if (unfit) throw refusal(`The choices for ${unfit.stepId} are: ${unfit.choices.join(', ')}.`);
  return decision;
}

function requestRollback(state: RunState, input: ResumeInput): void {
  deadlineOf(input);
  state.rollbackRefusal = undefined;
  if (state.isRollback) resumeRun(state, input);
  else state.rollbackRequest = input;
}

function statusOf(state: RunState): RebalanceStatus {
  const { detail, planId, isRollback, stepsDone, stepsTotal, failures, blocker, rollbackRefusal } = state;
  return {
    phase: state.phase === 'running' && mustPause(state) ? 'pausing' : state.phase,
    detail,
    planId,
    isRollback,
    stepsDone,
    stepsTotal,
    deadline: state.deadline ? new Date(state.deadline).toISOString() : undefined,
    approval: isApproved(state) ? undefined : state.request,
    failures,
    blocker,
    rollbackRequested: state.rollbackRequest !== undefined,
    rollbackRefusal,
  };
}

export function listen(state: RunState): void {
  const approve = (raw: unknown): string => {
    state.approval = checkApproval(state, raw);
    const loss = state.approval.allowUnloggedLoss ? ', with the loss of unlogged rows' : '';
    noteConsent(state, `Swap round ${state.request!.round} was approved${loss}`, 'approveSwaps');
    return `Round ${state.request!.round} is approved${mustPause(state) ? ', and will run once the rebalance resumes' : ''}.`;
  };
  const choose = (raw: unknown): string => {
    const decision = checkDecision(state, raw);
    noteConsent(state, `The choice for ${decision.stepId ?? 'every parked step'} was ${decision.choice}`, 'decide');
    if (decision.choice === 'cancel') state.cancelRequested = true;
    else if (decision.choice === 'rollback') requestRollback(state, {});
    else {
      state.decisions.push(decision);
      state.failures = state.failures.filter(({ stepId }) => stepId !== (decision.stepId ?? stepId));
    }
    return `Chose ${decision.choice}.`;
  };
  // A signal has no way to answer, so a bad one is only logged.
  const tolerant =
    (handle: (raw: unknown) => unknown) =>
    (raw?: unknown): void => {
      try {
        handle(raw);
      } catch (error) {
        log.warn(`A signal was ignored: ${messageOf(error)}`);
      }
    };
  setHandler(contract.status, () => statusOf(state));
  setHandler(contract.approveSwaps, tolerant(approve));
  setHandler(contract.decide, tolerant(choose));
  setHandler(contract.pause, () => {
    state.pausedByOperator = true;
    noteConsent(state, 'A pause was ordered', 'pause');
  });
  setHandler(
    contract.resume,
    tolerant((raw) => {
      const input = parseInput(contract.resumeInput, raw);
      resumeRun(state, input);
      noteAdvanceConsent(state, input, 'resume');
    }),
  );
  setHandler(
    contract.rollback,
    tolerant((raw) => {
      const input = parseInput(contract.resumeInput, raw);
      requestRollback(state, input);
      noteConsent(state, 'A rollback was ordered', 'rollback');
      noteAdvanceConsent(state, input, 'rollback');
    }),
  );
  setHandler(contract.approve, approve, { validator: (raw: unknown) => void checkApproval(state, raw) });
  setHandler(contract.choose, choose, { validator: (raw: unknown) => void checkDecision(state, raw) });
}

// The operator's side of a run: the signals, updates and query that it takes.
import { CancellationScope, log, setHandler } from '@temporalio/workflow';
import type { Decision } from '../../activities/rebalance/messages.js';
import { messageOf } from '../../lib/base/errors.js';
import { END_BLOCKERS } from '../../lib/topology/run/defaults.js';
import { withDefaults } from '../../lib/topology/run/settings.js';
import { parseInput, refusal } from '../shared/validation.js';
import * as contract from './contracts.js';
import { statusOf } from './display.js';
import { concerns, isApproved, mustPause, type RunState } from './state.js';
import {
  approveRound,
  noteAdvanceConsent,
  noteConsent,
  orderBlockersEnded,
  orderCancel,
  orderPause,
  orderRollback,
  queueDecision,
  resumeRun,
  setBlocker,
} from './transitions.js';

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

function checkDecision(state: RunState, raw: unknown): Decision | { choice: typeof END_BLOCKERS; pid?: number } {
  const { stepId, choice, pid } = parseInput(contract.decisionInput, raw);
  if (choice === END_BLOCKERS) return { choice, pid };
  if (pid) throw refusal(`--pid goes only with ${END_BLOCKERS}. Drop it.`);
  const decision = { stepId, choice };
  const concerned = state.failures.filter((failure) => concerns(decision, failure));
  if (concerned.length === 0)
    throw refusal(`${decision.stepId ? `${decision.stepId} is not` : 'No step is'} waiting for a decision.`);
  const unfit = concerned.find(({ choices }) => !choices.includes(decision.choice));
  if (unfit) throw refusal(`The choices for ${unfit.stepId} are: ${unfit.choices.join(', ')}.`);
  return decision;
}

function onApproval(state: RunState, raw: unknown): string {
  const { allowUnloggedLoss } = checkApproval(state, raw);
  const { round } = state.request!;
  approveRound(state, allowUnloggedLoss);
  const loss = allowUnloggedLoss ? ', with the loss of unlogged rows' : '';
  noteConsent(state, `Swap round ${round} was approved${loss}`, 'approveSwaps');
  return `Round ${round} is approved${mustPause(state) ? ', and will run once the rebalance resumes' : ''}.`;
}

function onDecision(state: RunState, raw: unknown): string {
  const decision = checkDecision(state, raw);
  if (decision.choice === END_BLOCKERS) {
    const who = decision.pid ? `pid ${decision.pid}` : 'every blocker';
    orderBlockersEnded(state, decision.pid);
    noteConsent(state, `The end of ${who} was ordered`, 'decide');
    return `Ending ${who}. A session that stays in the way after a cancel is terminated.`;
  }
  noteConsent(state, `The choice for ${decision.stepId ?? 'every parked step'} was ${decision.choice}`, 'decide');
  if (decision.choice === 'cancel') orderCancel(state);
  else if (decision.choice === 'rollback') orderRollback(state, {});
  else queueDecision(state, decision);
  return `Chose ${decision.choice}.`;
}

function onPause(state: RunState): void {
  orderPause(state);
  noteConsent(state, 'A pause was ordered', 'pause');
}

function onResume(state: RunState, raw: unknown): void {
  const input = parseInput(contract.resumeInput, raw);
  resumeRun(state, input);
  noteAdvanceConsent(state, input, 'resume');
}

function onRollback(state: RunState, raw: unknown): void {
  const input = parseInput(contract.resumeInput, raw);
  orderRollback(state, input);
  noteConsent(state, 'A rollback was ordered', 'rollback');
  noteAdvanceConsent(state, input, 'rollback');
}

/** A cancel from Temporal is only a request here: the run stops at its next safe point. */
function onCancel(state: RunState): void {
  orderCancel(state);
  noteConsent(state, 'A cancel was ordered', 'cancel');
}

/** A signal has no way to answer, so a bad one is only logged. */
function asSignal(state: RunState, handle: (state: RunState, raw: unknown) => unknown): (raw?: unknown) => void {
  return (raw) => {
    try {
      handle(state, raw);
    } catch (error) {
      log.warn(`A signal was ignored: ${messageOf(error)}`);
    }
  };
}

export function takeMessages(state: RunState): void {
  setHandler(contract.status, () => statusOf(state));
  setHandler(contract.standingOrders, () => ({
    settings: withDefaults(state.given),
    endOrders: state.endOrders ?? [],
    isBlocked: state.blocker !== undefined,
  }));
  setHandler(contract.heldUp, (blocker) => setBlocker(state, typeof blocker === 'string' ? blocker : undefined));
  setHandler(contract.approveSwaps, asSignal(state, onApproval));
  setHandler(contract.decide, asSignal(state, onDecision));
  setHandler(contract.pause, () => onPause(state));
  setHandler(contract.resume, asSignal(state, onResume));
  setHandler(contract.rollback, asSignal(state, onRollback));
  setHandler(contract.approve, (raw) => onApproval(state, raw), {
    validator: (raw: unknown) => void checkApproval(state, raw),
  });
  setHandler(contract.choose, (raw) => onDecision(state, raw), {
    validator: (raw: unknown) => void checkDecision(state, raw),
  });
  CancellationScope.current().cancelRequested.catch(() => onCancel(state));
}

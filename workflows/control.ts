// The operator's side of a run: the messages it takes, and the state that they change.
import { condition, currentUpdateInfo, log, setCurrentDetails, setHandler, workflowInfo } from '@temporalio/workflow';
import type { Consent } from '../activities/consents.js';
import { messageOf } from '../lib/errors.js';
import { durationSeconds, hasZone, parseEnd } from '../lib/time.js';
import * as contract from './contracts.js';
import type {
  ApprovalRequest,
  Decision,
  Failure,
  GivenSettings,
  Phase,
  RebalanceStatus,
  ResumeInput,
  Settings,
} from './contracts.js';
import { parseInput, refusal } from './validation.js';

/** Plain data, since continue-as-new carries it. */
export interface RunState {
  phase: Phase;
  detail: string;
  given: GivenSettings;
  cluster?: string;
  planId?: string;
  isRollback: boolean;
  stepsDone: number;
  stepsTotal: number;
  /** Epoch milliseconds. */
  deadline?: number;
  /** Set once nothing more fits before the deadline. */
  outOfTime: boolean;
  pausedByOperator: boolean;
  cancelRequested: boolean;
  rollbackRequest?: ResumeInput;
  rollbackRefusal?: string;
  request?: ApprovalRequest;
  /** Covers `request`, and no other round. */
  approval?: { allowUnloggedLoss: boolean };
  failures: readonly Failure[];
  decisions: Decision[];
  blocker?: string;
  /** Until a plan knows of them. */
  deadHosts?: readonly string[];
  /** What preflight last passed for. A pause clears it. */
  checked?: string;
  /** Since when the next step has waited for other work. */
  heldSince?: number;
  /** Not yet in the ledger. */
  consents: Consent[];
}

export const initialState = (given: GivenSettings): RunState => ({
  phase: 'planning',
  detail: 'Planning',
  given,
  isRollback: false,
  stepsDone: 0,
  stepsTotal: 0,
  outOfTime: false,
  pausedByOperator: false,
  cancelRequested: false,
  failures: [],
  decisions: [],
  consents: [],
});

export const settingsOf = (state: RunState): Settings => ({ ...contract.DEFAULTS, ...state.given });

const isPastDeadline = (state: RunState): boolean => state.outOfTime || Date.now() >= (state.deadline ?? Infinity);
export const mustPause = (state: RunState): boolean => state.pausedByOperator || isPastDeadline(state);
export const mustTurn = (state: RunState): boolean => state.cancelRequested || state.rollbackRequest !== undefined;
export const isInterrupted = (state: RunState): boolean => mustTurn(state) || mustPause(state);

export const secondsLeft = ({ deadline }: RunState): number | undefined => deadline && (deadline - Date.now()) / 1000;

export function isApproved(state: RunState): boolean {
  const { approveSwapRoles, nonInteractiveMode, allowUnloggedLoss } = state.given;
  const lossIsAccepted = !state.request?.unloggedLoss || allowUnloggedLoss || state.approval?.allowUnloggedLoss;
  return Boolean((approveSwapRoles || nonInteractiveMode || state.approval) && lossIsAccepted);
}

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

export function enter(state: RunState, phase: Phase, detail: string): void {
  Object.assign(state, { phase, detail });
  const { request, failures, blocker, stepsDone, stepsTotal, planId } = state;
  // Causes quote logs and table names, which must not be read as Markdown.
  const quoted = (text: string): string => text.replace(/^/gm, '    ');
  const paragraphs = [
    `**${detail}**`,
    planId && `Plan ${planId}: ${stepsDone} of ${stepsTotal} steps done.`,
    blocker && `Held up by:\n\n${quoted(blocker)}`,
    ...(request && !isApproved(state)
      ? [
          `Send the signal \`approveSwaps\` to swap round ${request.round}. It would cancel ${request.activeQueries} running queries.`,
          quoted(
            request.swaps
              .slice(0, 20)
              .map(({ content, from, to }) => `content ${content}: primary from ${from} to ${to}`)
              .join('\n'),
          ),
          request.unloggedLoss && quoted(request.unloggedLoss),
        ]
      : []),
    ...failures
      .slice(0, 5)
      .map(
        ({ stepId, cause, choices }) =>
          `Send the signal \`decide\` for ${stepId}, with one of: ${choices.join(', ')}.\n\n${quoted(cause)}`,
      ),
  ];
  setCurrentDetails(paragraphs.filter(Boolean).join('\n\n'));
}

/** Waits until `done`, an interruption, or `limitMs`. The deadline is a Temporal timer, and may be moved meanwhile. */
export async function waitFor(state: RunState, done: () => boolean, limitMs = Infinity): Promise<void> {
  const limit = Date.now() + limitMs;
  while (!done() && !isInterrupted(state) && Date.now() < limit) {
    const { deadline } = state;
    const wake = Math.min(limit, deadline ?? Infinity);
    const changed = (): boolean => done() || isInterrupted(state) || state.deadline !== deadline;
    await (wake === Infinity ? condition(changed) : condition(changed, wake - Date.now()));
  }
}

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

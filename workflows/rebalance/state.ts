// What a run knows, what it shows of that in the web UI, and how it waits for a change.
import { condition, currentUpdateInfo, setCurrentDetails, workflowInfo } from '@temporalio/workflow';
import type { Consent } from '../../activities/rebalance/consents.js';
import {
  DEFAULTS,
  type ApprovalRequest,
  type Decision,
  type Failure,
  type GivenSettings,
  type Phase,
  type ResumeInput,
  type Settings,
} from './contracts.js';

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

export const settingsOf = (state: RunState): Settings => ({ ...DEFAULTS, ...state.given });

export const isPastDeadline = (state: RunState): boolean =>
  state.outOfTime || Date.now() >= (state.deadline ?? Infinity);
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

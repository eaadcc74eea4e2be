// What a run knows, and the questions that are asked of it. Only transitions.ts changes it.
import type { Consent } from '../../activities/rebalance/consents.js';
import type { ApprovalRequest, Decision, Failure } from '../../activities/rebalance/messages.js';
import { durationSeconds } from '../../lib/base/time.js';
import type { EndOrder } from '../../lib/ledger/blocker-rules.js';
import type { GivenSettings } from '../../lib/topology/run/settings.js';
import type { Phase, ResumeInput } from './contracts.js';

export interface Situation {
  readonly event: 'awaitingApproval' | 'parked' | 'blocked' | 'paused';
  /** Tells it from another of its kind that follows at once. */
  readonly key: string;
  /** Epoch milliseconds. */
  readonly since: number;
  readonly isAnnounced?: boolean;
}

/** Plain data, since continue-as-new carries it. Its keys are in released histories, and must stay. */
export interface RunState {
  phase: Phase;
  detail: string;
  /** The settings that commands gave, without defaults. */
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
  /** The swap round that is next. */
  request?: ApprovalRequest;
  /** Covers `request`, and no other round. */
  approval?: { allowUnloggedLoss: boolean };
  /** The steps that are parked. */
  failures: readonly Failure[];
  /** Retries and skips that are not yet in the ledger. */
  decisions: Decision[];
  /** What holds up the work, though no person is needed. */
  blocker?: string;
  /** Until a plan knows of them. */
  deadHosts?: readonly string[];
  /** What preflight last passed for. A pause clears it. */
  checked?: string;
  /** Since when the next step has waited for other work. */
  heldSince?: number;
  /** The latest orders to end blockers. Each is for the sessions that were in the way at its time. */
  endOrders?: EndOrder[];
  /** What people are to be told of, for as long as each lasts. */
  situations?: Situation[];
  /** Not yet in the ledger. */
  consents: Consent[];
}

export const initialState = (given: GivenSettings, cluster?: string): RunState => ({
  cluster,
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

export const isPastDeadline = (state: RunState): boolean =>
  state.outOfTime || Date.now() >= (state.deadline ?? Infinity);
export const mustPause = (state: RunState): boolean => state.pausedByOperator || isPastDeadline(state);
/** Whether a person has ordered the run off its plan. */
export const isLeavingPlan = (state: RunState): boolean => state.cancelRequested || state.rollbackRequest !== undefined;
export const isInterrupted = (state: RunState): boolean => isLeavingPlan(state) || mustPause(state);

export const secondsLeft = ({ deadline }: RunState): number | undefined => deadline && (deadline - Date.now()) / 1000;

export function isApproved(state: RunState): boolean {
  const { approveSwapRoles, nonInteractiveMode, allowUnloggedLoss } = state.given;
  const lossIsAccepted = !state.request?.unloggedLoss || allowUnloggedLoss || state.approval?.allowUnloggedLoss;
  return Boolean((approveSwapRoles || nonInteractiveMode || state.approval) && lossIsAccepted);
}

export const concerns = (decision: Decision, { stepId }: Failure): boolean => (decision.stepId ?? stepId) === stepId;

/** In epoch milliseconds. */
export const deadlineAfter = (duration: string | number): number =>
  Date.now() + 1000 * durationSeconds(String(duration))!;

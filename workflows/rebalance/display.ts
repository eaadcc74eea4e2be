// What a run shows of itself: the answer to the query `status`, and its page in the web UI.
import { setCurrentDetails } from '@temporalio/workflow';
import type { ApprovalRequest, Failure } from '../../activities/rebalance/messages.js';
import type { RebalanceStatus } from './contracts.js';
import { isApproved, mustPause, type RunState } from './state.js';

export function statusOf(state: RunState): RebalanceStatus {
  const { detail, planId, isRollback, stepsDone, stepsTotal, failures, blocker, rollbackRefusal } = state;
  const blocked = state.situations?.find(({ event }) => event === 'blocked');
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
    blockedSince: blocked && new Date(blocked.since).toISOString(),
    rollbackRequested: state.rollbackRequest !== undefined,
    rollbackRefusal,
  };
}

/** Causes quote logs and table names, which must not be read as Markdown. */
const quoted = (text: string): string => text.replace(/^/gm, '    ');

function approvalParagraphs({ round, activeQueries, swaps, unloggedLoss }: ApprovalRequest): string[] {
  const lines = swaps.slice(0, 20).map(({ content, from, to }) => `content ${content}: primary from ${from} to ${to}`);
  return [
    `Send the signal \`approveSwaps\` to swap round ${round}. It would cancel ${activeQueries} running queries.`,
    quoted(lines.join('\n')),
    ...(unloggedLoss ? [quoted(unloggedLoss)] : []),
  ];
}

const failureParagraph = ({ stepId, cause, choices }: Failure): string =>
  `Send the signal \`decide\` for ${stepId}, with one of: ${choices.join(', ')}.\n\n${quoted(cause)}`;

export function showInWebUi(state: RunState): void {
  const { detail, request, failures, blocker, stepsDone, stepsTotal, planId } = state;
  const paragraphs = [`**${detail}**`];
  if (planId) paragraphs.push(`Plan ${planId}: ${stepsDone} of ${stepsTotal} steps done.`);
  if (blocker) paragraphs.push(`Held up by:\n\n${quoted(blocker)}`);
  if (request && !isApproved(state)) paragraphs.push(...approvalParagraphs(request));
  paragraphs.push(...failures.slice(0, 5).map(failureParagraph));
  setCurrentDetails(paragraphs.join('\n\n'));
}

// What people are told of a rebalance. This watches the run's state from beside it, and changes nothing that the run reads.
import { condition, log, setHandler, workflowInfo } from '@temporalio/workflow';
import type { RebalanceResult } from '../../activities/rebalance/messages.js';
import { counted } from '../../lib/base/phrases.js';
import { formatDuration } from '../../lib/base/time.js';
import { announce, awaitedNotices, readNotifyPolicy, sendsNotices, type Ending, type News } from '../shared/notify.js';
import { causeOf } from '../shared/validation.js';
import { isApproved, type RunState, type Situation } from './state.js';
import { markAnnounced, noteSituations } from './transitions.js';

type Wording = Pick<News, 'headline' | 'details' | 'commands'>;

const FAILURES_TOLD = 3;

function situationsOf(state: RunState): Pick<Situation, 'event' | 'key'>[] {
  const { phase, planId, request, failures, blocker } = state;
  const keys = {
    awaitingApproval: phase === 'awaitingApproval' && !isApproved(state) && `${planId} ${request?.round}`,
    parked: failures.map(({ stepId }) => stepId).join(),
    blocked: blocker && phase !== 'paused' && phase !== 'finished' && 'by anything',
    paused: phase === 'paused' && 'for any reason',
  };
  return Object.entries(keys).flatMap(([event, key]) => (key ? { event: event as Situation['event'], key } : []));
}

function approvalWording({ request }: RunState): Wording {
  const { planId, round, swaps, swapCount, activeQueries, unloggedLoss } = request!;
  const cost = `It swaps ${counted(swapCount, 'segment')}, and would cancel ${counted(activeQueries, 'query', 'queries')}.`;
  return {
    headline: `Swap round ${round} of the rebalance awaits approval. ${cost}`,
    details: [
      ...(unloggedLoss ? [unloggedLoss] : []),
      ...swaps.map(({ content, from, to }) => `content ${content}: primary from ${from} to ${to}`),
    ],
    commands: [`ggflow approve --plan-id ${planId} --round ${round}${unloggedLoss ? ' --allow-unlogged-loss' : ''}`],
  };
}

function parkedWording({ failures }: RunState): Wording {
  const told = failures.slice(0, FAILURES_TOLD);
  return {
    headline: `The rebalance needs a decision on ${counted(failures.length, 'step')}.`,
    details: told.map(({ stepId, cause }) => `${stepId}: ${cause}`),
    commands: told.map(
      ({ stepId, choices: [first, ...others] }) => `ggflow decide ${first} --step ${stepId} # or ${others.join(', ')}`,
    ),
  };
}

function pausedWording(state: RunState): Wording {
  const approval = state.request && !isApproved(state) ? approvalWording(state) : undefined;
  return {
    headline: `${state.detail}: the rebalance has done ${state.stepsDone} of ${counted(state.stepsTotal, 'step')}.`,
    details: [state.blocker, approval?.headline].filter((line) => line !== undefined),
    commands: [...(approval?.commands ?? []), 'ggflow resume'],
  };
}

function wordingOf(state: RunState, { event, since }: Situation): Wording {
  if (event === 'awaitingApproval') return approvalWording(state);
  if (event === 'parked') return parkedWording(state);
  if (event === 'paused') return pausedWording(state);
  return {
    headline: `The rebalance has been held up for ${formatDuration((Date.now() - since) / 1000)}.`,
    details: [state.blocker!],
    commands: [
      'ggflow status',
      ...(/\bpid \d/.test(state.blocker!) ? ['ggflow decide end-blockers # to end those sessions'] : []),
    ],
  };
}

const idOf = ({ event, since }: Situation): string => `${workflowInfo().firstExecutionRunId}/${event}/${since}`;

async function watch(state: RunState): Promise<void> {
  const { events, blockedAfterMs } = await readNotifyPolicy();
  const blockedMs = events.includes('blocked') ? blockedAfterMs : Infinity;
  const dueAt = ({ event, since }: Situation): number => since + (event === 'blocked' ? blockedMs : 0);
  for (;;) {
    const present = situationsOf(state);
    noteSituations(state, present);
    const [next] = state.situations!.filter(({ isAnnounced }) => !isAnnounced).sort((a, b) => dueAt(a) - dueAt(b));
    const waitMs = next ? dueAt(next) - Date.now() : Infinity;
    const hasChanged = (): boolean => JSON.stringify(situationsOf(state)) !== JSON.stringify(present);
    if (next && waitMs <= 0) {
      await announce({ id: idOf(next), event: next.event, planId: state.planId, ...wordingOf(state, next) });
      markAnnounced(state, next);
    } else await (waitMs === Infinity ? condition(hasChanged) : condition(hasChanged, waitMs));
  }
}

export function announceSituations(state: RunState): void {
  setHandler(awaitedNotices, () => state.situations?.map(idOf) ?? []);
  if (sendsNotices()) watch(state).catch((error: unknown) => log.warn(`Notices have stopped: ${causeOf(error)}`));
}

export function describeEnd({ outcome, planId, summary }: RebalanceResult): Ending | undefined {
  if (outcome === 'planned' || outcome === 'cleaned') return undefined;
  return { outcome, planId, details: summary, commands: planId ? [`ggflow report ${planId}`] : [] };
}

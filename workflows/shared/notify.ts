// Tells people of a workflow. Each notice is a workflow of its own, so that it is retried and repeated without holding up
// the one that sent it, and outlasts that one and any worker.
import { TemporalFailure, WorkflowExecutionAlreadyStartedError } from '@temporalio/common';
import {
  CancellationScope,
  ChildWorkflowFailure,
  ParentClosePolicy,
  continueAsNew,
  defineQuery,
  isCancellation,
  log,
  patched,
  proxyLocalActivities,
  sleep,
  startChild,
  workflowInfo,
} from '@temporalio/workflow';
import type { NotifyActivities, NotifyPolicy } from '../../activities/shared/notify.js';
import type { Notice } from '../../lib/notify/notice.js';
import { activitiesOf } from './activities.js';
import { causeOf } from './validation.js';

export type News = Omit<Notice, 'at' | 'workflowType' | 'workflowId' | 'reminder'>;

export type Ending = Pick<Notice, 'planId' | 'details'> & {
  readonly outcome: string;
  readonly commands?: readonly string[];
};

/** The ids of the notices that a person has yet to answer. */
export const awaitedNotices = defineQuery<string[]>('awaitedNotices');

const HOUR_MS = 3_600_000;

export const { readNotifyPolicy } = proxyLocalActivities<NotifyActivities>({ startToCloseTimeout: '10s' });

const { deliverNotice, isStillAwaited } = activitiesOf<NotifyActivities>(
  { retries: Infinity, workerTimeout: 10 },
  undefined,
  {
    scheduleToCloseTimeout: '1 day',
    startToCloseTimeout: '1 minute',
    retry: { initialInterval: '1s', maximumInterval: '2 minutes' },
  },
);

/** Not so in a run that release 0.1.0 began. */
export const sendsNotices = (): boolean => patched('notices');

export async function notify(notice: Notice, policy: Pick<NotifyPolicy, 'channels' | 'repeatMs'>): Promise<void> {
  const deliveries = await Promise.allSettled(policy.channels.map((channel) => deliverNotice(channel, notice)));
  if (policy.repeatMs > 0 && ['awaitingApproval', 'parked'].includes(notice.event)) {
    await sleep(policy.repeatMs);
    const reminder = { ...notice, reminder: (notice.reminder ?? 0) + 1 };
    if (await isStillAwaited(notice)) await continueAsNew<typeof notify>(reminder, await readNotifyPolicy());
  }
  for (const delivery of deliveries) if (delivery.status === 'rejected') throw delivery.reason;
}

/** Returns once the notice is in Temporal's hands. It never fails, and sends nothing twice under one id. */
export async function announce(news: News): Promise<void> {
  const { workflowType, workflowId } = workflowInfo();
  const notice = { ...news, at: new Date().toISOString(), workflowType, workflowId };
  async function handOver(): Promise<void> {
    const policy = await readNotifyPolicy();
    if (!policy.events.includes(news.event)) return;
    await startChild(notify, {
      workflowId: `notify/${news.id}`,
      args: [notice, policy],
      parentClosePolicy: ParentClosePolicy.ABANDON,
      workflowIdReusePolicy: 'REJECT_DUPLICATE',
    });
  }
  await CancellationScope.nonCancellable(handOver).catch((error: unknown) => {
    if (!(error instanceof WorkflowExecutionAlreadyStartedError)) log.warn(`A notice was lost: ${causeOf(error)}`);
  });
}

async function announceFailure(id: string, subject: string, error: unknown): Promise<void> {
  // Anything else does not end the workflow, and a child tells of its own failure.
  if (!(error instanceof TemporalFailure) || error instanceof ChildWorkflowFailure) return;
  const news = isCancellation(error)
    ? ({ event: 'finished', outcome: 'cancelled', headline: `${subject} was cancelled.` } as const)
    : ({ event: 'failed', headline: `${subject} has failed.` } as const);
  await announce({ ...news, id, details: [workflowInfo().workflowId, causeOf(error)], commands: ['ggflow status'] });
}

/** Runs a workflow's `work`, and tells of its failure, or of a result that `describe` finds worth telling. */
export async function announcingEnd<Result>(
  subject: string,
  work: () => Promise<Result>,
  describe?: (result: Result) => Ending | undefined,
): Promise<Result> {
  if (!sendsNotices()) return work();
  const id = `${workflowInfo().firstExecutionRunId}/end`;
  const result = await work().catch(async (error: unknown) => {
    await announceFailure(id, subject, error);
    throw error;
  });
  const ending = describe?.(result);
  if (ending)
    await announce({
      id,
      event: 'finished',
      headline: `${subject} has finished: ${ending.outcome}.`,
      commands: [],
      ...ending,
    });
  return result;
}

/** For workflows that run all the time. It tells only of one that fails or hangs, and once an hour for each `topic`. */
export async function announcingTrouble<Result>(
  subject: string,
  topic: string,
  work: () => Promise<Result>,
): Promise<Result> {
  if (!sendsNotices()) return work();
  const idOf = (event: string): string => `${topic}/${event}/${Math.floor(Date.now() / HOUR_MS)}`;
  async function announceDelay(): Promise<void> {
    const { events, blockedAfterMs } = await readNotifyPolicy();
    if (!events.includes('blocked')) return;
    await sleep(blockedAfterMs);
    const news = {
      event: 'blocked',
      headline: `${subject} is held up.`,
      details: [topic],
      commands: ['ggflow status'],
    } as const;
    await announce({ ...news, id: idOf('blocked') });
  }
  announceDelay().catch(() => undefined);
  return work().catch(async (error: unknown) => {
    await announceFailure(idOf('end'), subject, error);
    throw error;
  });
}

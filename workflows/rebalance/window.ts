import { WorkflowExecutionAlreadyStartedError, defineSearchAttributeKey } from '@temporalio/common';
import {
  ActivityCancellationType,
  ParentClosePolicy,
  getExternalWorkflowHandle,
  sleep,
  startChild,
  workflowInfo,
} from '@temporalio/workflow';
import type { RebalanceActivities } from '../../activities/rebalance/index.js';
import { durationSeconds } from '../../lib/base/time.js';
import { settingsSchema, withDefaults } from '../../lib/topology/run/settings.js';
import { activitiesOf } from '../shared/activities.js';
import { announcingEnd } from '../shared/notify.js';
import { parseInput } from '../shared/validation.js';
import { LATEST_OPENING_MS, REBALANCE_ID, resume, windowInput, type RebalanceInput } from './contracts.js';
import type { rebalance } from './rebalance.js';

const SCHEDULED_START = defineSearchAttributeKey('TemporalScheduledStartTime', 'DATETIME');
const SCHEDULED_BY = defineSearchAttributeKey('TemporalScheduledById', 'KEYWORD');

const { claimWindow, retireSchedule } = activitiesOf<RebalanceActivities>(
  { retries: 5, workerTimeout: 20 },
  undefined,
  { startToCloseTimeout: '1 minute', cancellationType: ActivityCancellationType.TRY_CANCEL },
);

/** `occupied`: another rebalance is unfinished. `spent`: this schedule's rebalance has ended. */
type WindowOutcome = 'worked' | 'missed' | 'spent' | 'occupied';

async function work(request: RebalanceInput, schedule: string, closes: number): Promise<WindowOutcome> {
  const end = new Date(closes).toISOString();
  // While this run lasts, the schedule skips any window that would overlap it.
  const closing = sleep(closes - Date.now()).then(() => 'worked' as const);
  try {
    const child = await startChild<typeof rebalance>('rebalance', {
      workflowId: REBALANCE_ID,
      args: [{ ...request, end, schedule }],
      parentClosePolicy: ParentClosePolicy.ABANDON,
    });
    return await Promise.race([closing, child.result().then(() => 'spent' as const)]);
  } catch (error) {
    if (!(error instanceof WorkflowExecutionAlreadyStartedError)) throw error;
    await getExternalWorkflowHandle(REBALANCE_ID).signal(resume, {
      ...settingsSchema.parse(request),
      end,
      window: true,
    });
    return closing;
  }
}

/** Starts or resumes one rebalance, with the window's end as its deadline. */
export const rebalanceWindow = (raw?: unknown): Promise<WindowOutcome> =>
  announcingEnd("A schedule's window", () => openWindow(raw));

async function openWindow(raw?: unknown): Promise<WindowOutcome> {
  const { schedule, duration, rebalance: request } = parseInput(windowInput, raw);
  const { typedSearchAttributes, startTime, firstExecutionRunId } = workflowInfo();
  const opens = (typedSearchAttributes.get(SCHEDULED_START) ?? startTime).getTime();
  const closes = opens + 1000 * durationSeconds(String(duration))!;
  const isLate = (): boolean => Date.now() >= Math.min(closes, opens + LATEST_OPENING_MS);
  if (isLate()) return 'missed';

  const settings = withDefaults(settingsSchema.parse(request));
  const claim = await claimWindow(
    { runId: firstExecutionRunId, cluster: request.cluster, settings },
    request,
    schedule,
  );
  if (claim === 'open' && isLate()) return 'missed';
  const outcome = claim === 'open' ? await work(request, schedule, closes) : claim;
  const scheduleId = typedSearchAttributes.get(SCHEDULED_BY);
  if (outcome === 'spent' && scheduleId) await retireSchedule(scheduleId);
  return outcome;
}

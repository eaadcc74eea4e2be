import { randomUUID } from 'node:crypto';
import {
  ScheduleAlreadyRunning,
  ScheduleNotFoundError,
  ScheduleOverlapPolicy,
  isGrpcServiceError,
  type Client,
} from '@temporalio/client';
import { Refusal } from '../../lib/base/errors.js';
import { asksFor } from '../../lib/greengage/planning/input-files.js';
import { isResumable, latestPlan } from '../../lib/ledger/runs.js';
import { clusterHome, lastKnownHome } from '../../workers/home.js';
import { connectClient, ensureService } from '../../workers/temporal.js';
import { LATEST_OPENING_MS, type WindowInput } from '../../workflows/rebalance/contracts.js';
import { TASK_QUEUE } from '../../workflows/shared/queues.js';
import { printJson } from '../shared/exit.js';
import { readLedger } from './link.js';
import { requestOf } from './request.js';
import { planOf } from './show-plan.js';

const INVALID_ARGUMENT = 3;
/** Temporal adds to the name to make workflow ids, for which its SQL stores have 255 characters. */
const LONGEST_NAME = 200;

interface CreateFlags {
  readonly name: string;
  readonly cron: string;
  readonly timezone?: string;
}

export async function createSchedule(options: CreateFlags): Promise<void> {
  const { name, cron, timezone = Intl.DateTimeFormat().resolvedOptions().timeZone, ...flags } = options;
  if (!name || Buffer.byteLength(name) > LONGEST_NAME)
    throw new Refusal(`--name must be 1 to ${LONGEST_NAME} bytes long.`);
  const { duration, ...request } = await requestOf(flags);
  const home = await clusterHome();
  const earlier = await readLedger(latestPlan);
  if (!(earlier && isResumable(earlier) && (await asksFor(earlier.plan, request)))) {
    if (earlier?.state === 'open')
      throw new Refusal(`Plan ${earlier.id} is unfinished. Schedule it by naming no target, or end it first.`);
    // An impossible target should be refused now, and not in the night.
    for (const warning of (await planOf({ ...request, duration })).warnings) console.error(`Warning: ${warning}`);
  }

  const client = await connectClient(await ensureService(home, true));
  const input: WindowInput = {
    schedule: randomUUID(),
    duration: duration!,
    rebalance: { ...request, cluster: home.identity },
  };
  const handle = await client.schedule
    .create({
      scheduleId: name,
      spec: { cronExpressions: [cron], timezone },
      action: {
        type: 'startWorkflow',
        workflowType: 'rebalanceWindow',
        workflowId: name,
        taskQueue: TASK_QUEUE,
        args: [input],
      },
      // By default, a window that was missed would be made up for at any time within a year.
      policies: { catchupWindow: LATEST_OPENING_MS, overlap: ScheduleOverlapPolicy.SKIP },
      memo: { cron, timezone, duration },
    })
    .catch((error: Error) => {
      if (error instanceof ScheduleAlreadyRunning)
        throw new Refusal(`The schedule ${name} exists. Delete it, or give another --name.`);
      const cause = [error, error.cause].find(isGrpcServiceError);
      if (error instanceof TypeError || Number(cause?.code) === INVALID_ARGUMENT)
        throw new Refusal(`${cause?.details ?? error.message}. Check --cron and --timezone.`);
      throw error;
    });
  const [next] = (await handle.describe()).info.nextActionTimes;
  console.log(
    `Created ${name}. ${next ? `Its first window opens at ${next.toISOString()}.` : 'No time ever matches it: check --cron.'}`,
  );
}

const connect = async (): Promise<Client> => connectClient(await ensureService(await lastKnownHome(), false));

export async function listSchedules({ json }: { json?: boolean }): Promise<void> {
  const schedules = [];
  for await (const { scheduleId: name, action, memo, state, info } of (await connect()).schedule.list()) {
    // A new schedule is listed without its action at first.
    if (action ? action.workflowType !== 'rebalanceWindow' : !memo?.cron) continue;
    const { cron, timezone, duration } = (memo ?? {}) as Record<string, string>;
    schedules.push({
      name,
      cron,
      timezone,
      duration,
      paused: state.paused,
      note: state.note,
      next: info.nextActionTimes[0]?.toISOString(),
    });
  }
  if (json) return printJson(schedules);
  if (schedules.length === 0) console.log('There are no schedules.');
  for (const { name, cron, timezone, duration, paused, note, next } of schedules) {
    console.log(
      `${name}: "${cron}" ${timezone}, for ${duration}. ${paused ? `Paused. ${note ?? ''}` : `Next window: ${next ?? 'none'}`}`,
    );
  }
}

export async function deleteSchedule(name: string): Promise<void> {
  const client = await connect();
  try {
    await client.schedule.getHandle(name).delete();
  } catch (error) {
    if (!(error instanceof ScheduleNotFoundError)) throw error;
    throw new Refusal(`There is no schedule ${name}. See "ggflow schedule list".`);
  }
  console.log(`Deleted ${name}. A window that is open runs to its end.`);
}

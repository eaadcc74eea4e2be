import {
  ScheduleAlreadyRunning,
  ScheduleNotFoundError,
  ScheduleOverlapPolicy,
  isGrpcServiceError,
  type Client,
} from '@temporalio/client';
import type { Command } from 'commander';
import { Refusal } from '../../lib/base/errors.js';
import { clusterHome, lastKnownHome } from '../../workers/home.js';
import { connectClient, ensureService } from '../../workers/temporal.js';
import { LATEST_OPENING_MS } from '../../workflows/rebalance/contracts.js';
import { TASK_QUEUE } from '../../workflows/shared/queues.js';
import { flagOf } from '../../workflows/shared/validation.js';
import { scheduledJob } from '../iceberg/scheduled-job.js';
import { scheduledWindows } from '../rebalance/windows.js';
import { printJson } from '../shared/exit.js';

const INVALID_ARGUMENT = 3;
/** Temporal adds to the name to make workflow ids, for which its SQL stores have 255 characters. */
const LONGEST_NAME = 200;

interface CreateFlags {
  readonly name?: string;
  readonly cron: string;
  readonly timezone?: string;
}

function checkName(name: string): void {
  if (!name || Buffer.byteLength(name) > LONGEST_NAME)
    throw new Refusal(`--name must be 1 to ${LONGEST_NAME} bytes long.`);
}

export async function createSchedule(job: string[], options: CreateFlags, command: Command): Promise<void> {
  const { name: given, cron, timezone = Intl.DateTimeFormat().resolvedOptions().timeZone, ...flags } = options;
  if (given !== undefined) checkName(given);
  const stray = job.length > 0 && Object.keys(flags).find((key) => command.getOptionValueSource(key) === 'cli');
  if (stray) throw new Refusal(`${flagOf(stray)} is for a rebalance's windows. A job's own flags go after it.`);
  const work = await (job.length > 0 ? scheduledJob(job) : scheduledWindows(flags));
  const name = given ?? work.defaultName;
  checkName(name);

  const home = await clusterHome();
  const client = await connectClient(await ensureService(home, true));
  const handle = await client.schedule
    .create({
      scheduleId: name,
      spec: { cronExpressions: [cron], timezone },
      action: {
        type: 'startWorkflow',
        workflowType: work.workflowType,
        workflowId: name,
        taskQueue: TASK_QUEUE,
        args: [work.inputFor(home.identity)],
      },
      // By default, a time that was missed would be made up for at any time within a year.
      policies: { catchupWindow: LATEST_OPENING_MS, overlap: ScheduleOverlapPolicy.SKIP },
      memo: { cron, timezone, ...work.memo },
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
    `Created ${name}. ${next ? `${job.length > 0 ? 'It first runs' : 'Its first window opens'} at ${next.toISOString()}.` : 'No time ever matches it: check --cron.'}`,
  );
}

const connect = async (): Promise<Client> => connectClient(await ensureService(await lastKnownHome(), false));

export async function listSchedules({ json }: { json?: boolean }): Promise<void> {
  const schedules = [];
  for await (const { scheduleId: name, action, memo, state, info } of (await connect()).schedule.list()) {
    // A new schedule is listed without its action at first.
    if (!memo?.cron && action?.workflowType !== 'rebalanceWindow') continue;
    const { cron, timezone, duration, job } = (memo ?? {}) as Record<string, string>;
    schedules.push({
      name,
      cron,
      timezone,
      duration,
      job,
      paused: state.paused,
      note: state.note,
      next: info.nextActionTimes[0]?.toISOString(),
    });
  }
  if (json) return printJson(schedules);
  if (schedules.length === 0) console.log('There are no schedules.');
  for (const { name, cron, timezone, duration, job, paused, note, next } of schedules) {
    const state = paused ? `Paused. ${note ?? ''}` : `Next ${job ? 'run' : 'window'}: ${next ?? 'none'}`;
    console.log(`${name}: "${cron}" ${timezone}, ${job ?? `for ${duration}`}. ${state}`);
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
  console.log(`Deleted ${name}. A job or a window that has begun runs to its end.`);
}

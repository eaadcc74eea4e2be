import { randomUUID } from 'node:crypto';
import {
  ScheduleAlreadyRunning,
  ScheduleNotFoundError,
  ScheduleOverlapPolicy,
  isGrpcServiceError,
  type Client,
} from '@temporalio/client';
import type { Command } from 'commander';
import { Refusal } from '../../lib/base/errors.js';
import { asksFor } from '../../lib/greengage/planning/input-files.js';
import { isResumable, latestPlan } from '../../lib/ledger/runs.js';
import { clusterHome, lastKnownHome } from '../../workers/home.js';
import { connectClient, ensureService } from '../../workers/temporal.js';
import { LATEST_OPENING_MS, TASK_QUEUE, type WindowInput } from '../../workflows/rebalance/contracts.js';
import { example, printJson } from '../shared/exit.js';
import { addRequestFlags, requestOf } from './flags.js';
import { readLedger } from '../shared/run-link.js';
import { planOf } from './show-plan.js';

const DEFAULT_NAME = 'rebalance-windows';
const INVALID_ARGUMENT = 3;
/** Temporal adds to the name to make workflow ids, for which its SQL stores have 255 characters. */
const LONGEST_NAME = 200;

interface CreateFlags {
  readonly name: string;
  readonly cron: string;
  readonly timezone: string;
}

async function create({ name, cron, timezone, ...flags }: CreateFlags): Promise<void> {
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

async function list({ json }: { json?: boolean }): Promise<void> {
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

async function remove(name: string): Promise<void> {
  await (
    await connect()
  ).schedule
    .getHandle(name)
    .delete()
    .catch((error: unknown) => {
      throw error instanceof ScheduleNotFoundError
        ? new Refusal(`There is no schedule ${name}. See "ggflow schedule list".`)
        : error;
    });
  console.log(`Deleted ${name}. A window that is open runs to its end.`);
}

export function addScheduleCommands(program: Command): void {
  const schedule = program
    .command('schedule')
    .description('Work through one rebalance in recurring windows.')
    .addHelpText('after', example('ggflow schedule list', 'ggflow schedule create --help'));
  addRequestFlags(
    schedule
      .command('create')
      .description('Create a Temporal Schedule for a new target, or for the unfinished run.')
      .requiredOption('--cron <expression>', 'when windows open')
      .requiredOption('-T, --duration <h[:m[:s]]>', 'how long each stays open')
      .option('--timezone <name>', 'of the cron expression', Intl.DateTimeFormat().resolvedOptions().timeZone)
      .option('--name <name>', 'of the schedule', DEFAULT_NAME),
  )
    .addHelpText(
      'after',
      example("ggflow schedule create --cron '0 1 * * *' --timezone Europe/Berlin --duration 4 -m spread"),
    )
    .action(create);
  schedule
    .command('list')
    .description('List the schedules.')
    .option('--json', 'print them as JSON')
    .addHelpText('after', example('ggflow schedule list'))
    .action(list);
  schedule
    .command('delete')
    .description('Delete a schedule.')
    .argument('[name]', '', DEFAULT_NAME)
    .addHelpText('after', example('ggflow schedule delete'))
    .action(remove);
}

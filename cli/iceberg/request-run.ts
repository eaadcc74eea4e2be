// Starts the workflow of a request, or joins it, and waits for its result.
import { createHash, randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { WorkflowExecutionAlreadyStartedError, WorkflowFailedError, type Client } from '@temporalio/client';
import { CancelledFailure, TerminatedFailure } from '@temporalio/common';
import type { Command } from 'commander';
import { Refusal } from '../../lib/errors.js';
import { clusterHome, type ClusterHome } from '../../workers/home.js';
import {
  configuredService,
  connectClient,
  ensureService,
  localProcesses,
  wasStopped,
  workerLog,
} from '../../workers/temporal.js';
import { TASK_QUEUE } from '../../workflows/contracts.js';
import { EXPORT_DEFAULTS } from '../../workflows/export-contracts.js';
import { EXIT } from '../exit.js';
import { parseNumber } from '../rebalance-flags.js';
import { isRunning, within, type RunLink } from '../run-link.js';

export interface RequestRun<Status> {
  readonly workflowType: string;
  /** What the request id belongs to, as part of the workflow's id. */
  readonly target: string;
  readonly input: { readonly requestId?: string };
  /** Equal for two requests that would do the same. */
  readonly fingerprint: string;
  readonly detach?: boolean;
  /** Lines for standard error. Each is shown once. */
  progress(status: Status): readonly string[];
}

export const withRequestFlags = (command: Command): Command =>
  command
    .option('--request-id <id>', 'a request with this id is done once, however often it is run')
    .option('--retries <count>', `retries of each step (default: ${EXPORT_DEFAULTS.retries})`, parseNumber)
    .option(
      '--worker-timeout <seconds>',
      `silence after which a worker counts as lost (default: ${EXPORT_DEFAULTS.workerTimeout})`,
      parseNumber,
    )
    .option('--skip-disk-check', 'stage the rows without checking that the segments have room')
    .option('--detach', "print the workflow's id and return")
    .option('--json', 'print the result as JSON');

const TAKEN_UP = 'was cut off, and is taken up';
const REVIVALS_ALLOWED = 10;
const UNSERVED_MS = 20_000;

/** Temporal refuses an id of over 1,000 bytes, and its PostgreSQL and MySQL stores one of over 255 characters. */
const LONGEST_ID = 255;

export function workflowIdOf(workflowType: string, target: string, requestId: string): string {
  const id = `${workflowType}/${target}/${requestId}`;
  if (Buffer.byteLength(id) <= LONGEST_ID) return id;
  return `${workflowType}/${createHash('sha256').update(id).digest('hex')}`;
}

const isLocalServiceDown = (home: ClusterHome): boolean =>
  !configuredService() && !(localProcesses(home).server && localProcesses(home).worker);

/** After a crash, the same command must take up the run that was cut off, and not add the rows a second time. */
async function interruptedRequest<Status>(
  client: Client,
  run: RequestRun<Status>,
  since: Date,
): Promise<string | undefined> {
  const moment = `"${since.toISOString()}"`;
  const query = `WorkflowType = "${run.workflowType}" AND StartTime < ${moment} AND (ExecutionStatus = "Running" OR CloseTime > ${moment})`;
  for await (const { memo } of client.workflow.list({ query }))
    if (memo?.fingerprint === run.fingerprint && memo.isIdGenerated) return memo.requestId as string;
  return undefined;
}

async function startOrJoin<Status>(home: ClusterHome, run: RequestRun<Status>): Promise<RunLink> {
  const { workflowType, target, input, fingerprint } = run;
  const wasDown = isLocalServiceDown(home);
  const service = await ensureService(home, true);
  const client = await connectClient(service);
  const mayResume = wasDown && input.requestId === undefined;
  const resumed = mayResume ? await interruptedRequest(client, run, new Date(performance.timeOrigin)) : undefined;
  const requestId = input.requestId ?? resumed ?? randomUUID();
  const workflowId = workflowIdOf(workflowType, target, requestId);
  const handle = client.workflow.getHandle(workflowId);
  try {
    await client.workflow.start(workflowType, {
      workflowId,
      taskQueue: TASK_QUEUE,
      args: [{ ...input, requestId, cluster: home.identity }],
      memo: { fingerprint, requestId, isIdGenerated: input.requestId === undefined },
    });
    console.error(`Request ${requestId} ${resumed ? TAKEN_UP : 'has started'}.`);
  } catch (error) {
    if (!(error instanceof WorkflowExecutionAlreadyStartedError)) throw error;
    const { memo } = await handle.describe();
    if (memo?.fingerprint !== fingerprint)
      throw new Refusal(
        `Request id "${requestId}" is in use with different input. Give this request an id of its own.`,
      );
    console.error(`Request ${requestId} ${resumed ? TAKEN_UP : 'is running already. Following it'}.`);
  }
  return { home, service, client, handle };
}

/** Why steps are being retried, or are not being run. */
async function setbacks(link: RunLink): Promise<string[]> {
  const { raw } = await within(link, 8000, () => link.handle.describe());
  return (raw.pendingActivities ?? []).flatMap(({ lastFailure, lastStartedTime, scheduledTime, activityOptions }) => {
    if (lastFailure)
      return `Trying again after: ${lastFailure.timeoutFailureInfo ? 'a worker stopped answering.' : lastFailure.message}`;
    const waited = Date.now() - 1000 * Number(scheduledTime?.seconds ?? Infinity);
    const queue = activityOptions?.taskQueue?.name ?? 'its';
    return !lastStartedTime && waited > UNSERVED_MS ? `Waiting for a free worker on the ${queue} queue.` : [];
  });
}

async function follow<Status>(first: RunLink, run: RequestRun<Status>): Promise<RunLink> {
  const shown = new Set<string>();
  const say = (line: string): void => void (shown.has(line) || (shown.add(line), console.error(line)));
  let link = first;
  process.once('SIGINT', () => {
    say('Cancelling. A commit that has begun is finished. Press Ctrl-C again to stop waiting.');
    link.handle.cancel().catch(() => undefined);
  });
  for (let revivals = 0; ;) {
    const ended = link.handle.result().catch(() => sleep(200));
    do {
      if (!(await isRunning(link).catch(() => true))) return link;
      if (isLocalServiceDown(link.home)) break;
      const status = await within(link, 4000, () => link.handle.query<Status>('status')).catch(() => undefined);
      if (status) run.progress(status).forEach(say);
      else if (!link.service.webUi) say('No worker answers. One must run on the coordinator: "ggflow worker".');
      (await setbacks(link).catch(() => [])).forEach(say);
      await Promise.race([ended, sleep(1000)]);
    } while (!wasStopped(link.home));
    if (wasStopped(link.home)) {
      console.error('The worker was stopped. The same command starts it again and resumes the request.');
      process.exit(EXIT.waiting);
    }
    if (++revivals > REVIVALS_ALLOWED) throw new Error(`The worker keeps stopping. See ${workerLog(link.home)}.`);
    console.error('The local worker or Temporal server has ended. Starting another.');
    const service = await ensureService(link.home, true);
    const client = await connectClient(service);
    link = { ...link, service, client, handle: client.workflow.getHandle(link.handle.workflowId) };
  }
}

/** With `detach`, prints the workflow's id and returns nothing. */
export async function runRequest<Status, Result>(run: RequestRun<Status>): Promise<Result | undefined> {
  const link = await startOrJoin(await clusterHome(), run);
  if (run.detach) return void console.log(link.handle.workflowId);
  try {
    return (await (await follow(link, run)).handle.result()) as Result;
  } catch (error) {
    const cause = error instanceof WorkflowFailedError ? error.cause : undefined;
    if (cause instanceof CancelledFailure || cause?.cause instanceof CancelledFailure)
      throw new Error('The request was cancelled. The table is as it was.');
    if (cause instanceof TerminatedFailure)
      throw new Error('The workflow was terminated. Run it again with the same --request-id, which also cleans up.');
    throw error;
  }
}

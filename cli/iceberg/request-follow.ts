// Shows a request's progress until its workflow ends, and starts the local service again if that ends first.
import { setTimeout as sleep } from 'node:timers/promises';
import { defaultPayloadConverter, fromPayloadsAtIndex } from '@temporalio/common';
import type { Heartbeat } from '../../activities/shared/supervision.js';
import { connectClient, ensureService, isLocalServiceDown, wasStopped } from '../../workers/temporal.js';
import { EXIT } from '../shared/exit.js';
import {
  NO_WORKER_ANSWERS,
  REVIVALS_ALLOWED,
  isRunning,
  keepsStopping,
  within,
  type RunLink,
} from '../shared/run-link.js';

const UNSERVED_MS = 20_000;

/** Undefined if no worker answers. */
export const askStatus = <Status>(link: RunLink): Promise<Status | undefined> =>
  within(link, 4000, () => link.handle.query<Status>('status')).catch(() => undefined);

/** Why steps are being retried, are waiting, or are not being run. */
async function setbacks(link: RunLink): Promise<string[]> {
  const { raw } = await within(link, 8000, () => link.handle.describe());
  return (raw.pendingActivities ?? []).flatMap((activity) => {
    const { lastFailure, lastStartedTime, scheduledTime, activityOptions, heartbeatDetails } = activity;
    const heartbeat = fromPayloadsAtIndex<Heartbeat | undefined>(
      defaultPayloadConverter,
      0,
      heartbeatDetails?.payloads,
    );
    const waits = heartbeat?.waitingFor ? [`Waiting for ${heartbeat.waitingFor}.`] : [];
    if (lastFailure) {
      const cause = lastFailure.timeoutFailureInfo ? 'a worker stopped answering.' : lastFailure.message;
      return [`Trying again after: ${cause}`, ...waits];
    }
    const waited = Date.now() - 1000 * Number(scheduledTime?.seconds ?? Infinity);
    const queue = activityOptions?.taskQueue?.name ?? 'its';
    return !lastStartedTime && waited > UNSERVED_MS ? `Waiting for a free worker on the ${queue} queue.` : waits;
  });
}

/** `progress` gives lines for standard error, and each is shown once. `onLeaving` is for a second Ctrl-C. */
export async function followRequest<Status>(
  first: RunLink,
  progress: (status: Status) => readonly string[],
  onLeaving: (signal: NodeJS.Signals) => void,
): Promise<RunLink> {
  const shown = new Set<string>();
  const say = (line: string): void => {
    if (!shown.has(line)) console.error(line);
    shown.add(line);
  };
  let link = first;
  process.once('SIGINT', () => {
    say('Cancelling. A commit that has begun is finished. Press Ctrl-C again to stop waiting.');
    process.once('SIGINT', onLeaving);
    link.handle.cancel().catch(() => undefined);
  });
  for (let revivals = 1; ; revivals++) {
    const ended = link.handle.result().catch(() => sleep(200));
    do {
      if (!(await isRunning(link).catch(() => true))) return link;
      if (isLocalServiceDown(link.home)) break;
      const status = await askStatus<Status>(link);
      if (status) progress(status).forEach(say);
      else if (!link.service.webUi) say(NO_WORKER_ANSWERS);
      (await setbacks(link).catch(() => [])).forEach(say);
      await Promise.race([ended, sleep(1000)]);
    } while (!wasStopped(link.home));
    if (wasStopped(link.home)) {
      console.error('The worker was stopped. The same command starts it again and resumes the request.');
      process.exit(EXIT.waiting);
    }
    if (revivals > REVIVALS_ALLOWED) throw keepsStopping(link.home);
    console.error('The local worker or Temporal server has ended. Starting another.');
    const service = await ensureService(link.home, true);
    const client = await connectClient(service);
    link = { ...link, service, client, handle: client.workflow.getHandle(link.handle.workflowId) };
  }
}

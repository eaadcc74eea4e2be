import { WorkflowNotFoundError, type Client, type WorkflowHandle } from '@temporalio/client';
import type { ClusterHome } from '../../workers/home.js';
import { workerLog, type TemporalService } from '../../workers/temporal.js';

/** A terminal's connection to one workflow. */
export interface RunLink {
  readonly home: ClusterHome;
  readonly service: TemporalService;
  readonly client: Client;
  readonly handle: WorkflowHandle;
}

/** Without a deadline, a call waits for as long as no worker or server is there. */
export const within = <Result>({ client }: RunLink, ms: number, call: () => Promise<Result>): Promise<Result> =>
  client.withDeadline(Date.now() + ms, call);

export async function isRunning(link: RunLink): Promise<boolean> {
  try {
    const { name } = (await within(link, 10_000, () => link.handle.describe())).status;
    return name === 'RUNNING' || name === 'CONTINUED_AS_NEW';
  } catch (error) {
    if (error instanceof WorkflowNotFoundError) return false;
    throw error;
  }
}

export const NO_WORKER_ANSWERS = 'No worker answers. One must run on the coordinator: "ggflow worker".';

/** How often a command starts the local service again before it gives up. */
export const REVIVALS_ALLOWED = 10;

export const keepsStopping = (home: ClusterHome): Error =>
  new Error(`The worker keeps stopping. See ${workerLog(home)}.`);

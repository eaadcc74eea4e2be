import { WorkflowNotFoundError, type Client, type WorkflowHandle } from '@temporalio/client';
import { connectReader } from '../../lib/greengage/cluster/cluster.js';
import { withSession, type Session } from '../../lib/postgres/session.js';
import type { ClusterHome } from '../../workers/home.js';
import { connectClient, type TemporalService } from '../../workers/temporal.js';
import { REBALANCE_ID, status, type RebalanceStatus } from '../../workflows/rebalance/contracts.js';

/** A terminal's connection to a cluster's rebalance. */
export interface RunLink {
  readonly home: ClusterHome;
  readonly service: TemporalService;
  readonly client: Client;
  readonly handle: WorkflowHandle;
}

export async function linkTo(home: ClusterHome, service: TemporalService): Promise<RunLink> {
  const client = await connectClient(service);
  return { home, service, client, handle: client.workflow.getHandle(REBALANCE_ID) };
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

/** Undefined if no worker answers. */
export const queryStatus = (link: RunLink): Promise<RebalanceStatus | undefined> =>
  within(link, 8000, () => link.handle.query(status)).catch(() => undefined);

export const readLedger = <Result>(read: (session: Session) => Promise<Result>): Promise<Result> =>
  withSession(connectReader(), read);

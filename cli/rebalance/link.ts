import { connectReader } from '../../lib/greengage/cluster/cluster.js';
import { withSession, type Session } from '../../lib/postgres/session.js';
import type { ClusterHome } from '../../workers/home.js';
import { connectClient, type TemporalService } from '../../workers/temporal.js';
import { REBALANCE_ID, status, type RebalanceStatus } from '../../workflows/rebalance/contracts.js';
import { within, type RunLink } from '../shared/run-link.js';

export async function linkTo(home: ClusterHome, service: TemporalService): Promise<RunLink> {
  const client = await connectClient(service);
  return { home, service, client, handle: client.workflow.getHandle(REBALANCE_ID) };
}

/** Undefined if no worker answers. */
export const queryStatus = (link: RunLink): Promise<RebalanceStatus | undefined> =>
  within(link, 8000, () => link.handle.query(status)).catch(() => undefined);

export const readLedger = <Result>(read: (session: Session) => Promise<Result>): Promise<Result> =>
  withSession(connectReader(), read);

// Requests that were running when the local service went down, and that no command had on record.
import type { Client } from '@temporalio/client';
import { openCluster } from '../lib/greengage/cluster/cluster.js';
import { ensureUnreported, firstReleaseKey, recordUnreported, type Unreported } from '../lib/ledger/unreported.js';
import { withSession, type Session } from '../lib/postgres/session.js';
import { IS_ICEBERG_JOB } from '../workflows/transfer/defaults.js';
import { sqlOnlyPlatform } from './home.js';

/** What a command notes on the workflow that it starts. */
export interface RequestMemo {
  readonly fingerprint: string;
  readonly requestId: string;
  readonly isIdGenerated: boolean;
  /** Release 0.1.0 wrote neither of these. */
  readonly command?: string;
  readonly isDetached?: boolean;
}

const RUNNING = `${IS_ICEBERG_JOB} AND ExecutionStatus = "Running"`;

// So that the server notices within a minute when a command's machine is gone.
const KEEPALIVES = `SELECT set_config('tcp_keepalives_idle', '20', false), set_config('tcp_keepalives_interval', '10', false),
                           set_config('tcp_keepalives_count', '3', false)`;

/** A session on the database that holds the unreported requests. */
export async function connectUnreported(): Promise<Session> {
  const { session } = await openCluster(sqlOnlyPlatform(), { log: () => undefined, workDir: '', tag: 'command' }, true);
  try {
    await session.execute(KEEPALIVES);
    await ensureUnreported(session);
    return session;
  } catch (error) {
    await session.close();
    throw error;
  }
}

/** Whoever detached from a request and then finds the service down will type the command again. */
export async function recordCutOffRequests(client: Client): Promise<void> {
  const cutOff: Unreported[] = [];
  for await (const { type, memo } of client.workflow.list({ query: RUNNING })) {
    const { fingerprint, requestId, isIdGenerated, command, isDetached } = (memo ?? {}) as unknown as RequestMemo;
    if (isIdGenerated && (isDetached || !command))
      cutOff.push({ command: command ?? firstReleaseKey(type, fingerprint), id: requestId });
  }
  if (cutOff.length === 0) return;
  await withSession(connectUnreported(), async (session) => {
    for (const request of cutOff) await recordUnreported(session, request);
  });
}

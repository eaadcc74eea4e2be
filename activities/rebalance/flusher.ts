// Sessions need flushing for as long as a transaction from before a change of size is open: also between activities, and in a
// pause. So that goes on beside the activities, once for each plan in each worker.
import { messageOf } from '../../lib/base/errors.js';
import { openCluster } from '../../lib/greengage/cluster/cluster.js';
import { flushAfterOlderTransactions } from '../../lib/greengage/resize/older-transactions.js';
import type { RunAttempt } from './attempt.js';

const startedFor = new Set<string>();

/** `since` is the server's time just after the change of size. */
export function startFlusher({ id, cluster: { platform, log, workDir, tables } }: RunAttempt, since: string): void {
  if (!tables.hasOnlineMethod || startedFor.has(id)) return;
  startedFor.add(id);
  async function flush(): Promise<void> {
    // Its sessions are guards, which no later attempt ends and no move waits for.
    const cluster = await openCluster(platform, { log, workDir, tag: 'guard' }, true);
    await flushAfterOlderTransactions(cluster, since).finally(() => cluster.close());
  }
  flush().catch((error: unknown) => {
    startedFor.delete(id);
    log('DEBUG', `Open sessions are not being flushed: ${messageOf(error)}`);
  });
}

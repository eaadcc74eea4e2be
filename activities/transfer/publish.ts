import { Refusal, codeOf } from '../../lib/base/errors.js';
import { whileWaiting } from '../../lib/base/progress.js';
import { semaphore } from '../../lib/base/semaphore.js';
import type { Cluster } from '../../lib/greengage/cluster/cluster.js';
import type { PublicationSessions } from '../../lib/transfer/publication/landing.js';
import { publishInsert, settleInsert } from '../../lib/transfer/publication/publish.js';
import { sweepOutbox } from '../../lib/transfer/publication/sweep.js';
import { onCluster, type WorkerCluster } from '../shared/on-cluster.js';
import { ALONE, outlastingCatalogLock, type TransferCaller } from './policy.js';

const NO_SUCH_DATABASE = '3D000';
/** Each takes two of the coordinator's connections, and many inserts may commit at once. */
const AT_ONCE = 4;
/** The next sweep takes the rest. */
const MOST_PER_SWEEP = 500;

export function publishActivities(worker: WorkerCluster) {
  const slots = semaphore(AT_ONCE);
  async function inTurn<Result>(work: () => Promise<Result>): Promise<Result> {
    const release = await whileWaiting('other inserts to be published', slots.acquire());
    return work().finally(release);
  }
  function inDatabase<Result>(
    caller: TransferCaller,
    database: string,
    work: (sessions: PublicationSessions) => Promise<Result>,
  ) {
    async function connected(cluster: Cluster): Promise<Result> {
      const session = await cluster.connect(database).catch((error: unknown) => {
        if (codeOf(error) !== NO_SUCH_DATABASE) throw error;
        throw new Refusal(`There is no database ${database}. Delete its schedule, iceberg-outbox/${database}.`);
      });
      return work({ session, ledger: cluster.session, signal: cluster.signal });
    }
    return onCluster(
      worker,
      caller,
      { ...ALONE, around: (run) => outlastingCatalogLock(() => inTurn(run)) },
      connected,
    );
  }

  return {
    publishInsert: (caller: TransferCaller, database: string, id: string) =>
      inDatabase(caller, database, (sessions) => publishInsert(sessions, id)),

    settleInsert: (caller: TransferCaller, database: string, id: string) =>
      inDatabase(caller, database, (sessions) => settleInsert(sessions, id)),

    sweepOutbox: (caller: TransferCaller, database: string) =>
      inDatabase(caller, database, (sessions) => sweepOutbox(sessions, MOST_PER_SWEEP)),
  };
}

export type PublishActivities = ReturnType<typeof publishActivities>;

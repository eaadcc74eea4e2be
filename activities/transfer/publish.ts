import pLimit from 'p-limit';
import { Refusal, codeOf } from '../../lib/base/errors.js';
import { publishInsert, settleInsert, type Sessions } from '../../lib/transfer/publication/publish.js';
import { sweepOutbox } from '../../lib/transfer/publication/sweep.js';
import type { Cluster } from '../../lib/greengage/cluster/cluster.js';
import { whileWaiting } from '../../lib/base/progress.js';
import { withExportCluster, type ExportCaller, type WriterDependencies } from './insert.js';

const NO_SUCH_DATABASE = '3D000';
/** Each takes two of the coordinator's connections, and many inserts may commit at once. */
const AT_ONCE = 4;
/** The next sweep takes the rest. */
const MOST_PER_SWEEP = 500;

export function publishActivities(dependencies: WriterDependencies) {
  const limit = pLimit(AT_ONCE);

  async function inTurn<Result>(work: () => Promise<Result>): Promise<Result> {
    const turn = new Promise<() => void>((begin) => void limit(() => new Promise<void>((end) => begin(end))));
    return whileWaiting('other inserts to be published', turn).then((end) => work().finally(end));
  }

  function inDatabase<Result>(caller: ExportCaller, database: string, work: (sessions: Sessions) => Promise<Result>) {
    async function connected(cluster: Cluster): Promise<Result> {
      const session = await cluster.connect(database).catch((error: unknown) => {
        if (codeOf(error) !== NO_SUCH_DATABASE) throw error;
        throw new Refusal(`There is no database ${database}. Delete its schedule, iceberg-outbox/${database}.`);
      });
      return work({ session, ledger: cluster.session });
    }
    return withExportCluster(dependencies, caller, connected, { inTurn });
  }

  return {
    publishInsert: (caller: ExportCaller, database: string, id: string) =>
      inDatabase(caller, database, (sessions) => publishInsert(sessions, id)),

    settleInsert: (caller: ExportCaller, database: string, id: string) =>
      inDatabase(caller, database, (sessions) => settleInsert(sessions, id)),

    sweepOutbox: (caller: ExportCaller, database: string) =>
      inDatabase(caller, database, ({ session }) => sweepOutbox(session, MOST_PER_SWEEP)),
  };
}

export type PublishActivities = ReturnType<typeof publishActivities>;

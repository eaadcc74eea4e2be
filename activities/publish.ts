import { Context } from '@temporalio/activity';
import pLimit from 'p-limit';
import { Refusal, codeOf } from '../lib/errors.js';
import { publishInsert, settleInsert, type Sessions } from '../lib/gateway/publication/publish.js';
import { sweepOutbox } from '../lib/gateway/publication/sweep.js';
import { withExportCluster, type ExportCaller, type WriterDependencies } from './export.js';

const NO_SUCH_DATABASE = '3D000';
/** Each takes two of the coordinator's connections, and many inserts may commit at once. */
const AT_ONCE = 4;
const HEARTBEAT_MS = 2000;
/** The next sweep takes the rest. */
const MOST_PER_SWEEP = 500;

export function publishActivities(dependencies: WriterDependencies) {
  const inTurn = pLimit(AT_ONCE);

  async function inDatabase<Result>(
    caller: ExportCaller,
    database: string,
    work: (sessions: Sessions) => Promise<Result>,
  ) {
    const context = Context.current();
    const heartbeat = setInterval(() => context.heartbeat(), HEARTBEAT_MS);
    const run = (): Promise<Result> =>
      withExportCluster(dependencies, caller, async (cluster) => {
        const session = await cluster.connect(database).catch((error: unknown) => {
          if (codeOf(error) !== NO_SUCH_DATABASE) throw error;
          throw new Refusal(`There is no database ${database}. Delete its schedule, iceberg-outbox/${database}.`);
        });
        return work({ session, ledger: cluster.session });
      });
    return inTurn(run).finally(() => clearInterval(heartbeat));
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

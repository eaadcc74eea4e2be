// Puts the event triggers of new-tables.ts and exchanges.ts into the databases of a resize.
import { withSession, type Session } from '../../postgres/session.js';
import type { Cluster } from '../cluster/cluster.js';
import type { Holdup } from '../cluster/redistribution.js';
import { connectDatabase } from '../resize/databases.js';
import { olderTransactions } from '../resize/older-transactions.js';
import { databasesInUse } from '../resize/session-caches.js';
import { allowExchanges } from './exchanges.js';
import type { TableTask } from './job.js';
import { readSteering, steerNewTables } from './new-tables.js';

/**
 * Keeps a database's nightly load working while its tables move. Returns who must end before the first one may. With
 * `isNeeded` false, this only corrects what an earlier resize has left there.
 */
export async function prepareDatabase(
  { dialect, tables }: Cluster,
  session: Session,
  { resize, method, growth, onlyRestoresKeys }: TableTask,
  isNeeded: boolean,
): Promise<Holdup | undefined> {
  if (!tables.hasOnlineMethod || onlyRestoresKeys) return undefined;
  const steering = await readSteering(session);
  if (!steering && !(isNeeded && method === 'online')) return undefined;
  const mayWait = growth && method === 'online' && steering?.target !== resize.segmentCount;
  const holdup = mayWait ? await olderTransactions(session, growth.at, 'database') : undefined;
  await steerNewTables(session, dialect, holdup ? growth!.from : resize.segmentCount);
  await allowExchanges(session);
  return holdup;
}

/** For the moment at which segments have been added, and no table has the new size. New tables then keep the old one. */
export async function prepareDatabasesInUse(cluster: Cluster, { method, growth }: TableTask): Promise<void> {
  if (!cluster.tables.hasOnlineMethod || method !== 'online' || !growth) return;
  for (const database of await databasesInUse(cluster)) {
    await withSession(connectDatabase(cluster, database), (session) =>
      steerNewTables(session, cluster.dialect, growth.from),
    );
  }
}

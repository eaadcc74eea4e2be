// A session learns the cluster's new size when it begins a transaction, and keeps what it worked out for the old one.
// Its description of an external table says on how many segments to read it, so after a shrink it would read some
// segments' rows twice, and after an expand miss some. Its prepared plans go wrong in the same way, or crash a segment.
import { withSession } from '../../postgres/session.js';
import { listDatabases, type Database } from '../cluster/catalog.js';
import type { Cluster } from '../cluster/cluster.js';
import type { Dialect } from '../cluster/dialect.js';
import { withDatabasesOpen } from './databases.js';

/** SQL for whether the pg_stat_activity row `a`, of this database, keeps its list of segments from one transaction to the next. */
export const HAS_HAD_TEMP_TABLES = `'pg_temp_' || a.sess_id IN (SELECT nspname::text FROM pg_namespace)`;

export const HAS_ORCA = `SELECT count(*) > 0 FROM pg_settings WHERE name = 'optimizer' AND boot_val = 'on'`;

export async function databasesInUse({ session }: Cluster): Promise<Database[]> {
  const inUse = await session.query<{ datid: number }>('SELECT DISTINCT datid FROM pg_stat_activity');
  return (await listDatabases(session)).filter(({ oid }) => inUse.some(({ datid }) => datid === oid));
}

/**
 * Changes nothing, but the server tells every session that the policies of the external tables did, which drops their descriptions.
 * A policy that comes and goes unseen is in nobody's way. An operator's update drops all plans and ORCA's cache.
 */
export const invalidatingSql = ({ relations }: Dialect): string =>
  `SET allow_system_table_mods = on;
   INSERT INTO gp_distribution_policy (localoid, policytype, numsegments, distkey, distclass)
   SELECT c.oid, 'p', 0, '', '' FROM pg_class c
    WHERE ${relations.isExternal} AND NOT EXISTS (SELECT 1 FROM gp_distribution_policy WHERE localoid = c.oid) ORDER BY c.oid;
   DELETE FROM gp_distribution_policy WHERE numsegments = 0;
   UPDATE pg_operator SET oprname = oprname WHERE oid = '=(int,int)'::regoperator`;

/** Makes every open session forget those. It works in utility mode, which the catalog lock does not stop. */
export async function flushSessionCaches(cluster: Cluster): Promise<void> {
  const databases = await databasesInUse(cluster);
  async function flush(): Promise<void> {
    for (const { name } of databases) {
      await withSession(cluster.connectInUtilityMode(name), (session) => cluster.tables.invalidateCaches(session));
    }
  }
  await (databases.every(({ allowsConnections }) => allowsConnections) ? flush() : withDatabasesOpen(cluster, flush));
}

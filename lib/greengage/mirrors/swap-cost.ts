// What users would lose to a role swap: their running queries, and the rows of unlogged tables.
import pMap from 'p-map';
import { codeOf } from '../../base/errors.js';
import { listOf } from '../../base/phrases.js';
import { queryValue, withSession, type Session } from '../../postgres/session.js';
import { actingPairs } from '../../topology/model/acting-pairs.js';
import type { Swap } from '../../topology/model/plan.js';
import type { Segment, Topology } from '../../topology/model/topology.js';
import { listDatabases } from '../cluster/catalog.js';
import type { Cluster } from '../cluster/cluster.js';

/** How many clients have a query or a transaction open, which a swap cancels. */
export const activeQueries = (session: Session): Promise<number> =>
  queryValue(
    session,
    `SELECT count(*)::int FROM pg_stat_activity
      WHERE state IN ('active', 'idle in transaction') AND datname IS NOT NULL AND application_name NOT LIKE 'ggflow%'`,
  );

async function filledUnloggedTables(session: Session): Promise<string[]> {
  const tables = await session.query<{ name: string }>(
    `SELECT oid::regclass::text AS name FROM pg_class WHERE relpersistence = 'u' AND relkind = 'r'`,
  );
  await session.execute(`SET lock_timeout = '2s'`);
  const filled = [];
  for (const { name } of tables) {
    // A table that is too busy to read may hold rows. One that was just dropped holds none.
    const holdsRows = await session
      .execute(`SELECT 1 FROM ONLY ${name} LIMIT 1`)
      .catch((error) => codeOf(error) !== '42P01');
    if (holdsRows) filled.push(name);
  }
  return filled;
}

/** The unlogged tables that hold rows on any of these primaries. A swap empties them there. */
async function unloggedTablesOn(cluster: Cluster, primaries: readonly Segment[]): Promise<string[]> {
  const databases = (await listDatabases(cluster.session)).filter(({ allowsConnections }) => allowsConnections);
  const look = async ([primary, { name }]: readonly [Segment, { name: string }]): Promise<string[]> => {
    const tables = await withSession(cluster.connectSegment(primary, name), filledUnloggedTables).catch((error) => {
      if (codeOf(error) === '3D000') return [];
      throw error;
    });
    return tables.map((table) => `${name}.${table}`);
  };
  const places = databases.flatMap((database) => primaries.map((primary) => [primary, database] as const));
  return [...new Set((await pMap(places, look, { concurrency: 8 })).flat())].sort();
}

/** What these swaps would do to unlogged tables, if anything. */
export async function unloggedWarning(
  cluster: Cluster,
  topology: Topology,
  swaps: readonly Swap[],
): Promise<string | undefined> {
  const pairs = actingPairs(topology);
  const primaries = [...new Set(swaps.map(({ content }) => pairs.get(content)!.primary))];
  const tables = await unloggedTablesOn(cluster, primaries);
  if (tables.length === 0) return undefined;
  return `A role swap empties unlogged tables on that segment, and these hold rows: ${listOf(tables)}. Copy them to logged tables, or accept the loss with --allow-unlogged-loss.`;
}

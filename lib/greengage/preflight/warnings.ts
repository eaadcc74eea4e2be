// What an operator should know before running a plan, though it stops nothing.
import prettyBytes from 'pretty-bytes';
import { groupBy } from '../../base/collections.js';
import { listOf } from '../../base/phrases.js';
import { queryValue } from '../../postgres/session.js';
import { actingPairs } from '../../topology/model/acting-pairs.js';
import { mostPrimariesAfterFailover } from '../../topology/model/layout.js';
import { applyStages, type Plan } from '../../topology/model/plan.js';
import { dataSegments, segmentCount, type Location, type Topology } from '../../topology/model/topology.js';
import { acrossDatabases } from '../cluster/catalog.js';
import type { Cluster } from '../cluster/cluster.js';
import { acrossHosts } from '../cluster/survey.js';
import { onPrimary } from '../mirrors/replication.js';
import { archiveCommandOf } from './archiving.js';
import { settingOf } from './settings.js';

async function memoryWarnings(cluster: Cluster, primary: Location, after: Topology): Promise<string[]> {
  const limit =
    2 ** 20 * Number(await onPrimary(cluster, primary, (session) => settingOf(session, 'gp_vmem_protect_limit')));
  if (!limit) return [];
  const most = mostPrimariesAfterFailover(after);
  return acrossHosts(
    groupBy(dataSegments(after), ({ host }) => host),
    async ([host, [segment]]) => {
      const memory =
        1024 * Number(await cluster.hosts.run(segment!.address, `awk '/^MemTotal/ { print $2 }' /proc/meminfo`));
      const primaries = most.get(host)!;
      if (primaries * limit <= memory) return [];
      const size = (bytes: number): string => prettyBytes(bytes, { binary: true });
      return [
        `After a failover ${host} would run ${primaries} primaries, which may take ${size(primaries * limit)} of its ${size(memory)}. ` +
          'Lower gp_vmem_protect_limit, or spread the mirrors.',
      ];
    },
  );
}

/** A location may hold a password, so only the tables are named. */
async function externalTableWarnings(cluster: Cluster, before: Topology, after: Topology): Promise<string[]> {
  const departing = before.filter(({ host }) => !after.some((row) => row.host === host));
  const names = departing.flatMap(({ host, address }) => [host.toLowerCase(), address.toLowerCase()]);
  const count = segmentCount(after);
  if (names.length === 0 && count >= segmentCount(before)) return [];
  const tables = await acrossDatabases(cluster, async (session, database) => {
    if (!(await queryValue(session, `SELECT count(*) > 0 FROM pg_class WHERE relname = 'pg_exttable'`))) return [];
    const rows = await session.query<{ name: string }>(
      `SELECT DISTINCT reloid::regclass::text AS name
         FROM (SELECT reloid, unnest(urilocation || execlocation) AS place FROM pg_exttable) places
        WHERE lower(substring(place FROM '^(?:HOST:|[a-z0-9]+://(?:[^/@]*@)?)([^:/?]+)')) = ANY ($1)
           OR substring(place FROM '^SEGMENT_ID:([0-9]+)')::int >= $2 ORDER BY 1`,
      [names, count],
    );
    return rows.map(({ name }) => `${database}.${name}`);
  });
  return tables.length > 0
    ? [`These external tables are tied to a host or segment that leaves: ${listOf(tables, 50)}. Define them anew.`]
    : [];
}

async function archiveWarnings(cluster: Cluster, primary: Location, { stages }: Plan): Promise<string[]> {
  const added = stages.flatMap((stage) => (stage.kind === 'add' ? stage.segments.map(({ content }) => content) : []));
  if (added.length === 0 || !(await archiveCommandOf(cluster, primary))?.includes('%c')) return [];
  return [
    `archive_command files WAL by content id. If the cluster had content ${listOf([...new Set(added)])} before a shrink, ` +
      'the new segments reuse those paths: move the old WAL away first.',
  ];
}

export async function siteWarnings(cluster: Cluster, plan: Plan): Promise<string[]> {
  if (plan.stages.length === 0) return [];
  const after = applyStages(plan.before, plan.stages);
  const { primary } = actingPairs(plan.before).get(0)!;
  return [
    ...(await memoryWarnings(cluster, primary, after)),
    ...(await externalTableWarnings(cluster, plan.before, after)),
    ...(await archiveWarnings(cluster, primary, plan)),
  ];
}

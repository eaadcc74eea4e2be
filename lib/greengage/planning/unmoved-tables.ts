// The planner sees segments and no tables, so it cannot tell that a resize has left some at their old size.
import prettyBytes from 'pretty-bytes';
import { sum } from '../../base/collections.js';
import { counted, listOf } from '../../base/phrases.js';
import type { Plan } from '../../topology/model/plan.js';
import { segmentCount } from '../../topology/model/topology.js';
import { withTablesFirst } from '../../topology/run/replan.js';
import { acrossDatabases } from '../cluster/catalog.js';
import type { Cluster } from '../cluster/cluster.js';
import type { Relation, Resize } from '../cluster/redistribution.js';

/** In every database that takes connections, by their full names. */
export const unmovedTables = (cluster: Cluster, resize: Resize): Promise<Relation[]> =>
  acrossDatabases(cluster, async (session, database) =>
    (await cluster.tables.pending(cluster, session, resize)).map((table) => ({
      ...table,
      name: `${database}.${table.name}`,
    })),
  );

/** A sentence that names the largest of the tables that a plan's resize has yet to move, if there are any. */
export async function describeUnmovedTables(
  cluster: Cluster,
  { stages }: Pick<Plan, 'stages'>,
): Promise<string | undefined> {
  const resize = stages.find((stage) => stage.kind === 'tables');
  const tables = resize ? await unmovedTables(cluster, resize) : [];
  if (tables.length === 0) return undefined;
  const names = tables.sort((a, b) => b.bytes - a.bytes).map(({ name }) => name);
  const size = prettyBytes(sum(tables.map(({ bytes }) => bytes)));
  return `Still to ${resize!.direction}: ${counted(tables.length, 'table')} of ${size}, partitions included: ${listOf(names, 5)}.`;
}

/** Tables that span too few segments join a plan that names no target, or the present count. Any other only tells of them. */
export async function withNarrowTables(cluster: Cluster, plan: Plan): Promise<Plan> {
  if (plan.stages.some(({ kind }) => kind === 'tables')) return plan;
  const stage = { kind: 'tables', direction: 'expand', segmentCount: segmentCount(plan.before) } as const;
  const left = await describeUnmovedTables(cluster, { stages: [stage] });
  if (!left) return plan;
  const isWanted = Object.keys(plan.target).length === 0 || plan.target.targetSegmentCount !== undefined;
  const warning = `${left} ${isWanted ? 'This plan finishes them.' : 'A bare ggrebalance finishes them.'}`;
  return { ...(isWanted ? withTablesFirst(plan, stage) : plan), warnings: [...plan.warnings, warning] };
}

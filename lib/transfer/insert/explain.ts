import { readTopology } from '../../greengage/cluster/catalog.js';
import type { Cluster } from '../../greengage/cluster/cluster.js';
import { measureGroups, projection } from '../../greengage/staging/freeze.js';
import { placeGroups } from '../../greengage/staging/placement.js';
import type { Session } from '../../postgres/session.js';
import { blamingUser } from '../../postgres/user-errors.js';
import { segmentCount } from '../../topology/model/topology.js';
import type { InsertPlan } from './plan.js';
import { findUnfitColumns, type UnfitRules, type UnfitSurvey } from './unfit-columns.js';

export interface Explanation extends UnfitSurvey {
  readonly grouping: string;
  readonly segments: number;
  readonly rows: number;
  readonly bytes: number;
  /** Values of the grouping key, or else the table's partitions. */
  readonly groups: number;
  /** The largest of them. `segments` is unset where a group's rows may be on any. */
  readonly largest: readonly { key: string; rows: number; bytes: number; segments?: readonly number[] }[];
}

const GROUPS_SHOWN = 40;
const SEGMENTS_SHOWN = 64;

/** Reads the source twice, in a transaction that can change nothing. */
export async function explainInsert(
  cluster: Cluster,
  session: Session,
  plan: InsertPlan,
  rules: UnfitRules,
): Promise<Explanation> {
  const { grouping } = plan;
  const segments = segmentCount(await readTopology(cluster.session));
  await session.execute('BEGIN READ ONLY');
  const census = await blamingUser('Reading the source failed', () =>
    measureGroups(
      session,
      projection(plan),
      plan.columns,
      grouping.kind === 'grouped' ? grouping.key : plan.partitionKey,
    ),
  );
  const survey = await blamingUser('Reading the source failed', () => findUnfitColumns(session, plan, rules));
  await session.execute('ROLLBACK');
  const placed = grouping.kind === 'grouped' ? placeGroups(census, segments, grouping.splitBytes).groups : [];
  const largest = census.largest.slice(0, GROUPS_SHOWN).map((group, at) => ({
    ...group,
    key: group.key.slice(0, 200),
    segments:
      grouping.kind === 'single' ? [0] : placed[at]?.contents.toSorted((a, b) => a - b).slice(0, SEGMENTS_SHOWN),
  }));
  return { ...census, ...survey, grouping: plan.description, segments, largest };
}

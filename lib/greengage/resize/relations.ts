import { groupBy, sum } from '../../base/collections.js';
import type { Session } from '../../postgres/session.js';
import type { Dialect } from '../cluster/dialect.js';
import type { Relation, Resize } from '../cluster/redistribution.js';
import type { RelationFlags } from './plain-tables.js';
import { measureTables } from './sizes.js';
import { IS_IN_TRANSIT } from './transit-schema.js';

/** A table by itself, or one relation of a partition tree. */
export interface TreeMember extends RelationFlags {
  /** Qualified and quoted. */
  readonly name: string;
  /** Quoted. */
  readonly owner: string;
  /** Changes whenever the relation's pg_class row does. */
  readonly version: string;
  readonly kind: 'table' | 'materialized view' | 'external table';
  /** Whether it is the top of a partition tree, or a part of one. */
  readonly partitioning: 'root' | 'part' | null;
  /** False for external tables, unpopulated materialized views, and the upper levels of a partition tree. */
  readonly holdsRows: boolean;
  /** Null for a relation without a distribution policy. */
  readonly segmentCount: number | null;
  readonly pending: boolean;
  readonly replicated: boolean;
  readonly legacyHash: boolean;
  readonly hasOids: boolean;
  readonly isUnique: boolean;
}

const QUALIFIED_NAME = `quote_ident(n.nspname) || '.' || quote_ident(c.relname)`;
export const LEGACY_HASH = `EXISTS (SELECT 1 FROM pg_opclass o WHERE o.oid = ANY (p.distclass) AND o.opcname ~ '^cdbhash_')`;
export const IS_UNIQUE = 'EXISTS (SELECT 1 FROM pg_index WHERE indrelid = c.oid AND (indisunique OR indisexclusion))';
const PARENT = 'EXISTS (SELECT 1 FROM pg_inherits WHERE inhparent = c.oid)';

/** A condition on `c` and its policy `p`, with the segment count as $1. */
export function pendingCondition(dialect: Dialect, { direction }: Resize): string {
  if (direction === 'shrink') return `(p.numsegments > $1 OR ${IS_IN_TRANSIT})`;
  const { isExternal, isPartition } = dialect.relations;
  // The server expands a partition tree by giving it the new size at once, with random leaves.
  return `CASE WHEN ${isExternal} THEN p.numsegments < $1 AND c.oid IN (SELECT reloid FROM pg_exttable WHERE writable)
               ELSE p.numsegments < $1 OR ${IS_IN_TRANSIT} OR (p.distkey::text = '' AND ${isPartition} AND NOT c.relhassubclass
                AND EXISTS (SELECT 1 FROM pg_inherits JOIN gp_distribution_policy above ON above.localoid = inhparent
                             WHERE inhrelid = c.oid AND above.distkey::text <> '')) END`;
}

const partitionLinks = ({ relations }: Dialect): string =>
  `SELECT inhrelid AS child, inhparent AS parent FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid WHERE ${relations.isPartition}`;

interface PendingMember extends Relation {
  readonly copies: number;
  readonly isStored: boolean;
  readonly isUnique: boolean;
}

/** One entry for each tree with a pending member, named after its root. */
export async function pendingRelations(session: Session, dialect: Dialect, resize: Resize): Promise<Relation[]> {
  const members = await session.query<PendingMember>(
    `SELECT c.oid, ${QUALIFIED_NAME} AS name, ${dialect.relations.isStored} AS "isStored", ${IS_UNIQUE} AS "isUnique",
            CASE p.policytype WHEN 'r' THEN 'replicated' END AS kind, ${IS_IN_TRANSIT} AS "isInTransit",
            CASE p.policytype WHEN 'r' THEN p.numsegments ELSE 1 END AS copies,
            (c.relpages::float8 + coalesce(toast.relpages, 0)) * current_setting('block_size')::int AS bytes
       FROM gp_distribution_policy p
       JOIN pg_class c ON c.oid = p.localoid
       JOIN pg_namespace n ON n.oid = c.relnamespace
       LEFT JOIN pg_class toast ON toast.oid = c.reltoastrelid
      WHERE c.relpersistence <> 't' AND ${pendingCondition(dialect, resize)}`,
    [resize.segmentCount],
  );
  if (members.length === 0) return [];
  const links = await session.query<{ child: number; parent: number; name: string }>(
    `SELECT child, parent, ${QUALIFIED_NAME} AS name FROM (${partitionLinks(dialect)}) links
       JOIN pg_class c ON c.oid = parent JOIN pg_namespace n ON n.oid = c.relnamespace`,
  );
  const parents = new Map(links.map(({ child, parent }) => [child, parent]));
  const parentNames = new Map(links.map(({ parent, name }) => [parent, name]));
  const rootOf = (oid: number): number => (parents.has(oid) ? rootOf(parents.get(oid)!) : oid);
  const sizes = await measureTables(
    session,
    members.filter(({ isStored }) => isStored).map(({ oid }) => oid),
  );
  const bytesOf = ({ oid, copies, bytes }: PendingMember): number =>
    sizes.has(oid) ? sizes.get(oid)! / copies : bytes;

  return [...groupBy(members, ({ oid }) => rootOf(oid))].map(([oid, tree]): Relation => {
    const { name, kind } = tree[0]!;
    const facts = { oid, bytes: sum(tree.map(bytesOf)), isInTransit: tree.some(({ isInTransit }) => isInTransit) };
    if (!parentNames.has(oid)) return { ...facts, name, kind: kind ?? undefined };
    const largest = tree.reduce((most, member) => Math.max(most, bytesOf(member)), 0);
    const leafBytes = tree.some(({ isUnique }) => isUnique) ? undefined : largest;
    return { ...facts, name: parentNames.get(oid)!, kind: 'partitioned', leafBytes };
  });
}

/** Pending relations that no statement can move. `rewritesViews`: whether a materialized view can be rehashed. */
export async function unmovableRelations(
  session: Session,
  dialect: Dialect,
  resize: Resize,
  rewritesViews: boolean,
): Promise<string[]> {
  const rows = await session.query<{ relation: string }>(
    `SELECT ${QUALIFIED_NAME} || CASE c.relkind WHEN 'm' THEN ' (a materialized view with legacy hash operators)'
                                                WHEN 'd' THEN ' (a directory table)' ELSE ' (of an unknown kind)' END AS relation
       FROM gp_distribution_policy p JOIN pg_class c ON c.oid = p.localoid JOIN pg_namespace n ON n.oid = c.relnamespace
      WHERE c.relpersistence <> 't' AND ${pendingCondition(dialect, resize)} AND (c.relkind NOT IN ('r', 'm', 'p', 'f')
         OR ${!rewritesViews} AND c.relkind = 'm' AND c.relispopulated AND ${LEGACY_HASH}) ORDER BY 1`,
    [resize.segmentCount],
  );
  return rows.map(({ relation }) => relation);
}

/** The table `oid` and its partitions. Empty if it is gone, or has become a partition, which only moves with its tree. */
export async function readTree(session: Session, dialect: Dialect, resize: Resize, oid: number): Promise<TreeMember[]> {
  const tree = await session.query<{ oid: number }>(
    `WITH RECURSIVE tree (oid) AS (
       SELECT oid FROM pg_class c WHERE oid = $1 AND NOT (${dialect.relations.isPartition})
       UNION ALL SELECT child FROM tree JOIN (${partitionLinks(dialect)}) links ON parent = tree.oid)
     SELECT oid FROM tree`,
    [oid],
  );
  return readTreeMembers(
    session,
    dialect,
    resize,
    tree.map((member) => member.oid),
  );
}

/** Topmost relations first, as the server locks them. */
export async function readTreeMembers(
  session: Session,
  dialect: Dialect,
  resize: Resize,
  oids: readonly number[],
): Promise<TreeMember[]> {
  const { isExternal, isPartitionRoot, isPartition, hasOids } = dialect.relations;
  return session.query<TreeMember>(
    `SELECT c.oid, ${QUALIFIED_NAME} AS name, quote_ident(pg_get_userbyid(c.relowner)) AS owner,
            c.xmin::text AS version,
            CASE WHEN ${isExternal} THEN 'external table' WHEN c.relkind = 'm' THEN 'materialized view' ELSE 'table' END
              AS kind,
            CASE WHEN ${isPartitionRoot} THEN 'root' WHEN ${isPartition} THEN 'part' END AS partitioning,
            c.relkind IN ('r', 'm') AND c.relispopulated AND NOT ${isExternal} AND NOT (${isPartition} AND ${PARENT})
              AS "holdsRows",
            p.numsegments AS "segmentCount", coalesce(${pendingCondition(dialect, resize)}, false) AS pending,
            coalesce(p.policytype = 'r', false) AS replicated,
            ${LEGACY_HASH} AS "legacyHash",
            ${hasOids} AS "hasOids", ${IS_UNIQUE} AS "isUnique", c.relkind,
            c.relhastriggers AS "hasTriggers", c.relhasrules AS "hasRules", c.relchecks AS checks
       FROM pg_class c
       JOIN pg_namespace n ON n.oid = c.relnamespace
       LEFT JOIN gp_distribution_policy p ON p.localoid = c.oid AND p.localoid = ANY ($2::oid[])
      WHERE c.oid = ANY ($2::oid[]) AND c.relpersistence <> 't'
      ORDER BY EXISTS (SELECT 1 FROM pg_inherits WHERE inhrelid = c.oid), c.oid`,
    [resize.segmentCount, oids],
  );
}

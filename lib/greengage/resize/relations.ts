import type { Session } from '../../postgres/session.js';
import type { Dialect } from '../cluster/dialect.js';
import type { Relation, Resize } from '../cluster/redistribution.js';
import { DESCRIBE_SESSION } from './blockers.js';
import { measureTables } from './sizes.js';

/** One relation of a tree: the relations that partitioning or inheritance connects, which change size together. */
export interface TreeMember {
  readonly oid: number;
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
  readonly hasTriggers: boolean;
  readonly hasRules: boolean;
  readonly checks: number;
}

const QUALIFIED_NAME = `quote_ident(n.nspname) || '.' || quote_ident(c.relname)`;
const LEGACY_HASH = `EXISTS (SELECT 1 FROM pg_opclass o WHERE o.oid = ANY (p.distclass) AND o.opcname ~ '^cdbhash_')`;
const PARENT = 'EXISTS (SELECT 1 FROM pg_inherits WHERE inhparent = c.oid)';

/** A condition on `c` and its policy `p`, with the segment count as $1. */
function pendingCondition(dialect: Dialect, { direction }: Resize): string {
  if (direction === 'shrink') return 'p.numsegments > $1';
  const { isExternal, isPartition } = dialect.relations;
  // gpexpand's set-up gives partition trees the new size at once, by declaring their leaves random.
  return `CASE WHEN ${isExternal} THEN p.numsegments < $1 AND c.oid IN (SELECT reloid FROM pg_exttable WHERE writable)
               ELSE p.numsegments < $1 OR (p.distkey::text = '' AND ${isPartition} AND NOT c.relhassubclass AND EXISTS (
                 SELECT 1 FROM pg_inherits JOIN gp_distribution_policy above ON above.localoid = inhparent
                  WHERE inhrelid = c.oid AND above.distkey::text <> '')) END`;
}

/** One entry for each tree with a pending member, named after its topmost relation. */
export async function pendingRelations(session: Session, dialect: Dialect, resize: Resize): Promise<Relation[]> {
  const members = await session.query<Relation & { copies: number; isStored: boolean }>(
    `SELECT c.oid, ${QUALIFIED_NAME} AS name, ${dialect.relations.isStored} AS "isStored",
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
    `SELECT inhrelid AS child, inhparent AS parent, ${QUALIFIED_NAME} AS name
       FROM pg_inherits JOIN pg_class c ON c.oid = inhparent JOIN pg_namespace n ON n.oid = c.relnamespace
      ORDER BY inhrelid, inhseqno`,
  );
  const above = new Map<number, number>();
  const topOf = (oid: number): number => {
    let top = oid;
    while (above.has(top)) top = above.get(top)!;
    if (top !== oid) above.set(oid, top);
    return top;
  };
  for (const { child, parent } of links) {
    const lower = topOf(child);
    const upper = topOf(parent);
    if (lower !== upper) above.set(lower, upper);
  }
  const parentNames = new Map(links.map(({ parent, name }) => [parent, name]));
  const sizes = await measureTables(
    session,
    members.filter(({ isStored }) => isStored).map(({ oid }) => oid),
  );
  const trees = new Map<number, Relation>();
  for (const member of members) {
    const oid = topOf(member.oid);
    const own = sizes.has(member.oid) ? sizes.get(member.oid)! / member.copies : member.bytes;
    const bytes = own + (trees.get(oid)?.bytes ?? 0);
    trees.set(oid, { oid, name: parentNames.get(oid) ?? member.name, bytes });
  }
  return [...trees.values()];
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

async function connectedOids(session: Session, oid: number): Promise<number[]> {
  const found = new Set([oid]);
  for (let edge = [oid]; edge.length > 0;) {
    const rows = await session.query<{ oid: number }>(
      `SELECT inhrelid AS oid FROM pg_inherits WHERE inhparent = ANY ($1::oid[])
       UNION SELECT inhparent FROM pg_inherits WHERE inhrelid = ANY ($1::oid[])`,
      [edge],
    );
    edge = rows.map((row) => row.oid).filter((next) => !found.has(next));
    for (const next of edge) found.add(next);
  }
  return [...found];
}

/** The tree around `oid`, topmost relations first, as the server locks them. Empty if the relation is gone. */
export async function readTree(session: Session, dialect: Dialect, resize: Resize, oid: number): Promise<TreeMember[]> {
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
            ${hasOids} AS "hasOids",
            c.relhastriggers AS "hasTriggers", c.relhasrules AS "hasRules", c.relchecks AS checks
       FROM pg_class c
       JOIN pg_namespace n ON n.oid = c.relnamespace
       LEFT JOIN gp_distribution_policy p ON p.localoid = c.oid AND p.localoid = ANY ($2::oid[])
      WHERE c.oid = ANY ($2::oid[]) AND c.relpersistence <> 't'
      ORDER BY EXISTS (SELECT 1 FROM pg_inherits WHERE inhrelid = c.oid), c.oid`,
    [resize.segmentCount, await connectedOids(session, oid)],
  );
}

export async function temporaryTableOwners(session: Session, segmentCount: number): Promise<string[]> {
  const rows = await session.query<{ owner: string }>(
    `SELECT DISTINCT CASE WHEN a.pid IS NOT NULL THEN ${DESCRIBE_SESSION} ELSE format(
              'a session that has ended (run DROP SCHEMA %I CASCADE in database %I)', n.nspname, current_database())
            END AS owner
       FROM gp_distribution_policy p
       JOIN pg_class c ON c.oid = p.localoid
       JOIN pg_namespace n ON n.oid = c.relnamespace
       LEFT JOIN pg_stat_activity a ON n.nspname = 'pg_temp_' || a.sess_id AND a.datname = current_database()
      WHERE c.relpersistence = 't' AND p.numsegments > $1 ORDER BY 1`,
    [segmentCount],
  );
  return rows.map((row) => row.owner);
}

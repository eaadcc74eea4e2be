// Reads from the catalog the relations that make up a table. It takes no lock on them.
import { groupBy } from '../../base/collections.js';
import type { RelationFlags } from '../resize/plain-tables.js';
import { IS_UNIQUE } from '../resize/relations.js';
import type { PolicyRow } from './catalog-edits.js';
import type { CatalogReader } from './job.js';

export interface Column {
  readonly number: number;
  /** Quoted. */
  readonly name: string;
  /** Under any domains. */
  readonly type: string;
  readonly isCollatable: boolean;
  readonly isGenerated: boolean;
  /** On servers where an UPDATE can move a row to another partition. */
  readonly isPartitionKey: boolean;
}

/** A table by itself, or one relation of a partition tree. */
export interface Member extends PolicyRow, RelationFlags {
  /** Qualified and quoted. */
  readonly name: string;
  /** Changes whenever its policy does. */
  readonly version: string;
  /** False for the upper levels of a partition tree, and for a materialized view that is not populated. */
  readonly holdsRows: boolean;
  readonly hasPartitions: boolean;
  readonly isReplicated: boolean;
  readonly isAppendOptimized: boolean;
  readonly columns: readonly Column[];
  readonly isUnique: boolean;
}

export const qualified = (namespace: string, name: string): string =>
  `(SELECT quote_ident(nspname) FROM pg_namespace WHERE oid = ${namespace}) || '.' || quote_ident(${name})`;

export const columnNamed = ({ columns }: Member, name: string): Column => columns.find((each) => each.name === name)!;

/** Each domain, and the type under all of its levels. */
const DOMAINS = `domains (oid, base) AS (
  SELECT oid, typbasetype FROM pg_type WHERE typtype = 'd'
  UNION ALL SELECT d.oid, t.typbasetype FROM domains d JOIN pg_type t ON t.oid = d.base WHERE t.typtype = 'd')`;

async function readColumns({ coordinator, dialect }: CatalogReader, oids: readonly number[]) {
  const columns = await coordinator.query<Column & { oid: number }>(
    `WITH RECURSIVE ${DOMAINS}
     SELECT attrelid AS oid, attnum AS number, quote_ident(attname) AS name, attcollation <> 0 AS "isCollatable",
            ${qualified('t.typnamespace', 't.typname')} AS type, ${dialect.relations.isGeneratedColumn} AS "isGenerated",
            EXISTS (SELECT 1 FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = attrelid AND objsubid = attnum
                       AND refclassid = classid AND refobjid = attrelid AND deptype = 'i') AS "isPartitionKey"
       FROM pg_attribute LEFT JOIN domains d ON d.oid = atttypid JOIN pg_type t ON t.oid = coalesce(d.base, atttypid)
      WHERE attrelid = ANY ($1::oid[]) AND attnum > 0 AND NOT attisdropped AND t.typtype <> 'd' ORDER BY attnum`,
    [oids],
  );
  return groupBy(columns, ({ oid }) => oid);
}

/** Leaves out relations that are gone or external. */
export async function readMembers(job: CatalogReader, oids: readonly number[]): Promise<Map<number, Member>> {
  if (oids.length === 0) return new Map();
  const { isExternal, isPartition, isPartitionRoot } = job.dialect.relations;
  const hasPartitions = `(c.relkind = 'p' OR ${isPartitionRoot}
    OR ${isPartition} AND EXISTS (SELECT 1 FROM pg_inherits WHERE inhparent = c.oid))`;
  const members = await job.coordinator.query<Omit<Member, 'columns'>>(
    `SELECT c.oid, ${qualified('c.relnamespace', 'c.relname')} AS name, c.oid::text || ':' || p.xmin::text AS version,
            c.relkind, p.numsegments AS width, p.policytype = 'r' AS "isReplicated",
            ${hasPartitions} AS "hasPartitions", c.relispopulated AND NOT ${hasPartitions} AS "holdsRows",
            EXISTS (SELECT 1 FROM pg_appendonly WHERE relid = c.oid) AS "isAppendOptimized",
            string_to_array(p.distkey::text, ' ')::int[] AS listed, string_to_array(p.distclass::text, ' ')::oid[] AS classes,
            ${IS_UNIQUE} AS "isUnique",
            c.relhastriggers AS "hasTriggers", c.relhasrules AS "hasRules", c.relchecks AS checks
       FROM pg_class c JOIN gp_distribution_policy p ON p.localoid = c.oid
      WHERE c.oid = ANY ($1::oid[]) AND NOT (${isExternal})`,
    [oids],
  );
  const columns = await readColumns(job, oids);
  return new Map(members.map((member) => [member.oid, { ...member, columns: columns.get(member.oid) ?? [] }]));
}

export interface Tree {
  /** From the top down, as the server locks them. */
  readonly members: readonly [Member, ...Member[]];
  /** Partitions that are external tables. */
  readonly externals: readonly number[];
}

/** Each root with its partitions. Roots that are gone or external are left out, and those that have become partitions. */
export async function readTrees(job: CatalogReader, roots: readonly number[]): Promise<Map<number, Tree>> {
  if (roots.length === 0) return new Map();
  const links = await job.coordinator.query<{ root: number; oid: number }>(
    `WITH RECURSIVE tree (root, oid, depth) AS (
       SELECT oid, oid, 0 FROM pg_class c WHERE oid = ANY ($1::oid[]) AND NOT (${job.dialect.relations.isPartition})
       UNION ALL SELECT root, c.oid, depth + 1 FROM tree JOIN pg_inherits ON inhparent = tree.oid
                   JOIN pg_class c ON c.oid = inhrelid WHERE ${job.dialect.relations.isPartition})
     SELECT root, oid FROM tree ORDER BY depth, oid`,
    [roots],
  );
  const members = await readMembers(
    job,
    links.map(({ oid }) => oid),
  );
  const trees = new Map<number, Tree>();
  for (const [root, tree] of groupBy(links, (link) => link.root)) {
    if (!members.has(root)) continue;
    const parts = tree.slice(1).map(({ oid }) => oid);
    trees.set(root, {
      members: [members.get(root)!, ...parts.flatMap((oid) => members.get(oid) ?? [])],
      externals: parts.filter((oid) => !members.has(oid)),
    });
  }
  return trees;
}

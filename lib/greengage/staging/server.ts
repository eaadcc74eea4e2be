import { Refusal } from '../../base/errors.js';
import { USE_PLAIN_STORAGE } from '../../postgres/own-settings.js';
import { IS_RELATION_LOCK, treeOf } from '../../postgres/relations.js';
import { escapeLiteral, type Session } from '../../postgres/session.js';
import type { Dialect, RelationDialect } from '../cluster/dialect.js';
import type { Leaf, Staging, TableLayout } from '../cluster/staging.js';
import { HEAP_VERSION } from './evidence.js';

/** With this many tries for each segment, none is missed. */
const PROBES_PER_SEGMENT = 64;

interface LeafRow extends Pick<Leaf, 'oid' | 'name' | 'storage'> {
  readonly isPlain: boolean;
  readonly isDivided: boolean | null;
  /** The catalog tables of an append-optimised table. */
  readonly files: string | null;
  readonly deletions: string;
  readonly isSuperuser: boolean;
}

/** Version 7 can rewrite one column of a column table, and the rows keep their numbers. */
const STORAGE = `concat_ws(' ', relfilenode, (
  SELECT string_agg(e.xmin::text, ' ' ORDER BY attnum) FROM pg_attribute_encoding e WHERE attrelid = c.oid))`;
/** A segment numbers appended rows, and never uses a number again. */
const APPENDED_VERSION = `gp_segment_id || ' ' || textin(tidout(ctid))`;

async function routes(session: Session): Promise<number[]> {
  await session.execute(
    `CREATE TEMP TABLE ggflow_routes (route int) ON COMMIT DROP DISTRIBUTED BY (route);
     INSERT INTO pg_temp.ggflow_routes SELECT generate_series(1, ${PROBES_PER_SEGMENT} * numsegments)
       FROM pg_catalog.gp_distribution_policy WHERE localoid = 'pg_temp.ggflow_routes'::regclass`,
  );
  const rows = await session.query<{ route: number }>(
    'SELECT min(route) AS route FROM pg_temp.ggflow_routes GROUP BY gp_segment_id ORDER BY gp_segment_id',
  );
  return rows.map(({ route }) => route);
}

/** Greenplum 6 runs a volatile function over each segment's copy of a replicated table, and inserts them all. */
async function refuseVolatileOverReplicated(session: Session, from: string): Promise<void> {
  const [replicated] = await session.query<{ name: string }>(
    `SELECT localoid::regclass::text AS name FROM pg_catalog.gp_distribution_policy WHERE policytype = 'r' AND localoid IN (
       SELECT relation FROM pg_catalog.pg_locks WHERE ${IS_RELATION_LOCK} AND pid = pg_backend_pid() AND gp_segment_id = -1)`,
  );
  if (!replicated) return;
  const plan = await session.query<Record<string, string>>(`EXPLAIN VERBOSE SELECT * FROM ${from} source`);
  const [volatile] = await session.query<{ name: string }>(
    `SELECT proname AS name FROM pg_catalog.pg_proc WHERE provolatile = 'v' AND (
       strpos($1, ' ' || quote_ident(proname) || '(') > 0 OR strpos($1, '(' || quote_ident(proname) || '(') > 0 OR
       strpos($1, '.' || quote_ident(proname) || '(') > 0)`,
    [plan.flatMap((line) => Object.values(line)).join(' ')],
  );
  if (!volatile) return;
  throw new Refusal(
    `The source calls the volatile function ${volatile.name}() and reads the replicated table ${replicated.name}, ` +
      'and this server would give its rows once for each segment. Copy that table to a distributed one first.',
  );
}

/** Greenplum 7.0 may send a replicated table's rows to other segments for the join, and then fails to delete them. */
async function joinableInDelete(session: Session, table: string, staged: string): Promise<string> {
  const isReplicated = `SELECT 1 FROM pg_catalog.gp_distribution_policy WHERE localoid = $1::text::regclass AND policytype = 'r'`;
  if (!(await session.execute(isReplicated, [table]))) return staged;
  await session.execute(
    `CREATE TEMP TABLE ggflow_keys ON COMMIT DROP AS SELECT * FROM ${staged} DISTRIBUTED REPLICATED`,
  );
  return 'pg_temp.ggflow_keys';
}

async function readLeaves(session: Session, oid: number, relations: RelationDialect): Promise<Leaf[]> {
  const { isReadableInPlace, isPartitionRoot, isPartition } = relations;
  const isParent = `(${isPartitionRoot} OR ${isPartition}) AND EXISTS (SELECT 1 FROM pg_inherits WHERE inhparent = c.oid)`;
  const rows = await session.query<LeafRow>(
    `${treeOf('$1::oid')}
     SELECT c.oid, c.oid::regclass::text AS name, ${STORAGE} AS storage, coalesce(${isReadableInPlace}, false) AS "isPlain",
            policytype = 'p' AS "isDivided", segrelid::regclass::text AS files, visimaprelid::regclass::text AS deletions,
            current_setting('is_superuser') = 'on' AS "isSuperuser"
       FROM tree JOIN pg_class c ON c.oid = tree.oid LEFT JOIN pg_appendonly ON relid = c.oid
       LEFT JOIN gp_distribution_policy ON localoid = c.oid
      WHERE relkind <> 'p' AND NOT (${isParent}) ORDER BY 2`,
    [oid],
  );
  return rows.map(({ oid, name, storage, isPlain, isDivided, files, deletions, isSuperuser }) => {
    const leaf = { oid, name, storage, from: `ONLY ${name}`, witnesses: [] };
    if (!isPlain) return leaf;
    // A replicated table hides its system columns.
    if (!files) return isDivided ? { ...leaf, rowVersion: HEAP_VERSION, witnesses: [leaf.from] } : leaf;
    // A DELETE leaves the segments' modification counts as they are, and shows only in the visibility map.
    // On version 7 a write that is rolled back may leave the entry of an empty file.
    const witnesses = [
      `gp_dist_random(${escapeLiteral(files)}) WHERE tupcount > 0`,
      `gp_dist_random(${escapeLiteral(deletions)})`,
    ];
    return { ...leaf, rowVersion: isDivided ? APPENDED_VERSION : undefined, witnesses: isSuperuser ? witnesses : [] };
  });
}

/** Staging tables on Greengage, Greenplum and Cloudberry. */
export function serverStaging({ relations, multipliesReplicatedRows }: Dialect): Staging {
  // Append-optimised rows are the cheapest to write once and read once.
  const storage = 'WITH (appendonly = true, orientation = row)';
  const create = async (session: Session, statement: string): Promise<void> => {
    await session.execute(`SET LOCAL gp_autostats_mode = none; ${USE_PLAIN_STORAGE}; ${statement}`);
  };
  return {
    async layoutOf(session, oid) {
      const [layout] = await session.query<TableLayout>(
        `${treeOf('$1::oid')}
         SELECT (SELECT bool_and(${relations.isStored}) FROM pg_catalog.pg_class c JOIN tree ON tree.oid = c.oid)
                AND EXISTS (SELECT 1 FROM pg_catalog.gp_distribution_policy WHERE localoid = $1 AND policytype = 'p') AS "isStored",
                (SELECT bool_and(${relations.isReadableInPlace}) FROM pg_catalog.pg_class c JOIN tree ON tree.oid = c.oid) AS "isReadableInPlace",
                ARRAY(SELECT attname::text
                        FROM (SELECT distkey[i] AS attnum, i
                                FROM pg_catalog.gp_distribution_policy, generate_series(0, 1599) i WHERE localoid = $1) k
                        JOIN pg_catalog.pg_attribute a ON a.attrelid = $1 AND a.attnum = k.attnum ORDER BY i) AS key`,
        [oid],
      );
      // Version 6 gives null for an array of no rows.
      const { isStored } = layout!;
      const key = layout!.key ?? [];
      return { isStored, key, isReadableInPlace: isStored && layout!.isReadableInPlace };
    },
    leavesOf: (session, oid) => readLeaves(session, oid, relations),
    create: (session, name, columns, key) =>
      create(
        session,
        `CREATE TABLE ${name} (${columns}) ${storage} DISTRIBUTED ${key.length > 0 ? `BY (${key.join(', ')})` : 'RANDOMLY'}`,
      ),
    createScratch: (session, name, columns) =>
      create(session, `CREATE TEMP TABLE ${name} (${columns}) ${storage} ON COMMIT DROP DISTRIBUTED RANDOMLY`),
    async createDestination(session, name, columns, key) {
      await session.execute(
        `CREATE TABLE ${name} (${columns}) DISTRIBUTED ${key.length ? `BY (${key.join(', ')})` : 'RANDOMLY'}`,
      );
    },
    requireStageable: multipliesReplicatedRows ? refuseVolatileOverReplicated : undefined,
    joinableInDelete,
    routes,
    contentOfRow: 'gp_segment_id',
    // An append-optimised row has no transaction id, but the entry for its file has.
    heapOfWrites: 'coalesce((SELECT segrelid FROM pg_catalog.pg_appendonly WHERE relid = tree.oid), tree.oid)',
    nameOnSegments: (_session, name) => Promise.resolve(name),
    async drop(session, name) {
      await session.execute(`DROP TABLE IF EXISTS ${name}`);
    },
  };
}

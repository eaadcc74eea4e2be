// The tables for which the online method cannot keep all of its promises.
import { groupBy } from '../../base/collections.js';
import { listOf } from '../../base/phrases.js';
import type { Session } from '../../postgres/session.js';
import { acrossDatabases } from '../cluster/catalog.js';
import type { Cluster } from '../cluster/cluster.js';
import type { Resize } from '../cluster/redistribution.js';
import { readTables } from '../online/tables.js';
import { LEGACY_HASH, pendingCondition } from '../resize/relations.js';

const NAMES_SHOWN = 20;

const EXCEPTIONS = {
  locked:
    'These tables are locked against all use as they move, which takes a moment with no other query in their database',
  nullKey: 'These tables have legacy hash operators, and need the locked method if their key has nulls',
  whole: 'These partitioned tables have a unique index, so each moves in one transaction, and all its writers wait',
  replicated: 'The writers of these replicated tables wait for the queries that are running as they move',
};

type Exception = readonly [kind: keyof typeof EXCEPTIONS, table: string];

async function exceptionsIn({ dialect }: Cluster, session: Session, resize: Resize): Promise<Exception[]> {
  const { isPartition, isPartitionRoot } = dialect.relations;
  const unusual = await session.query<{ oid: number; name: string; hasNullableKey: boolean }>(
    `SELECT c.oid, c.oid::regclass::text AS name,
            EXISTS (SELECT 1 FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY (p.distkey) AND NOT attnotnull) AS "hasNullableKey"
       FROM gp_distribution_policy p JOIN pg_class c ON c.oid = p.localoid
      WHERE c.relpersistence <> 't' AND NOT (${isPartition}) AND ${pendingCondition(dialect, resize)}
        AND (p.distkey::text = '' OR ${LEGACY_HASH} OR ${isPartitionRoot}) ORDER BY 2`,
    [resize.segmentCount],
  );
  const tables = await readTables(
    { coordinator: session, dialect },
    unusual.map(({ oid }) => oid),
  );
  return unusual.flatMap(({ oid, name, hasNullableKey }): Exception[] => {
    const table = tables.get(oid);
    if (!table) return [];
    if ('reason' in table) return [['locked', `${name} (${table.reason})`]];
    if ('replicated' in table) return [['replicated', name]];
    if (table.hashing === 'modulo' && hasNullableKey) return [['nullKey', name]];
    return table.isPartitioned && table.isUnique ? [['whole', name]] : [];
  });
}

const exceptionsOf = (cluster: Cluster, resize: Resize): Promise<{ kind: Exception[0]; table: string }[]> =>
  acrossDatabases(cluster, async (session, database) =>
    (await exceptionsIn(cluster, session, resize)).map(([kind, table]) => ({ kind, table: `${database}.${table}` })),
  );

/** The tables that need the locked method, or may. */
export const lockedTables = async (cluster: Cluster, resize: Resize): Promise<string[]> =>
  (await exceptionsOf(cluster, resize)).flatMap(({ kind, table }) => {
    if (kind === 'nullKey') return `${table} (if its key has nulls)`;
    return kind === 'locked' ? table : [];
  });

/** Warnings for a plan. An expand's are worked out before its segments exist, when every table is too narrow. */
export async function tableExceptions(cluster: Cluster, resize: Resize): Promise<string[]> {
  if (!cluster.tables.hasOnlineMethod) {
    return cluster.dialect.areCatalogEditsTested
      ? []
      : ['The online method has never been run on this kind of server, so tables move by the locked method.'];
  }
  const exceptions = await exceptionsOf(cluster, resize);
  return [...groupBy(exceptions, ({ kind }) => kind)].map(
    ([kind, group]) =>
      `${EXCEPTIONS[kind]}: ${listOf(
        group.map(({ table }) => table),
        NAMES_SHOWN,
      )}.`,
  );
}

import type { Staging, TableLayout } from '../lib/greengage/cluster/staging.js';
import { treeOf } from '../lib/postgres/relations.js';
import { queryValue, type Session } from '../lib/postgres/session.js';

/** The partitions of the table $1, each with its content and its name on that segment. */
const PARTS = `
  SELECT substring(inhrelid::regclass::text FROM '\\d+$')::int AS content,
         'public.' || substring(inhrelid::regclass::text FROM 'rows_\\d+') AS remote
    FROM pg_inherits WHERE inhparent = to_regclass($1)`;

async function routes(session: Session): Promise<number[]> {
  const width = await queryValue<number>(session, 'SELECT max(content) + 1 FROM gp_segment_configuration');
  // The hash depends only on the key's type. A temporary table gets no partitions on the segments.
  await session.execute('CREATE TEMP TABLE ggflow_routes (route int) PARTITION BY HASH (route) ON COMMIT DROP');
  const rows = await session.query<{ route: number }>(
    `SELECT (SELECT min(route) FROM generate_series(1, 64 * $1) route
              WHERE satisfies_hash_partition('pg_temp.ggflow_routes'::regclass, $1, content, route)) AS route
       FROM generate_series(0, $1::int - 1) content ORDER BY content`,
    [width],
  );
  return rows.map(({ route }) => route);
}

export const sandboxStaging: Staging = {
  async layoutOf(session, oid) {
    const [layout] = await session.query<TableLayout>(
      `SELECT relkind IN ('r', 'm', 'p') AS "isStored",
              ARRAY(SELECT attname::text
                      FROM pg_partitioned_table, unnest(partattrs::int2[]) WITH ORDINALITY k (number, place), pg_attribute
                     WHERE partrelid = $1 AND partstrat = 'h' AND attrelid = $1 AND attnum = number ORDER BY place) AS key
         FROM pg_class WHERE oid = $1`,
      [oid],
    );
    return { ...layout!, isReadableInPlace: layout!.key.length > 0 };
  },
  // Rows on the segments have no transaction ids here, so a leaf is known by its contents.
  leavesOf: (session, oid) =>
    session.query(
      `${treeOf('$1::oid')}
       SELECT c.oid, c.oid::regclass::text AS name, relfilenode::text AS storage, '{}'::text[] AS witnesses,
              CASE relkind WHEN 'p' THEN '' ELSE 'ONLY ' END || c.oid::regclass AS "from"
         FROM tree JOIN pg_class c ON c.oid = tree.oid LEFT JOIN pg_partitioned_table ON partrelid = c.oid
        WHERE coalesce(partstrat, 'h') = 'h' AND relnamespace <> 'sandbox'::regnamespace ORDER BY 2`,
      [oid],
    ),
  async create(session, name, columns, key) {
    const spread = key.length > 0 ? '' : ', spread float8 DEFAULT random()';
    await session.execute(
      `CREATE TABLE ${name} (${columns}${spread}) PARTITION BY HASH (${key.join(', ') || 'spread'})`,
    );
  },
  async createScratch(session, name, columns) {
    await session.execute(`CREATE TEMP TABLE ${name} (${columns}) ON COMMIT DROP`);
  },
  // PostgreSQL cannot spread rows at random, so a table without a key stays on the coordinator.
  async createDestination(session, name, columns, key) {
    await session.execute(
      `CREATE TABLE ${name} (${columns})${key.length ? ` PARTITION BY HASH (${key.join(', ')})` : ''}`,
    );
  },
  routes,
  contentOfRow: `substring(tableoid::regclass::text FROM '\\d+$')::int`,
  heapOfWrites: 'tree.oid',
  nameOnSegments: (session, name) => queryValue(session, `SELECT min(remote) FROM (${PARTS}) parts`, [name]),
  async drop(session, name) {
    await session.execute(
      `SELECT sandbox.dblink_exec('seg' || content, 'DROP TABLE IF EXISTS ' || remote) FROM (${PARTS}) parts`,
      [name],
    );
    await session.execute(`DROP TABLE IF EXISTS ${name}`);
  },
};

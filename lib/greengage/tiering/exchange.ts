// Puts another table in a leaf's place, on a table that others are using.
import { Refusal, codeOf } from '../../base/errors.js';
import { pollUntil } from '../../base/poll.js';
import { escapeIdentifier, escapeLiteral, inTransaction, queryValue, type Session } from '../../postgres/session.js';
import type { Cluster } from '../cluster/cluster.js';
import type { Dialect } from '../cluster/dialect.js';
import { olderTransactions } from '../resize/older-transactions.js';
import { readLeafPaths } from './partitions.js';
import { columnList, copyGrants, describeTables, readColumns, type TableFacts } from './tables.js';

/** A lock timeout, a statement timeout, or a deadlock. */
const NOT_GRANTED = ['55P03', '57014', '40P01'];
const DEPENDED_ON = '2BP01';
/** After this a step returns, so that its workflow can say what it waits for. */
const PATIENCE_MS = 20_000;

export interface Waiting {
  readonly waitingFor: string;
}

/** The timeout is for all of the table's locks together. */
export async function lockWholly(session: Session, table: string, waitMs: number): Promise<void> {
  await session.execute(`SET LOCAL statement_timeout = ${waitMs}`);
  await session.execute(`LOCK TABLE ${table} IN ACCESS EXCLUSIVE MODE`);
  await session.execute('SET LOCAL statement_timeout = 0');
}

/**
 * Runs DDL in one transaction, which gives way and starts again while others hold its tables. It first waits for the
 * snapshots from before `since`: DDL reaches those too, and they would not see the rows that it brings as they are now.
 */
export async function alterGently<Result>(
  { signal }: Cluster,
  session: Session,
  { table, since, lockWaitMs }: { readonly table: string; readonly lockWaitMs: number; readonly since?: string },
  alter: () => Promise<Result>,
): Promise<{ readonly result: Result } | Waiting> {
  let outcome: { result: Result } | Waiting | undefined;
  async function attempt(): Promise<boolean> {
    const older =
      since && (await olderTransactions(session, since, 'database', 'a snapshot from before the rows were copied'));
    if (older) outcome = { waitingFor: older.blocker };
    else {
      outcome = await inTransaction(session, async () => {
        await session.execute(`SET LOCAL lock_timeout = ${lockWaitMs}`);
        return { result: await alter() };
      }).catch((error: unknown) => {
        if (codeOf(error) === DEPENDED_ON)
          throw new Refusal(`A leaf of ${table} is in use: ${(error as { detail?: string }).detail}. Drop that first.`);
        if (!NOT_GRANTED.includes(codeOf(error) ?? '')) throw error;
        return { waitingFor: `the transactions that are using ${table}` };
      });
    }
    return 'result' in outcome;
  }
  await pollUntil(attempt, {
    signal,
    timeoutMs: PATIENCE_MS,
    intervalMs: 5 * lockWaitMs,
    waitingFor: `a moment to alter ${table}`,
  });
  return outcome!;
}

/**
 * Has `create` make a table LIKE the root, to be exchanged for `leaf`. Call in a transaction.
 *
 * Version 6 copies the leaf's constraint to it, and cannot prune by that constraint unless the columns have kept their
 * numbers. So where the leaf has had a column dropped, the new table gets one too.
 */
export async function createLike(
  session: Session,
  { partitions }: Dialect,
  { root, leaf }: { readonly root: TableFacts; readonly leaf: number },
  { alter, create }: { readonly alter: string; readonly create: (model: string) => string },
): Promise<void> {
  const dropped = 'SELECT attnum FROM pg_attribute WHERE attrelid = $1 AND attisdropped ORDER BY attnum';
  const gaps = partitions.exchanges ? await session.query<{ attnum: number }>(dropped, [leaf]) : [];
  if (gaps.length === 0) {
    await session.execute(create(root.sql));
    return;
  }
  const columns = await session.query<{ sql: string }>(
    `SELECT concat_ws(' ', quote_ident(attname), format_type(atttypid, atttypmod), CASE WHEN attnotnull THEN 'NOT NULL' END,
                      (SELECT 'COLLATE ' || quote_ident(nspname) || '.' || quote_ident(collname)
                         FROM pg_collation c JOIN pg_namespace n ON n.oid = collnamespace WHERE c.oid = attcollation),
                      (SELECT 'DEFAULT (' || pg_get_expr(adbin, adrelid) || ')' FROM pg_attrdef WHERE adrelid = attrelid AND adnum = attnum)) AS sql
       FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped ORDER BY attnum`,
    [root.oid],
  );
  for (const { attnum } of gaps) columns.splice(attnum - 1, 0, { sql: `ggflow_gap_${attnum} int` });
  await session.execute(
    `CREATE TEMP TABLE ggflow_model (${columns.map(({ sql }) => sql).join(', ')}) ON COMMIT DROP DISTRIBUTED RANDOMLY;
     ${create('pg_temp.ggflow_model')}; ${alter} ${gaps.map(({ attnum }) => `DROP COLUMN ggflow_gap_${attnum}`).join(', ')}`,
  );
}

const kindOf = ({ isExternal }: TableFacts): string => (isExternal ? 'EXTERNAL TABLE' : 'TABLE');

/** ATTACH PARTITION scans a table under the lock, unless a constraint of this name shows that its rows belong. */
export const BOUNDS_CONSTRAINT = 'ggflow_bounds';

async function attachInstead(
  session: Session,
  leaf: TableFacts,
  incoming: TableFacts,
  parent: TableFacts,
  bound: string,
) {
  const alter = incoming.isExternal ? 'ALTER FOREIGN TABLE' : 'ALTER TABLE';
  for (const column of await readColumns(session, parent.oid))
    if (column.notNull) await session.execute(`${alter} ${incoming.sql} ALTER ${columnList([column])} SET NOT NULL`);
  await session.execute(
    `DROP ${kindOf(leaf)} ${leaf.sql};
     ${alter} ${incoming.sql} SET SCHEMA ${leaf.schema}; ${alter} ${leaf.schema}.${incoming.name} RENAME TO ${leaf.name};
     ALTER TABLE ${parent.sql} ATTACH PARTITION ${leaf.sql} ${bound};
     ${alter} ${leaf.sql} DROP CONSTRAINT IF EXISTS ${escapeIdentifier(BOUNDS_CONSTRAINT)}`,
  );
}

/**
 * `incoming` gets the leaf's name, grants and comment. Call with the root locked. The leaf is dropped, and never kept:
 * on version 6 a statement that has waited for it by name would go on to read it, or to write to it.
 */
export async function replaceLeaf(
  session: Session,
  dialect: Dialect,
  root: TableFacts,
  leafOid: number,
  incomingOid: number,
) {
  const path = (await readLeafPaths(session, dialect, root.oid)).find((each) => each.at(-1)!.oid === leafOid);
  if (!path) throw new Refusal(`A partition of ${root.sql} was dropped or exchanged meanwhile. Run the command again.`);
  const own = path.at(-1)!;
  const [leaf, incoming, parent] = await describeTables(session, dialect, [leafOid, incomingOid, own.parent]);
  if (!leaf || !incoming || !parent)
    throw new Refusal('The table that was to replace a leaf has been dropped. Run the command again.');
  // A restore that could not make the leaf external has left an ordinary one.
  if (!leaf.isExternal && !incoming.isExternal && (await session.execute(`SELECT 1 FROM ${leaf.sql} LIMIT 1`)))
    throw new Refusal(`${leaf.sql} has rows of its own, which would be lost. Move them to another table first.`);
  const isForeign = incoming.isExternal && !dialect.partitions.exchanges;
  const comment = await queryValue<string | null>(session, `SELECT obj_description($1, 'pg_class')`, [leaf.oid]);
  await session.execute(
    `ALTER TABLE ${incoming.sql} OWNER TO ${root.owner};
     COMMENT ON ${isForeign ? 'FOREIGN ' : ''}TABLE ${incoming.sql} IS ${comment === null ? 'NULL' : escapeLiteral(comment)}`,
  );
  await copyGrants(session, leaf.sql, incoming.sql);
  if (!dialect.partitions.exchanges) return attachInstead(session, leaf, incoming, parent, own.address);
  const above = path.slice(0, -1).map(({ address }) => `ALTER PARTITION ${address}`);
  await session.execute(
    `ALTER TABLE ${root.sql} ${above.join(' ')} EXCHANGE PARTITION ${own.address} WITH TABLE ${incoming.sql} WITHOUT VALIDATION`,
  );
  await session.execute(`DROP ${kindOf(leaf)} ${incoming.sql}`);
}

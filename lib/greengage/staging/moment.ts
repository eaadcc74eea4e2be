// One transaction that sees many tables as they all were at one moment.
//
// A snapshot alone does not do that: a table that is truncated, rewritten or exchanged after it looks empty. So the tables
// are locked first, and the snapshot is taken only then. The locks let every reader and writer pass, and hold up only DDL.
import { Refusal, codeOf } from '../../base/errors.js';
import { pollUntil } from '../../base/poll.js';
import { IS_RELATION_LOCK, treeOf } from '../../postgres/relations.js';
import { queryValue, type Session } from '../../postgres/session.js';
import type { Cluster } from '../cluster/cluster.js';

export interface SourceTable {
  readonly oid: number;
  readonly name: string;
  /** Qualified and quoted. */
  readonly sql: string;
  readonly isReadable: boolean;
}

/** A schema's tables, without their partitions, or tables by their qualified names. */
export type TableChoice = { readonly schema: string } | { readonly names: readonly string[] };

/** A lock that another holds, or a table or schema that has just gone. */
const TRY_AGAIN = /^(55P03|42P01|3F000)$/;

/** Views and external tables are not among them. */
export async function listTables({ dialect }: Cluster, session: Session, choice: TableChoice): Promise<SourceTable[]> {
  const { isExternal, isPartition } = dialect.relations;
  const isSchema = 'schema' in choice;
  // Or every table would seem to have been dropped.
  if (isSchema && !(await session.execute('SELECT 1 FROM pg_catalog.pg_namespace WHERE nspname = $1', [choice.schema])))
    throw new Refusal(`There is no schema "${choice.schema}". Check its case, and --database.`);
  const qualified = `quote_ident(nspname) || '.' || quote_ident(relname)`;
  return session.query(
    `SELECT c.oid, relname AS name, ${qualified} AS sql,
            coalesce(has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT'), false) AS "isReadable"
       FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
      WHERE relkind IN ('r', 'p') AND NOT ${isExternal}
        AND ${isSchema ? `nspname = $1 AND NOT ${isPartition}` : `${qualified} = ANY ($1::text[])`} ORDER BY relname`,
    [isSchema ? choice.schema : choice.names],
  );
}

const areAllLocked = async (session: Session, tables: readonly SourceTable[]): Promise<boolean> =>
  (await session.execute(
    `${treeOf('unnest($1::oid[])')} SELECT oid FROM tree
     EXCEPT SELECT relation FROM pg_catalog.pg_locks WHERE ${IS_RELATION_LOCK} AND pid = pg_backend_pid()`,
    [tables.map(({ oid }) => oid)],
  )) === 0;

export interface Moment {
  /** In UTC, as 20260120T031500.250Z. */
  readonly time: string;
  readonly tables: readonly SourceTable[];
}

/** Begins the transaction, which the caller ends. `list` is asked both before it and within it. */
export async function beginMoment(
  { signal }: Cluster,
  session: Session,
  list: () => Promise<SourceTable[]>,
): Promise<Moment> {
  const readable = (tables: readonly SourceTable[]): SourceTable[] => tables.filter(({ isReadable }) => isReadable);
  let moment: Moment | undefined;
  async function tryToBegin(): Promise<boolean> {
    const names = readable(await list()).map(({ sql }) => sql);
    try {
      await session.execute('BEGIN ISOLATION LEVEL REPEATABLE READ READ WRITE');
      // To wait for one table while holding others could deadlock with a nightly load, and the server might end that one.
      if (names.length > 0) await session.execute(`LOCK TABLE ${names.join(', ')} IN ACCESS SHARE MODE NOWAIT`);
      const time = await queryValue<string>(
        session,
        `SELECT to_char(clock_timestamp() AT TIME ZONE 'UTC', 'YYYYMMDD"T"HH24MISS.MS"Z"')`,
      );
      const tables = await list();
      // A table or a partition may have come between the two lists.
      if (await areAllLocked(session, readable(tables))) moment = { time, tables };
    } catch (error) {
      if (!TRY_AGAIN.test(codeOf(error) ?? '')) throw error;
    }
    if (!moment) await session.execute('ROLLBACK');
    return moment !== undefined;
  }
  await pollUntil(tryToBegin, { signal, waitingFor: 'a moment when no DDL holds any of the tables' });
  return moment!;
}

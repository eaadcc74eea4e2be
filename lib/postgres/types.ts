import { userInfo } from 'node:os';
import type pg from 'pg';
import { Refusal, codeOf, messageOf } from '../base/errors.js';
import { whileWaiting } from '../base/progress.js';
import type { Cluster } from '../greengage/cluster/cluster.js';
import { backendOf, queryValue, withSession, type Session } from './session.js';
import { admitLogin, sqlLogin } from '../transfer/once/login.js';
import type { TableLayout } from '../greengage/cluster/staging.js';

/** A table's name as SQL spells it, or a query. */
export type SourceRequest = { readonly from?: string; readonly query?: string };

/** A type with its domains unwrapped. */
export interface SqlType {
  /** As in pg_type for a built-in type, and empty for any other. */
  readonly builtin: string;
  /** For DDL: without a length, precision or scale that could change a value. */
  readonly sql: string;
  /** For people: with them. */
  readonly label: string;
  /** The encoded length, or precision and scale; -1 if there is none. */
  readonly modifier: number;
  readonly element?: SqlType;
  /** In a SQL_ASCII database, lengths and `substr` count bytes, though the text is read as UTF-8. */
  readonly countsBytes?: boolean;
}

export interface SourceColumn {
  readonly name: string;
  readonly type: SqlType;
}

export interface Source extends TableLayout {
  /** A FROM item, without an alias. */
  readonly sql: string;
  /** Set for a named relation. */
  readonly oid?: number;
  readonly columns: readonly SourceColumn[];
}

// Bad syntax, names, values or rights, and errors that users' functions raise: the same on every try.
const USERS_FAULT = /^(0A|21|22|23|25|28|2F|38|39|3D|3F|42|54|P0)/;

/** Runs SQL that holds the user's own. */
export async function blamingUser<Result>(what: string, work: () => Promise<Result>): Promise<Result> {
  try {
    return await work();
  } catch (error) {
    if (error instanceof Refusal || !USERS_FAULT.test(codeOf(error) ?? '')) throw error;
    throw Object.assign(new Refusal(`${what}: ${messageOf(error)}.`), { code: codeOf(error) });
  }
}

/** As psql would choose it. */
export const defaultDatabase = (): string => process.env.PGDATABASE || process.env.PGUSER || userInfo().username;

/** A session in which names mean what they would in the user's own. */
export async function connectSource(cluster: Pick<Cluster, 'connect'>, database: string): Promise<Session> {
  const login = sqlLogin();
  const session = await blamingUser('Cannot open the database of --database or PGDATABASE', async () => {
    if (login) await withSession(cluster.connect(database), (owner) => admitLogin(owner, login));
    return cluster.connect(database, login);
  });
  await session.execute(`RESET search_path; SET client_encoding = 'UTF8'`);
  return session;
}

export async function resolveType(session: Session, oid: number, modifier: number): Promise<SqlType> {
  const [row] = await session.query<SqlType & { base: number; baseModifier: number; item: number }>(
    `SELECT CASE nspname WHEN 'pg_catalog' THEN typname::text ELSE '' END AS builtin,
            format_type(t.oid, -1) AS sql, format_type(t.oid, $2) AS label, typbasetype AS base,
            typtypmod AS "baseModifier", CASE WHEN typinput::text LIKE '%array_in' THEN typelem ELSE 0 END AS item,
            getdatabaseencoding() = 'SQL_ASCII' AS "countsBytes"
       FROM pg_catalog.pg_type t JOIN pg_catalog.pg_namespace n ON n.oid = typnamespace WHERE t.oid = $1`,
    [oid, modifier],
  );
  const { builtin, sql, label, base, baseModifier, item, countsBytes } = row!;
  if (base) return resolveType(session, base, baseModifier);
  const element = item ? await resolveType(session, item, modifier) : undefined;
  return { builtin, sql, label, modifier, element, ...(countsBytes && { countsBytes }) };
}

/**
 * The columns of a query, which is planned but not run. In a transaction this also locks what it reads, so that a
 * later statement's snapshot cannot predate a resize that it had to wait for.
 */
export async function describeSelect(session: Session, select: string): Promise<SourceColumn[]> {
  // The extended protocol admits one statement only.
  const described = session.client.query({ text: `${select} WHERE false`, queryMode: 'extended' } as pg.QueryConfig);
  const { fields } = await whileWaiting(backendOf(session.client), described);
  const types = new Map<string, SqlType>();
  const columns = [];
  for (const { name, dataTypeID, dataTypeModifier } of fields) {
    const key = `${dataTypeID} ${dataTypeModifier}`;
    if (!types.has(key)) types.set(key, await resolveType(session, dataTypeID, dataTypeModifier));
    columns.push({ name, type: types.get(key)! });
  }
  return columns;
}

export async function findRelation(session: Session, name: string): Promise<{ oid: number; sql: string }> {
  const oid = await queryValue<number>(session, 'SELECT $1::text::regclass::oid', [name]);
  const sql = await queryValue<string>(
    session,
    `SELECT quote_ident(nspname) || '.' || quote_ident(relname)
       FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace WHERE c.oid = $1`,
    [oid],
  );
  return { oid, sql };
}

export function describeSource(
  { staging }: Pick<Cluster, 'staging'>,
  session: Session,
  { from, query = '' }: SourceRequest,
): Promise<Source> {
  return blamingUser(from === undefined ? 'The query cannot be used' : `${from} cannot be read`, async () => {
    const table = from === undefined ? undefined : await findRelation(session, from);
    // On lines of its own, so that a closing comment does not swallow the parenthesis.
    const sql = table?.sql ?? `(\n${query.replace(/[\s;]+$/, '')}\n)`;
    const columns = await describeSelect(session, `SELECT * FROM ${sql} source`);
    const twice = columns.find(({ name }, index) => columns.findIndex((other) => other.name === name) < index);
    if (twice) throw new Refusal(`The query has two columns named "${twice.name}". Rename one with AS.`);
    const layout = table ? await staging.layoutOf(session, table.oid) : { isStored: false, key: [] };
    return { ...layout, sql, oid: table?.oid, columns };
  });
}

export interface ColumnConstraints {
  readonly name: string;
  readonly notNull: boolean;
  readonly inPrimaryKey: boolean;
  /** As declared, which the server does not enforce. */
  readonly dimensions: number;
  readonly comment: string | null;
}

export const readConstraints = (session: Session, oid: number): Promise<ColumnConstraints[]> =>
  session.query(
    `SELECT attname AS name, attnotnull AS "notNull", attndims::int AS dimensions, col_description($1, attnum) AS comment,
            EXISTS (SELECT 1 FROM pg_catalog.pg_constraint
                     WHERE conrelid = $1 AND contype = 'p' AND attnum = ANY (conkey)) AS "inPrimaryKey"
       FROM pg_catalog.pg_attribute WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped ORDER BY attnum`,
    [oid],
  );

/** Whether DISTRIBUTED BY would take a column of this type. */
export async function isHashable(session: Session, type: SqlType): Promise<boolean> {
  if (type.element) return isHashable(session, type.element);
  return queryValue(
    session,
    `SELECT t.typtype IN ('e', 'r') OR EXISTS (
              SELECT 1 FROM pg_catalog.pg_opclass o JOIN pg_catalog.pg_am a ON a.oid = opcmethod
               WHERE amname = 'hash' AND opcdefault AND (opcintype = t.oid OR opcintype IN (
                       SELECT casttarget FROM pg_catalog.pg_cast
                        WHERE castsource = t.oid AND castmethod = 'b' AND castcontext = 'i')))
       FROM pg_catalog.pg_type t WHERE t.oid = $1::text::regtype`,
    [type.sql],
  );
}

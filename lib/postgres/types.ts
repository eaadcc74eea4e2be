// The server's own description of a type, and of a query's columns.
import pg from 'pg';
import { whileWaiting } from '../base/progress.js';
import { backendOf, queryValue, type Session } from './session.js';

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
  /** Those of a composite type, with the dimensions that each array was declared with. */
  readonly attributes?: readonly (SqlColumn & { readonly dimensions: number })[];
  /** In a SQL_ASCII database, lengths and `substr` count bytes, though the text is read as UTF-8. */
  readonly countsBytes?: boolean;
}

export interface SqlColumn {
  readonly name: string;
  readonly type: SqlType;
}

export async function resolveType(session: Session, oid: number, modifier: number): Promise<SqlType> {
  const [row] = await session.query<SqlType & { base: number; baseModifier: number; item: number; relation: number }>(
    `SELECT CASE nspname WHEN 'pg_catalog' THEN typname::text ELSE '' END AS builtin,
            format_type(t.oid, -1) AS sql, format_type(t.oid, $2) AS label, typbasetype AS base,
            typtypmod AS "baseModifier", CASE WHEN typinput::text LIKE '%array_in' THEN typelem ELSE 0 END AS item,
            typrelid AS relation, getdatabaseencoding() = 'SQL_ASCII' AS "countsBytes"
       FROM pg_catalog.pg_type t JOIN pg_catalog.pg_namespace n ON n.oid = typnamespace WHERE t.oid = $1`,
    [oid, modifier],
  );
  const { builtin, sql, label, base, baseModifier, item, relation, countsBytes } = row!;
  if (base) return resolveType(session, base, baseModifier);
  const element = item ? await resolveType(session, item, modifier) : undefined;
  const attributes = relation ? await readAttributes(session, relation) : [];
  return {
    builtin,
    sql,
    label,
    modifier,
    element,
    ...(attributes.length > 0 && { attributes }),
    ...(countsBytes && { countsBytes }),
  };
}

async function readAttributes(session: Session, relation: number): Promise<NonNullable<SqlType['attributes']>> {
  const rows = await session.query<{ name: string; oid: number; modifier: number; dimensions: number }>(
    `SELECT attname AS name, atttypid AS oid, atttypmod AS modifier, attndims AS dimensions FROM pg_catalog.pg_attribute
      WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped ORDER BY attnum`,
    [relation],
  );
  const attributes = [];
  for (const { name, oid, modifier, dimensions } of rows)
    attributes.push({ name, dimensions, type: await resolveType(session, oid, modifier) });
  return attributes;
}

/**
 * The columns of a query, which is planned but not run. In a transaction this also locks what it reads, so that a
 * later statement's snapshot cannot predate a resize that it had to wait for.
 */
export async function describeSelect(session: Session, select: string): Promise<SqlColumn[]> {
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

import { escapeLiteral, queryValue, type Session } from './session.js';

/** The server's own limit. */
export const MOST_TABLE_COLUMNS = 1600;

/**
 * On a pg_locks row: whether `relation` is the OID of a relation in this database. In the lock on an append-optimised
 * table's file it is the file's number, which may be another table's OID.
 */
export const IS_RELATION_LOCK = `locktype = 'relation'
  AND database = (SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database())`;

/** Begins a query in which `tree (oid)` has the tables of a select list, with all their partitions or children. */
export const treeOf = (roots: string): string => `WITH RECURSIVE tree (oid) AS (
  SELECT ${roots} UNION SELECT inhrelid FROM pg_catalog.pg_inherits JOIN tree ON inhparent = tree.oid)`;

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

export interface ColumnConstraints {
  readonly name: string;
  readonly number: number;
  readonly typeOid: number;
  readonly modifier: number;
  readonly notNull: boolean;
  readonly inPrimaryKey: boolean;
  /** As declared, which the server does not enforce. */
  readonly dimensions: number;
  readonly comment: string | null;
}

export const readConstraints = (session: Session, oid: number): Promise<ColumnConstraints[]> =>
  session.query(
    `SELECT attname AS name, attnum AS number, atttypid AS "typeOid", atttypmod AS modifier,
            attnotnull AS "notNull", attndims::int AS dimensions, col_description($1, attnum) AS comment,
            EXISTS (SELECT 1 FROM pg_catalog.pg_constraint
                     WHERE conrelid = $1 AND contype = 'p' AND attnum = ANY (conkey)) AS "inPrimaryKey"
       FROM pg_catalog.pg_attribute WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped ORDER BY attnum`,
    [oid],
  );

/**
 * Sets the options of a view that has just been defined. Version 6 does not pass those of CREATE VIEW on to the
 * segments, and gpcheckcat then reports the catalog as inconsistent.
 */
export const viewOptionsSql = (view: string, ...options: readonly string[]): string =>
  `ALTER VIEW ${view} SET (${options.join(', ')})`;

export const hasRelation = (session: Session, name: string): Promise<boolean> =>
  queryValue(session, `SELECT to_regclass(${escapeLiteral(name)}) IS NOT NULL`);

// What a table that takes a leaf's place must know of that leaf, and take from it.
import { groupBy } from '../../base/collections.js';
import { findRelation } from '../../postgres/relations.js';
import { escapeIdentifier, queryValue, type Session } from '../../postgres/session.js';
import type { Dialect } from '../cluster/dialect.js';

export interface TableFacts {
  readonly oid: number;
  /** Qualified. This and the other names are quoted. */
  readonly sql: string;
  readonly schema: string;
  readonly name: string;
  readonly owner: string;
  readonly isExternal: boolean;
}

/** In the order of `oids`, without those that are gone. */
export const describeTables = (
  session: Session,
  { relations }: Dialect,
  oids: readonly number[],
): Promise<TableFacts[]> =>
  session.query(
    `SELECT c.oid, quote_ident(nspname) || '.' || quote_ident(relname) AS sql, quote_ident(nspname) AS schema, quote_ident(relname) AS name,
            quote_ident(pg_get_userbyid(relowner)) AS owner, ${relations.isExternal} AS "isExternal"
       FROM generate_subscripts($1::oid[], 1) i JOIN pg_class c ON c.oid = ($1::oid[])[i]
       JOIN pg_namespace n ON n.oid = relnamespace ORDER BY i`,
    [oids],
  );

export interface DeclaredColumn {
  readonly number: number;
  readonly name: string;
  readonly declared: string;
  readonly hasDefault: boolean;
  readonly notNull: boolean;
}

/** It takes no lock on the table. */
export const readColumns = (session: Session, oid: number): Promise<DeclaredColumn[]> =>
  session.query(
    `SELECT attnum AS number, attname AS name, format_type(atttypid, atttypmod) AS declared, atthasdef AS "hasDefault", attnotnull AS "notNull"
       FROM pg_catalog.pg_attribute WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped ORDER BY attnum`,
    [oid],
  );

export const columnList = (columns: readonly { readonly name: string }[]): string =>
  columns.map(({ name }) => escapeIdentifier(name)).join(', ');

/** Why the leaf cannot be dropped and made again without loss. Each follows "it". */
export async function replacementObstacles(session: Session, leaf: number): Promise<string[]> {
  const rows = await session.query<{ obstacle: string }>(
    `SELECT DISTINCT 'is used by ' || ev_class::regclass AS obstacle FROM pg_depend JOIN pg_rewrite r ON r.oid = objid
      WHERE classid = 'pg_rewrite'::regclass AND refclassid = 'pg_class'::regclass AND refobjid = $1
     UNION ALL SELECT 'has the trigger ' || quote_ident(tgname) FROM pg_trigger WHERE tgrelid = $1 AND NOT tgisinternal
     UNION ALL SELECT 'has row security of its own' FROM pg_class c WHERE oid = $1 AND row_to_json(c) ->> 'relrowsecurity' = 'true'`,
    [leaf],
  );
  return rows.map(({ obstacle }) => obstacle);
}

/** How a leaf is stored, as SQL. */
export interface LeafLayout {
  readonly storage: string;
  /** Of a column table's columns, by their names. */
  readonly encodings: readonly { readonly column: string; readonly options: string }[];
  /** Each definition follows the table's name in CREATE INDEX. */
  readonly indexes: readonly { readonly name: string; readonly definition: string }[];
}

const optionsOf = (array: string): string =>
  `(SELECT string_agg(option_name || ' = ' || quote_literal(option_value), ', ') FROM pg_options_to_table(${array}))`;
const TABLESPACE = `(SELECT 'TABLESPACE ' || quote_ident(spcname) FROM pg_tablespace WHERE oid = c.reltablespace)`;

export async function readLayout(session: Session, { partitions }: Dialect, leaf: number): Promise<LeafLayout> {
  const storage = await queryValue<string>(
    session,
    `SELECT concat_ws(' ', ${partitions.accessMethod}, 'WITH (' || ${optionsOf('reloptions')} || ')', ${TABLESPACE}) FROM pg_class c WHERE oid = $1`,
    [leaf],
  );
  const encodings = await session.query<{ column: string; options: string }>(
    `SELECT attname AS column, ${optionsOf('e.attoptions')} AS options
       FROM pg_attribute_encoding e JOIN pg_attribute a USING (attrelid, attnum)
      WHERE attrelid = $1 AND NOT attisdropped AND e.attoptions IS NOT NULL`,
    [leaf],
  );
  const indexes = await session.query<{
    name: string;
    text: string;
    start: string;
    predicate: string;
    tablespace: string;
  }>(
    `SELECT relname AS name, pg_get_indexdef(c.oid) AS text, ' ON ' || indrelid::regclass || ' ' AS start,
            coalesce(' WHERE ' || pg_get_expr(indpred, indrelid), '') AS predicate, coalesce(' ' || ${TABLESPACE}, '') AS tablespace
       FROM pg_index JOIN pg_class c ON c.oid = indexrelid WHERE indrelid = $1 AND indisvalid ORDER BY 1`,
    [leaf],
  );
  return {
    storage,
    encodings,
    indexes: indexes.map(({ name, text, start, predicate, tablespace }) => ({
      name,
      definition:
        text.slice(text.indexOf(start) + start.length, text.length - predicate.length) + tablespace + predicate,
    })),
  };
}

const GRANTS = `
  SELECT attname, (item).privilege_type AS privilege, (item).is_grantable AS "isGrantable",
         CASE (item).grantee WHEN 0 THEN 'PUBLIC' ELSE quote_ident(pg_get_userbyid((item).grantee)) END AS grantee
    FROM (SELECT NULL::name AS attname, aclexplode(coalesce(relacl, acldefault('r', relowner))) AS item FROM pg_class WHERE oid = $1::text::regclass
          UNION ALL SELECT attname, aclexplode(attacl) FROM pg_attribute
                     WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped) granted`;

interface Grant {
  readonly attname: string | null;
  readonly privilege: string;
  readonly isGrantable: boolean;
  readonly grantee: string;
}

/** Afterwards `to` has the grants of `from`, or those of them that are for the privilege `only`, and no others. */
export async function copyGrants(session: Session, from: string, to: string, only?: string): Promise<void> {
  const holders = new Set((await session.query<Grant>(GRANTS, [to])).map(({ grantee }) => grantee));
  const columns = await readColumns(session, (await findRelation(session, to)).oid);
  const grants = (await session.query<Grant>(GRANTS, [from]))
    .filter(({ privilege }) => privilege === (only ?? privilege))
    .filter(({ attname }) => attname === null || columns.some(({ name }) => name === attname))
    .map(({ attname, privilege, isGrantable, grantee }) => {
      const what = attname === null ? privilege : `${privilege} (${escapeIdentifier(attname)})`;
      return { what, whom: isGrantable ? `${grantee} WITH GRANT OPTION` : grantee };
    });
  await session.execute(
    [
      ...(holders.size > 0 ? [`REVOKE ALL ON ${to} FROM ${[...holders].join(', ')}`] : []),
      ...Array.from(
        groupBy(grants, ({ whom }) => whom),
        ([whom, given]) => `GRANT ${given.map(({ what }) => what).join(', ')} ON ${to} TO ${whom}`,
      ),
    ].join('; '),
  );
}

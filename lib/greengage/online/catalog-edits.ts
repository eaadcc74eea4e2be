// Changes catalog rows in the caller's transaction, with no lock that other tables' DDL would wait for.
//
// These are functions in the database, because the event triggers of new-tables.ts and exchanges.ts use them too.
import { escapeLiteral, type Session } from '../../postgres/session.js';
import { withoutTableLock } from '../resize/catalog-edit.js';
import type { FlagEditor } from '../resize/plain-tables.js';
import { SCHEMA, TRANSIT_CLASSES } from '../resize/transit-schema.js';
import { plpgsql } from './schema.js';

/** OIDs below this belong to built-in objects, on which the server records no dependency. */
export const FIRST_USER_OID = 16384;

const MAY_EDIT = 'SET allow_system_table_mods = on';

const ON_SEGMENTS = plpgsql({
  name: 'on_segments',
  parameters: 'statement text',
  returns: 'SETOF bigint',
  attributes: `VOLATILE EXECUTE ON ALL SEGMENTS ${MAY_EDIT} SET allow_segment_dml = on`,
  body: `DECLARE touched bigint;
    BEGIN
      EXECUTE statement;
      GET DIAGNOSTICS touched = ROW_COUNT;
      RETURN NEXT touched;
    END`,
});

/** `statement` has `%s` for the catalog, and uses only `columns` of it. The segments' copies must agree with the coordinator's. */
const EDIT_CATALOG = plpgsql({
  name: 'edit_catalog',
  parameters: 'catalog text, columns text, statement text, everywhere boolean',
  returns: 'void',
  attributes: MAY_EDIT,
  body: `DECLARE own_view text := '${SCHEMA}.edit_' || pg_backend_pid(); touched bigint; agreeing bigint;
    BEGIN
      EXECUTE format('CREATE VIEW %s AS SELECT %s FROM %s', own_view, columns, catalog);
      EXECUTE format('${withoutTableLock('%s')}', format(statement, own_view)) INTO touched;
      EXECUTE 'DROP VIEW ' || own_view;
      IF NOT everywhere THEN RETURN; END IF;
      EXECUTE format('SELECT count(*) FROM ${SCHEMA}.on_segments(%L) answer WHERE answer = %s', format(statement, catalog), touched)
         INTO agreeing;
      IF agreeing <> (SELECT max(content) + 1 FROM gp_segment_configuration) THEN
        RAISE EXCEPTION 'The catalogs of the coordinator and the segments differ. Run gpcheckcat, and repair them.';
      END IF;
    END`,
});

/**
 * A policy that only the caller's own plans need is set on the coordinator alone. A table that was created with a transit
 * class depends on it, and would be dropped with it, so a lasting policy also sets the table's dependencies right.
 */
const SET_POLICIES = plpgsql({
  name: 'set_policies',
  parameters: 'relations oid[], widths int[], keys text[], classes text[], is_lasting boolean',
  returns: 'void',
  body: `DECLARE
      old_dependencies text := format($$classid = 'pg_class'::regclass AND objid = ANY (%L::oid[])
                                        AND refclassid = 'pg_opclass'::regclass$$, relations);
      new_dependencies text := format($$SELECT 'pg_class'::regclass::oid, localoid, 0, 'pg_opclass'::regclass::oid, o.oid, 0, 'n'
        FROM gp_distribution_policy JOIN pg_opclass o ON o.oid = ANY (distclass)
       WHERE localoid = ANY (%L::oid[]) AND o.oid >= ${FIRST_USER_OID} AND o.oid NOT IN (${TRANSIT_CLASSES})$$, relations);
      are_there boolean;
    BEGIN
      PERFORM ${SCHEMA}.edit_catalog('gp_distribution_policy', '*', format(
        'UPDATE %%s SET numsegments = width, distkey = key::int2vector, distclass = class::oidvector
           FROM unnest(%L::oid[], %L::int[], %L::text[], %L::text[]) wanted (relation, width, key, class)
          WHERE localoid = relation', relations, widths, keys, classes), is_lasting);
      IF NOT is_lasting THEN RETURN; END IF;
      EXECUTE format('SELECT count(*) > 0 FROM pg_depend WHERE %s', old_dependencies) INTO are_there;
      IF are_there THEN PERFORM ${SCHEMA}.edit_catalog('pg_depend', '*', 'DELETE FROM %s WHERE ' || old_dependencies, true); END IF;
      EXECUTE format('SELECT count(*) > 0 FROM (%s) dependencies', new_dependencies) INTO are_there;
      IF are_there THEN PERFORM ${SCHEMA}.edit_catalog('pg_depend', '*', 'INSERT INTO %s ' || new_dependencies, true); END IF;
    END`,
});

export const CATALOG_EDITS = [ON_SEGMENTS, EDIT_CATALOG, SET_POLICIES];

/** One row of gp_distribution_policy. */
export interface PolicyRow {
  readonly oid: number;
  readonly width: number;
  /** The numbers of the columns that it lists, and the class of each. */
  readonly listed: readonly number[];
  readonly classes: readonly number[];
}

export const arrayOf = (values: readonly (number | string)[]): string =>
  escapeLiteral(`{${values.map((value) => JSON.stringify(value)).join(',')}}`);

/** SQL that sets policies for good, or only `for plans` that this transaction makes before it sets them again. */
export function setPolicies(rows: readonly PolicyRow[], purpose: 'for good' | 'for plans'): string {
  const lists = [
    rows.map(({ oid }) => oid),
    rows.map(({ width }) => width),
    rows.map(({ listed }) => listed.join(' ')),
    rows.map(({ classes }) => classes.join(' ')),
  ];
  return `SELECT ${SCHEMA}.set_policies(${lists.map(arrayOf).join(', ')}, ${purpose === 'for good'})`;
}

/** SQL that runs `statement` on every copy of a catalog. It has `%s` for the catalog, and uses only `columns` of it. */
export const editCatalog = (catalog: string, columns: string, statement: string): string =>
  `SELECT ${SCHEMA}.edit_catalog(${[catalog, columns, statement].map(escapeLiteral).join(', ')}, true)`;

export const flagsEverywhere =
  (session: Session): FlagEditor =>
  (columns, update) =>
    session.execute(editCatalog('pg_class', columns, update));

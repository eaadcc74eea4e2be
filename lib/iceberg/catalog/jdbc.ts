import pMap from 'p-map';
import { Refusal, codeOf, messageOf } from '../../base/errors.js';
import { CommitUnknown } from '../format/errors.js';
import type { Properties } from '../format/metadata.js';
import { openStorage } from '../storage/open.js';
import {
  defaultLocation,
  namespacesWithin,
  noSuchTable,
  tableExists,
  type Catalog,
  type TableName,
} from './catalog.js';
import { parseJdbcUrl, withJdbc, type Query } from './jdbc-connection.js';
import type { Warn } from './keys.js';
import { TABLES_AT_ONCE, commitUnknown, pointerCatalog, writeUniquely } from './pointer.js';

const UNDEFINED_TABLE = '42P01';
/** What two sessions get when they create the same table or row at once. */
const DUPLICATES = ['23505', '42P07', '42710'];

/** SQLSTATEs of a statement that was turned down, and would be again: its text, values, rights or constraints. */
const LASTING = /^(0A|22|23|3F|42|44|54|P0)/;
/** Those of one that was turned down for now: on a standby, in a conflict, at a lock, or by a timeout. */
const PASSING = /^(25006|40001|40P01|55P03|57014)$/;

const CREATE_TABLES = [
  `CREATE TABLE IF NOT EXISTS iceberg_tables (
     catalog_name varchar(255) NOT NULL, table_namespace varchar(255) NOT NULL, table_name varchar(255) NOT NULL,
     metadata_location varchar(1000), previous_metadata_location varchar(1000), iceberg_type varchar(5),
     PRIMARY KEY (catalog_name, table_namespace, table_name))`,
  `CREATE TABLE IF NOT EXISTS iceberg_namespace_properties (
     catalog_name varchar(255) NOT NULL, namespace varchar(255) NOT NULL,
     property_key varchar(255), property_value varchar(1000),
     PRIMARY KEY (catalog_name, namespace, property_key))`,
];

const THE_TABLE = 'catalog_name = $1 AND table_namespace = $2 AND table_name = $3';

const SWAP = `UPDATE iceberg_tables SET metadata_location = $4::text, previous_metadata_location = $5::text
               WHERE ${THE_TABLE} AND metadata_location = $5::text`;

interface TableRow {
  table_name: string;
  metadata_location: string;
  /** Only Java's newer catalogs have this column. */
  iceberg_type?: string | null;
}

const isTable = (row: TableRow): boolean => (row.iceberg_type ?? 'TABLE') === 'TABLE';

/** A database that has never held a table has no catalog tables yet. */
const rowsOf = <Row extends object>(query: Query, sql: string, values?: unknown[]): Promise<Row[]> =>
  query<Row>(sql, values).then(
    ({ rows }) => rows,
    (error: unknown) => {
      if (codeOf(error) !== UNDEFINED_TABLE) throw error;
      return [];
    },
  );

const changeRows = async (query: Query, sql: string, values?: unknown[]): Promise<number> =>
  (await query(sql, values)).rowCount ?? 0;

const insertOnce = (query: Query, sql: string, values?: unknown[]): Promise<number> =>
  changeRows(query, sql, values).catch((error: unknown) => {
    if (!DUPLICATES.includes(codeOf(error) ?? '')) throw error;
    return 0;
  });

/** For the statement on which a commit turns. Unless it was turned down, it may have applied. */
const deciding = <Result>(name: TableName, statement: Promise<Result>): Promise<Result> =>
  statement.catch((error: unknown) => {
    const isTurnedDown = [LASTING, PASSING].some((codes) => codes.test(codeOf(error) ?? ''));
    throw isTurnedDown ? error : commitUnknown(name, error);
  });

/** The tables that Java's JdbcCatalog and PyIceberg's SqlCatalog share. A commit is one conditional UPDATE. */
export function jdbcCatalog(label: string, uri: string, properties: Properties, warn: Warn = () => undefined): Catalog {
  const storage = openStorage(properties);
  const target = parseJdbcUrl(label, uri, properties, warn);
  let { catalogName } = target;

  async function onlyCatalogName(query: Query): Promise<string> {
    const rows = await rowsOf<{ name: string }>(query, 'SELECT DISTINCT catalog_name AS name FROM iceberg_tables');
    const names = rows.map((row) => row.name).sort();
    if (names.length > 1 && !names.includes('default'))
      throw new Refusal(
        `${label} holds the catalogs ${names.join(', ')}. Pick one by adding ?catalog=NAME to its URL.`,
      );
    return names.length === 1 ? names[0]! : 'default';
  }

  // A connection for each call: none idles through a long export, to be found dead at the commit.
  async function connected<Result>(work: (query: Query, catalog: string) => Promise<Result>): Promise<Result> {
    try {
      return await withJdbc(target, async (query) => work(query, (catalogName ??= await onlyCatalogName(query))));
    } catch (error) {
      if (!LASTING.test(codeOf(error) ?? '')) throw error;
      throw new Refusal(
        `The database of the catalog ${label} turned a statement down: ${messageOf(error)}. ` +
          'Check its schema, its tables and the rights of its user.',
      );
    }
  }
  const keyOf = (catalog: string, table: TableName): string[] => [catalog, table.namespace.join('.'), table.name];

  async function register(query: Query, key: string[], location: string): Promise<number> {
    const register = `INSERT INTO iceberg_tables (catalog_name, table_namespace, table_name, metadata_location)
                      VALUES ($1, $2, $3, $4)`;
    return insertOnce(query, register, [...key, location]);
  }

  async function prepareNamespace(query: Query, key: string[]): Promise<void> {
    // Even with IF NOT EXISTS, a user who may not create tables would be turned away.
    const { rows: made } = await query(
      `SELECT 1 FROM pg_class
       WHERE relname IN ('iceberg_tables', 'iceberg_namespace_properties') AND pg_table_is_visible(oid)`,
    );
    if (made.length < CREATE_TABLES.length) for (const sql of CREATE_TABLES) await insertOnce(query, sql);
    await insertOnce(
      query,
      `INSERT INTO iceberg_namespace_properties (catalog_name, namespace, property_key, property_value)
       SELECT $1::text, $2::text, 'exists', 'true'
       WHERE NOT EXISTS (SELECT 1 FROM iceberg_namespace_properties WHERE catalog_name = $1 AND namespace = $2)`,
      key.slice(0, 2),
    );
  }

  /** `work` says whether it has made the new metadata files current. They go if it is known not to have. */
  async function swapping(
    files: string[],
    work: (query: Query, catalog: string) => Promise<boolean>,
  ): Promise<boolean> {
    const discard = (): Promise<void> => storage.remove(files).catch(() => undefined);
    const isSwapped = await connected(async (query, catalog) => {
      await query("SET default_transaction_isolation = 'read committed'");
      return work(query, catalog);
    }).catch(async (error: unknown) => {
      if (!(error instanceof CommitUnknown)) await discard();
      throw error;
    });
    if (!isSwapped) await discard();
    return isSwapped;
  }

  return pointerCatalog({
    label,
    storage,
    listNamespaces: (parent = []) =>
      connected(async (query, catalog) => {
        const rows = await rowsOf<{ name: string }>(
          query,
          `SELECT table_namespace AS name FROM iceberg_tables WHERE catalog_name = $1
           UNION SELECT namespace FROM iceberg_namespace_properties WHERE catalog_name = $1`,
          [catalog],
        );
        return namespacesWithin(
          parent,
          rows.map(({ name }) => name.split('.')),
        );
      }),
    listTables: (namespace) =>
      connected(async (query, catalog) => {
        const sql = 'SELECT * FROM iceberg_tables WHERE catalog_name = $1 AND table_namespace = $2';
        const rows = await rowsOf<TableRow>(query, sql, [catalog, namespace.join('.')]);
        return rows.filter(isTable).map((row) => ({ namespace, name: row.table_name }));
      }),
    current: (name) =>
      connected(async (query, catalog) => {
        const sql = `SELECT * FROM iceberg_tables WHERE ${THE_TABLE}`;
        return (await rowsOf<TableRow>(query, sql, keyOf(catalog, name))).find(isTable)?.metadata_location;
      }),
    locate(name, requested) {
      if (requested) return requested;
      if (properties.warehouse) return defaultLocation(properties.warehouse, name);
      throw new Refusal(`The catalog ${label} has no warehouse to create tables in. Give one with --warehouse.`);
    },
    async swap(name, base, next) {
      const location = await writeUniquely(storage, base, next);
      const isSwapped = await swapping([location], async (query, catalog) => {
        const key = keyOf(catalog, name);
        if (!base) await prepareNamespace(query, key);
        const changing = base
          ? changeRows(query, SWAP, [...key, location, base.metadataLocation])
          : register(query, key, location);
        return (await deciding(name, changing)) > 0;
      });
      return isSwapped ? location : undefined;
    },
    async swapAll(successions) {
      const locations = await pMap(successions, ({ base, next }) => writeUniquely(storage, base, next), TABLES_AT_ONCE);
      return swapping(locations, async (query, catalog) => {
        // A transaction that is left open is rolled back as its connection closes.
        await query('BEGIN');
        for (const [at, { name, base }] of successions.entries())
          if (!(await changeRows(query, SWAP, [...keyOf(catalog, name), locations[at], base.metadataLocation])))
            return false;
        await deciding(successions[0]!.name, query('COMMIT'));
        return true;
      });
    },
    register: (name, { metadataLocation }) =>
      connected(async (query, catalog) => {
        await prepareNamespace(query, keyOf(catalog, name));
        return (await register(query, keyOf(catalog, name), metadataLocation)) > 0;
      }),
    renameTable: (from, to) =>
      connected(async (query, catalog) => {
        await prepareNamespace(query, keyOf(catalog, to));
        const update = `UPDATE iceberg_tables SET table_namespace = $4, table_name = $5 WHERE ${THE_TABLE}`;
        const values = [...keyOf(catalog, from), ...keyOf(catalog, to).slice(1)];
        const changed = await changeRows(query, update, values).catch((error: unknown) => {
          throw DUPLICATES.includes(codeOf(error) ?? '') ? tableExists(label, to) : error;
        });
        if (changed === 0) throw noSuchTable(label, from);
      }),
    dropTable: (name) =>
      connected(async (query, catalog) => {
        await query(`DELETE FROM iceberg_tables WHERE ${THE_TABLE}`, keyOf(catalog, name));
      }),
    close: () => Promise.resolve(),
  });
}

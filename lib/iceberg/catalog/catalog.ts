import { Refusal } from '../../base/errors.js';
import { NoSuchTable, TableExists } from '../format/errors.js';
import type { Requirement, TableDefinition, Update } from '../format/updates.js';
import { joinLocation } from '../storage/storage.js';
import type { Table } from '../table/table.js';

export type Namespace = readonly string[];

export interface TableName {
  readonly namespace: Namespace;
  readonly name: string;
}

export interface Catalog {
  /** Its name or URL, for messages. It holds no secret. */
  readonly label: string;
  listNamespaces(): Promise<Namespace[]>;
  listTables(namespace: Namespace): Promise<TableName[]>;
  /** Throws NoSuchTable. */
  loadTable(name: TableName): Promise<Table>;
  /** Creates the namespace too, if need be. Throws TableExists. */
  createTable(name: TableName, definition: TableDefinition): Promise<Table>;
  /**
   * Applies all the updates at once, if the requirements hold, and does not retry. CommitUnknown means that they may
   * have applied or may yet. CommitConflict, like any other error, means that this call changed nothing.
   */
  commit(name: TableName, requirements: readonly Requirement[], updates: readonly Update[]): Promise<Table>;
  close(): Promise<void>;
}

/** `NS.TABLE`, with as many namespace levels as the catalog allows. Case is kept. Quote a part that holds a dot. */
export function parseTableName(text: string): TableName {
  const part = /"(?:[^"]|"")+"|[^."]+/g;
  const written = text.match(part) ?? [];
  const parts = written.map((each) => (each.startsWith('"') ? each.slice(1, -1).replaceAll('""', '"') : each));
  if (parts.length < 2 || written.join('.') !== text)
    throw new Refusal(`"${text}" is not an Iceberg table name. Write NAMESPACE.TABLE, as in sales.orders.`);
  // Names become folders.
  if (parts.some((each) => /[/\\\p{Cc}]|^\.\.?$/u.test(each)))
    throw new Refusal(`The table name "${text}" holds a slash, a control character or only dots. Choose another.`);
  return { namespace: parts.slice(0, -1), name: parts.at(-1)! };
}

export const formatTableName = ({ namespace, name }: TableName): string =>
  [...namespace, name].map((part) => (/[."]/.test(part) ? `"${part.replaceAll('"', '""')}"` : part)).join('.');

export const defaultLocation = (warehouse: string, { namespace, name }: TableName): string =>
  joinLocation(warehouse, `${namespace.join('.')}.db`, name);

export const noSuchTable = (label: string, name: TableName): NoSuchTable =>
  new NoSuchTable(`There is no table ${formatTableName(name)} in the catalog ${label}. Check the name and --catalog.`);

export const tableExists = (label: string, name: TableName): TableExists =>
  new TableExists(`The table ${formatTableName(name)} already exists in the catalog ${label}. Choose another name.`);

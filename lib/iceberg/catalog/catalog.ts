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

export interface TableCommit {
  readonly name: TableName;
  readonly requirements: readonly Requirement[];
  readonly updates: readonly Update[];
}

export interface Catalog {
  /** Its name or URL, for messages. It holds no secret. */
  readonly label: string;
  /** Those directly within `parent`, or else at the top. */
  listNamespaces(parent?: Namespace): Promise<Namespace[]>;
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
  /** The same for several tables, all or none. Unset if the catalog cannot do that. */
  readonly commitTogether?: (commits: readonly TableCommit[]) => Promise<void>;
  /** Enters a table that has its files already. Creates the namespace too, if need be. Throws TableExists. */
  registerTable(name: TableName, metadataLocation: string): Promise<Table>;
  /** No file moves. Creates the namespace too, if need be. Throws NoSuchTable or TableExists. */
  renameTable(from: TableName, to: TableName): Promise<void>;
  /** Deletes no data. A catalog that is only folders forgets a table by deleting its versions, if `purges`. */
  dropTable(name: TableName, purges?: boolean): Promise<void>;
  close(): Promise<void>;
}

function parseParts(text: string, least: number, advice: string): string[] {
  const part = /"(?:[^"]|"")+"|[^."]+/g;
  const written = text.match(part) ?? [];
  const parts = written.map((each) => (each.startsWith('"') ? each.slice(1, -1).replaceAll('""', '"') : each));
  if (parts.length < least || written.join('.') !== text) throw new Refusal(`"${text}" is not an Iceberg ${advice}`);
  // Names become folders.
  if (parts.some((each) => /[/\\\p{Cc}]|^\.\.?$/u.test(each)))
    throw new Refusal(`The table name "${text}" holds a slash, a control character or only dots. Choose another.`);
  return parts;
}

/** `NS.TABLE`, with as many namespace levels as the catalog allows. Case is kept. Quote a part that holds a dot. */
export function parseTableName(text: string): TableName {
  const parts = parseParts(text, 2, 'table name. Write NAMESPACE.TABLE, as in sales.orders.');
  return { namespace: parts.slice(0, -1), name: parts.at(-1)! };
}

export const parseNamespace = (text: string): Namespace =>
  parseParts(text, 1, 'namespace. Write its levels with dots between, as in sales or sales.eu.');

export const formatNamespace = (namespace: Namespace): string =>
  namespace.map((part) => (/[."]/.test(part) ? `"${part.replaceAll('"', '""')}"` : part)).join('.');

export const formatTableName = ({ namespace, name }: TableName): string => formatNamespace([...namespace, name]);

/** The namespaces directly within `parent` that are, or lead to, one of those given. */
export function namespacesWithin(parent: Namespace, known: readonly Namespace[]): Namespace[] {
  const within = known.filter((each) => each.length > parent.length && parent.every((part, at) => each[at] === part));
  return [...new Set(within.map((each) => each[parent.length]!))].map((level) => [...parent, level]);
}

export const defaultLocation = (warehouse: string, { namespace, name }: TableName): string =>
  joinLocation(warehouse, `${namespace.join('.')}.db`, name);

export const noSuchTable = (label: string, name: TableName): NoSuchTable =>
  new NoSuchTable(`There is no table ${formatTableName(name)} in the catalog ${label}. Check the name and --catalog.`);

export const tableExists = (label: string, name: TableName): TableExists =>
  new TableExists(`The table ${formatTableName(name)} already exists in the catalog ${label}. Choose another name.`);

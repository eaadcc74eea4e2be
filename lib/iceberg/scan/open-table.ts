import { Refusal } from '../../base/errors.js';
import { parseTableName } from '../catalog/catalog.js';
import { refuseSecretIn, type CatalogChoice } from '../catalog/choice.js';
import { storageProperties, withCatalog } from '../catalog/open.js';
import { withHdfsAt } from '../storage/hdfs-settings.js';
import { openStorage } from '../storage/open.js';
import type { Table } from '../table/table.js';
import { openTablePath } from './table-path.js';

/** A table to read. It holds no secret, so it may be a workflow's input. */
export interface TableSource extends CatalogChoice {
  /** NAMESPACE.TABLE, or with a slash in it a table's folder or metadata file. */
  readonly table: string;
  readonly relocate?: boolean;
}

export const isTablePath = (table: string): boolean => table.includes('/');

export async function openTable(source: TableSource, warn: (message: string) => void): Promise<Table> {
  const { table, relocate } = source;
  if (!isTablePath(table)) {
    if (relocate) throw new Refusal(`--relocate is for a table's folder, and there is none at ${table}.`);
    const name = parseTableName(table);
    return withCatalog(source, (catalog) => catalog.loadTable(name), warn);
  }
  refuseSecretIn(table, "The table's URL");
  // Beside a path, a catalog only lends its storage settings.
  const properties = source.catalog ? await storageProperties(source, warn) : {};
  return openTablePath(openStorage(withHdfsAt(table, properties)), table, { relocate, warn });
}

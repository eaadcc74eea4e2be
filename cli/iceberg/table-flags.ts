// The flags that say which table, and which of its snapshots, rows and columns, a command reads.
import { existsSync } from 'node:fs';
import { InvalidArgumentError, type Command } from 'commander';
import { Refusal } from '../../lib/errors.js';
import { parseTableName } from '../../lib/iceberg/catalog/catalog.js';
import { catalogProperties, refuseSecretIn, withCatalog, type CatalogChoice } from '../../lib/iceberg/catalog/open.js';
import { openTablePath } from '../../lib/iceberg/scan/table-path.js';
import { openStorage } from '../../lib/iceberg/storage/open.js';
import type { Table } from '../../lib/iceberg/table.js';

export interface TableFlags extends CatalogChoice {
  readonly relocate?: boolean;
}

export const withTableArgument = (command: Command): Command =>
  command
    .argument('<table>', "NAMESPACE.TABLE, a table's folder, or one metadata file")
    .option('--relocate', 'read a folder that was copied away from the location its metadata names');

export const withTimeTravel = (command: Command): Command =>
  command
    .option('--snapshot-id <id>', 'this snapshot')
    .option('--as-of <time>', 'the snapshot that was current then (UTC unless it has a zone)')
    .option('--ref <name>', 'the snapshot of this branch or tag');

export const withFilter = (command: Command): Command =>
  withTimeTravel(command).option('--where <predicate>', 'only rows that match, in SQL');

export const withScanFlags = (command: Command): Command =>
  withFilter(command).option('--select <columns>', 'only these columns, with commas between');

export const wholeNumber =
  (least: number, most: number) =>
  (text: string): number => {
    if (/^\d+$/.test(text) && Number(text) >= least && Number(text) <= most) return Number(text);
    throw new InvalidArgumentError(`Give a whole number from ${least} to ${most}.`);
  };

const isPath = (table: string, flags: TableFlags): boolean =>
  table.includes('/') || table.endsWith('.metadata.json') || (!flags.catalog && existsSync(table));

export async function openTable(table: string, flags: TableFlags): Promise<Table> {
  if (!isPath(table, flags)) {
    if (flags.relocate) throw new Refusal(`--relocate is for a table's folder, and there is none at ${table}.`);
    const name = parseTableName(table);
    return withCatalog(flags, (catalog) => catalog.loadTable(name));
  }
  refuseSecretIn(table, "The table's URL");
  // Beside a path, a catalog only lends its storage settings.
  const storage = openStorage(flags.catalog ? (await catalogProperties(flags)).properties : {});
  return openTablePath(storage, table, { relocate: flags.relocate, warn: (text) => console.error(`WARNING: ${text}`) });
}

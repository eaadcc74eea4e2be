// The flags that say which table, and which of its snapshots, rows and columns, a command reads.
import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import { InvalidArgumentError, type Command } from 'commander';
import { openTable as openSource, type TableSource } from '../../lib/iceberg/scan/open-table.js';
import type { Table } from '../../lib/iceberg/table/table.js';
import { warn } from './output.js';

export type TableFlags = Omit<TableSource, 'table'>;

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

/** A name or a URL as it is, and a path made absolute. */
export function tableArgument(table: string, { catalog }: TableFlags): string {
  const isPath = table.includes('/') || table.endsWith('.metadata.json') || (!catalog && existsSync(table));
  return isPath && !/^[a-z][\w+.-]*:\//i.test(table) ? resolve(table) : table;
}

export const openTable = (table: string, flags: TableFlags): Promise<Table> =>
  openSource({ ...flags, table: tableArgument(table, flags) }, warn);

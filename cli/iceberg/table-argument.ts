import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import { openTable as openSource, type TableSource } from '../../lib/iceberg/scan/open-table.js';
import type { Table } from '../../lib/iceberg/table/table.js';
import { warn } from './output.js';

export type TableFlags = Omit<TableSource, 'table'>;

/** A name or a URL as it is, and a path made absolute. */
export function tableArgument(table: string, { catalog }: TableFlags): string {
  const isPath = table.includes('/') || table.endsWith('.metadata.json') || (!catalog && existsSync(table));
  return isPath && !/^[a-z][\w+.-]*:\//i.test(table) ? resolve(table) : table;
}

export const openTableArgument = (table: string, flags: TableFlags): Promise<Table> =>
  openSource({ ...flags, table: tableArgument(table, flags) }, warn);

// The commands that list and change the names in a catalog.
import { resolve } from 'node:path';
import { createInterface } from 'node:readline/promises';
import prettyBytes from 'pretty-bytes';
import { Refusal } from '../../lib/base/errors.js';
import { counted } from '../../lib/base/phrases.js';
import {
  formatNamespace,
  formatTableName,
  parseNamespace,
  parseTableName,
  type Catalog,
  type TableName,
} from '../../lib/iceberg/catalog/catalog.js';
import { listCatalog, listNamespace } from '../../lib/iceberg/catalog/listing.js';
import { resolveCatalogChoice, type CatalogChoice } from '../../lib/iceberg/catalog/choice.js';
import { withCatalog } from '../../lib/iceberg/catalog/open.js';
import { BrokenFile, NoSuchTable } from '../../lib/iceberg/format/errors.js';
import { planPurge, purgeTable, refuseUnsettled, type Purge } from '../../lib/iceberg/maintain/retire.js';
import { openTable } from '../../lib/iceberg/scan/open-table.js';
import { emitJson, emitLines, warn } from './output.js';

interface Flags extends CatalogChoice {
  readonly json?: boolean;
  readonly force?: boolean;
  readonly purge?: boolean;
  readonly yes?: boolean;
  readonly ifExists?: boolean;
}

const report = ({ json }: Flags, result: object, text: string): Promise<void> =>
  json ? emitJson(result) : emitLines([text]);

export async function listTables(within: string | undefined, flags: Flags): Promise<void> {
  const list = (catalog: Catalog) =>
    within === undefined ? listCatalog(catalog) : listNamespace(catalog, parseNamespace(within));
  const listed = (await withCatalog(flags, list, warn)).map(({ namespace, tables }) => ({
    namespace: formatNamespace(namespace),
    tables: tables.map(formatTableName),
  }));
  if (flags.json) return emitJson(listed);
  await emitLines(listed.flatMap(({ namespace, tables }) => [namespace, ...tables.map((table) => `  ${table}`)]));
}

export async function renameTable(table: string, newName: string, flags: Flags): Promise<void> {
  const from = parseTableName(table);
  const to = parseTableName(newName);
  async function rename(catalog: Catalog): Promise<void> {
    if (!flags.force) await refuseUnsettled(from, await catalog.loadTable(from));
    await catalog.renameTable(from, to);
  }
  await withCatalog(flags, rename, warn);
  const text = `Renamed ${table} to ${newName}. Views and schedules that name it must be made again.`;
  await report(flags, { table: newName, renamedFrom: table }, text);
}

export async function registerTable(table: string, place: string, flags: Flags): Promise<void> {
  const name = parseTableName(table);
  const url = /^[a-z][\w+.-]*:\//i.test(place) ? place : `file://${resolve(place)}`;
  const { metadataLocation } = await openTable({ ...(await resolveCatalogChoice(flags)), table: url }, warn);
  const { metadata } = await withCatalog(flags, (catalog) => catalog.registerTable(name, metadataLocation), warn);
  const text = `Registered ${table} from ${metadataLocation}. No other catalog or name may commit to it from now on.`;
  await report(flags, { table, location: metadata.location, metadataLocation }, text);
}

async function confirmPurge(table: string, location: string, { files, bytes }: Purge): Promise<void> {
  const loss = `This deletes ${counted(files.length, 'file')} (${prettyBytes(bytes)}) of ${location}, for good.`;
  if (!process.stdin.isTTY) throw new Refusal(`${loss} Add --yes, or run it in a terminal.`);
  const prompt = createInterface({ input: process.stdin, output: process.stderr });
  const answer = await prompt.question(`${loss} Type the table's name to go on: `).catch(() => '');
  prompt.close();
  if (answer.trim() !== table) throw new Refusal(`That is not ${table}. Nothing was dropped.`);
}

async function purge(catalog: Catalog, name: TableName, flags: Flags): Promise<void> {
  const table = formatTableName(name);
  const plan = async () => {
    const loaded = await catalog.loadTable(name);
    if (!flags.force) await refuseUnsettled(name, loaded);
    return { loaded, due: await planPurge(catalog, name, loaded) };
  };
  const { loaded, due } = await plan();
  const { location } = loaded.metadata;
  if (!flags.yes) {
    await confirmPurge(table, location, due);
    if ((await plan()).loaded.metadataLocation !== loaded.metadataLocation)
      throw new Refusal(`${table} has changed since the question was asked. Nothing was dropped.`);
  }
  await purgeTable(catalog, name, loaded, due);
  const result = { table, dropped: true, deletedFiles: due.files.length, deletedBytes: due.bytes };
  await report(
    flags,
    result,
    `Dropped ${table}, and deleted ${counted(due.files.length, 'file')} (${prettyBytes(due.bytes)}).`,
  );
}

async function forget(catalog: Catalog, name: TableName, flags: Flags): Promise<void> {
  const table = formatTableName(name);
  // A name whose files are lost must be removable.
  const loaded = await catalog.loadTable(name).catch((error: unknown) => {
    if (!(error instanceof BrokenFile)) throw error;
  });
  if (loaded && !flags.force) await refuseUnsettled(name, loaded);
  await catalog.dropTable(name);
  const metadataLocation = loaded?.metadataLocation;
  const undo = metadataLocation
    ? ` Its files stay, and "ggflow iceberg register" brings it back from ${metadataLocation}.`
    : '';
  await report(flags, { table, dropped: true, metadataLocation }, `Dropped ${table}.${undo}`);
}

export async function dropTable(table: string, flags: Flags): Promise<void> {
  const name = parseTableName(table);
  try {
    await withCatalog(flags, (catalog) => (flags.purge ? purge : forget)(catalog, name, flags), warn);
  } catch (error) {
    if (!flags.ifExists || !(error instanceof NoSuchTable)) throw error;
    await report(flags, { table, dropped: false }, `There is no table ${table}.`);
  }
}

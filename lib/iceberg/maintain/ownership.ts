// Whether the files in a table's folders are its own to delete.
import { pMapIterable } from 'p-map';
import { Refusal } from '../../base/errors.js';
import { formatTableName, type Catalog, type TableName } from '../catalog/catalog.js';
import { listCatalog } from '../catalog/listing.js';
import { isMetadataFile } from '../catalog/metadata-folder.js';
import { BrokenFile } from '../format/errors.js';
import { parseLineage, type Lineage } from '../format/metadata-json.js';
import { dataFolder, metadataFolder, type TableMetadata } from '../format/metadata.js';
import { fileNameOf, folderOf, readIfThere, withoutScheme } from '../storage/storage.js';
import type { Table } from '../table/table.js';

const AT_ONCE = 8;

export const liesWithin = (folder: string, location: string): boolean =>
  `${withoutScheme(location)}/`.startsWith(`${withoutScheme(folder)}/`);

export const foldersOf = (metadata: TableMetadata): string[] => [
  metadata.location,
  dataFolder(metadata),
  metadataFolder(metadata),
];

/** A table sets `gc.enabled` to false if others use its files. As in Java, anything but `true` is false. */
export const allowsDeletion = ({ properties }: TableMetadata): boolean =>
  (properties['gc.enabled'] ?? 'true').trim().toLowerCase() === 'true';

export const sharedLocation = (location: string, evidence: string): Refusal =>
  new Refusal(
    `${location} is shared with another table: ${evidence}. Files there may be that table's, so none is deleted. ` +
      'Give each table a location of its own.',
  );

export interface PlacedTable {
  readonly name: string;
  /** Its location first. Each is without its scheme, and ends with a slash. */
  readonly folders: readonly string[];
}

/** Every table of the catalog that can be loaded. One that cannot is found by its metadata files, if they are near. */
export async function placeTables(catalog: Catalog): Promise<PlacedTable[]> {
  const names = (await listCatalog(catalog)).flatMap(({ tables }) => tables);
  async function place(name: TableName): Promise<PlacedTable[]> {
    try {
      const folders = foldersOf((await catalog.loadTable(name)).metadata).map((folder) => `${withoutScheme(folder)}/`);
      return [{ name: formatTableName(name), folders }];
    } catch (error) {
      if (error instanceof Refusal || error instanceof BrokenFile) return [];
      throw error;
    }
  }
  const placed: PlacedTable[] = [];
  for await (const found of pMapIterable(names, place, { concurrency: AT_ONCE })) placed.push(...found);
  return placed;
}

/** The other tables that keep files within a table's location. A Hive Metastore ignores the case of its name. */
export function sharersOf(placed: readonly PlacedTable[], name: string): string[] {
  const itself =
    placed.find((each) => each.name === name) ?? placed.find((each) => each.name.toLowerCase() === name.toLowerCase());
  if (!itself) return [];
  const isWithin = ({ folders }: PlacedTable): boolean =>
    folders.some((folder) => folder.startsWith(itself.folders[0]!));
  return placed.filter((each) => each !== itself && isWithin(each)).map((each) => each.name);
}

/** Why a metadata file that the table does not know is no leftover of its own. */
function whyForeign({ metadata, metadataLocation }: Table, other: Lineage): string | undefined {
  const [ours, theirs] = [metadata, other].map((each) => each['table-uuid']?.toLowerCase());
  if (ours && theirs ? ours !== theirs : withoutScheme(other.location) !== withoutScheme(metadata.location))
    return 'has another table-uuid';
  // A commit that failed leaves one file, whose parent is a version of ours. Only another catalog builds on such a file.
  const parent = other['metadata-log'].at(-1);
  const log = metadata['metadata-log'];
  const known = [metadataLocation, ...log.map((entry) => entry['metadata-file'])].map(fileNameOf);
  const isFork =
    parent &&
    parent['timestamp-ms'] > (log[0]?.['timestamp-ms'] ?? metadata['last-updated-ms']) &&
    !known.includes(fileNameOf(parent['metadata-file']));
  return isFork ? 'was committed through another catalog' : undefined;
}

/** Looks among `listed` for the metadata of other tables. List first and load `table` after, so that it knows its own. */
export async function requireSoleOwner(table: Table, listed: Iterable<string>): Promise<void> {
  const { metadata, metadataLocation, storage } = table;
  if (metadataLocation && !foldersOf(metadata).some((folder) => liesWithin(folder, folderOf(metadataLocation))))
    throw sharedLocation(metadata.location, `this one was registered from a copy, ${metadataLocation}`);
  const known = new Set(
    [metadataLocation, ...metadata['metadata-log'].map((entry) => entry['metadata-file'])].map(withoutScheme),
  );
  async function judge(location: string): Promise<string | undefined> {
    const bytes = await readIfThere(storage, location);
    try {
      const reason = bytes && whyForeign(table, parseLineage(bytes));
      return reason && `${location} ${reason}`;
    } catch {
      // A failed commit may have left it half written.
      return undefined;
    }
  }
  const unknown = [...listed].filter((location) => isMetadataFile(location) && !known.has(withoutScheme(location)));
  for await (const evidence of pMapIterable(unknown, judge, { concurrency: AT_ONCE }))
    if (evidence) throw sharedLocation(metadata.location, evidence);
}

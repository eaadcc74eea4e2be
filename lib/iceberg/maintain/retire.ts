// Taking a table's name away: by a rename, a drop, or a drop that deletes its files.
import { sum } from '../../base/collections.js';
import { Refusal, messageOf } from '../../base/errors.js';
import { counted, listOf } from '../../base/phrases.js';
import { formatTableName, type Catalog, type TableName } from '../catalog/catalog.js';
import { metadataFolder } from '../format/metadata.js';
import { joinLocation, withoutScheme, type StoredFile } from '../storage/storage.js';
import type { Table } from '../table/table.js';
import { listStaged, stagedFor } from '../write/staged-files.js';
import { coldTagsOf, refuseLosingCold } from './cold-tags.js';
import {
  allowsDeletion,
  foldersOf,
  liesWithin,
  placeTables,
  requireSoleOwner,
  sharedLocation,
  sharersOf,
} from './ownership.js';
import { visitNeeded } from './reachable.js';
import { removeInBatches } from './removal.js';

/** Requests and offloaded leaves find their table by its name, and an SQL insert that waits to be published holds committed rows. */
export async function refuseUnsettled(name: TableName, { metadata, storage }: Table): Promise<void> {
  refuseLosingCold(formatTableName(name), coldTagsOf(metadata));
  const requests = new Set(
    (await listStaged(storage, metadataFolder(metadata))).map(({ location }) => stagedFor(location)),
  );
  if (requests.size === 0) return;
  throw new Refusal(
    `${formatTableName(name)} has files of ${counted(requests.size, 'unfinished request')}, which could no longer commit. ` +
      'See "ggflow status" and ggflow.publications. "ggflow iceberg maintain" clears those that have ended, and --force goes ahead.',
  );
}

export interface Purge {
  readonly files: readonly Pick<StoredFile, 'location'>[];
  /** Of those within the table's location. */
  readonly bytes: number;
}

/** All that is in the table's own folders, and what it has elsewhere in its location or under its write paths. */
export async function planPurge(catalog: Catalog, name: TableName, loaded: Table): Promise<Purge> {
  const label = formatTableName(name);
  const { location } = loaded.metadata;
  if (!allowsDeletion(loaded.metadata))
    throw new Refusal(`${label} has gc.enabled=false, so others may use its files. Set it to true, or drop --purge.`);
  const sharers = sharersOf(await placeTables(catalog), label);
  if (sharers.length > 0) throw sharedLocation(location, listOf(sharers));
  const listed = new Map<string, StoredFile>();
  for await (const file of loaded.storage.list(joinLocation(location, '')))
    listed.set(withoutScheme(file.location), file);
  const table = await catalog.loadTable(name);
  await requireSoleOwner(
    table,
    Array.from(listed.values(), (file) => file.location),
  );

  const files = new Map<string, Pick<StoredFile, 'location' | 'size'>>();
  const isStandard = (file: StoredFile): boolean =>
    ['data', 'metadata'].some((folder) => liesWithin(joinLocation(location, folder), file.location));
  for (const [key, file] of listed) if (isStandard(file)) files.set(key, file);
  const folders = foldersOf(table.metadata);
  await visitNeeded(table, { skipsMissing: true }, (path) => {
    const key = withoutScheme(path);
    if (folders.some((folder) => liesWithin(folder, path)))
      files.set(key, listed.get(key) ?? { location: path, size: 0 });
  });
  return { files: [...files.values()], bytes: sum(Array.from(files.values(), ({ size }) => size)) };
}

/** The name goes first, so that no reader finds a table with some of its files. */
export async function purgeTable(catalog: Catalog, name: TableName, table: Table, { files }: Purge): Promise<void> {
  await catalog.dropTable(name, true);
  await removeInBatches(table.storage, files).catch((error: unknown) => {
    throw new Error(
      `${formatTableName(name)} is dropped, but some files are left in ${table.metadata.location}: ${messageOf(error)}`,
    );
  });
}

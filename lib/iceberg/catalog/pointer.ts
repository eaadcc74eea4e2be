import { randomUUID } from 'node:crypto';
import { messageOf } from '../../errors.js';
import { CommitConflict, CommitUnknown } from '../errors.js';
import { parseMetadata, serializeMetadata } from '../format/metadata-json.js';
import { metadataFolder, type TableMetadata } from '../format/metadata.js';
import { applyUpdates, checkRequirements, newTableMetadata } from '../format/updates.js';
import { besideMetadata, withBarePaths } from '../storage/bare-paths.js';
import type { Storage } from '../storage/storage.js';
import type { Table } from '../table.js';
import { formatTableName, noSuchTable, tableExists, type Catalog, type TableName } from './catalog.js';

/** A catalog that only knows which metadata file is current, and leaves the rest to its clients. */
export interface Pointers extends Pick<Catalog, 'label' | 'listNamespaces' | 'listTables' | 'close'> {
  readonly storage: Storage;
  current(name: TableName): Promise<string | undefined>;
  /** Where a new table goes, given what its creator asked for. */
  locate(name: TableName, requested?: string): string | Promise<string>;
  /**
   * Stores `next` and makes it current if `base` still is; no base means a new table. Returns the file, or
   * undefined if another commit came first. The atomic step goes through `decisive`.
   */
  swap(name: TableName, base: Table | undefined, next: TableMetadata): Promise<string | undefined>;
}

export const commitUnknown = (name: TableName, cause: unknown): CommitUnknown =>
  new CommitUnknown(`The commit to ${formatTableName(name)} may or may not have applied: ${messageOf(cause)}`);

/** Any failure of the step that decides a commit leaves its outcome unknown. */
export const decisive = <Result>(name: TableName, step: Promise<Result>): Promise<Result> =>
  step.catch((error: unknown) => {
    throw commitUnknown(name, error);
  });

export const readTable = async (storage: Storage, metadataLocation: string): Promise<Table> => ({
  metadata: parseMetadata(await storage.read(metadataLocation), metadataLocation),
  metadataLocation,
  storage: withBarePaths(storage, metadataLocation),
});

/** Writes `00007-<uuid>.metadata.json`, which no other writer can also choose. */
export async function writeUniquely(storage: Storage, base: Table | undefined, next: TableMetadata): Promise<string> {
  const version = Number(/\/v?(\d+)[-.][^/]*$/.exec(base?.metadataLocation ?? '')?.[1] ?? -1) + 1;
  const folder = besideMetadata(base?.metadataLocation ?? '', metadataFolder(next));
  const location = `${folder}/${String(version).padStart(5, '0')}-${randomUUID()}.metadata.json`;
  await storage.write(location, serializeMetadata(next));
  return location;
}

export function pointerCatalog(pointers: Pointers): Catalog {
  const { label, storage } = pointers;
  const loadTable = async (name: TableName): Promise<Table> => {
    const location = await pointers.current(name);
    if (!location) throw noSuchTable(label, name);
    return readTable(storage, location);
  };
  return {
    label,
    listNamespaces: () => pointers.listNamespaces(),
    listTables: (namespace) => pointers.listTables(namespace),
    close: () => pointers.close(),
    loadTable,
    async createTable(name, definition) {
      if (await pointers.current(name)) throw tableExists(label, name);
      const metadata = newTableMetadata(definition, await pointers.locate(name, definition.location));
      const metadataLocation = await pointers.swap(name, undefined, metadata);
      if (!metadataLocation) throw tableExists(label, name);
      return { metadata, metadataLocation, storage };
    },
    async commit(name, requirements, updates) {
      const base = await loadTable(name);
      checkRequirements(base.metadata, requirements);
      const metadata = applyUpdates(base.metadata, updates, base.metadataLocation);
      const metadataLocation = await pointers.swap(name, base, metadata);
      if (!metadataLocation) throw new CommitConflict(`Another commit to ${formatTableName(name)} came first.`);
      return { metadata, metadataLocation, storage: base.storage };
    },
  };
}

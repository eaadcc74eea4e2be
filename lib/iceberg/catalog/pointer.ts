import { randomUUID } from 'node:crypto';
import pMap from 'p-map';
import { messageOf } from '../../base/errors.js';
import { CommitConflict, CommitUnknown, MissingFile } from '../format/errors.js';
import { parseMetadata, serializeMetadata } from '../format/metadata-json.js';
import { metadataFolder, type TableMetadata } from '../format/metadata.js';
import { applyUpdates, checkRequirements, newTableMetadata } from '../format/updates.js';
import { besideMetadata, withBarePaths } from '../storage/bare-paths.js';
import { folderOf, withoutScheme, type Storage } from '../storage/storage.js';
import type { Table } from '../table/table.js';
import {
  formatTableName,
  noSuchTable,
  tableExists,
  type Catalog,
  type TableCommit,
  type TableName,
} from './catalog.js';

/** A table's next version, and the one that it follows. */
export interface Succession {
  readonly name: TableName;
  readonly base: Table;
  readonly next: TableMetadata;
}

export const TABLES_AT_ONCE = { concurrency: 8 };

/** A catalog that only knows which metadata file is current, and leaves the rest to its clients. */
export interface Pointers extends Pick<
  Catalog,
  'label' | 'listNamespaces' | 'listTables' | 'renameTable' | 'dropTable' | 'close'
> {
  readonly storage: Storage;
  current(name: TableName): Promise<string | undefined>;
  /** Where a new table goes, given what its creator asked for. */
  locate(name: TableName, requested?: string): string | Promise<string>;
  /**
   * Stores `next` and makes it current if `base` still is; no base means a new table. Returns the file, or
   * undefined if another commit came first. Throws `commitUnknown` if the atomic step may have applied.
   */
  swap(name: TableName, base: Table | undefined, next: TableMetadata): Promise<string | undefined>;
  /** As `swap`, for all of the tables or none. False if another commit came first. */
  readonly swapAll?: (successions: readonly Succession[]) => Promise<boolean>;
  /** Points a new name at a metadata file that exists. False if the name is taken. */
  register(name: TableName, table: Table): Promise<boolean>;
}

export const commitUnknown = (name: TableName, cause: unknown): CommitUnknown =>
  new CommitUnknown(`The commit to ${formatTableName(name)} may or may not have applied: ${messageOf(cause)}`);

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

/** The files that have dropped out of the metadata log go. */
async function deleteOldMetadata({ base, next }: Succession, { updates }: TableCommit): Promise<void> {
  const isAsked = next.properties['write.metadata.delete-after-commit.enabled']?.toLowerCase() === 'true';
  if (!isAsked && !updates.some(({ action }) => action === 'trim-metadata-log')) return;
  const logOf = (metadata: TableMetadata): string[] => metadata['metadata-log'].map((entry) => entry['metadata-file']);
  const kept = new Set(logOf(next));
  // The log of a table that was copied names the original's files.
  const isOwn = (file: string): boolean =>
    withoutScheme(folderOf(file)) === withoutScheme(folderOf(base.metadataLocation));
  const old = logOf(base.metadata).filter((file) => !kept.has(file) && isOwn(file));
  // The commit stands whether or not they go.
  await base.storage.remove(old).catch(() => undefined);
}

export function pointerCatalog(pointers: Pointers): Catalog {
  const { label, storage, swapAll } = pointers;
  const loadTable = async (name: TableName): Promise<Table> => {
    const location = await pointers.current(name);
    if (!location) throw noSuchTable(label, name);
    try {
      return await readTable(storage, location);
    } catch (error) {
      // Later commits may have deleted the file just now.
      if (error instanceof MissingFile && (await pointers.current(name)) !== location) return loadTable(name);
      throw error;
    }
  };
  async function succeed({ name, requirements, updates }: TableCommit): Promise<Succession> {
    const base = await loadTable(name);
    checkRequirements(base.metadata, requirements);
    return { name, base, next: applyUpdates(base.metadata, updates, base.metadataLocation) };
  }
  return {
    label,
    listNamespaces: (parent) => pointers.listNamespaces(parent),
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
    async registerTable(name, metadataLocation) {
      const table = await readTable(storage, metadataLocation);
      if (!(await pointers.register(name, table))) throw tableExists(label, name);
      return table;
    },
    async renameTable(from, to) {
      if (!(await pointers.current(from))) throw noSuchTable(label, from);
      if (await pointers.current(to)) throw tableExists(label, to);
      await pointers.renameTable(from, to);
    },
    async dropTable(name, purges) {
      if (!(await pointers.current(name))) throw noSuchTable(label, name);
      await pointers.dropTable(name, purges);
    },
    async commit(name, requirements, updates) {
      const commit = { name, requirements, updates };
      const succession = await succeed(commit);
      const { base, next } = succession;
      const metadataLocation = await pointers.swap(name, base, next);
      if (!metadataLocation) throw new CommitConflict(`Another commit to ${formatTableName(name)} came first.`);
      await deleteOldMetadata(succession, commit);
      return { metadata: next, metadataLocation, storage: base.storage };
    },
    commitTogether:
      swapAll &&
      (async (commits) => {
        const successions = await pMap(commits, succeed, TABLES_AT_ONCE);
        if (!(await swapAll(successions))) throw new CommitConflict('Another commit to one of the tables came first.');
        await pMap(successions, (each, at) => deleteOldMetadata(each, commits[at]!), TABLES_AT_ONCE);
      }),
  };
}

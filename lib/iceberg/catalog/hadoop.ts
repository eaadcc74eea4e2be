import { randomUUID } from 'node:crypto';
import pMap from 'p-map';
import { Refusal } from '../../base/errors.js';
import { serializeMetadata } from '../format/metadata-json.js';
import type { Properties, TableMetadata } from '../format/metadata.js';
import { withHdfsAt } from '../storage/hdfs-settings.js';
import { openStorage } from '../storage/open.js';
import { fileNameOf, folderOf, joinLocation, type Storage } from '../storage/storage.js';
import { defaultLocation, formatTableName, namespacesWithin, type Catalog, type TableName } from './catalog.js';
import {
  HINT_FILE,
  currentFile,
  gatherEvidence,
  isVersionFile,
  listMetadata,
  listServiceFiles,
  versionOf,
} from './metadata-folder.js';
import { commitUnknown, pointerCatalog, readTable } from './pointer.js';

const AT_ONCE = 8;

async function currentIn(storage: Storage, folder: string): Promise<string | undefined> {
  const evidence = await gatherEvidence(storage, folder);
  if (!evidence.highest) return undefined;
  const { location } = (await currentFile(storage, evidence))!;
  if (location === evidence.highest) return location;
  throw new Refusal(
    `${location} is newer than ${fileNameOf(evidence.highest)}, so another catalog has taken this table over. ` +
      'Use that catalog.',
  );
}

/** Old versions may be deleted, which frees their names for a writer that stalled. Its file would be read by nobody. */
async function requireInHistory(storage: Storage, location: string, written: TableMetadata): Promise<void> {
  const files = (await listMetadata(storage, folderOf(location), 'v')).map((file) => file.location);
  const highest = files.find(isVersionFile) ?? location;
  if (versionOf(highest) <= versionOf(location)) return;
  const { metadata } = await readTable(storage, highest);
  const isAncestor = metadata['metadata-log'].some(
    (entry) =>
      fileNameOf(entry['metadata-file']) === fileNameOf(location) &&
      entry['timestamp-ms'] === written['last-updated-ms'],
  );
  if (!isAncestor) throw new Error(`${fileNameOf(highest)} does not name it among its earlier versions`);
}

/** Some S3 servers ignore If-None-Match. Two commits would then both succeed, and one would be lost. */
async function requireExclusiveCreate(storage: Storage, folder: string): Promise<void> {
  const probe = `${folder}/.${randomUUID()}.tmp`;
  await storage.write(probe, Buffer.of(1));
  const isOverwritten = await storage.createIfAbsent(probe, Buffer.of(2));
  await storage.remove([probe]).catch(() => undefined);
  if (isOverwritten)
    throw new Refusal(
      `The S3 server of ${folder} ignores If-None-Match, which commits in a Hadoop-layout catalog rest on. ` +
        'Use a JDBC, Hive or REST catalog.',
    );
}

/** Tables found by their folders alone. A commit is the creation of the next `vN.metadata.json`, if it is absent. */
export function hadoopCatalog(label: string, warehouse: string, properties: Properties): Catalog {
  const storage = openStorage(withHdfsAt(warehouse, properties));

  async function hasVersions(folder: string): Promise<boolean> {
    for await (const { location } of storage.list(`${folder}/v`))
      if (isVersionFile(location) && folderOf(location) === folder) return true;
    return false;
  }

  /** The tables at and below a folder of the warehouse. The cost does not grow with their data files. */
  async function tablesIn(path: readonly string[]): Promise<TableName[]> {
    const folder = joinLocation(warehouse, ...path);
    const below = await storage.listFolders(`${folder}/`);
    const isTable = path.length > 1 && below.includes('metadata') && (await hasVersions(`${folder}/metadata`));
    const others = isTable ? below.filter((name) => name !== 'data' && name !== 'metadata') : below;
    const nested = (await pMap(others, (name) => tablesIn([...path, name]), { concurrency: AT_ONCE })).flat();
    if (!isTable) return nested;
    const isOurs = path.length === 2 && path[0]!.endsWith('.db');
    return [
      { namespace: isOurs ? path[0]!.slice(0, -3).split('.') : path.slice(0, -1), name: path.at(-1)! },
      ...nested,
    ];
  }

  /** At least those whose namespace begins with `first`. */
  async function allTables(first = ''): Promise<TableName[]> {
    const tables = new Map<string, TableName>();
    for (const folder of await storage.listFolders(joinLocation(warehouse, '')))
      if (folder.startsWith(first))
        for (const table of await tablesIn([folder])) tables.set(formatTableName(table), table);
    return [...tables.values()];
  }

  // Java's HadoopCatalog leaves out the `.db`, so its tables are looked for too.
  const current = async (name: TableName): Promise<string | undefined> =>
    (await currentIn(storage, `${defaultLocation(warehouse, name)}/metadata`)) ??
    currentIn(storage, joinLocation(warehouse, ...name.namespace, name.name, 'metadata'));

  const unable = (verb: string, advice = 'Use a JDBC, Hive or REST catalog.'): Promise<never> =>
    Promise.reject(new Refusal(`In a Hadoop-layout catalog a table is its folder, so it cannot be ${verb}. ${advice}`));

  return pointerCatalog({
    label,
    storage,
    async listNamespaces(parent = []) {
      const namespaces = (await allTables(parent[0])).map(({ namespace }) => namespace);
      return namespacesWithin(parent, namespaces);
    },
    listTables: async (namespace) =>
      (await allTables(namespace[0])).filter((table) => table.namespace.join('.') === namespace.join('.')),
    current,
    async locate(name, requested) {
      const location = defaultLocation(warehouse, name);
      if (requested && joinLocation(requested) !== location)
        throw new Refusal(`In a Hadoop-layout catalog this table can only be at ${location}. Drop the location.`);
      if ((await listServiceFiles(storage, `${location}/metadata`)).length > 0)
        throw new Refusal(`${location} holds a table of another catalog. Use that catalog, or another name.`);
      return location;
    },
    async swap(name, table, next) {
      const base = table?.metadataLocation;
      const folder = base ? folderOf(base) : `${next.location}/metadata`;
      const version = versionOf(base ?? '') + 1;
      const location = `${folder}/v${version}.metadata.json`;
      if (next.properties['write.metadata.compression-codec']?.toLowerCase() === 'gzip')
        throw new Refusal(
          `${formatTableName(name)} asks for gzipped metadata, whose file names make commits unsafe in a ` +
            'Hadoop-layout catalog. Unset write.metadata.compression-codec, or use a JDBC or REST catalog.',
        );
      if (folder.startsWith('s3')) await requireExclusiveCreate(storage, folder);
      const create = async (): Promise<boolean> => {
        if (!(await storage.createIfAbsent(location, serializeMetadata(next)))) return false;
        if (base) await requireInHistory(storage, location, next);
        return true;
      };
      const isCreated = await create().catch((error: unknown) => {
        throw commitUnknown(name, error);
      });
      if (!isCreated) return undefined;
      // The commit stands without the hint: readers look past it.
      await storage.write(`${folder}/${HINT_FILE}`, Buffer.from(String(version))).catch(() => undefined);
      return location;
    },
    register: () => unable('registered'),
    renameTable: () => unable('renamed'),
    async dropTable(name, purges) {
      if (!purges) return unable('dropped while its files stay', 'Add --purge.');
      const folder = folderOf((await current(name))!);
      const [newest, ...older] = (await listMetadata(storage, folder, 'v')).map(({ location }) => location);
      // The newest goes last, so that no older version is ever taken for the table.
      await storage.remove([`${folder}/${HINT_FILE}`, ...older]);
      await storage.remove([newest!]);
    },
    close: () => Promise.resolve(),
  });
}

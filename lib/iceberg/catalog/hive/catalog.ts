import { Refusal, messageOf } from '../../../base/errors.js';
import { CommitUnknown } from '../../format/errors.js';
import type { Properties, TableMetadata } from '../../format/metadata.js';
import { hadoopUser } from '../../storage/hdfs-settings.js';
import { openStorage } from '../../storage/open.js';
import { joinLocation } from '../../storage/storage.js';
import { formatTableName, noSuchTable, type Catalog, type Namespace, type TableName } from '../catalog.js';
import { commitUnknown, pointerCatalog, readTable, writeUniquely } from '../pointer.js';
import { isFault, ownerOf, serversOf, withMetastore, type Call, type Metastore } from './connection.js';
import { withLock, type Lock } from './lock.js';
import {
  allEntries,
  alterEntry,
  createDatabase,
  createEntry,
  databaseLocation,
  databaseNames,
  dropEntry,
  findEntry,
} from './objects.js';
import {
  changedEntry,
  isIceberg,
  nameOf,
  newEntry,
  parametersOf,
  renamedEntry,
  type EntryChange,
} from './table-entry.js';
import type { Struct } from './thrift.js';
import { securityOf } from './transport.js';

const NO_LOCK: Lock = { around: (_call, step) => step() };

function databaseOf(namespace: Namespace): string {
  if (namespace.length === 1) return namespace[0]!.toLowerCase();
  throw new Refusal(`A Hive Metastore has no nested namespaces such as ${namespace.join('.')}. Write DATABASE.TABLE.`);
}

/** The metastore ignores the case of names, but not of the names in its locks. */
const keyOf = ({ namespace, name }: TableName): [string, string] => [databaseOf(namespace), name.toLowerCase()];

function rejection(name: TableName, error: unknown): Refusal {
  const next = /types incompatible/.test(messageOf(error))
    ? 'Set hive.metastore.disallow.incompatible.col.type.changes=false there, as Iceberg needs.'
    : "Hive's names hold only letters, digits and underscores.";
  return new Refusal(`Cannot change ${formatTableName(name)}. ${messageOf(error).replace(/\s+/g, ' ')}. ${next}`);
}

/** The tables that Java's HiveCatalog keeps. A commit is one change of the table's parameters, under its lock. */
export function hiveCatalog(label: string, uris: string, properties: Properties): Catalog {
  const storage = openStorage(properties);
  function setting(key: string, otherwise: number): number {
    const value = properties[key] ?? String(otherwise);
    if (/^[1-9]\d{0,8}$/.test(value)) return Number(value);
    throw new Refusal(`The catalog ${label} has "${value}" for ${key}. Give a whole number above zero.`);
  }
  const security = securityOf(properties);
  const metastore: Metastore = {
    label,
    servers: serversOf(uris),
    ...security,
    user: properties.ugi?.split(':')[0] || (security.kerberos ? undefined : hadoopUser(properties)),
    timeoutMs: setting('hive.timeout-ms', 120_000),
  };
  const leaseMs = setting('hive.lock-lease-ms', 60_000);
  const waitMs = setting('iceberg.hive.lock-timeout-ms', 180_000);
  const longestParameter = setting('iceberg.hive.table-property-max-size', 32_672);
  const connected = <Result>(work: (call: Call) => Promise<Result>) => withMetastore(metastore, work);

  async function ensureDatabase(call: Call, name: TableName): Promise<string> {
    const [database] = keyOf(name);
    const existing = await databaseLocation(call, database);
    if (existing !== undefined) return existing;
    const folder = properties.warehouse && joinLocation(properties.warehouse, `${database}.db`);
    const [outcome] = await Promise.allSettled([createDatabase(call, database, await ownerOf(metastore), folder)]);
    // The loser of a race for the name may get any error.
    const made = await databaseLocation(call, database);
    if (made !== undefined) return made;
    const error: unknown = (outcome as PromiseRejectedResult).reason;
    throw isFault(error, 'InvalidObject') ? rejection(name, error) : error;
  }

  async function hasLanded(name: TableName, location: string): Promise<boolean> {
    const parameters = parametersOf((await connected((call) => findEntry(call, ...keyOf(name)))) ?? {});
    return [parameters.metadata_location, parameters.previous_metadata_location].includes(location);
  }

  /** False if another commit came first. */
  async function repoint(call: Call, name: TableName, change: EntryChange, lock: Lock): Promise<boolean> {
    const found = await findEntry(call, ...keyOf(name));
    const expected = change.base?.metadataLocation;
    if (expected ? !found || parametersOf(found).metadata_location !== expected : found) return false;
    const entry = changedEntry(found ?? newEntry(...keyOf(name), change.next, await ownerOf(metastore)), change);
    return lock.around(call, async () => {
      try {
        if (expected) await alterEntry(call, entry, expected);
        else await createEntry(call, entry);
        return true;
      } catch (error) {
        // The reply may be lost. The metastore also retries inside itself, and can then conflict with its own work.
        const isOurs = await hasLanded(name, change.location).catch(() => undefined);
        if (isOurs) return true;
        if (isOurs === false) {
          if (isFault(error, 'AlreadyExists') || /The table has been modified/.test(messageOf(error))) return false;
          if (isFault(error, 'InvalidObject', 'InvalidOperation', 'NoSuchObject')) throw rejection(name, error);
        }
        throw commitUnknown(name, error);
      }
    });
  }

  function underLock<Result>(
    name: TableName,
    metadata: TableMetadata,
    work: (call: Call, lock: Lock) => Promise<Result>,
  ) {
    const [database, table] = keyOf(name);
    const locked = (lock: Lock) => connected((call) => work(call, lock));
    const own = metadata.properties['engine.hive.lock-enabled'];
    const locks = (own ?? properties['iceberg.engine.hive.lock-enabled'] ?? 'true').toLowerCase() === 'true';
    return locks ? withLock({ metastore, database, table, leaseMs, waitMs }, locked) : locked(NO_LOCK);
  }

  // As in Java, the commit that turns locking on or off still follows the old rule.
  const swapUnderLock = (name: TableName, change: EntryChange): Promise<boolean> =>
    underLock(name, change.base?.metadata ?? change.next, (call, lock) => repoint(call, name, change, lock));

  async function entryOf(call: Call, name: TableName): Promise<Struct> {
    const entry = await findEntry(call, ...keyOf(name));
    if (!entry) throw noSuchTable(label, name);
    return entry;
  }

  /** A rename writes the whole entry, so without the lock it could undo a commit. */
  async function renameTable(from: TableName, to: TableName): Promise<void> {
    await connected((call) => ensureDatabase(call, to));
    const { metadata_location: location } = parametersOf(await connected((call) => entryOf(call, from)));
    await underLock(from, (await readTable(storage, location!)).metadata, async (call, lock) => {
      const old = await entryOf(call, from);
      const rename = () => alterEntry(call, renamedEntry(old, ...keyOf(to)), parametersOf(old).metadata_location!, old);
      await lock.around(call, rename).catch((error: unknown) => {
        throw isFault(error, 'InvalidOperation') ? rejection(to, error) : error;
      });
    });
  }

  return pointerCatalog({
    label,
    storage,
    listNamespaces: async (parent = []) =>
      parent.length > 0 ? [] : (await connected(databaseNames)).map((database) => [database]),
    listTables: (namespace) =>
      connected(async (call) => {
        const tables = [];
        for await (const entry of allEntries(call, databaseOf(namespace)))
          if (isIceberg(entry)) tables.push({ namespace, name: nameOf(entry) });
        return tables;
      }),
    async current(name) {
      const key = keyOf(name);
      const entry = await connected((call) => findEntry(call, ...key));
      const location = entry && isIceberg(entry) && parametersOf(entry).metadata_location;
      if (!entry || location) return location || undefined;
      throw new Refusal(
        `${formatTableName(name)} in the catalog ${label} is not an Iceberg table of that metastore. Choose another name.`,
      );
    },
    async locate(name, requested) {
      const folder = await connected((call) => ensureDatabase(call, name));
      return requested ?? joinLocation(folder, keyOf(name)[1]);
    },
    async swap(name, base, next) {
      const location = await writeUniquely(storage, base, next);
      const discard = (): Promise<void> => storage.remove([location]).catch(() => undefined);
      const isSwapped = await swapUnderLock(name, { base, next, location, longestParameter }).catch(
        async (error: unknown) => {
          if (!(error instanceof CommitUnknown)) await discard();
          throw error;
        },
      );
      if (isSwapped) return location;
      await discard();
      return undefined;
    },
    async register(name, { metadata: next, metadataLocation: location }) {
      await connected((call) => ensureDatabase(call, name));
      return swapUnderLock(name, { next, location, longestParameter });
    },
    renameTable,
    async dropTable(name) {
      await connected((call) => dropEntry(call, ...keyOf(name)));
    },
    close: () => Promise.resolve(),
  });
}

import { Refusal } from '../../base/errors.js';
import { listOf } from '../../base/phrases.js';
import { CommitConflict, CommitUnknown } from '../format/errors.js';
import { metadataFromJson, snapshotToJson } from '../format/metadata-json.js';
import type { Properties } from '../format/metadata.js';
import { withoutTypes } from '../format/partition.js';
import { newTableMetadata, type Update } from '../format/updates.js';
import { isStorageScheme } from '../storage/open.js';
import { schemeOf, type Storage } from '../storage/storage.js';
import type { Table } from '../table/table.js';
import {
  defaultLocation,
  formatTableName,
  namespacesWithin,
  noSuchTable,
  tableExists,
  type Catalog,
  type Namespace,
  type TableCommit,
  type TableName,
} from './catalog.js';
import { restClient } from './rest-client.js';
import { NoReply, type Reply } from './rest-exchange.js';
import { vendedStorage, type Vended } from './rest-storage.js';

interface ConfigResult {
  defaults?: Properties;
  overrides?: Properties;
  endpoints?: string[];
}

interface LoadResult extends Vended {
  'metadata-location'?: string;
  metadata?: unknown;
}

/** The only answers to a commit which say that it was not applied. */
const REJECTED = [400, 401, 403, 404, 405, 406, 413, 419, 422];

function updateToJson(update: Update): object {
  if (update.action === 'add-snapshot') return { ...update, snapshot: snapshotToJson(update.snapshot) };
  return update.action === 'add-spec' ? { ...update, spec: withoutTypes(update.spec) } : update;
}

const commitToJson = ({ name, requirements, updates }: TableCommit): object => ({
  identifier: name,
  requirements,
  // The server keeps its own log of metadata files.
  updates: updates.filter(({ action }) => action !== 'trim-metadata-log').map(updateToJson),
});

const unknownCommit = (tables: string, cause: string): CommitUnknown =>
  new CommitUnknown(`The commit to ${tables} may or may not have applied: ${cause}`);

export async function restCatalog(label: string, uri: string, given: Properties): Promise<Catalog> {
  let client = await restClient(label, uri, given);

  function bodyOf<Body>(reply: Reply, doing: string): Body {
    if (reply.status < 300 && reply.body) return reply.body as Body;
    const isDenied = [401, 403, 419].includes(reply.status);
    const next = isDenied
      ? ` ggflow called it as ${client.identity()}. Check its token or credential, and its rights.`
      : '';
    const message = `The catalog ${label} could not ${doing} (${reply.problem}).${next}`;
    throw reply.status >= 500 || [408, 429].includes(reply.status) ? new Error(message) : new Refusal(message);
  }

  const { warehouse } = given;
  const { defaults, overrides, endpoints } = bodyOf<ConfigResult>(
    await client.get(`config${warehouse ? `?warehouse=${encodeURIComponent(warehouse)}` : ''}`),
    'give its Iceberg REST configuration',
  );
  const properties = { ...defaults, ...given, ...overrides };
  // The server may send us to another address, or ask for headers or signatures.
  if (overrides?.uri || Object.keys({ ...defaults, ...overrides }).some((key) => /^(header\.|rest\.sig)/.test(key)))
    client = await restClient(label, overrides?.uri ?? uri, properties);
  const prefix = properties.prefix ? `${properties.prefix.replace(/^\/|\/$/g, '')}/` : '';
  const namespaces = `${prefix}namespaces`;
  const separator = properties['namespace-separator'] ?? '%1F';
  const encoded = (namespace: Namespace): string => namespace.map(encodeURIComponent).join(separator);
  const tablesOf = (namespace: Namespace): string => `${namespaces}/${encoded(namespace)}/tables`;
  const pathOf = ({ namespace, name }: TableName): string => `${tablesOf(namespace)}/${encodeURIComponent(name)}`;

  async function allPages<Item>(path: string, key: string, filter = ''): Promise<Item[]> {
    const items: Item[] = [];
    const size = properties['rest-page-size'];
    for (let token: string | undefined = ''; token !== undefined;) {
      const query = new URLSearchParams({ pageToken: token, ...(size && { pageSize: size }) }).toString();
      const reply = await client.get(`${path}?${filter}${query}`);
      if (reply.status === 404 && !token) break;
      const page: Record<string, unknown> = bodyOf(reply, `list its ${key}`);
      items.push(...((page[key] ?? []) as Item[]));
      token = (page['next-page-token'] as string | null) || undefined;
    }
    return items;
  }

  function storageOf(name: TableName, location: string, loaded: Vended): Storage {
    const table = formatTableName(name);
    const token = loaded.config?.token;
    async function ask(endpoint?: string): Promise<Vended> {
      const url = endpoint && (/^https?:/i.test(endpoint) ? endpoint : `${client.base}/${endpoint.replace(/^\//, '')}`);
      const reply = await (url ? client.get(url, token) : client.get(`${pathOf(name)}?snapshots=refs`));
      return bodyOf(reply, `give credentials for ${table}`);
    }
    return vendedStorage(properties, loaded, { label: `the catalog ${label} for ${table}`, location, ask });
  }

  // A commit's reply carries no storage credentials, so the storage of the last load serves on.
  const lastLoaded = new Map<string, { readonly token?: string; readonly storage: Storage }>();

  function tableOf(name: TableName, result: LoadResult, kept?: Storage): Table {
    const metadata = metadataFromJson(result.metadata, `The table ${formatTableName(name)} from ${label}`);
    const storage = kept ?? storageOf(name, metadata.location, result);
    if (!kept) lastLoaded.set(pathOf(name), { token: result.config?.token, storage });
    return { metadata, metadataLocation: result['metadata-location'] ?? '', storage };
  }

  /** Sends a request that gives the catalog a new name, and makes its namespace if that is missing. */
  async function enter(name: TableName, send: () => Promise<Reply>): Promise<Reply> {
    let reply = await send();
    if (reply.status === 404) {
      for (let depth = 1; depth <= name.namespace.length; depth++) {
        const namespace = name.namespace.slice(0, depth);
        const made = await client.post(namespaces, { namespace, properties: {} });
        // A server may answer 500 to the loser of a race for it. If it is still missing, `send` says so.
        if (made.status !== 409 && made.status !== 500) bodyOf(made, `create the namespace ${namespace.join('.')}`);
      }
      reply = await send();
    }
    if (reply.status === 409) throw tableExists(label, name);
    return reply;
  }

  /** Returns the reply unless it says that the commit was not applied. */
  async function sendCommit(tables: string, path: string, request: object, token?: string): Promise<Reply> {
    const reply = await client.post(path, request, token).catch((error: unknown) => {
      throw error instanceof NoReply ? unknownCommit(tables, error.message) : error;
    });
    // A commit to another branch takes our sequence number without failing a requirement. Java calls that a 400.
    if (reply.status === 409 || (reply.status === 400 && /sequence number/i.test(reply.problem)))
      throw new CommitConflict(`Another commit to ${tables} came first (${reply.problem}).`);
    if (REJECTED.includes(reply.status) && reply.status !== 404) bodyOf(reply, `commit to ${tables}`);
    return reply;
  }

  async function commitTogether(commits: readonly TableCommit[]): Promise<void> {
    const tables = listOf(
      commits.map(({ name }) => formatTableName(name)),
      3,
    );
    const reply = await sendCommit(tables, `${prefix}transactions/commit`, {
      'table-changes': commits.map(commitToJson),
    });
    if (reply.status === 404) bodyOf(reply, `commit to ${tables}`);
    if (reply.status >= 300) throw unknownCommit(tables, `the catalog ${label} answered ${reply.problem}`);
  }

  return {
    label,
    async listNamespaces(parent = []) {
      const filter = parent.length > 0 ? `parent=${encoded(parent)}&` : '';
      return namespacesWithin(parent, await allPages<Namespace>(namespaces, 'namespaces', filter));
    },
    listTables: (namespace) => allPages<TableName>(tablesOf(namespace), 'identifiers'),
    async loadTable(name) {
      const reply = await client.get(pathOf(name));
      if (reply.status === 404) throw noSuchTable(label, name);
      const result = bodyOf<LoadResult>(reply, `load ${formatTableName(name)}`);
      if ({ ...properties, ...result.config }['scan-planning-mode']?.toLowerCase() === 'server')
        throw new Refusal(
          `The catalog ${label} wants to plan the scans of ${formatTableName(name)} itself, which is not supported.`,
        );
      return tableOf(name, result);
    },
    async createTable(name, definition) {
      const draft = newTableMetadata(definition, '');
      // For some servers the warehouse is a name, and they choose the location.
      const isFolder =
        warehouse?.includes('/') && isStorageScheme(schemeOf(warehouse)) && /^(\/|\w+:\/)/.test(warehouse);
      const create = (): Promise<Reply> =>
        client.post(tablesOf(name.namespace), {
          name: name.name,
          location: definition.location ?? (isFolder ? defaultLocation(warehouse!, name) : undefined),
          schema: draft.schemas[0],
          'partition-spec': draft['partition-specs'][0],
          'write-order': definition.sortFields && draft['sort-orders'][0],
          properties: { ...draft.properties, 'format-version': String(draft['format-version']) },
        });
      return tableOf(name, bodyOf(await enter(name, create), `create ${formatTableName(name)}`));
    },
    async registerTable(name, metadataLocation) {
      const request = { name: name.name, 'metadata-location': metadataLocation };
      const register = (): Promise<Reply> => client.post(`${namespaces}/${encoded(name.namespace)}/register`, request);
      return tableOf(name, bodyOf(await enter(name, register), `register ${formatTableName(name)}`));
    },
    async renameTable(source, destination) {
      if ((await client.get(pathOf(source))).status === 404) throw noSuchTable(label, source);
      const reply = await enter(destination, () => client.post(`${prefix}tables/rename`, { source, destination }));
      if (reply.status >= 300) bodyOf(reply, `rename ${formatTableName(source)}`);
    },
    async dropTable(name) {
      const reply = await client.delete(`${pathOf(name)}?purgeRequested=false`);
      if (reply.status === 404) throw noSuchTable(label, name);
      if (reply.status >= 300) bodyOf(reply, `drop ${formatTableName(name)}`);
    },
    async commit(name, requirements, updates) {
      const table = formatTableName(name);
      const loaded = lastLoaded.get(pathOf(name));
      const reply = await sendCommit(table, pathOf(name), commitToJson({ name, requirements, updates }), loaded?.token);
      if (reply.status === 404) throw noSuchTable(label, name);
      try {
        return tableOf(name, bodyOf(reply, 'commit'), loaded?.storage);
      } catch {
        throw unknownCommit(table, `the catalog ${label} answered ${reply.problem}`);
      }
    },
    commitTogether: endpoints?.includes('POST /v1/{prefix}/transactions/commit') ? commitTogether : undefined,
    close: () => Promise.resolve(),
  };
}

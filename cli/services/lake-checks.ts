// What `doctor` checks on the side of Iceberg. Each check only reads.
import { once } from 'node:events';
import { connect } from 'node:net';
import { messageOf } from '../../lib/base/errors.js';
import { acrossDatabases } from '../../lib/greengage/cluster/catalog.js';
import type { Cluster } from '../../lib/greengage/cluster/cluster.js';
import type { Catalog } from '../../lib/iceberg/catalog/catalog.js';
import { readCatalogConfig } from '../../lib/iceberg/catalog/config.js';
import { resolveCatalogChoice } from '../../lib/iceberg/catalog/choice.js';
import { catalogProperties, withCatalog } from '../../lib/iceberg/catalog/open.js';
import { isStorageScheme, openStorage } from '../../lib/iceberg/storage/open.js';
import { joinLocation, schemeOf } from '../../lib/iceberg/storage/storage.js';
import { queryValue, type Session } from '../../lib/postgres/session.js';
import { examine, type Finding } from './findings.js';

const CONNECT_TIMEOUT_MS = 3000;
const NAMESPACES_TRIED = 10;

/** A table's own files are the best proof, since a catalog may hand out the credentials for them. */
async function examineStorage(catalog: Catalog, name: string): Promise<void> {
  for (const namespace of (await catalog.listNamespaces()).slice(0, NAMESPACES_TRIED)) {
    const [first] = await catalog.listTables(namespace);
    if (!first) continue;
    const { storage, metadataLocation } = await catalog.loadTable(first);
    if (!metadataLocation) continue;
    await storage.read(metadataLocation);
    return;
  }
  const { properties } = await catalogProperties({ catalog: name });
  const warehouse = [properties.warehouse, properties.uri].find(
    (url) => url?.includes('://') && isStorageScheme(schemeOf(url)),
  );
  if (warehouse)
    await openStorage(properties).list(joinLocation(warehouse, 'ggflow-doctor/'))[Symbol.asyncIterator]().next();
}

async function examineCatalog(name: string): Promise<Finding[]> {
  const { catalog: label } = await resolveCatalogChoice({ catalog: name });
  const answers = await examine(`The catalog ${label} answers`, async () => {
    await withCatalog({ catalog: name }, (catalog) => catalog.listNamespaces());
  });
  if (answers.faults.length > 0) return [answers];
  const storage = examine(`The storage of ${label} can be read`, () =>
    withCatalog({ catalog: name }, (catalog) => examineStorage(catalog, name)),
  );
  return [answers, await storage];
}

/** GGFLOW_CATALOG, and every catalog of the config file. */
export async function examineCatalogs(): Promise<Finding[]> {
  try {
    const names = new Set([process.env.GGFLOW_CATALOG || [], ...(await readCatalogConfig()).catalogs.keys()].flat());
    return (await Promise.all([...names].map(examineCatalog))).flat();
  } catch (error) {
    return [{ check: 'The catalogs are named and configured rightly', faults: [messageOf(error)] }];
  }
}

async function gatewaysIn(session: Session): Promise<{ gateway: string }[]> {
  if (
    !(await queryValue(
      session,
      `SELECT to_regclass('ggflow.attachment') IS NOT NULL AND to_regclass('pg_exttable') IS NOT NULL`,
    ))
  )
    return [];
  return session.query(
    `SELECT DISTINCT substring(url FROM '//([^/]+)') AS gateway
       FROM (SELECT unnest(urilocation) AS url FROM pg_exttable WHERE reloid::regclass::text LIKE 'ggflow.read%') urls`,
  );
}

async function gatewayFaults(gateway: string): Promise<string[]> {
  const { hostname, port } = new URL(`gpfdist://${gateway}`);
  const socket = connect({ host: hostname.replace(/^\[|\]$/g, ''), port: Number(port) });
  try {
    await once(socket, 'connect', { signal: AbortSignal.timeout(CONNECT_TIMEOUT_MS) });
    return [];
  } catch (error) {
    return [`Nothing answers at ${gateway}: ${messageOf(error)}. Run "ggflow gateway" there.`];
  } finally {
    socket.destroy();
  }
}

export const examineGateways = (cluster: Cluster): Promise<Finding> =>
  examine('The gateways of attached tables, if any, are listening', async () => {
    const gateways = new Set((await acrossDatabases(cluster, gatewaysIn)).map(({ gateway }) => gateway));
    return (await Promise.all([...gateways].map(gatewayFaults))).flat();
  });

import { counted } from '../../lib/base/phrases.js';
import { openCluster } from '../../lib/greengage/cluster/cluster.js';
import { parseTableName, type Catalog } from '../../lib/iceberg/catalog/catalog.js';
import { refuseSecretIn, type CatalogChoice } from '../../lib/iceberg/catalog/choice.js';
import { withCatalog } from '../../lib/iceberg/catalog/open.js';
import { TableExists } from '../../lib/iceberg/format/errors.js';
import { currentSchema, refuseEncrypted, type Properties } from '../../lib/iceberg/format/metadata.js';
import type { Table } from '../../lib/iceberg/table/table.js';
import { defaultDatabase } from '../../lib/postgres/session.js';
import { defineLike } from '../../lib/transfer/insert/create.js';
import { connectSource } from '../../lib/transfer/once/login.js';
import { sqlOnlyPlatform } from '../../workers/home.js';
import { printJson } from '../shared/exit.js';
import { warn } from './output.js';

interface Flags extends CatalogChoice {
  readonly like: string;
  readonly database?: string;
  readonly partitionBy?: string;
  readonly sortBy?: string;
  readonly type?: readonly string[];
  readonly key?: string;
  readonly formatVersion: string;
  readonly property?: Properties;
  readonly location?: string;
  readonly ifNotExists?: boolean;
  readonly json?: boolean;
}

export async function createTable(table: string, flags: Flags): Promise<void> {
  const name = parseTableName(table);
  refuseSecretIn(flags.location ?? '', '--location');
  refuseEncrypted('A table with encryption.key-id', { properties: flags.property ?? {} });
  const cluster = await openCluster(sqlOnlyPlatform(), { log: () => undefined, workDir: '' });
  const session = await connectSource(cluster, flags.database ?? defaultDatabase());
  const formatVersion = flags.formatVersion === '1' ? 1 : 2;
  const { definition, notices } = await defineLike(cluster, session, {
    ...flags,
    formatVersion,
    properties: flags.property,
  });
  await cluster.close();
  let created = true;
  const createOrLoad = (catalog: Catalog): Promise<Table> =>
    catalog.createTable(name, definition).catch((error: unknown) => {
      if (!flags.ifNotExists || !(error instanceof TableExists)) throw error;
      created = false;
      return catalog.loadTable(name);
    });
  const { metadata, metadataLocation } = await withCatalog(flags, createOrLoad, warn);
  if (created) notices.forEach(warn);
  const { location, 'format-version': version } = metadata;
  const schema = currentSchema(metadata);
  if (flags.json) printJson({ table, location, metadataLocation, formatVersion: version, schema, created });
  else if (created) console.log(`Created ${table} at ${location}, with ${counted(schema.fields.length, 'column')}.`);
  else console.log(`${table} exists already, at ${location}, and is left as it is.`);
}

import { InvalidArgumentError, Option, type Command } from 'commander';
import { openCluster } from '../../lib/greengage/cluster/cluster.js';
import { connectSource, defaultDatabase } from '../../lib/postgres/types.js';
import { parseTableName } from '../../lib/iceberg/catalog/catalog.js';
import { refuseSecretIn, withCatalog, type CatalogChoice } from '../../lib/iceberg/catalog/open.js';
import { defineLike } from '../../lib/transfer/insert/create.js';
import { currentSchema, refuseEncrypted, type Properties } from '../../lib/iceberg/format/metadata.js';
import { counted } from '../../lib/topology/model/names.js';
import { sqlOnlyPlatform } from '../../workers/home.js';
import { example, printJson } from '../shared/exit.js';
import { warn } from './output.js';

interface Flags extends CatalogChoice {
  readonly like: string;
  readonly database?: string;
  readonly partitionBy?: string;
  readonly key?: string;
  readonly formatVersion: string;
  readonly property?: Properties;
  readonly location?: string;
  readonly json?: boolean;
}

export function addProperty(text: string, earlier?: Properties): Properties {
  const at = text.indexOf('=');
  if (at < 1) throw new InvalidArgumentError('Write NAME=VALUE.');
  return { ...earlier, [text.slice(0, at)]: text.slice(at + 1) };
}

async function create(table: string, flags: Flags): Promise<void> {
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
  const { metadata, metadataLocation } = await withCatalog(
    flags,
    (catalog) => catalog.createTable(name, definition),
    warn,
  );
  notices.forEach(warn);
  const { location } = metadata;
  if (flags.json) printJson({ table, location, metadataLocation, formatVersion, schema: currentSchema(metadata) });
  else console.log(`Created ${table} at ${location}, with ${counted(definition.schema.fields.length, 'column')}.`);
}

export function addCreateCommand(iceberg: Command): void {
  iceberg
    .command('create')
    .description('Create an empty Iceberg table with the columns of a table or view of the cluster.')
    .argument('<table>', 'NAMESPACE.TABLE')
    .requiredOption('--like <table>', 'whose columns and primary key to take')
    .option('--database <name>', 'where that is (default: PGDATABASE)')
    .option('--partition-by <fields>', 'columns, and year, month, day, hour, bucket, truncate or void of them')
    .option('--key <columns>', 'the identifier fields to merge by (default: the primary key)')
    .addOption(new Option('--format-version <version>', 'fixed for good').choices(['1', '2']).default('2'))
    .option('--property <name=value>', 'a table property; may be repeated', addProperty)
    .option('--location <url>', 'default: <warehouse>/<namespace>.db/<table>')
    .option('--json', 'print the table as JSON')
    .addHelpText(
      'after',
      example("ggflow iceberg create ggdb.events --like events --partition-by 'month(event_ts),subsystem_id'"),
    )
    .action(create);
}

import { Option, type Command } from 'commander';
import { Refusal } from '../../lib/base/errors.js';
import { parseTableName } from '../../lib/iceberg/catalog/catalog.js';
import { withCatalog, type CatalogChoice } from '../../lib/iceberg/catalog/open.js';
import { alterTable, type Alteration } from '../../lib/iceberg/evolve/alter.js';
import { commitChange } from '../../lib/iceberg/evolve/change.js';
import { currentSchema, currentSpec, type Properties } from '../../lib/iceberg/format/metadata.js';
import { withoutTypes } from '../../lib/iceberg/format/partition.js';
import { dottedName, pathTo } from '../../lib/iceberg/format/schema.js';
import { describeType } from '../../lib/iceberg/format/types.js';
import { example } from '../shared/exit.js';
import { addProperty } from './create.js';
import { emitJson, gridPrinter, warn } from './output.js';

interface Flags extends CatalogChoice, Alteration {
  readonly unpartitioned?: boolean;
  readonly property?: Properties;
  readonly unsetProperty?: string[];
  readonly json?: boolean;
}

const collect = (text: string, earlier: string[] = []): string[] => [...earlier, text];

async function alter(table: string, flags: Flags): Promise<void> {
  const {
    dropColumn,
    renameColumn,
    widenColumn,
    addColumn,
    property: setProperties,
    unsetProperty: unsetProperties,
  } = flags;
  if (flags.partitionBy?.trim() === '')
    throw new Refusal('--partition-by is empty. For no partitions, give --unpartitioned.');
  const partitionBy = flags.unpartitioned ? '' : flags.partitionBy;
  const alteration = { dropColumn, renameColumn, widenColumn, addColumn, partitionBy, setProperties, unsetProperties };
  if (Object.values(alteration).every((each) => each === undefined))
    throw new Refusal('No change was given. "ggflow iceberg alter --help" lists them.');
  const { metadata } = await withCatalog(
    flags,
    (catalog) => commitChange(catalog, parseTableName(table), (current) => alterTable(current, alteration), warn),
    warn,
  );
  const [schema, spec] = [currentSchema(metadata), withoutTypes(currentSpec(metadata))];
  if (flags.json) return emitJson({ table, schema, spec, properties: metadata.properties });
  await gridPrinter(
    ['id', 'column', 'type', 'required'],
    (at) => at === 0,
  )(
    schema.fields.map(({ id, name, type, required }) => [
      String(id),
      name,
      describeType(type),
      required ? 'yes' : 'no',
    ]),
  );
  const terms = spec.fields.flatMap(({ transform, 'source-id': id }) => {
    const source = dottedName(pathTo(schema, id) ?? []);
    return transform === 'void' ? [] : transform === 'identity' ? source : `${transform}(${source})`;
  });
  console.log(terms.length ? `Partitioned by ${terms.join(', ')}.` : 'Not partitioned.');
}

export function addAlterCommand(iceberg: Command): void {
  iceberg
    .command('alter')
    .description("Change an Iceberg table's columns, partitioning or properties in one commit. No data is rewritten.")
    .argument('<table>', 'NAMESPACE.TABLE')
    .option('--add-column <name type>', 'add an optional column', collect)
    .option('--rename-column <old=new>', 'rename a column', collect)
    .option('--drop-column <name>', 'drop a column', collect)
    .option('--widen-column <name type>', 'int to long, float to double, or a decimal to more digits', collect)
    .option('--partition-by <fields>', 'the partitioning of files written from now on')
    .addOption(new Option('--unpartitioned', 'do not partition files written from now on').conflicts('partitionBy'))
    .option('--property <name=value>', 'set a table property', addProperty)
    .option('--unset-property <name>', 'remove a table property', collect)
    .option('--json', 'print the new schema and spec as JSON')
    .addHelpText(
      'after',
      example("ggflow iceberg alter ggdb.events --add-column 'region string' --partition-by 'day(event_ts),region'"),
    )
    .action(alter);
}

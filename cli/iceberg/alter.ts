import { Refusal } from '../../lib/base/errors.js';
import { parseTableName } from '../../lib/iceberg/catalog/catalog.js';
import { withCatalog, type CatalogChoice } from '../../lib/iceberg/catalog/open.js';
import { alterTable, type Alteration } from '../../lib/iceberg/evolve/alter.js';
import { commitChange } from '../../lib/iceberg/evolve/change.js';
import { currentSchema, currentSpec, type Properties } from '../../lib/iceberg/format/metadata.js';
import { withoutTypes } from '../../lib/iceberg/format/partition.js';
import { dottedName, pathTo } from '../../lib/iceberg/format/schema.js';
import { describeType } from '../../lib/iceberg/format/types.js';
import { TYPE_ALIASES } from '../../lib/transfer/types/registry.js';
import { emitJson, gridPrinter, warn } from './output.js';

interface Flags extends CatalogChoice, Alteration {
  readonly unpartitioned?: boolean;
  readonly property?: Properties;
  readonly unsetProperty?: string[];
  readonly json?: boolean;
}

export async function applyAlteration(table: string, flags: Flags): Promise<void> {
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
    (catalog) =>
      commitChange(
        catalog,
        parseTableName(table),
        (current) => alterTable(current, { ...alteration, typeAliases: TYPE_ALIASES }),
        warn,
      ),
    warn,
  );
  const schema = currentSchema(metadata);
  const spec = withoutTypes(currentSpec(metadata));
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
    if (transform === 'void') return [];
    return transform === 'identity' ? source : `${transform}(${source})`;
  });
  console.log(terms.length ? `Partitioned by ${terms.join(', ')}.` : 'Not partitioned.');
}

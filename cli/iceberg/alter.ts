import { Refusal } from '../../lib/base/errors.js';
import { parseTableName } from '../../lib/iceberg/catalog/catalog.js';
import type { CatalogChoice } from '../../lib/iceberg/catalog/choice.js';
import { withCatalog } from '../../lib/iceberg/catalog/open.js';
import { alterTable, alteredSchema, type Alteration } from '../../lib/iceberg/evolve/alter.js';
import { commitChange, type MetadataChange } from '../../lib/iceberg/evolve/change.js';
import { requireNoNulls } from '../../lib/iceberg/evolve/key.js';
import { MAIN_BRANCH, currentSchema, currentSpec, type Properties } from '../../lib/iceberg/format/metadata.js';
import { withoutTypes } from '../../lib/iceberg/format/partition.js';
import { assertRefUnchanged } from '../../lib/iceberg/format/updates.js';
import type { Table } from '../../lib/iceberg/table/table.js';
import { TYPE_ALIASES } from '../../lib/transfer/types/registry.js';
import { printLayout } from './layout.js';
import { emitJson, warn } from './output.js';

interface Flags extends CatalogChoice, Omit<Alteration, 'key'> {
  readonly key?: string | false;
  readonly unpartitioned?: boolean;
  readonly property?: Properties;
  readonly unsetProperty?: string[];
  readonly json?: boolean;
}

function alterationOf(flags: Flags): Alteration {
  const { dropColumn, renameColumn, widenColumn, addColumn, optional, key, partitionBy } = flags;
  if (partitionBy?.trim() === '')
    throw new Refusal('--partition-by is empty. For no partitions, give --unpartitioned.');
  if (key !== false && key?.trim() === '') throw new Refusal('--key is empty. For no key, give --no-key.');
  const alteration = {
    dropColumn,
    renameColumn,
    widenColumn,
    addColumn,
    optional,
    key: key === false ? '' : key,
    partitionBy: flags.unpartitioned ? '' : partitionBy,
    setProperties: flags.property,
    unsetProperties: flags.unsetProperty,
  };
  if (Object.values(alteration).every((each) => each === undefined))
    throw new Refusal('No change was given. "ggflow iceberg alter --help" lists them.');
  return { ...alteration, typeAliases: TYPE_ALIASES };
}

async function changeOf(table: Table, alteration: Alteration): Promise<MetadataChange> {
  const { metadata } = table;
  const change = alterTable(metadata, alteration);
  if (!alteration.key) return change;
  await requireNoNulls(table, alteredSchema(metadata, alteration));
  const unmoved = [...new Set([MAIN_BRANCH, ...Object.keys(metadata.refs)])].map((ref) =>
    assertRefUnchanged(metadata, ref),
  );
  return { ...change, requirements: [...change.requirements, ...unmoved] };
}

export async function applyAlteration(table: string, flags: Flags): Promise<void> {
  const alteration = alterationOf(flags);
  const { metadata } = await withCatalog(
    flags,
    (catalog) => commitChange(catalog, parseTableName(table), (_, loaded) => changeOf(loaded, alteration), warn),
    warn,
  );
  const schema = currentSchema(metadata);
  const spec = withoutTypes(currentSpec(metadata));
  if (flags.json) return emitJson({ table, schema, spec, properties: metadata.properties });
  await printLayout(metadata);
}

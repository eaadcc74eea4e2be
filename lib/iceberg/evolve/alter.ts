import { isDeepStrictEqual } from 'node:util';
import { Refusal } from '../../base/errors.js';
import {
  currentSchema,
  currentSpec,
  refuseEncrypted,
  type Properties,
  type TableMetadata,
} from '../format/metadata.js';
import { withoutTypes, type PartitionField } from '../format/partition.js';
import { dottedName, fieldById, highestFieldId, pathTo, type Schema } from '../format/schema.js';
import type { Update } from '../format/updates.js';
import type { MetadataChange } from './change.js';
import { followSchema, type PropertyChanges } from './column-properties.js';
import { changeColumns, type ColumnChanges } from './columns.js';
import { parseKey, withKey } from './key.js';
import { parsePartitionBy, type PartitionTerm } from './partition-by.js';

export interface Alteration extends ColumnChanges {
  /** The whole new spec, over the new column names. Empty for none. */
  readonly partitionBy?: string;
  /** The whole new key, over the new column names. Empty for none. */
  readonly key?: string;
  readonly setProperties?: Properties;
  readonly unsetProperties?: readonly string[];
}

const isSame = (left: PartitionTerm, right: PartitionTerm): boolean =>
  left['source-id'] === right['source-id'] && left.transform === right.transform;

function evolveSpec(metadata: TableMetadata, schema: Schema, terms: readonly PartitionTerm[]): PartitionField[] {
  const current = withoutTypes(currentSpec(metadata)).fields;
  const earlier = [...current, ...metadata['partition-specs'].flatMap((spec) => withoutTypes(spec).fields)];
  const isV1 = metadata['format-version'] === 1;
  let lastId = metadata['last-partition-id'];
  const wanted = terms.map((term): PartitionField => {
    const known = (isV1 ? current : earlier).find((field) => isSame(field, term));
    if (known) return known;
    // Other engines list the fields of all specs side by side, by name.
    const isTaken = earlier.some((field) => field.name === term.name);
    return { ...term, 'field-id': ++lastId, name: isTaken ? `${term.name}_${lastId}` : term.name };
  });
  // In version 1 a field's id is its position, so one that is dropped stays in place and is always null.
  const kept = isV1
    ? current.map((field) => (wanted.includes(field) ? field : { ...field, transform: 'void' as const }))
    : [];
  return [...kept, ...wanted.filter((field) => !kept.includes(field))].map((field) =>
    clashes(field, schema) ? { ...field, name: `${field.name}_${field['field-id']}` } : field,
  );
}

/** Only a column's own identity partition may share its name. */
const clashes = (field: PartitionField, schema: Schema): boolean =>
  schema.fields.some(
    ({ id, name }) =>
      name === field.name && !(id === field['source-id'] && ['identity', 'void'].includes(field.transform)),
  );

function checkUses(metadata: TableMetadata, schema: Schema, spec: readonly PartitionField[]): void {
  const order = metadata['sort-orders'].find((each) => each['order-id'] === metadata['default-sort-order-id']);
  // The format lets version 2 drop the source of an old spec, but Java's readers then fail on the table.
  const partitioned = metadata['partition-specs'].flatMap(({ fields }) => fields.map((field) => field['source-id']));
  const uses = [
    [partitioned, 'the table is or was partitioned by it, and other engines need it to read those files'],
    [schema['identifier-field-ids'] ?? [], "it is one of the table's identifier fields"],
    [(order?.fields ?? []).map((field) => field['source-id']), "it is in the table's sort order"],
  ] as const;
  for (const [ids, why] of uses) {
    const lost = ids.map((id) => !fieldById(schema, id) && pathTo(currentSchema(metadata), id)).find(Boolean);
    if (lost) throw new Refusal(`Column ${dottedName(lost)} cannot be dropped: ${why}.`);
  }
  const clash = spec.find((field) => clashes(field, schema));
  if (clash) throw new Refusal(`${clash.name} is the name of a partition field. Give the column another.`);
}

function schemaUpdates(metadata: TableMetadata, schema: Schema): Update[] {
  const contentOf = (each: Schema) => [each.fields, each['identifier-field-ids'] ?? []];
  const known = [currentSchema(metadata), ...metadata.schemas].find((each) =>
    isDeepStrictEqual(contentOf(each), contentOf(schema)),
  );
  if (known)
    return known === currentSchema(metadata) ? [] : [{ action: 'set-current-schema', 'schema-id': known['schema-id'] }];
  const id = Math.max(...metadata.schemas.map((each) => each['schema-id'])) + 1;
  const lastColumnId = Math.max(metadata['last-column-id'], highestFieldId(schema));
  return [
    { action: 'add-schema', schema: { ...schema, 'schema-id': id }, 'last-column-id': lastColumnId },
    { action: 'set-current-schema', 'schema-id': -1 },
  ];
}

function specUpdates(metadata: TableMetadata, fields: readonly PartitionField[]): Update[] {
  const specs = metadata['partition-specs'];
  const known = [currentSpec(metadata), ...specs].find((spec) =>
    isDeepStrictEqual(withoutTypes(spec).fields, fields),
  )?.['spec-id'];
  if (known !== undefined)
    return known === metadata['default-spec-id'] ? [] : [{ action: 'set-default-spec', 'spec-id': known }];
  return [
    { action: 'add-spec', spec: { 'spec-id': Math.max(...specs.map((spec) => spec['spec-id'])) + 1, fields } },
    { action: 'set-default-spec', 'spec-id': -1 },
  ];
}

/** What a person sets or unsets comes before what follows from the change of schema. */
function propertyUpdates({ setProperties = {}, unsetProperties = [] }: Alteration, implied: PropertyChanges): Update[] {
  if ('format-version' in setProperties)
    throw new Refusal("A table's format version is fixed at creation. Create a new table.");
  refuseEncrypted('A table with encryption.key-id', { properties: setProperties });
  const carried = Object.entries(implied.updates).filter(([key]) => !unsetProperties.includes(key));
  const updates = { ...Object.fromEntries(carried), ...setProperties };
  const removals = [...new Set([...implied.removals.filter((key) => !(key in updates)), ...unsetProperties])];
  return [
    ...(removals.length ? [{ action: 'remove-properties', removals } as const] : []),
    ...(Object.keys(updates).length ? [{ action: 'set-properties', updates } as const] : []),
  ];
}

export function alteredSchema(metadata: TableMetadata, alteration: Alteration): Schema {
  const { key } = alteration;
  const schema = changeColumns(currentSchema(metadata), metadata['last-column-id'], alteration);
  if (key !== undefined) return withKey(schema, key.trim() ? parseKey(key, schema) : []);
  const paths = (schema['identifier-field-ids'] ?? []).flatMap((id) => pathTo(schema, id) ?? []);
  const optional = paths.find(({ id, required }) => !required && fieldById(currentSchema(metadata), id)?.required);
  if (optional)
    throw new Refusal(
      `Column ${optional.name} is in the table's key, which is required. Add --no-key or another --key.`,
    );
  return schema;
}

/** No data file is touched: old files keep their spec, and their columns are found by id. */
export function alterTable(
  metadata: TableMetadata,
  alteration: Alteration,
  schema = alteredSchema(metadata, alteration),
): MetadataChange {
  const { partitionBy } = alteration;
  const spec =
    partitionBy === undefined
      ? withoutTypes(currentSpec(metadata)).fields
      : evolveSpec(metadata, schema, partitionBy.trim() ? parsePartitionBy(partitionBy, schema) : []);
  checkUses(metadata, schema, spec);
  const implied = followSchema(metadata, schema);
  return {
    requirements: [
      { type: 'assert-current-schema-id', 'current-schema-id': metadata['current-schema-id'] },
      { type: 'assert-last-assigned-field-id', 'last-assigned-field-id': metadata['last-column-id'] },
      { type: 'assert-default-spec-id', 'default-spec-id': metadata['default-spec-id'] },
      { type: 'assert-last-assigned-partition-id', 'last-assigned-partition-id': metadata['last-partition-id'] },
    ],
    updates: [
      ...schemaUpdates(metadata, schema),
      ...specUpdates(metadata, spec),
      ...propertyUpdates(alteration, implied),
    ],
    warnings: implied.warnings,
  };
}

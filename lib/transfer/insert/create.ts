import { Refusal } from '../../base/errors.js';
import type { Cluster } from '../../greengage/cluster/cluster.js';
import { describeSource } from '../../greengage/staging/source.js';
import { parsePartitionBy } from '../../iceberg/evolve/partition-by.js';
import { FIRST_PARTITION_FIELD_ID } from '../../iceberg/format/partition.js';
import type { Schema } from '../../iceberg/format/schema.js';
import { describeType, isFloating, isPrimitive, type Field, type Type } from '../../iceberg/format/types.js';
import { newTableMetadata, type TableDefinition } from '../../iceberg/format/updates.js';
import { writeSettings } from '../../iceberg/write/settings.js';
import { readConstraints } from '../../postgres/relations.js';
import type { Session } from '../../postgres/session.js';
import { defaultTypeOf, leafOf, parseColumns } from '../types/columns.js';
import { refuseTooWide } from './writable.js';

export interface CreateLikeRequest extends Pick<TableDefinition, 'formatVersion' | 'properties' | 'location'> {
  readonly like: string;
  readonly key?: string;
  readonly partitionBy?: string;
}

async function fieldsLike(cluster: Pick<Cluster, 'staging'>, session: Session, like: string) {
  const { columns, oid } = await describeSource(cluster, session, { from: like });
  if (columns.length === 0) throw new Refusal(`${like} has no columns. Name another table.`);
  refuseTooWide(like, columns.length);
  const constraints = await readConstraints(session, oid!);
  const notices: string[] = [];
  let lastId = columns.length;
  const fields = columns.map(({ name, type: source }, at): Field => {
    const { notNull, dimensions, comment } = constraints[at]!;
    const { type: leaf, notice } = defaultTypeOf(leafOf(source));
    let type: Type = leaf;
    for (let depth = source.element ? Math.max(1, dimensions) : 0; depth > 0; depth--)
      type = { type: 'list', 'element-id': ++lastId, 'element-required': false, element: type };
    if (notice) notices.push(`Column "${name}" becomes ${describeType(type)}: its type ${source.label} ${notice}.`);
    return { id: at + 1, name, required: notNull, type, doc: comment ?? undefined };
  });

  return { fields, primaryKey: fields.filter((_, at) => constraints[at]!.inPrimaryKey), notices };
}

/** The definition of an Iceberg table for a table of the cluster, and what its owner should know about it. */
export async function defineLike(
  cluster: Pick<Cluster, 'staging'>,
  session: Session,
  { like, key: keyText, partitionBy, formatVersion, properties, location }: CreateLikeRequest,
): Promise<{ definition: TableDefinition; notices: string[] }> {
  if (properties?.['format-version']) throw new Refusal('The format version is not a property. Use --format-version.');
  const { fields, primaryKey, notices } = await fieldsLike(cluster, session, like);
  let key = keyText === undefined ? primaryKey : parseColumns(keyText, '--key', { type: 'struct', fields });
  const unfit = key.find(({ type }) => !isPrimitive(type) || isFloating(type));
  if (unfit) {
    const cause = `"${unfit.name}" is ${describeType(unfit.type)}, which Iceberg does not allow in an identifier`;
    if (keyText !== undefined) throw new Refusal(`${cause}. Choose another --key.`);
    notices.push(`The primary key is left out, so the table cannot be merged into: ${cause}.`);
    key = [];
  }
  const schema: Schema = {
    type: 'struct',
    'schema-id': 0,
    fields: fields.map((field) => ({ ...field, required: field.required || key.includes(field) })),
    'identifier-field-ids': key.map(({ id }) => id),
  };
  const terms = partitionBy === undefined ? [] : parsePartitionBy(partitionBy, schema);
  const spec = {
    'spec-id': 0,
    fields: terms.map((term, at) => ({ ...term, 'field-id': FIRST_PARTITION_FIELD_ID + at })),
  };
  const definition = { schema, spec, formatVersion, properties, location };
  // Refuses now a property that every insert would refuse.
  writeSettings(newTableMetadata(definition, ''));
  return { definition, notices };
}

import { Refusal } from '../../base/errors.js';
import type { Cluster } from '../../greengage/cluster/cluster.js';
import { describeSource } from '../../greengage/staging/source.js';
import { parseKey, whyNoKey, withKey } from '../../iceberg/evolve/key.js';
import { parsePartitionBy, parseSortBy } from '../../iceberg/evolve/partition-by.js';
import { readType } from '../../iceberg/evolve/type-syntax.js';
import { Tokens } from '../../iceberg/expression/tokens.js';
import { FIRST_PARTITION_FIELD_ID } from '../../iceberg/format/partition.js';
import { resolveColumn, withFreshIds, type Schema } from '../../iceberg/format/schema.js';
import { describeType, type Field, type Type } from '../../iceberg/format/types.js';
import { newTableMetadata, type TableDefinition } from '../../iceberg/format/updates.js';
import { writeSettings } from '../../iceberg/write/settings.js';
import { readConstraints } from '../../postgres/relations.js';
import type { Session } from '../../postgres/session.js';
import type { SqlColumn, SqlType } from '../../postgres/types.js';
import { canWrite, defaultTypeOf } from '../types/columns.js';
import { TYPE_ALIASES } from '../types/registry.js';
import { refuseTooWide } from './writable.js';

export interface CreateLikeRequest extends Pick<TableDefinition, 'formatVersion' | 'properties' | 'location'> {
  readonly like: string;
  readonly key?: string;
  readonly partitionBy?: string;
  readonly sortBy?: string;
  readonly type?: readonly string[];
}

/** Field ids are given later. `note` hears what a person should know about a choice. */
export function typeFor(source: SqlType, dimensions: number, note: (notice: string) => void): Type {
  if (source.element) {
    const element = typeFor(dimensions > 1 ? source : source.element, dimensions - 1, note);
    return { type: 'list', 'element-id': 0, 'element-required': false, element };
  }
  if (source.attributes) {
    const fields = source.attributes.map((each) => ({
      id: 0,
      name: each.name,
      required: false,
      type: typeFor(each.type, each.dimensions, note),
    }));
    return { type: 'struct', fields };
  }
  const { type, notice } = defaultTypeOf(source);
  if (notice) note(`its type ${source.label} ${notice}`);
  return type;
}

/** Each text is like `amount=decimal(20, 4)`. Returns the types by the places of their columns. */
function chosenTypes(texts: readonly string[], columns: readonly SqlColumn[]): Map<number, Type> {
  const fields = columns.map(({ name }, id) => ({ id, name, required: false, type: 'int' as const }));
  const chosen = new Map<number, Type>();
  for (const text of texts) {
    const tokens = new Tokens(text, '--type');
    const { id, name } = resolveColumn({ type: 'struct', fields }, [tokens.name()])[0]!;
    tokens.expect('=');
    const type = readType(tokens, TYPE_ALIASES);
    tokens.expectEnd('the end');
    const source = columns[id]!.type;
    if (chosen.has(id)) throw new Refusal(`--type names "${name}" twice. Keep one.`);
    if (!canWrite(source, type))
      throw new Refusal(
        `"${name}" is ${source.label}, which cannot be written as ${describeType(type)}. Choose another --type.`,
      );
    chosen.set(id, type);
  }
  return chosen;
}

async function fieldsLike(
  cluster: Pick<Cluster, 'staging'>,
  session: Session,
  { like, type: texts = [] }: CreateLikeRequest,
) {
  const { columns, oid } = await describeSource(cluster, session, { from: like });
  if (columns.length === 0) throw new Refusal(`${like} has no columns. Name another table.`);
  refuseTooWide(like, columns.length);
  const constraints = await readConstraints(session, oid!);
  const chosen = chosenTypes(texts, columns);
  const notices: string[] = [];
  const unnumbered = columns.map(({ name, type: source }, at): Field => {
    const { notNull, dimensions, comment } = constraints[at]!;
    const reasons = new Set<string>();
    const type = chosen.get(at) ?? typeFor(source, dimensions, (reason) => reasons.add(reason));
    for (const reason of reasons) notices.push(`Column "${name}" becomes ${describeType(type)}: ${reason}.`);
    return { id: 0, name, required: notNull, type, doc: comment ?? undefined };
  });
  let lastId = 0;
  const { fields } = withFreshIds({ type: 'struct', fields: unnumbered }, () => ++lastId);
  return { fields, primaryKey: fields.filter((_, at) => constraints[at]!.inPrimaryKey), notices };
}

/** The definition of an Iceberg table for a table of the cluster, and what its owner should know about it. */
export async function defineLike(
  cluster: Pick<Cluster, 'staging'>,
  session: Session,
  request: CreateLikeRequest,
): Promise<{ definition: TableDefinition; notices: string[] }> {
  const { key: keyText, partitionBy, sortBy, formatVersion, properties, location } = request;
  if (properties?.['format-version']) throw new Refusal('The format version is not a property. Use --format-version.');
  const { fields, primaryKey, notices } = await fieldsLike(cluster, session, request);
  const unkeyed: Schema = { type: 'struct', 'schema-id': 0, fields };
  const unfit = keyText === undefined && whyNoKey(primaryKey);
  if (unfit) notices.push(`The primary key is left out, so the table cannot be merged into: ${unfit}.`);
  const usualKey = unfit ? [] : primaryKey;
  const schema = withKey(unkeyed, keyText === undefined ? usualKey : parseKey(keyText, unkeyed));
  const terms = partitionBy === undefined ? [] : parsePartitionBy(partitionBy, schema);
  const spec = {
    'spec-id': 0,
    fields: terms.map((term, at) => ({ ...term, 'field-id': FIRST_PARTITION_FIELD_ID + at })),
  };
  const sortFields = sortBy === undefined ? undefined : parseSortBy(sortBy, schema);
  const definition = { schema, spec, sortFields, formatVersion, properties, location };
  // Refuses now a property that every insert would refuse.
  writeSettings(newTableMetadata(definition, ''));
  return { definition, notices };
}

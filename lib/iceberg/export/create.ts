import { Refusal } from '../../errors.js';
import type { Cluster } from '../../greengage/cluster.js';
import { describeSource, readConstraints } from '../../greengage/export/source.js';
import type { Session } from '../../greengage/session.js';
import type { Schema } from '../format/schema.js';
import { describeType, isFloating, isPrimitive, type Field, type Type } from '../format/types.js';
import { defaultTypeOf, leafOf } from '../write/columns.js';

/** The Iceberg schema for a table of the cluster, and what its owner should know about it. */
export async function schemaLike(
  cluster: Pick<Cluster, 'staging'>,
  session: Session,
  like: string,
): Promise<{ schema: Schema; notices: string[] }> {
  const { columns, oid } = await describeSource(cluster, session, { from: like });
  if (columns.length === 0) throw new Refusal(`${like} has no columns. Name another table.`);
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

  const key = fields.filter((_, at) => constraints[at]!.inPrimaryKey);
  const unfit = key.find(({ type }) => !isPrimitive(type) || isFloating(type));
  if (unfit) {
    notices.push(
      `The primary key is left out, so the table cannot be merged into: "${unfit.name}" is ${describeType(unfit.type)}, ` +
        'which Iceberg does not allow in an identifier.',
    );
  }
  const identifiers = unfit ? [] : key.map(({ id }) => id);
  return { schema: { type: 'struct', 'schema-id': 0, fields, 'identifier-field-ids': identifiers }, notices };
}

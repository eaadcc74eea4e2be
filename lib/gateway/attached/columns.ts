// An attached view's columns and filter, as some version of its table has them.
import { Refusal } from '../../base/errors.js';
import { parseFilter } from '../../iceberg/expression/bind.js';
import { currentSchema, type Snapshot, type TableMetadata } from '../../iceberg/format/metadata.js';
import { fieldById, type Schema } from '../../iceberg/format/schema.js';
import { canPromote, isPrimitive, type Field, type Type } from '../../iceberg/format/types.js';
import type { View } from '../../iceberg/scan/view.js';
import type { Table } from '../../iceberg/table/table.js';
import { tableIdentity } from '../../transfer/once/commit-once.js';
import type { Attachment } from './attachment.js';

export const outdated = ({ view }: Pick<Attachment, 'view'>, change: string): Refusal =>
  new Refusal(`Since ${view} was attached, ${change}. Attach it again with --replace.`);

/** The grants on a view were given for one table, and not for whatever comes to have its name. */
export function requireSameTable(attachment: Attachment, table: Table): Table {
  if (tableIdentity(table.metadata) === attachment.identity) return table;
  throw outdated(attachment, `${attachment.table} has been dropped and created again`);
}

const fieldsOf = (type: Type): readonly Field[] => (!isPrimitive(type) && type.type === 'struct' ? type.fields : []);

/** Today's types under the names of the day that the filter was written. */
function namedAsThen(then: readonly Field[], find: (id: number) => Field | undefined): Field[] {
  return then.flatMap(({ id, name, type }) => {
    const now = find(id);
    if (!now) return [];
    const isStruct = fieldsOf(type).length > 0;
    return {
      ...now,
      name,
      type: isStruct ? { type: 'struct' as const, fields: namedAsThen(fieldsOf(type), find) } : now.type,
    };
  });
}

/** A column that was added after the version is null there. */
export function attachedView(
  attachment: Attachment,
  metadata: TableMetadata,
  snapshot: Snapshot | undefined,
  schema: Schema,
): View {
  const find = (id: number): Field | undefined => fieldById(schema, id) ?? fieldById(currentSchema(metadata), id);
  const fields = attachment.columns.map(({ field }) => field);
  const columns = fields.map(({ id, name }) => {
    const field = find(id);
    if (!field) throw outdated(attachment, `its column "${name}" has been dropped`);
    return { ...field, name };
  });
  const filter = parseFilter(attachment.where, {
    type: 'struct',
    fields: namedAsThen(attachment.filterFields ?? fields, find),
  });
  return { snapshot, schema, columns, filter };
}

/** The view's columns keep their types until it is replaced. */
export function widenedColumn({ columns }: Attachment, view: View): Field | undefined {
  return view.columns.find(({ type }, at) => {
    const was = columns[at]!.field.type;
    return isPrimitive(was) && isPrimitive(type) && was !== type && canPromote(was, type);
  });
}

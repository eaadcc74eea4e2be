import { currentSchema, currentSpec, type TableMetadata } from '../../lib/iceberg/format/metadata.js';
import { dottedName, pathTo } from '../../lib/iceberg/format/schema.js';
import { describeType } from '../../lib/iceberg/format/types.js';
import { emitLines, gridPrinter } from './output.js';

export const sortFieldsOf = (metadata: TableMetadata) =>
  metadata['sort-orders'].find((order) => order['order-id'] === metadata['default-sort-order-id'])?.fields ?? [];

/** A table's columns, key, partitioning and order. */
export async function printLayout(metadata: TableMetadata): Promise<void> {
  const schema = currentSchema(metadata);
  const print = gridPrinter(['id', 'column', 'type', 'required'], (at) => at === 0);
  await print(
    schema.fields.map(({ id, name, type, required }) => [
      String(id),
      name,
      describeType(type),
      required ? 'yes' : 'no',
    ]),
  );
  const nameOf = (id: number): string => dottedName(pathTo(schema, id) ?? []);
  const termOf = ({ transform, 'source-id': id }: { transform: string; 'source-id': number }): string =>
    transform === 'identity' ? nameOf(id) : `${transform}(${nameOf(id)})`;
  const key = (schema['identifier-field-ids'] ?? []).map(nameOf);
  const order = sortFieldsOf(metadata).map((field) => termOf(field) + (field.direction === 'desc' ? ' desc' : ''));
  const partitions = currentSpec(metadata)
    .fields.filter(({ transform }) => transform !== 'void')
    .map(termOf);
  await emitLines([
    ...(key.length > 0 ? [`Identified by ${key.join(', ')}.`] : []),
    ...(order.length > 0 ? [`Sorted by ${order.join(', ')}.`] : []),
    partitions.length > 0 ? `Partitioned by ${partitions.join(', ')}.` : 'Not partitioned.',
  ]);
}

import { Refusal } from '../../base/errors.js';
import { decimalSize } from '../format/manifest-schemas.js';
import type { TypedPartitionField } from '../format/partition.js';
import { transformer } from '../format/transforms.js';
import { decimalOf, kindOf, type PrimitiveType } from '../format/types.js';
import { formatValue, rangeOf } from '../format/value-text.js';
import type { Value } from '../format/values.js';

/** The least and the greatest partition value that a manifest can hold. */
function storableRange(type: PrimitiveType): readonly [bigint, bigint] | undefined {
  if (kindOf(type) !== 'decimal') return rangeOf(type);
  const half = 2n ** BigInt(8 * decimalSize(decimalOf(type).precision) - 1);
  return [-half, half - 1n];
}

/** Java lets such a partition value wrap around, and then its own filters miss the row. */
export function partitionTransform(field: TypedPartitionField, column: string): (value: Value) => Value | null {
  const apply = transformer(field.transform, field.sourceType);
  const range = storableRange(field.type);
  if (!range) return apply;
  return (value) => {
    const partition = apply(value) as bigint;
    if (partition >= range[0] && partition <= range[1]) return partition;
    throw new Refusal(
      `Column "${column}" has the value ${formatValue(field.sourceType, value)}, whose partition under ${field.transform} does not fit Iceberg's ${field.type}. Other engines would not find the row. Correct it, or change the partition spec.`,
    );
  };
}

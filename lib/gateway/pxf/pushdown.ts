// A PXF filter as an Iceberg predicate. The server checks every row again, so the predicate may let too many through,
// and must never hold one back: whatever could mean something else to the server is left out.
import { TRUE, junction, opposite, type Predicate, type Test } from '../../iceberg/expression/predicate.js';
import { isPrimitive, kindOf, type Field, type PrimitiveType } from '../../iceberg/format/types.js';
import { parseValue } from '../../iceberg/format/value-text.js';
import type { Value } from '../../iceberg/format/values.js';
import type { SqlType } from '../../postgres/types.js';
import { comparesAlike } from '../../transfer/types/registry.js';
import type { Condition, PxfFilter } from './filter-syntax.js';

export interface FilterColumn {
  readonly field: Field;
  readonly type: SqlType;
}

const MIRRORED = { lt: 'gt', gt: 'lt', le: 'ge', ge: 'le', eq: 'eq', ne: 'ne' } as const;

/** Undefined for a date in any style but ISO, and for a number between two of the type's values. */
const valueOf = (type: PrimitiveType, text: string): Value | undefined =>
  parseValue(type === 'timestamp' ? 'timestamptz' : type, text);

function testOf({ op, constant, isConstantFirst }: Condition, { field, type: column }: FilterColumn): Test | undefined {
  const { id, type } = field;
  if (!isPrimitive(type) || column.element) return undefined;
  const term = { id, type };
  if (op === 'is-null' || op === 'not-null') return { op, term };
  if (!constant || !comparesAlike(kindOf(type), column, constant.oid)) return undefined;
  if (op === 'in' || op === 'not-in') {
    const values = 'texts' in constant ? constant.texts.map((text) => valueOf(type, text)) : [];
    return values.length === 0 || values.includes(undefined) ? undefined : { op, term, values: values as Value[] };
  }
  if (!('text' in constant)) return undefined;
  if (op === 'like' || op === 'not-like') {
    const prefix = /^([^%_\\]+)%$/.exec(constant.text)?.[1];
    if (type !== 'string' || isConstantFirst || prefix === undefined) return undefined;
    return { op: op === 'like' ? 'starts-with' : 'not-starts-with', term, prefix };
  }
  // The server orders text by its collation, and Iceberg by bytes. Engines disagree on the order of UUIDs.
  if ((type === 'string' || type === 'uuid') && op !== 'eq' && op !== 'ne') return undefined;
  const value = valueOf(type, constant.text);
  return value === undefined ? undefined : { op: isConstantFirst ? MIRRORED[op] : op, term, value };
}

/** `columnAt` gives nothing for a column that it is not sure of. */
export function pushDown(
  filter: PxfFilter,
  columnAt: (number: number) => FilterColumn | undefined,
  isNegated = false,
): Predicate {
  if ('operand' in filter) return pushDown(filter.operand, columnAt, !isNegated);
  if ('left' in filter) {
    const sides = [filter.left, filter.right].map((side) => pushDown(side, columnAt, isNegated));
    return junction((filter.op === 'and') === isNegated ? 'or' : 'and', sides);
  }
  const column = columnAt(filter.column);
  const test = column && testOf(filter, column);
  if (!test) return TRUE;
  return isNegated ? opposite(test) : test;
}

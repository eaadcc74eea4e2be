// Values in DuckDB as cells.
import { isFloating, isPrimitive, kindOf, type ListType, type PrimitiveType, type Type } from '../format/types.js';
import type { Value } from '../format/values.js';
import { valueOfCell } from './cell-value.js';

function cellSql(type: PrimitiveType, value: string): string {
  if (type === 'date') return `(${value} - DATE '1970-01-01')`;
  if (type === 'float') return `(${value})::DOUBLE`;
  if (type.startsWith('time')) return `epoch_us(${value})`;
  return type === 'binary' || kindOf(type) === 'fixed' ? `hex(${value})` : `(${value})`;
}

function throughLists(
  type: Type,
  sql: string,
  atLeaf: (type: PrimitiveType, sql: string) => string,
  depth = 0,
): string {
  if (isPrimitive(type)) return atLeaf(type, sql);
  const item = `item${depth}`;
  return `list_transform(${sql}, lambda ${item}: ${throughLists((type as ListType).element, item, atLeaf, depth + 1)})`;
}

/** A value as text for `valueOfText`, or a list as a list of such. The driver would drop a U+FEFF that came first. */
export const cellTextSql = (type: Type, value: string): string =>
  throughLists(type, value, (leaf, sql) => `'=' || ${cellSql(leaf, sql)}::VARCHAR`);

export const valueOfText = (type: PrimitiveType, text: string): Value =>
  valueOfCell(type, isFloating(type) && text === '=-nan' ? 'nan' : text.slice(1));

// DuckDB's side of cells.
import {
  decimalOf,
  isFloating,
  isPrimitive,
  kindOf,
  type ListType,
  type PrimitiveType,
  type Type,
} from '../format/types.js';
import type { Value } from '../format/values.js';
import { valueOfCell } from './cells.js';

/** The type to read a cell as, how to make the value from that (`#`), and how to get that back from the value. */
function conversionOf(type: PrimitiveType): readonly [read: string, toValue?: string, fromValue?: string] {
  switch (kindOf(type)) {
    case 'int':
      return ['INTEGER'];
    case 'long':
      return ['BIGINT'];
    case 'decimal':
      return [`DECIMAL(${decimalOf(type).precision}, ${decimalOf(type).scale})`];
    case 'date':
      return ['INTEGER', `DATE '1970-01-01' + #`, `# - DATE '1970-01-01'`];
    case 'time':
      return ['BIGINT', `TIME '00:00' + to_microseconds(#)`, 'epoch_us(#)'];
    case 'timestamp':
      return ['BIGINT', 'make_timestamp(#)', 'epoch_us(#)'];
    case 'timestamptz':
      return ['BIGINT', 'make_timestamptz(#)', 'epoch_us(#)'];
    case 'binary':
    case 'fixed':
      return ['VARCHAR', 'unhex(#)', 'hex(#)'];
    case 'string':
      return ['VARCHAR'];
    case 'boolean':
    case 'float':
    case 'double':
    case 'uuid':
      return [type.toUpperCase()];
    case 'timestamp_ns':
    case 'timestamptz_ns':
    case 'unknown':
      throw new Error(`The type ${type} belongs to format version 3, which is not written.`);
  }
}

const apply = (template = '#', sql: string): string => `(${template.replace('#', () => sql)})`;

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

export const cellType = (type: Type): string => (isPrimitive(type) ? conversionOf(type)[0] : 'VARCHAR');

/** The value of a cell that was read as its `cellType`. */
export function valueSql(type: Type, cell: string): string {
  const shape = (of: Type): string => (isPrimitive(of) ? '"VARCHAR"' : `[${shape((of as ListType).element)}]`);
  return throughLists(type, isPrimitive(type) ? cell : `from_json(${cell}, '${shape(type)}')`, (leaf, sql) => {
    const [read, toValue] = conversionOf(leaf);
    return apply(toValue, `${sql}::${read}`);
  });
}

/** A value as text for `valueOfText`, or a list as a list of such. The driver would drop a U+FEFF that came first. */
export const textSql = (type: Type, value: string): string =>
  throughLists(
    type,
    value,
    (leaf, sql) => `'=' || ${apply(conversionOf(leaf)[2], sql)}::${leaf === 'float' ? 'DOUBLE::' : ''}VARCHAR`,
  );

export const valueOfText = (type: PrimitiveType, text: string): Value =>
  valueOfCell(type, isFloating(type) && text === '=-nan' ? 'nan' : text.slice(1));

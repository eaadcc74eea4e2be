// A cell is a checked value as plain text: times are counts since 1970, and bytes are hexadecimal.
import { decimalOf, kindOf, type PrimitiveType } from '../format/types.js';
import { parseValue } from '../format/value-text.js';
import type { Value } from '../format/values.js';

export const countsSince1970 = (type: PrimitiveType): boolean => type === 'date' || type.startsWith('time');

export function valueOfCell(type: PrimitiveType, cell: string): Value {
  if (type === 'int' || type === 'date') return Number(cell);
  if (type === 'long' || countsSince1970(type)) return BigInt(cell);
  if (type === 'string' || type === 'uuid') return cell;
  if (kindOf(type) !== 'decimal') return parseValue(type, cell)!;
  const [whole, fraction = ''] = cell.split('.');
  return BigInt(whole! + fraction.padEnd(decimalOf(type).scale, '0'));
}

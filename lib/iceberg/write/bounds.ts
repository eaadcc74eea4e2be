import { isFloating, type PrimitiveType } from '../format/types.js';
import { serializeValue, type Value } from '../format/values.js';

const LAST_CODE_POINT = 0x10ffff;
const BEFORE_SURROGATES = 0xd7ff;
const AFTER_SURROGATES = 0xe000;

/** In code points or bytes. Longer bounds are cut even under the metrics mode `full`. */
export const WIDEST_BOUND = 4096;

const isCut = (type: PrimitiveType): boolean => type === 'string' || type === 'binary';

/** Code points or bytes: one more than `width`, if there are that many. */
function unitsOf(value: Value, width: number): number[] {
  if (typeof value !== 'string') return [...(value as Uint8Array).subarray(0, width + 1)];
  return Array.from(value.slice(0, 2 * width + 2), (character) => character.codePointAt(0)!).slice(0, width + 1);
}

const fromUnits = (type: PrimitiveType, units: readonly number[]): Buffer =>
  type === 'string' ? Buffer.from(units.map((unit) => String.fromCodePoint(unit)).join('')) : Buffer.from(units);

/** SQL's `min` and `max` take -0 for 0, and Iceberg does not, so a bound of zero covers both. */
export function lowerBound(type: PrimitiveType, least: Value, asked: number): Buffer {
  const width = Math.min(asked, WIDEST_BOUND);
  if (isCut(type)) return fromUnits(type, unitsOf(least, width).slice(0, width));
  return serializeValue(type, isFloating(type) && least === 0 ? -0 : least);
}

/** Undefined if nothing as short as `width` is greater. */
export function upperBound(type: PrimitiveType, greatest: Value, asked: number): Buffer | undefined {
  if (!isCut(type)) return serializeValue(type, isFloating(type) && greatest === 0 ? 0 : greatest);
  const width = Math.min(asked, WIDEST_BOUND);
  const units = unitsOf(greatest, width);
  if (units.length <= width) return fromUnits(type, units);
  const last = units.slice(0, width).findLastIndex((unit) => unit < (type === 'string' ? LAST_CODE_POINT : 0xff));
  if (last < 0) return undefined;
  return fromUnits(type, [
    ...units.slice(0, last),
    units[last] === BEFORE_SURROGATES ? AFTER_SURROGATES : units[last]! + 1,
  ]);
}

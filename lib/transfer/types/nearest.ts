// The value that stands in for one that a primitive type cannot hold, where a person has allowed that.
import { floorDiv, parseMoment, parseTime } from '../../iceberg/format/calendar.js';
import { decimalOf, decimalType, isFloating, kindOf, type PrimitiveType } from '../../iceberg/format/types.js';
import { parseSteps, parseValue, rangeOf, stepValue } from '../../iceberg/format/value-text.js';
import type { Value } from '../../iceberg/format/values.js';
import { MICROS_PER_DAY, hasRightZone } from './scalars.js';
import type { Remedy } from './unfit.js';

export interface Nearest {
  readonly value: Value;
  readonly remedy: Remedy;
}

const INFINITY = /^[+-]?infinity$/i;
const GREATEST_FLOAT = { float: 3.4028234663852886e38, double: Number.MAX_VALUE };
/** Many readers end at the years 1 and 9999, so a clamped value should not lie past them. */
const LAST_DAYS = [-719_162n, 2_932_896n] as const;
const LAST_MOMENTS = [LAST_DAYS[0] * MICROS_PER_DAY, (LAST_DAYS[1] + 1n) * MICROS_PER_DAY - 1n] as const;

function nearestFloat(type: 'float' | 'double', text: string): Nearest | undefined {
  const value = parseValue(type, text) as number | undefined;
  if (value === undefined) return undefined;
  if (Number.isFinite(value)) return { value, remedy: 'round' };
  return { value: Math.sign(value) * GREATEST_FLOAT[type], remedy: 'clamp' };
}

/** In the type's own steps. A number's half goes away from zero, as in the server, and a time's goes up. */
function roundedSteps(type: PrimitiveType, text: string): bigint | undefined {
  if (type === 'date') return undefined;
  if (type.startsWith('time')) {
    const moment = parseMoment(text);
    const nanos = type === 'time' ? parseTime(text) : moment && moment.local - (moment.offset ?? 0n);
    return nanos === undefined ? undefined : floorDiv(nanos + 500n, 1000n);
  }
  const scale = kindOf(type) === 'decimal' ? decimalOf(type).scale : 0;
  const tenths = parseSteps(decimalType(scale + 1, scale + 1), text.replace(/^-/, ''))?.floor;
  return tenths === undefined ? undefined : ((tenths + 5n) / 10n) * (text.startsWith('-') ? -1n : 1n);
}

function endsOf(type: PrimitiveType): readonly [bigint, bigint] {
  if (type === 'time') return [0n, MICROS_PER_DAY - 1n];
  if (type === 'date') return LAST_DAYS;
  return type.startsWith('timestamp') ? LAST_MOMENTS : rangeOf(type)!;
}

function nearestSteps(type: PrimitiveType, text: string, sqlType: string): Nearest | undefined {
  const [least, greatest] = endsOf(type);
  const clamped = (isLow: boolean): Nearest => ({ value: stepValue(type, isLow ? least : greatest), remedy: 'clamp' });
  if (INFINITY.test(text)) return clamped(text.startsWith('-'));
  if (sqlType === 'json' && type.startsWith('timestamp') && !hasRightZone(type, text)) return undefined;
  const steps = parseSteps(type, text);
  if (!steps) return undefined;
  const whole = steps.exact ? steps.floor : roundedSteps(type, text);
  if (whole === undefined) return undefined;
  return whole < least || whole > greatest
    ? clamped(whole < least)
    : { value: stepValue(type, whole), remedy: 'round' };
}

/** For text that `scalarParser` has refused. Undefined if no value is near it, as with a NaN for a decimal. */
export function nearestValue(type: PrimitiveType, text: string, sqlType: string): Nearest | undefined {
  if (type === 'string') return { value: Buffer.from(text).toString(), remedy: 'replace' };
  if (isFloating(type)) return nearestFloat(type as 'float' | 'double', text);
  return rangeOf(type) && nearestSteps(type, text, sqlType);
}

import { asBuffer } from '../../base/bytes.js';
import {
  NANOS_PER_DAY,
  NANOS_PER_SECOND,
  floorDiv,
  formatDate,
  formatTime,
  formatTimestamp,
  parseMoment,
  parseTime,
} from './calendar.js';
import { decimalOf, kindOf, ticksPerSecond, type PrimitiveType } from './types.js';
import { uuidOf, type Value } from './values.js';

function formatDecimal(unscaled: bigint, scale: number): string {
  const digits = String(unscaled < 0n ? -unscaled : unscaled).padStart(scale + 1, '0');
  return (unscaled < 0n ? '-' : '') + (scale ? `${digits.slice(0, -scale)}.${digits.slice(-scale)}` : digits);
}

/** The fewest digits that read back as the same 32-bit float. */
function shortestFloat(value: number): number {
  for (let digits = 1; digits < 9; digits++) {
    const short = Number(value.toPrecision(digits));
    if (Math.fround(short) === value) return short;
  }
  return Number(value.toPrecision(9));
}

/** Exact text, as in the spec's JSON single-value serialisation: ISO 8601 times, and bytes in hexadecimal. */
export function formatValue(type: PrimitiveType, value: Value): string {
  if (typeof value === 'object') return asBuffer(value).toString('hex');
  if (typeof value === 'number') {
    if (type === 'date') return formatDate(value);
    return Object.is(value, -0) ? '-0' : String(type === 'float' ? shortestFloat(value) : value);
  }
  if (typeof value !== 'bigint' || type === 'long') return String(value);
  if (type === 'time') return formatTime(value, 1_000_000n);
  const perSecond = ticksPerSecond(type);
  if (!perSecond) return formatDecimal(value, decimalOf(type).scale);
  return formatTimestamp(value, perSecond) + (type.startsWith('timestamptz') ? '+00:00' : '');
}

/** The least and greatest value of a type that counts in whole steps. Undefined for every other type. */
export function rangeOf(type: PrimitiveType): readonly [bigint, bigint] | undefined {
  if (type === 'int' || type === 'date') return [-(2n ** 31n), 2n ** 31n - 1n];
  if (type === 'long' || type === 'time' || ticksPerSecond(type)) return [-(2n ** 63n), 2n ** 63n - 1n];
  if (kindOf(type) !== 'decimal') return undefined;
  const greatest = 10n ** BigInt(decimalOf(type).precision) - 1n;
  return [-greatest, greatest];
}

/** A count of steps as a value of such a type. */
export const stepValue = (type: PrimitiveType, steps: bigint): Value =>
  type === 'int' || type === 'date' ? Number(steps) : steps;

/** Where some text falls among a type's steps: on `floor` if exact, else between it and the next. */
export interface Steps {
  readonly floor: bigint;
  readonly exact: boolean;
}

const NUMBER = /^([+-]?)(?=\.?\d)(\d*)(?:\.(\d*))?(?:e([+-]?\d{1,4}))?$/i;

const divide = (amount: bigint, step: bigint): Steps => ({
  floor: floorDiv(amount, step),
  exact: amount % step === 0n,
});

/** For the types that have a `rangeOf`, which the result may lie outside. A zoneless timestamptz is UTC. */
export function parseSteps(type: PrimitiveType, text: string): Steps | undefined {
  const perSecond = ticksPerSecond(type);
  if (type === 'time') {
    const nanos = parseTime(text);
    return nanos === undefined ? undefined : divide(nanos, 1000n);
  }
  if (type === 'date' || perSecond) {
    const moment = parseMoment(text);
    if (!moment || (moment.offset && !type.startsWith('timestamptz'))) return undefined;
    return divide(moment.local - (moment.offset ?? 0n), perSecond ? NANOS_PER_SECOND / perSecond : NANOS_PER_DAY);
  }
  const match = NUMBER.exec(text);
  if (!match) return undefined;
  const [, sign, whole, fraction = '', exponent = '0'] = match;
  const digits = BigInt(`${sign}${whole}${fraction}`);
  const shift = Number(exponent) - fraction.length + (kindOf(type) === 'decimal' ? decimalOf(type).scale : 0);
  return shift >= 0 ? divide(digits * 10n ** BigInt(shift), 1n) : divide(digits, 10n ** BigInt(-shift));
}

function parseFloating(text: string): number | undefined {
  if (/^nan$/i.test(text)) return NaN;
  if (/^[+-]?inf(inity)?$/i.test(text)) return text.startsWith('-') ? -Infinity : Infinity;
  return NUMBER.test(text) ? Number(text) : undefined;
}

/** The inverse of `formatValue`, which also takes PostgreSQL's ISO output. Undefined unless the type holds it exactly. */
export function parseValue(type: PrimitiveType, text: string): Value | undefined {
  const range = rangeOf(type);
  if (range) {
    const steps = parseSteps(type, text);
    const fits = steps?.exact && steps.floor >= range[0] && steps.floor <= range[1];
    return fits ? stepValue(type, steps.floor) : undefined;
  }
  if (type === 'string') return text;
  if (type === 'boolean') return /^(t|true|f|false)$/i.test(text) ? /^t/i.test(text) : undefined;
  if (type === 'float' || type === 'double') {
    const value = parseFloating(text);
    return type === 'float' && value !== undefined ? Math.fround(value) : value;
  }
  const hex = type === 'uuid' ? text.replaceAll('-', '') : text.replace(/^\\x/, '');
  if (hex.length % 2 || /[^\da-f]/i.test(hex)) return undefined;
  const bytes = Buffer.from(hex, 'hex');
  if (type !== 'uuid') return bytes;
  return bytes.length === 16 ? uuidOf(bytes) : undefined;
}

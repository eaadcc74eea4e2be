// From text to a value of a primitive type: exactly, or not at all.
import { daysOf, parseMoment } from '../../iceberg/format/calendar.js';
import { fixedLength, kindOf, type PrimitiveType } from '../../iceberg/format/types.js';
import { parseValue } from '../../iceberg/format/value-text.js';
import type { Value } from '../../iceberg/format/values.js';
import { withoutPadding } from './padding.js';

/** Undefined if the type cannot hold the value exactly. */
export type ScalarParser = (text: string) => Value | undefined;

export const MICROS_PER_DAY = 86_400_000_000n;
const DUCKDB_INFINITY = { date: 2 ** 31 - 1, moment: 2n ** 63n - 1n };
const RECENT_MOMENT = /^(?:19|2[01])\d\d-\d\d-\d\d (?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d{1,6})?(?:\+00)?$/;
const LONE_SURROGATE = /\p{Surrogate}/u;
/** The most that `toPrecision` takes. */
const MOST_DIGITS = 100;

function exactly(type: PrimitiveType): ScalarParser {
  const limit = type === 'time' ? MICROS_PER_DAY : DUCKDB_INFINITY[type === 'date' ? type : 'moment'];
  if (type !== 'date' && !type.startsWith('time')) return (text) => parseValue(type, text);
  return (text) => {
    const value = parseValue(type, text) as number | bigint | undefined;
    return value !== undefined && value < limit && value > -limit ? value : undefined;
  };
}

/** Most values need no arithmetic: text of the `plain` form fits, and `quickly` reads it. */
function mostly(plain: RegExp, quickly: (text: string) => Value, type: PrimitiveType): ScalarParser {
  const otherwise = exactly(type);
  return (text) => (plain.test(text) ? quickly(text) : otherwise(text));
}

/** From 1900 to 2199, microseconds fit a number exactly, which is several times faster than a bigint. */
function moments(type: PrimitiveType): ScalarParser {
  const otherwise = exactly(type);
  const days = new Map<number, number | undefined>();
  return (text) => {
    if (!RECENT_MOMENT.test(text)) return otherwise(text);
    const two = (at: number): number => (text.charCodeAt(at) - 48) * 10 + text.charCodeAt(at + 1) - 48;
    const year = two(0) * 100 + two(2);
    const month = two(5);
    const day = two(8);
    const date = year * 10_000 + month * 100 + day;
    if (!days.has(date)) days.set(date, daysOf(year, month, day));
    const seconds = (days.get(date) ?? NaN) * 86_400 + two(11) * 3600 + two(14) * 60 + two(17);
    const fraction = text.slice(20, text.endsWith('+00') ? -3 : undefined);
    return Number.isNaN(seconds) ? undefined : BigInt(seconds * 1e6 + Number(fraction.padEnd(6, '0')));
  };
}

const significantDigits = (text: string): string => /[1-9](\d*[1-9])?/.exec(text.replace(/e.*|\./gi, ''))?.[0] ?? '';

/** A float holds a decimal number if it prints as that number, to as many digits. */
function printsAs(value: number, text: string): boolean {
  if (!/\d/.test(text)) return true;
  const digits = significantDigits(text);
  if (!Number.isFinite(value) || digits.length > MOST_DIGITS) return false;
  return [String(value), value.toPrecision(digits.length || 1)].map(significantDigits).includes(digits);
}

function floats(type: 'float' | 'double', sqlType: string): ScalarParser {
  const isDecimal = sqlType === 'numeric' || sqlType === 'json';
  const printedAs = { float4: 'float' as const, float8: 'double' as const }[sqlType] ?? type;
  return (text) => {
    const value = parseValue(printedAs, text) as number | undefined;
    if (value === undefined || (isDecimal && !printsAs(value, text))) return undefined;
    return type === 'double' || Object.is(Math.fround(value), value) ? value : undefined;
  };
}

function bytes(type: PrimitiveType, sqlType: string): ScalarParser {
  const length = type === 'binary' ? undefined : fixedLength(type);
  return (text) => {
    // A server that prints bytes in its old style may print some that look like hexadecimal.
    const value = text.startsWith('\\x') || sqlType === 'json' ? (parseValue(type, text) as Buffer) : undefined;
    return value && value.length === (length ?? value.length) ? value : undefined;
  };
}

/** JSON comes from no session, so only the text can say which zone a time is in. */
export const hasRightZone = (type: PrimitiveType, text: string): boolean =>
  (parseMoment(text)?.offset !== undefined) === (type === 'timestamptz');

/** `sqlType` names the server's type that printed the text, or is `json` for a part of a JSON value. */
export function scalarParser(type: PrimitiveType, sqlType: string): ScalarParser {
  if (type === 'string' && sqlType === 'json') return (text) => (LONE_SURROGATE.test(text) ? undefined : text);
  if (type === 'string') return sqlType === 'bpchar' ? withoutPadding : (text) => text;
  if (type === 'int') return mostly(/^-?[1-9]\d{0,8}$/, Number, type);
  if (type === 'long') return mostly(/^-?\d{1,18}$/, BigInt, type);
  if (type === 'uuid') return mostly(/^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/, String, type);
  if (type === 'float' || type === 'double') return floats(type, sqlType);
  if (type === 'binary' || kindOf(type) === 'fixed') return bytes(type, sqlType);
  if (type !== 'timestamp' && type !== 'timestamptz') return exactly(type);
  const parse = moments(sqlType === 'timestamptz' ? sqlType : type);
  return sqlType === 'json' ? (text) => (hasRightZone(type, text) ? parse(text) : undefined) : parse;
}

import murmurhash from 'murmurhash';
import { Refusal } from '../../base/errors.js';
import { civilOf, floorDiv } from './calendar.js';
import { isFloating, kindOf, ticksPerSecond, type PrimitiveType } from './types.js';
import { serializeValue, type Value } from './values.js';

/** As metadata spells it. A table from elsewhere may hold others, for which `parseTransform` gives `unknown`. */
export type Transform =
  'identity' | 'void' | 'year' | 'month' | 'day' | 'hour' | `bucket[${number}]` | `truncate[${number}]`;

export type ParsedTransform =
  | { readonly name: 'identity' | 'void' | 'year' | 'month' | 'day' | 'hour' | 'unknown' }
  | { readonly name: 'bucket' | 'truncate'; readonly width: number };

export function parseTransform(transform: string): ParsedTransform {
  const text = transform.toLowerCase();
  const sized = /^(bucket|truncate)\[\s*([1-9]\d*)\s*\]$/.exec(text);
  if (sized) return { name: sized[1] as 'bucket' | 'truncate', width: Number(sized[2]) };
  return { name: (['identity', 'void', 'year', 'month', 'day', 'hour'] as const).find((n) => n === text) ?? 'unknown' };
}

export function canTransform(transform: string, source: PrimitiveType): boolean {
  switch (parseTransform(transform).name) {
    case 'identity':
    case 'void':
      return true;
    case 'bucket':
      return source !== 'boolean' && source !== 'unknown' && !isFloating(source);
    case 'truncate':
      return ['int', 'long', 'decimal', 'string', 'binary'].includes(kindOf(source));
    case 'year':
    case 'month':
    case 'day':
      return source === 'date' || ticksPerSecond(source) !== undefined;
    case 'hour':
      return ticksPerSecond(source) !== undefined;
    case 'unknown':
      return false;
  }
}

export function resultType(transform: string, source: PrimitiveType): PrimitiveType {
  const { name } = parseTransform(transform);
  if (name === 'identity' || name === 'truncate' || name === 'void') return source;
  if (name === 'day') return 'date';
  return name === 'unknown' ? 'unknown' : 'int';
}

/** The signed 32-bit Murmur3 hash of the spec's appendix B. */
export function bucketHash(type: PrimitiveType, value: Value): number {
  if (type === 'int' || type === 'date') return bucketHash('long', BigInt(value as number));
  if (type.endsWith('_ns')) return bucketHash('long', floorDiv(value as bigint, 1000n));
  return murmurhash.v3(serializeValue(type, value), 0) | 0;
}

export const bucketOf = (hash: number, buckets: number): number => (hash & 0x7fffffff) % buckets;

function truncation(type: PrimitiveType, width: number): (value: Value) => Value {
  const step = BigInt(width);
  const roundDown = (value: Value): bigint => floorDiv(BigInt(value as bigint), step) * step;
  if (type === 'int') return (value) => Number(roundDown(value));
  if (type === 'binary') return (value) => (value as Uint8Array).subarray(0, width);
  if (type === 'string') return (value) => [...(value as string).slice(0, 2 * width)].slice(0, width).join('');
  return roundDown;
}

/** The transform as a function over values of the source type. Near the type's ends, its result may not fit. */
export function transformer(transform: string, source: PrimitiveType): (value: Value | null) => Value | null {
  const apply = transformOfValues(transform, source);
  return (value) => (value === null ? null : apply(value));
}

function transformOfValues(transform: string, source: PrimitiveType): (value: Value) => Value | null {
  const parsed = parseTransform(transform);
  if (parsed.name === 'unknown' || !canTransform(transform, source))
    throw new Refusal(`The partition transform ${transform} does not apply to type ${source}. Choose another.`);
  const perHour = (ticksPerSecond(source) ?? 0n) * 3600n;
  const days = (value: Value): number =>
    source === 'date' ? (value as number) : Number(floorDiv(value as bigint, perHour * 24n));
  switch (parsed.name) {
    case 'identity':
      return (value) => value;
    case 'void':
      return () => null;
    case 'bucket':
      return (value) => bucketOf(bucketHash(source, value), parsed.width);
    case 'truncate':
      return truncation(source, parsed.width);
    case 'year':
      return (value) => civilOf(days(value)).year - 1970;
    case 'month':
      return (value) => {
        const { year, month } = civilOf(days(value));
        return (year - 1970) * 12 + month - 1;
      };
    case 'day':
      return days;
    case 'hour':
      return (value) => Number(floorDiv(value as bigint, perHour));
  }
}

import { Refusal } from '../../base/errors.js';

// Types and schemas keep the spec's JSON shape, so they pass to and from metadata files and REST unchanged.

export const SIMPLE_KINDS = [
  'boolean',
  'int',
  'long',
  'float',
  'double',
  'date',
  'time',
  'timestamp',
  'timestamptz',
  'timestamp_ns',
  'timestamptz_ns',
  'string',
  'uuid',
  'binary',
  'unknown',
] as const;

export type Kind = (typeof SIMPLE_KINDS)[number] | 'decimal' | 'fixed';
export type PrimitiveType = (typeof SIMPLE_KINDS)[number] | `decimal(${string})` | `fixed[${number}]`;
export type Type = PrimitiveType | StructType | ListType | MapType;

export interface Field {
  readonly id: number;
  readonly name: string;
  readonly required: boolean;
  readonly type: Type;
  readonly doc?: string;
  readonly 'initial-default'?: unknown;
  readonly 'write-default'?: unknown;
}

export interface StructType {
  readonly type: 'struct';
  readonly fields: readonly Field[];
}

export interface ListType {
  readonly type: 'list';
  readonly 'element-id': number;
  readonly 'element-required': boolean;
  readonly element: Type;
}

export interface MapType {
  readonly type: 'map';
  readonly 'key-id': number;
  readonly key: Type;
  readonly 'value-id': number;
  readonly 'value-required': boolean;
  readonly value: Type;
}

export const isPrimitive = (type: Type): type is PrimitiveType => typeof type === 'string';

const DECIMAL = /^decimal\(\s*(\d+)\s*,\s*(\d+)\s*\)$/;
const FIXED = /^fixed\[\s*(\d+)\s*\]$/;
const simpleKinds = new Set<string>(SIMPLE_KINDS);

/** False for types such as variant and geometry, which metadata may name and we cannot read. */
export const isKnownType = (type: string): type is PrimitiveType =>
  simpleKinds.has(type) || DECIMAL.test(type) || FIXED.test(type);

/** The type without its parameters. */
export function kindOf(type: PrimitiveType): Kind {
  if (simpleKinds.has(type)) return type as Kind;
  if (DECIMAL.test(type)) return 'decimal';
  if (FIXED.test(type)) return 'fixed';
  throw new Refusal(`The Iceberg type ${type} is not supported. Leave out the columns that have it.`);
}

export const decimalType = (precision: number, scale: number): PrimitiveType => `decimal(${precision}, ${scale})`;

export function decimalOf(type: PrimitiveType): { precision: number; scale: number } {
  const [, precision, scale] = DECIMAL.exec(type)!;
  return { precision: Number(precision), scale: Number(scale) };
}

export const fixedLength = (type: PrimitiveType): number => Number(FIXED.exec(type)![1]);

export const isFloating = (type: Type): boolean => type === 'float' || type === 'double';

/** How many of a timestamp type's units make a second. Undefined for every other type. */
export function ticksPerSecond(type: PrimitiveType): bigint | undefined {
  if (type === 'timestamp' || type === 'timestamptz') return 1_000_000n;
  return type === 'timestamp_ns' || type === 'timestamptz_ns' ? 1_000_000_000n : undefined;
}

/** A struct's fields, a list's element, or a map's key and value. */
export function childrenOf(type: Type): readonly Field[] {
  if (isPrimitive(type)) return [];
  switch (type.type) {
    case 'struct':
      return type.fields;
    case 'list':
      return [{ id: type['element-id'], name: 'element', required: type['element-required'], type: type.element }];
    case 'map':
      return [
        { id: type['key-id'], name: 'key', required: true, type: type.key },
        { id: type['value-id'], name: 'value', required: type['value-required'], type: type.value },
      ];
  }
}

export function describeType(type: Type): string {
  if (isPrimitive(type)) return type;
  const label = (field: Field): string => (type.type === 'struct' ? `${field.name}: ` : '');
  const children = childrenOf(type).map((field) => label(field) + describeType(field.type));
  return `${type.type}<${children.join(', ')}>`;
}

/** Whether files written as `from` read as `to` in format versions 1 and 2. */
export function canPromote(from: PrimitiveType, to: PrimitiveType): boolean {
  if (kindOf(from) !== 'decimal' || kindOf(to) !== 'decimal')
    return from === to || (from === 'int' && to === 'long') || (from === 'float' && to === 'double');
  const before = decimalOf(from);
  const after = decimalOf(to);
  return before.scale === after.scale && before.precision <= after.precision;
}

/** The primitive type at the bottom of some lists. Undefined if there is a struct or a map. */
export function listLeaf(type: Type): PrimitiveType | undefined {
  if (isPrimitive(type)) return type;
  return type.type === 'list' ? listLeaf(type.element) : undefined;
}

// How Iceberg's types are stored in Parquet.
import type { ParquetWriter } from 'hyparquet-writer';
import { decimalSize } from '../../format/manifest-schemas.js';
import {
  childrenOf,
  decimalOf,
  fixedLength,
  isPrimitive,
  kindOf,
  type Field,
  type PrimitiveType,
} from '../../format/types.js';

export type Element = ConstructorParameters<typeof ParquetWriter>[0]['schema'][number];

function physical(type: PrimitiveType): Omit<Element, 'name'> {
  const kind = kindOf(type);
  if (kind === 'fixed') return { type: 'FIXED_LEN_BYTE_ARRAY', type_length: fixedLength(type) };
  if (kind === 'uuid') return { type: 'FIXED_LEN_BYTE_ARRAY', type_length: 16, logical_type: { type: 'UUID' } };
  if (kind === 'string') return { type: 'BYTE_ARRAY', converted_type: 'UTF8', logical_type: { type: 'STRING' } };
  if (kind === 'date') return { type: 'INT32', converted_type: 'DATE', logical_type: { type: 'DATE' } };
  if (kind.startsWith('time')) {
    const unit = { isAdjustedToUTC: kind === 'timestamptz', unit: 'MICROS' } as const;
    return { type: 'INT64', logical_type: { type: kind === 'time' ? 'TIME' : 'TIMESTAMP', ...unit } };
  }
  if (kind === 'decimal') {
    const { precision, scale } = decimalOf(type);
    const meaning = {
      converted_type: 'DECIMAL',
      precision,
      scale,
      logical_type: { type: 'DECIMAL', precision, scale },
    } as const;
    if (precision <= 18) return { ...meaning, type: precision <= 9 ? 'INT32' : 'INT64' };
    return { ...meaning, type: 'FIXED_LEN_BYTE_ARRAY', type_length: decimalSize(precision) };
  }
  const plain = { boolean: 'BOOLEAN', int: 'INT32', long: 'INT64', float: 'FLOAT', double: 'DOUBLE' } as const;
  return { type: plain[kind as keyof typeof plain] ?? 'BYTE_ARRAY' };
}

function elementsOf({ id, name, required, type }: Field): Element[] {
  const common = { name, field_id: id, repetition_type: required ? 'REQUIRED' : 'OPTIONAL' } as const;
  if (isPrimitive(type)) return [{ ...common, ...physical(type) }];
  return [
    { ...common, converted_type: 'LIST', num_children: 1 },
    { name: 'list', repetition_type: 'REPEATED', num_children: 1 },
    ...elementsOf(childrenOf(type)[0]!),
  ];
}

/** Readers go by id. Java spells odd names this way too, and DuckDB needs them distinct whatever their case. */
export function withStoredNames(fields: readonly Field[]): Field[] {
  const taken = new Set<string>();
  return fields.map((field) => {
    let name = field.name.replace(/[^\p{L}\p{N}_]/gu, (odd) => `_x${odd.codePointAt(0)!.toString(16).toUpperCase()}`);
    while (!name || taken.has(name.toLowerCase())) name += `_${field.id}`;
    taken.add(name.toLowerCase());
    return { ...field, name };
  });
}

export const schemaOf = (fields: readonly Field[]): Element[] => [
  { name: 'table', num_children: fields.length },
  ...fields.flatMap(elementsOf),
];

const WIDTHS = { BOOLEAN: 1, INT32: 4, FLOAT: 4, INT64: 8, DOUBLE: 8 } as Partial<Record<string, number>>;

/** The one column of Parquet that a primitive field has, or a list of such at any depth. */
export interface Leaf {
  readonly id: number;
  readonly type: PrimitiveType;
  readonly physical: NonNullable<Element['type']>;
  /** The bytes of each value, or 0 if they vary. */
  readonly width: number;
  readonly path: string[];
  readonly maxDefinition: number;
  readonly maxRepetition: number;
}

export function parquetLeafOf({ id, name, required, type }: Field): Leaf {
  if (isPrimitive(type)) {
    const stored = physical(type);
    const width = stored.type_length ?? WIDTHS[stored.type!] ?? 0;
    return {
      id,
      type,
      physical: stored.type!,
      width,
      path: [name],
      maxDefinition: Number(!required),
      maxRepetition: 0,
    };
  }
  const leaf = parquetLeafOf(childrenOf(type)[0]!);
  return {
    ...leaf,
    path: [name, 'list', ...leaf.path],
    maxDefinition: leaf.maxDefinition + 1 + Number(!required),
    maxRepetition: leaf.maxRepetition + 1,
  };
}

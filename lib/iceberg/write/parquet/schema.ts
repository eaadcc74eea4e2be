// How Iceberg's types are stored in Parquet. The numbers are those of parquet.thrift.
import type { ThriftStruct } from '../../format/compact-thrift.js';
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

export const PHYSICAL_TYPES = { BOOLEAN: 0, INT32: 1, INT64: 2, FLOAT: 4, DOUBLE: 5, BYTE_ARRAY: 6, FIXED: 7 };
const REQUIRED = 0;
const OPTIONAL = 1;
const REPEATED = 2;

interface Storage {
  readonly physical: keyof typeof PHYSICAL_TYPES;
  /** The bytes of each value, or 0 if they vary. */
  readonly width: number;
}

/** One column of Parquet: a primitive field, at any depth. */
export interface Leaf extends Storage {
  readonly field: Field;
  readonly type: PrimitiveType;
  readonly path: readonly string[];
  readonly maxDefinition: number;
  readonly maxRepetition: number;
}

const INT32: Storage = { physical: 'INT32', width: 4 };
const INT64: Storage = { physical: 'INT64', width: 8 };

function storageOf(type: PrimitiveType): Storage {
  const kind = kindOf(type);
  if (kind === 'boolean') return { physical: 'BOOLEAN', width: 1 };
  if (kind === 'int' || kind === 'date') return INT32;
  if (kind === 'long' || kind.startsWith('time')) return INT64;
  if (kind === 'float') return { physical: 'FLOAT', width: 4 };
  if (kind === 'double') return { physical: 'DOUBLE', width: 8 };
  if (kind === 'uuid' || kind === 'fixed')
    return { physical: 'FIXED', width: kind === 'uuid' ? 16 : fixedLength(type) };
  if (kind !== 'decimal') return { physical: 'BYTE_ARRAY', width: 0 };
  const { precision } = decimalOf(type);
  if (precision > 18) return { physical: 'FIXED', width: decimalSize(precision) };
  return precision > 9 ? INT64 : INT32;
}

/** A SchemaElement's converted type (6), scale (7), precision (8) and logical type (10). */
function meaningOf(type: PrimitiveType): ThriftStruct {
  const kind = kindOf(type);
  const micros = { 1: kind === 'timestamptz', 2: { 2: {} } };
  if (kind === 'string') return { 6: 0, 10: { 1: {} } };
  if (kind === 'date') return { 6: 6, 10: { 6: {} } };
  if (kind === 'time') return { 10: { 7: micros } };
  if (kind.startsWith('timestamp')) return { 10: { 8: micros } };
  if (kind === 'uuid') return { 10: { 14: {} } };
  if (kind !== 'decimal') return {};
  const { precision, scale } = decimalOf(type);
  return { 6: 5, 7: scale, 8: precision, 10: { 5: { 1: scale, 2: precision } } };
}

/** A list or a map is a group around a repeated group, which has this name. */
const CONTAINERS = {
  list: { repeated: 'list', meaning: { 6: 3, 10: { 3: {} } } },
  map: { repeated: 'key_value', meaning: { 6: 1, 10: { 2: {} } } },
};

const escaped = (name: string): string =>
  name.replace(/[^\p{L}\p{N}_]/gu, (odd) => `_x${odd.codePointAt(0)!.toString(16).toUpperCase()}`);

/**
 * Readers go by id. Java spells odd names this way too, and DuckDB needs them distinct whatever their case. Within a list or a map,
 * PyIceberg may go by name, and would read a field that is spelled otherwise as null.
 */
function storedNames(fields: readonly Field[], isRepeated: boolean): string[] {
  const taken = new Set<string>();
  return fields.map((field) => {
    let name = isRepeated ? field.name : escaped(field.name);
    while (!name || taken.has(name.toLowerCase())) name += `_${field.id}`;
    taken.add(name.toLowerCase());
    return name;
  });
}

export interface ParquetSchema {
  /** The footer's SchemaElements: the tree, depth first. */
  readonly elements: readonly ThriftStruct[];
  readonly leaves: readonly Leaf[];
}

export function parquetSchemaOf(columns: readonly Field[]): ParquetSchema {
  const elements: ThriftStruct[] = [{ 4: 'table', 5: columns.length }];
  const leaves: Leaf[] = [];

  function addField(field: Field, path: readonly string[], around: number, maxRepetition: number): void {
    const { id, required, type } = field;
    const common = { 3: required ? REQUIRED : OPTIONAL, 4: path.at(-1), 9: id };
    const maxDefinition = around + Number(!required);
    const children = childrenOf(type);
    if (isPrimitive(type)) {
      const { physical, width } = storageOf(type);
      elements.push({
        ...common,
        1: PHYSICAL_TYPES[physical],
        2: physical === 'FIXED' ? width : undefined,
        ...meaningOf(type),
      });
      leaves.push({ field, type, physical, width, path, maxDefinition, maxRepetition });
    } else if (type.type === 'struct') {
      elements.push({ ...common, 5: children.length });
      addFields(children, path, maxDefinition, maxRepetition);
    } else {
      const { repeated, meaning } = CONTAINERS[type.type];
      elements.push({ ...common, 5: 1, ...meaning }, { 3: REPEATED, 4: repeated, 5: children.length });
      addFields(children, [...path, repeated], maxDefinition + 1, maxRepetition + 1);
    }
  }

  function addFields(fields: readonly Field[], path: readonly string[], definition: number, repetition: number): void {
    for (const [at, name] of storedNames(fields, repetition > 0).entries())
      addField(fields[at]!, [...path, name], definition, repetition);
  }

  addFields(columns, [], 0, 0);
  return { elements, leaves };
}

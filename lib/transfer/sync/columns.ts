// The schema that a mirror must have for its source's columns as they are now.
import { Refusal } from '../../base/errors.js';
import { whyNoKey } from '../../iceberg/evolve/key.js';
import { currentSchema, type TableMetadata } from '../../iceberg/format/metadata.js';
import { fieldByName, withFreshIds, type Schema } from '../../iceberg/format/schema.js';
import { canPromote, describeType, isPrimitive, type Field, type Type } from '../../iceberg/format/types.js';
import type { ColumnConstraints } from '../../postgres/relations.js';
import type { SqlColumn } from '../../postgres/types.js';
import { typeFor } from '../insert/create.js';
import { canWrite } from '../types/columns.js';
import type { MirroredColumn } from './mirror.js';

export interface SourceColumn extends SqlColumn, ColumnConstraints {}

export interface FollowedSchema {
  readonly schema: Schema;
  /** In the order of the source's columns. */
  readonly columns: readonly MirroredColumn[];
  /** For people. */
  readonly changes: readonly string[];
}

const usualType = ({ type, dimensions }: SourceColumn): Type => typeFor(type, dimensions, () => undefined);

function widened(old: Type, wanted: Type): Type {
  if (isPrimitive(old) || isPrimitive(wanted))
    return isPrimitive(old) && isPrimitive(wanted) && canPromote(old, wanted) ? wanted : old;
  return old.type === 'list' && wanted.type === 'list'
    ? { ...old, element: widened(old.element, wanted.element) }
    : old;
}

/** By number where the last sync knew the column, unless a person has renamed its field since, and else by name. */
function findFields(schema: Schema, columns: readonly SourceColumn[], known: readonly MirroredColumn[]) {
  const found = new Map<SourceColumn, Field>();
  for (const column of columns) {
    const before = known.find(({ number }) => number === column.number);
    const field = schema.fields.find(({ id }) => id === before?.fieldId);
    if (field && [before!.name, column.name].includes(field.name)) found.set(column, field);
  }
  const isExact = ({ name }: SourceColumn): boolean => schema.fields.some((field) => field.name === name);
  for (const column of [...columns.filter(isExact), ...columns.filter((each) => !isExact(each))]) {
    const field = fieldByName(schema, column.name);
    if (field && !found.has(column) && ![...found.values()].includes(field)) found.set(column, field);
  }
  return found;
}

function followField(table: string, field: Field, column: SourceColumn, changes: string[]): Field {
  const { name } = column;
  const type = widened(field.type, usualType(column));
  if (!canWrite(column.type, type)) {
    throw new Refusal(
      `Column "${name}" is ${column.type.label} now, and Iceberg cannot change ${describeType(field.type)} to that. ` +
        `Set the old column aside with "ggflow iceberg alter ${table} --rename-column", and the next sync adds the new one.`,
    );
  }
  const required = field.required && column.notNull;
  if (field.name !== name) changes.push(`renamed "${field.name}" to "${name}"`);
  if (describeType(type) !== describeType(field.type)) changes.push(`widened "${name}" to ${describeType(type)}`);
  if (required !== field.required) changes.push(`made "${name}" optional`);
  return { ...field, name, type, required };
}

/** The source's primary key. Without one, a key that a person has set stays for as long as it can. */
function keyOf(old: Schema, fields: readonly Field[], primaryKey: readonly Field[]): number[] {
  const oldKey = (old['identifier-field-ids'] ?? []).map((id) => fields.find((field) => field.id === id));
  const key = primaryKey.length > 0 ? primaryKey : oldKey;
  const isSound = key.every((field): field is Field => Boolean(field?.required)) && !whyNoKey(key);
  return isSound ? key.map((field) => field.id) : [];
}

export function followColumns(
  table: string,
  metadata: TableMetadata,
  columns: readonly SourceColumn[],
  { known, dropsColumns }: { readonly known: readonly MirroredColumn[]; readonly dropsColumns?: boolean },
): FollowedSchema {
  const old = currentSchema(metadata);
  const found = findFields(old, columns, known);
  const changes: string[] = [];
  let lastId = metadata['last-column-id'];
  function add(column: SourceColumn): Field {
    changes.push(`added "${column.name}"`);
    return { id: ++lastId, name: column.name, required: false, type: withFreshIds(usualType(column), () => ++lastId) };
  }
  const mirrored = columns.map((column) =>
    found.has(column) ? followField(table, found.get(column)!, column, changes) : add(column),
  );

  const inOldOrder = old.fields.flatMap((field) => {
    const followed = mirrored.find(({ id }) => id === field.id);
    if (followed) return followed;
    if (dropsColumns) {
      changes.push(`dropped "${field.name}"`);
      return [];
    }
    if (mirrored.some(({ name }) => name === field.name)) {
      throw new Refusal(
        `The source has given the name "${field.name}" to another column, and ${table} still keeps the old one. ` +
          'Rename that with "ggflow iceberg alter", or add --drop-columns.',
      );
    }
    if (field.required) changes.push(`made "${field.name}" optional`);
    return { ...field, required: false };
  });
  const fields = [...inOldOrder, ...mirrored.filter((field) => !inOldOrder.includes(field))];
  const primaryKey = mirrored.filter((_, at) => columns[at]!.inPrimaryKey);
  return {
    schema: { ...old, fields, 'identifier-field-ids': keyOf(old, fields, primaryKey) },
    columns: columns.map(({ number, name }, at) => ({ number, name, fieldId: mirrored[at]!.id })),
    changes,
  };
}

import { Refusal } from '../../base/errors.js';
import { childrenOf, isPrimitive, type Field, type StructType, type Type } from './types.js';

export interface Schema extends StructType {
  readonly 'schema-id': number;
  readonly 'identifier-field-ids'?: readonly number[];
}

/** The fields from a top-level column down to the one with this id. */
export function pathTo(type: Type, id: number): Field[] | undefined {
  for (const field of childrenOf(type)) {
    const below = field.id === id ? [] : pathTo(field.type, id);
    if (below) return [field, ...below];
  }
  return undefined;
}

export const fieldById = (type: Type, id: number): Field | undefined => pathTo(type, id)?.at(-1);

export const dottedName = (path: readonly Field[]): string => path.map((field) => field.name).join('.');

/** Every field at every depth, parents first. */
export const allFields = (type: Type): Field[] =>
  childrenOf(type).flatMap((field) => [field, ...allFields(field.type)]);

export const highestFieldId = (type: Type): number => allFields(type).reduce((max, { id }) => Math.max(max, id), 0);

/** The field with exactly this name, or else the only one that differs from it in case alone. */
export function fieldByName(struct: StructType, name: string): Field | undefined {
  const alike = struct.fields.filter((field) => field.name.toLowerCase() === name.toLowerCase());
  return alike.find((field) => field.name === name) ?? (alike.length === 1 ? alike[0] : undefined);
}

/** Follows names through structs, as in `address.city`. */
export function resolveColumn(schema: StructType, names: readonly string[]): Field[] {
  const path: Field[] = [];
  let type: Type = schema;
  for (const name of names) {
    if (isPrimitive(type) || type.type !== 'struct')
      throw new Refusal(`Column ${dottedName(path)} is not a struct, so it has no field "${name}". Name it alone.`);
    const field = fieldByName(type, name);
    if (!field) {
      const known = type.fields.map((each) => each.name);
      const listed = known.slice(0, 30).join(', ') + (known.length > 30 ? ', ...' : '');
      throw new Refusal(`There is no column "${names.join('.')}". Choose from: ${listed}.`);
    }
    path.push(field);
    type = field.type;
  }
  return path;
}

/** Numbers a type's fields afresh, in the order that Java and PyIceberg do: a struct's own fields, then their children. */
export function withFreshIds<Root extends Type>(root: Root, nextId: (oldId: number) => number): Root {
  const renumber = (type: Type): Type => {
    if (isPrimitive(type)) return type;
    const ids = childrenOf(type).map((field) => nextId(field.id));
    switch (type.type) {
      case 'struct':
        return {
          ...type,
          fields: type.fields.map((field, at) => ({ ...field, id: ids[at]!, type: renumber(field.type) })),
        };
      case 'list':
        return { ...type, 'element-id': ids[0]!, element: renumber(type.element) };
      case 'map':
        return {
          ...type,
          'key-id': ids[0]!,
          key: renumber(type.key),
          'value-id': ids[1]!,
          value: renumber(type.value),
        };
    }
  };
  return renumber(root) as Root;
}

import { Refusal } from '../../base/errors.js';
import { Tokens } from '../expression/tokens.js';
import { dottedName, resolveColumn, withFreshIds, type Schema } from '../format/schema.js';
import { canPromote, describeType, isPrimitive, type Field, type StructType } from '../format/types.js';
import { readType, type TypeAliases } from './type-syntax.js';

/** As typed on the command line. They apply in this order, so a name can be dropped and added again at once. */
export interface ColumnChanges {
  /** Without these, a type goes by Iceberg's name alone. */
  readonly typeAliases?: TypeAliases;
  /** `NAME` */
  readonly dropColumn?: readonly string[];
  /** `OLD=NEW` */
  readonly renameColumn?: readonly string[];
  /** `NAME TYPE` */
  readonly widenColumn?: readonly string[];
  /** `NAME` */
  readonly optional?: readonly string[];
  /** `NAME TYPE` */
  readonly addColumn?: readonly string[];
}

type Edit = (fields: readonly Field[]) => readonly Field[];

/** Edits the fields of the struct that `parents` leads to. */
function editWithin<Struct extends StructType>(
  struct: Struct,
  [parent, ...below]: readonly Field[],
  edit: Edit,
): Struct {
  if (!parent) return { ...struct, fields: edit(struct.fields) };
  if (isPrimitive(parent.type) || parent.type.type !== 'struct')
    throw new Refusal(`Column ${parent.name} is not a struct, so it has no fields to change.`);
  const edited = { ...parent, type: editWithin(parent.type, below, edit) };
  return { ...struct, fields: struct.fields.map((field) => (field.id === parent.id ? edited : field)) };
}

function replaceField(
  schema: Schema,
  path: readonly Field[],
  replace: (old: Field, others: Field[]) => Field[],
): Schema {
  const old = path.at(-1)!;
  return editWithin(schema, path.slice(0, -1), (fields) => {
    const others = fields.filter((field) => field !== old);
    return fields.flatMap((field) => (field === old ? replace(old, others) : field));
  });
}

function refuseTaken(name: string, others: readonly Field[]): void {
  const taken = others.find((field) => field.name.toLowerCase() === name.toLowerCase());
  if (taken) throw new Refusal(`There is already a column ${taken.name}. Choose another name.`);
}

const drop = (schema: Schema, tokens: Tokens): Schema =>
  replaceField(schema, resolveColumn(schema, tokens.dottedName()), (old, others) => {
    if (!others.length) throw new Refusal(`${old.name} is the last column left, and cannot be dropped.`);
    return [];
  });

const makeOptional = (schema: Schema, tokens: Tokens): Schema =>
  replaceField(schema, resolveColumn(schema, tokens.dottedName()), (old) => [{ ...old, required: false }]);

function rename(schema: Schema, tokens: Tokens): Schema {
  const path = resolveColumn(schema, tokens.dottedName());
  if (!['=', ':', 'to'].some((text) => tokens.accept(text))) throw tokens.refusal('= and the new name');
  const name = tokens.name();
  return replaceField(schema, path, (old, others) => {
    refuseTaken(name, others);
    return [{ ...old, name }];
  });
}

function typeAfterName(tokens: Tokens, aliases: TypeAliases): Field['type'] {
  if (!tokens.accept(':')) tokens.accept('=');
  return readType(tokens, aliases);
}

function widen(schema: Schema, tokens: Tokens, aliases: TypeAliases): Schema {
  const path = resolveColumn(schema, tokens.dottedName());
  const type = typeAfterName(tokens, aliases);
  return replaceField(schema, path, (old) => {
    if (isPrimitive(old.type) && isPrimitive(type) && canPromote(old.type, type)) return [{ ...old, type }];
    throw new Refusal(
      `Column ${dottedName(path)} cannot go from ${describeType(old.type)} to ${describeType(type)}. ` +
        'Iceberg widens int to long, float to double, and a decimal to more digits of the same scale.',
    );
  });
}

/** A new column is optional, since the rows already there have no value for it. */
export function changeColumns(schema: Schema, lastColumnId: number, changes: ColumnChanges): Schema {
  const aliases: TypeAliases = changes.typeAliases ?? new Map();
  let lastId = lastColumnId;
  function add(current: Schema, tokens: Tokens): Schema {
    const names = tokens.dottedName();
    const field = {
      id: ++lastId,
      name: names.at(-1)!,
      required: false,
      type: withFreshIds(typeAfterName(tokens, aliases), () => ++lastId),
    };
    return editWithin(current, resolveColumn(current, names.slice(0, -1)), (fields) => {
      refuseTaken(field.name, fields);
      return [...fields, field];
    });
  }
  const steps = [
    ['--drop-column', changes.dropColumn, drop],
    ['--rename-column', changes.renameColumn, rename],
    ['--widen-column', changes.widenColumn, widen],
    ['--optional', changes.optional, makeOptional],
    ['--add-column', changes.addColumn, add],
  ] as const;
  let changed = schema;
  for (const [flag, texts = [], apply] of steps) {
    for (const text of texts) {
      const tokens = new Tokens(text, flag);
      do changed = apply(changed, tokens, aliases);
      while (tokens.accept(','));
      tokens.expectEnd('a comma or the end');
    }
  }
  return changed;
}

// The cluster's table that a load fills: its name, and which column takes which field.
import { Refusal } from '../../base/errors.js';
import { listOf } from '../../base/phrases.js';
import { parseKey } from '../../iceberg/evolve/key.js';
import { Tokens } from '../../iceberg/expression/tokens.js';
import { fieldByName } from '../../iceberg/format/schema.js';
import { describeType, listLeaf, type Field } from '../../iceberg/format/types.js';
import type { View } from '../../iceberg/scan/view.js';
import { escapeIdentifier, queryValue, type Session } from '../../postgres/session.js';
import { describeSelect, type SqlColumn, type SqlType } from '../../postgres/types.js';
import { canLoad, sqlTypeOf } from '../types/registry.js';

const LONGEST_NAME = 63;

export function checkedName(name: string): string {
  if (Buffer.byteLength(name) <= LONGEST_NAME) return escapeIdentifier(name);
  throw new Refusal(
    `The name "${name}" is longer than the server's ${LONGEST_NAME} bytes. Rename it, or leave it out.`,
  );
}

function schemaAndName(text: string, flag: string): [string | null, string] {
  const tokens = new Tokens(text, flag);
  const part = (): string => {
    const { kind } = tokens.peek();
    if (kind !== 'word' && kind !== 'name') throw tokens.refusal("a table's name");
    return kind === 'name' ? tokens.name() : tokens.name().replace(/[A-Z]/g, (letter) => letter.toLowerCase());
  };
  const first = part();
  const [schema, name] = tokens.accept('.') ? [first, part()] : [null, first];
  tokens.expectEnd('the end');
  checkedName(name);
  return [schema, name];
}

/** A name that a person wrote as SQL, with or without a schema, made safe to put into a statement. */
export const sqlName = (text: string, flag: string): string =>
  schemaAndName(text, flag)
    .flatMap((part) => (part === null ? [] : escapeIdentifier(part)))
    .join('.');

/** The table's qualified name as SQL, whether or not it exists yet. */
export async function qualifiedName(session: Session, into: string, flag = '--into'): Promise<string> {
  const [schema, name] = schemaAndName(into, flag);
  const [found] = await session.query<{ sql: string }>(
    `SELECT quote_ident(nspname) || '.' || quote_ident($2::text) AS sql FROM pg_catalog.pg_namespace n
      WHERE nspname = coalesce($1::text, (SELECT s.nspname::text FROM pg_catalog.pg_class c, pg_catalog.pg_namespace s
                                           WHERE s.oid = relnamespace AND relname = $2::text AND pg_table_is_visible(c.oid)),
                               current_schema()::text)`,
    [schema, name],
  );
  if (!found) throw new Refusal(`There is no schema ${schema ?? 'on the search path'} for ${into}. Create it first.`);
  if (/^(pg_|ggflow(_staging)?\.|ggrebalance\.)/.test(found.sql))
    throw new Refusal(`${found.sql} is in a schema that belongs to the server or to ggflow. Choose another.`);
  return found.sql;
}

/** Null if there is no such table. */
export const oidOf = (session: Session, table: string): Promise<number | null> =>
  queryValue(session, 'SELECT to_regclass($1)::oid', [table]);

export const newTableColumns = (fields: readonly Field[]): string =>
  fields
    .map(({ name, type, required }) => `${checkedName(name)} ${sqlTypeOf(type)}${required ? ' NOT NULL' : ''}`)
    .join(', ');

export const columnsSql = (columns: readonly SqlColumn[]): string =>
  columns.map(({ name, type }) => `${escapeIdentifier(name)} ${type.label}`).join(', ');

/** The fields that tell rows apart: those of --key, or else the identifier fields if they are all loaded. */
export function keyFields({ schema, columns }: View, key: string | undefined): Field[] {
  if (key !== undefined) return parseKey(key, { type: 'struct', fields: columns });
  const identifiers = schema['identifier-field-ids'] ?? [];
  const loaded = identifiers.flatMap((id) => columns.find((column) => column.id === id) ?? []);
  return loaded.length === identifiers.length ? loaded : [];
}

/** Of `columns`, which has one for each of the view's, those of these fields. */
export const columnsOf = (fields: readonly Field[], view: View, columns: readonly SqlColumn[]): SqlColumn[] =>
  fields.map((field) => columns[view.columns.indexOf(field)]!);

const isZoned = ({ builtin, element }: SqlType): boolean => (element?.builtin ?? builtin) === 'timestamptz';

export function loadZoneWarnings(fields: readonly Field[], columns: readonly SqlColumn[]): string[] {
  return columns.flatMap(({ name, type }, at) => {
    const leaf = listLeaf(fields[at]!.type);
    const isTimestamp = leaf?.startsWith('timestamp') && (type.element ?? type).builtin.startsWith('timestamp');
    if (!isTimestamp || leaf!.includes('tz') === isZoned(type)) return [];
    return `Column "${name}" has a time zone on one side only, so the other side is taken to be in UTC.`;
  });
}

/** The table's column for each field, in the fields' order, or a refusal with all that is wrong. */
export async function matchDestination(
  session: Session,
  table: string,
  fields: readonly Field[],
): Promise<SqlColumn[]> {
  // A view's rules, or an external table, could not take the rows back if the transaction failed.
  const isTable = `SELECT relkind IN ('r', 'p') AND coalesce(row_to_json(c) ->> 'relstorage', '') <> 'x'
                     FROM pg_catalog.pg_class c WHERE oid = $1::text::regclass`;
  if (!(await queryValue(session, isTable, [table])))
    throw new Refusal(`${table} is not an ordinary table. Load into one that is.`);
  const all = await describeSelect(session, `SELECT * FROM ${table}`);
  const byPosition = {
    type: 'struct',
    fields: all.map(({ name }, id) => ({ id, name, required: false, type: 'int' }) as const),
  } as const;
  const columns = fields.map(({ name }) => all[fieldByName(byPosition, name)?.id ?? -1]);
  const mandatory = await session.query<{ name: string }>(
    `SELECT attname AS name FROM pg_catalog.pg_attribute a
      WHERE attrelid = $1::text::regclass AND attnum > 0 AND attnotnull AND NOT atthasdef AND NOT attisdropped
        AND coalesce(row_to_json(a) ->> 'attidentity', '') = ''`,
    [table],
  );
  const names = (items: readonly { name: string }[]): string => listOf(items.map(({ name }) => `"${name}"`));
  const homeless = fields.filter((_, at) => !columns[at] || columns.indexOf(columns[at]) < at);
  const unfilled = mandatory.filter(({ name }) => !columns.some((column) => column?.name === name));
  const faults = [
    ...(homeless.length ? [`it lacks ${names(homeless)} (add the column, or leave it out with --select)`] : []),
    ...(unfilled.length ? [`nothing fills ${names(unfilled)}, which is NOT NULL and has no default`] : []),
    ...fields.flatMap(({ name, type }, at) => {
      const column = columns[at];
      if (!column || canLoad(type, column.type)) return [];
      return `column "${name}" is ${describeType(type)} in Iceberg and ${column.type.label} here (${sqlTypeOf(type)} would do)`;
    }),
  ];
  if (faults.length) throw new Refusal(`${table} does not match the Iceberg table: ${faults.slice(0, 8).join('; ')}.`);
  return columns as SqlColumn[];
}

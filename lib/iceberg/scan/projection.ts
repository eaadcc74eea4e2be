// Finds a table's fields among a file's columns, by the spec's rules for column projection.
import { Refusal } from '../../base/errors.js';
import { BrokenFile } from '../format/errors.js';
import type { DataFile } from '../format/manifest.js';
import { MAPPING_PROPERTY, type NameMapping } from '../format/name-mapping.js';
import type { TypedSpec } from '../format/partition.js';
import {
  childrenOf,
  decimalOf,
  describeType,
  isFloating,
  isPrimitive,
  kindOf,
  type Field,
  type Kind,
  type PrimitiveType,
  type Type,
} from '../format/types.js';
import { parseValue } from '../format/value-text.js';
import { columnName, duckType, literalSql } from './duck-sql.js';
import type { StoredColumn } from './file-format.js';
import { withMappedIds, type MappedColumn } from './name-mapping.js';

const NARROW_INTEGERS = ['TINYINT', 'SMALLINT', 'UTINYINT', 'USMALLINT', 'INTEGER'];
const casts = (...types: string[]): Record<string, string> => Object.fromEntries(types.map((type) => [type, '#']));
const fromTimes = (template: string): Record<string, string> =>
  Object.fromEntries(
    ['DATE', 'TIMESTAMP', 'TIMESTAMP_MS', 'TIMESTAMP_NS', 'TIMESTAMP WITH TIME ZONE', 'TIMESTAMPTZ_NS'].map((type) => [
      type,
      template,
    ]),
  );

/** The other stored types that read as each kind: promotions, and what Hive, Impala and old writers chose. */
const CONVERSIONS: Partial<Record<Kind, Record<string, string>>> = {
  int: casts(...NARROW_INTEGERS, 'UINTEGER'),
  long: casts(...NARROW_INTEGERS, 'UINTEGER', 'UBIGINT'),
  double: casts('FLOAT'),
  time: casts('TIME WITH TIME ZONE'),
  timestamp: fromTimes('make_timestamp(epoch_us(#))'),
  timestamptz: fromTimes('make_timestamptz(epoch_us(#))'),
  timestamp_ns: fromTimes('make_timestamp_ns(epoch_ns(#))'),
  timestamptz_ns: fromTimes('make_timestamp_ns(epoch_ns(#))'),
  string: { ...casts('JSON'), BLOB: 'decode(#)' },
  uuid: { BLOB: 'hex(#)' },
  binary: { VARCHAR: 'encode(#)' },
  fixed: { UUID: "unhex(replace(#::VARCHAR, '-', ''))" },
};

function primitiveSql(type: PrimitiveType, stored: string, sql: string): string | undefined {
  const wanted = duckType(type);
  if (stored.replace(' WITH TIME ZONE', 'TZ') === wanted) return sql;
  const isWiderDecimal =
    kindOf(type) === 'decimal' && new RegExp(`^DECIMAL\\(\\d+,${decimalOf(type).scale}\\)$`).test(stored);
  const template = isWiderDecimal ? '#' : CONVERSIONS[kindOf(type)]?.[stored];
  return template && `CAST(${template.replace('#', () => sql)} AS ${wanted})`;
}

const structSql = (fields: readonly Field[], sqlOf: (field: Field) => string): string =>
  `struct_pack(${fields.map((field) => `${columnName(field.id)} := ${sqlOf(field)}`).join(', ')})`;

/** From the spec's JSON single-value serialisation. */
function defaultSql(name: string, type: Type, json: unknown): string {
  if (json === undefined || json === null) return `NULL::${duckType(type)}`;
  if (isPrimitive(type)) {
    const value = parseValue(type, (json as number).toString());
    if (value !== undefined) return literalSql(type, value);
    throw new Refusal(`The default of column ${name} is not a valid ${type}. Correct the table's schema.`);
  }
  const listSql = (of: Type, items: unknown): string =>
    `[${(items as unknown[]).map((item) => defaultSql(name, of, item)).join(', ')}]::${duckType(of)}[]`;
  const parts = json as Record<string, unknown>;
  if (type.type === 'list') return listSql(type.element, json);
  if (type.type === 'map') return `map(${listSql(type.key, parts.keys)}, ${listSql(type.value, parts.values)})`;
  return structSql(type.fields, (field) => defaultSql(name, field.type, parts[field.id] ?? field['initial-default']));
}

/** A map's entries. Old Spark could store a key twice, and then the last one counts. */
function entriesSql(map: string, keyType: Type): string {
  const entries = `map_entries(${map})`;
  // DuckDB takes -0 for 0. As text they stay two keys, which is an error later on, and not a lost entry.
  const keys = isFloating(keyType) ? `map_keys(${map})::VARCHAR[]` : `map_keys(${map})`;
  const sorted = `list_sort(list_transform(${keys}, lambda key, place: {'key': key, 'place': place}))`;
  const lastOfEachKey = `list_filter(sorted, lambda one, rank: one['key'] IS DISTINCT FROM sorted[rank + 1]['key'])`;
  const lastPlaces = `invoke(lambda sorted: list_sort(list_transform(${lastOfEachKey}, lambda one: one['place'])), ${sorted})`;
  return `if(list_unique(${keys}) < cardinality(${map}), list_select(${entries}, ${lastPlaces}), ${entries})`;
}

/** The file's columns, with an id on each that is one of the table's fields. */
function identify(file: DataFile, spec: TypedSpec, given: readonly StoredColumn[], mapping?: NameMapping) {
  const hasIds = given.some((column) => column.id !== undefined);
  if (!mapping && hasIds) return given;
  if (!mapping)
    throw new Refusal(`${file.path} has no field ids, and the table has no name mapping. Set its ${MAPPING_PROPERTY}.`);
  const columns = withMappedIds(given, mapping);
  if (columns.every(({ id, name }) => id === undefined && /^_col\d+$/.test(name)))
    throw new Refusal(
      `${file.path} calls its columns _col0 and so on, as old Hive did, and the table's name mapping has no such names. Add them to ${MAPPING_PROPERTY}.`,
    );
  if (file.content !== 'data') return columns;
  // The spec puts the partition's value before the mapping: Hive too ignores such a column within a file.
  const partitionIds = spec.fields
    .filter(({ transform }) => transform === 'identity')
    .map((field) => field['source-id']);
  return columns.map((column, at) =>
    given[at]!.id === undefined && partitionIds.includes(column.id ?? -1) ? { ...column, id: undefined } : column,
  );
}

export interface Projection {
  /** The value of the field at the end of a path through structs, as its `duckType`, over the columns `s<N>`. */
  sqlOf(path: readonly Field[]): string;
  /** The position of the top-level column that has this id. */
  positionOf(id: number): number | undefined;
}

export function projectFile(
  file: DataFile,
  spec: TypedSpec,
  given: readonly StoredColumn[],
  mapping?: NameMapping,
): Projection {
  const columns = identify(file, spec, given, mapping);
  let lambdas = 0;

  function absent({ id, name, type, required, 'initial-default': initial }: Field): string {
    const at = spec.fields.findIndex((field) => field['source-id'] === id && field.transform === 'identity');
    // The partition's value has the column's latest type, which an older snapshot's schema may not.
    if (at >= 0) return `CAST(${literalSql(spec.fields[at]!.type, file.partition[at] ?? null)} AS ${duckType(type)})`;
    if (required && initial === undefined) throw new BrokenFile(file.path, `lacks the required column ${name}`);
    return defaultSql(name, type, initial);
  }

  function member(field: Field, stored: readonly MappedColumn[], access: (at: number) => string): string {
    const inDoubt = stored.filter(({ possibleIds }) => possibleIds?.includes(field.id));
    if (inDoubt.length > 0) {
      const names = inDoubt.map(({ name }) => `"${name}"`).join(' and ');
      throw new Refusal(
        `${file.path} has ${names}, and the table's name mapping does not settle what to read as column ${field.name}. Put the exact names in ${MAPPING_PROPERTY}.`,
      );
    }
    const at = stored.findIndex((column) => column.id === field.id);
    return at < 0 || field.type === 'unknown' ? absent(field) : convert(field, stored[at]!, access(at));
  }

  function convert({ name, type }: Field, stored: MappedColumn, sql: string): string {
    if (isPrimitive(type)) {
      const converted = stored.shape === 'primitive' && primitiveSql(type, stored.duckType, sql);
      if (converted) return converted;
    } else if (type.type === 'struct' && stored.shape === 'struct') {
      const access = (at: number): string => (stored.isUnwrapped ? sql : `struct_extract_at(${sql}, ${at + 1})`);
      const packed = structSql(type.fields, (field) => member(field, stored.children, access));
      return stored.isUnwrapped ? packed : `CASE WHEN ${sql} IS NOT NULL THEN ${packed} END`;
    } else if (type.type === stored.shape && stored.children.length === childrenOf(type).length) {
      const item = `item${lambdas++}`;
      const inner = (at: number, of: string) => convert({ ...childrenOf(type)[at]!, name }, stored.children[at]!, of);
      if (type.type === 'list') {
        const element = inner(0, item);
        return element === item ? sql : `list_transform(${sql}, lambda ${item}: ${element})`;
      }
      const entry = `{'key': ${inner(0, `${item}['key']`)}, 'value': ${inner(1, `${item}['value']`)}}`;
      return `map_from_entries(list_transform(${entriesSql(sql, childrenOf(type)[0]!.type)}, lambda ${item}: ${entry}))`;
    }
    throw new Refusal(
      `${file.path} holds column ${name} as ${stored.duckType}, which cannot be read as ${describeType(type)}.`,
    );
  }

  return {
    sqlOf: ([top, ...below]) =>
      below.reduce(
        (sql, field) => `struct_extract(${sql}, '${columnName(field.id)}')`,
        member(onlyAlong([top!, ...below]), columns, (at) => `s${at}`),
      ),
    positionOf(id) {
      const at = columns.findIndex((column) => column.id === id);
      return at < 0 ? undefined : at;
    },
  };
}

/** The path's first field, with each struct on the way cut down to the next step: its other fields may be unreadable. */
const onlyAlong = ([top, ...below]: readonly Field[]): Field =>
  below.length ? { ...top!, type: { type: 'struct', fields: [onlyAlong(below)] } } : top!;

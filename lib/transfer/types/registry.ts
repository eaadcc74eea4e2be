// How each of the server's types relates to Iceberg's. Inserts, loads, attached and foreign tables, and `alter` all
// ask here, so a new type is one more record. A type without a record, such as inet or an enum, travels as its text.
//
// A pair may be narrower on either side, because every value is checked: see value-reader.ts and loss-sql.ts.
import type { TypeAliases } from '../../iceberg/evolve/type-syntax.js';
import { fieldByName } from '../../iceberg/format/schema.js';
import {
  decimalOf,
  isPrimitive,
  kindOf,
  listLeaf,
  type Kind,
  type StructType,
  type Type,
} from '../../iceberg/format/types.js';
import type { SqlType } from '../../postgres/types.js';

export interface TypeRecord {
  /** The Iceberg types that it may be written to. `create` chooses the first. */
  readonly writesTo: readonly Kind[];
  /** The Iceberg types that it may be loaded from, or read as. */
  readonly loadsFrom: readonly Kind[] | 'anything';
  /** JSON may be written to a struct, a map or a list, and loaded from one. */
  readonly isJson?: boolean;
  /** The Iceberg types for which a new table or an attached view gets this type, under its first spelling. */
  readonly declaredFor?: readonly Kind[];
  /** How people write it. `alter` takes each for the first of `writesTo`. */
  readonly spellings?: readonly string[];
  /** For the Iceberg types that are read from it in COPY's binary form, the cast that loses nothing. Else it is printed. */
  readonly binaryCasts?: Partial<Record<Kind, string>>;
  /** Whether its binary form is its text. */
  readonly isText?: boolean;
  /** Set if a session's settings change how it prints. An attached table then sends it through this function. */
  readonly send?: { readonly name: string; readonly size?: number };
  /** Set if PXF's filters on it may prune: the Iceberg types that compare as it does, and its own and its array's OID. */
  readonly filter?: { readonly comparesAs: readonly Kind[]; readonly oids: readonly number[] };
}

const EXACT: readonly Kind[] = ['int', 'long', 'decimal'];
const MICROSECONDS: readonly Kind[] = ['timestamp', 'timestamptz'];
const TIMESTAMPS: readonly Kind[] = [...MICROSECONDS, 'timestamp_ns', 'timestamptz_ns'];
const AS_TEXT: TypeRecord = { writesTo: ['string'], loadsFrom: ['string'] };

/** By the names in pg_type. */
export const TYPES: ReadonlyMap<string, TypeRecord> = new Map(
  Object.entries<TypeRecord>({
    bool: {
      writesTo: ['boolean'],
      loadsFrom: ['boolean'],
      declaredFor: ['boolean'],
      spellings: ['boolean', 'bool'],
      binaryCasts: { boolean: '' },
      filter: { comparesAs: ['boolean'], oids: [16, 1000] },
    },
    int2: {
      writesTo: EXACT,
      loadsFrom: EXACT,
      spellings: ['smallint', 'int2'],
      binaryCasts: { int: '::int4', long: '::int8' },
      filter: { comparesAs: EXACT, oids: [21, 1005] },
    },
    int4: {
      writesTo: EXACT,
      loadsFrom: EXACT,
      declaredFor: ['int'],
      spellings: ['integer', 'int4'],
      binaryCasts: { int: '', long: '::int8' },
      filter: { comparesAs: EXACT, oids: [23, 1007] },
    },
    int8: {
      writesTo: ['long', 'int', 'decimal'],
      loadsFrom: EXACT,
      declaredFor: ['long'],
      spellings: ['bigint', 'int8'],
      binaryCasts: { long: '' },
      filter: { comparesAs: EXACT, oids: [20, 1016] },
    },
    oid: { writesTo: ['long', 'int', 'decimal'], loadsFrom: EXACT, binaryCasts: { long: '::int8' } },
    // A string holds one that has more digits than a decimal.
    numeric: {
      writesTo: ['decimal', 'long', 'int', 'string', 'double', 'float'],
      loadsFrom: [...EXACT, 'string', 'float', 'double'],
      declaredFor: ['decimal'],
      spellings: ['numeric'],
      filter: { comparesAs: EXACT, oids: [1700, 1231] },
    },
    // Floats do not filter, because their constants arrive rounded.
    float4: {
      writesTo: ['float', 'double'],
      loadsFrom: ['float', 'double'],
      declaredFor: ['float'],
      spellings: ['real', 'float4'],
      binaryCasts: { float: '', double: '::float8' },
      send: { name: 'float4send', size: 4 },
    },
    float8: {
      writesTo: ['double', 'float'],
      loadsFrom: ['int', 'float', 'double'],
      declaredFor: ['double'],
      spellings: ['double precision', 'float8'],
      binaryCasts: { double: '' },
      send: { name: 'float8send', size: 8 },
    },
    date: {
      writesTo: ['date', 'string'],
      loadsFrom: ['date', 'string'],
      declaredFor: ['date'],
      spellings: ['date'],
      binaryCasts: { date: '' },
      send: { name: 'date_send', size: 4 },
      filter: { comparesAs: ['date'], oids: [1082, 1182] },
    },
    time: {
      writesTo: ['time', 'string'],
      loadsFrom: ['time', 'string'],
      declaredFor: ['time'],
      spellings: ['time', 'time without time zone'],
      binaryCasts: { time: '' },
      filter: { comparesAs: ['time'], oids: [1083, 1183] },
    },
    timestamp: {
      writesTo: ['timestamp', 'string'],
      loadsFrom: ['date', ...TIMESTAMPS, 'string'],
      declaredFor: ['timestamp', 'timestamp_ns'],
      spellings: ['timestamp', 'timestamp without time zone'],
      binaryCasts: { timestamp: '' },
      send: { name: 'timestamp_send', size: 8 },
      filter: { comparesAs: MICROSECONDS, oids: [1114, 1115] },
    },
    timestamptz: {
      writesTo: ['timestamptz', 'timestamp', 'string'],
      loadsFrom: [...TIMESTAMPS, 'string'],
      declaredFor: ['timestamptz', 'timestamptz_ns'],
      spellings: ['timestamptz', 'timestamp with time zone'],
      binaryCasts: { timestamp: '', timestamptz: '' },
      send: { name: 'timestamptz_send', size: 8 },
      filter: { comparesAs: MICROSECONDS, oids: [1184, 1185] },
    },
    uuid: {
      writesTo: ['uuid', 'string'],
      loadsFrom: ['uuid', 'string'],
      declaredFor: ['uuid'],
      spellings: ['uuid'],
      binaryCasts: { uuid: '' },
      filter: { comparesAs: ['uuid'], oids: [2950, 2951] },
    },
    bytea: {
      writesTo: ['binary', 'fixed'],
      loadsFrom: ['binary', 'fixed'],
      declaredFor: ['binary', 'fixed'],
      spellings: ['bytea'],
      binaryCasts: { binary: '', fixed: '' },
      send: { name: 'byteasend' },
    },
    text: {
      writesTo: ['string'],
      loadsFrom: 'anything',
      declaredFor: ['string', 'unknown'],
      spellings: ['text'],
      isText: true,
      filter: { comparesAs: ['string'], oids: [25, 1009] },
    },
    varchar: {
      writesTo: ['string'],
      loadsFrom: 'anything',
      spellings: ['varchar'],
      isText: true,
      filter: { comparesAs: ['string'], oids: [1043, 1015] },
    },
    // It does not filter, because it ignores trailing spaces.
    bpchar: { writesTo: ['string'], loadsFrom: 'anything', isText: true },
    json: { ...AS_TEXT, isJson: true, spellings: ['json'], isText: true },
    jsonb: { ...AS_TEXT, isJson: true, spellings: ['jsonb'] },
  }),
);

/** `builtin` is as in `SqlType`. */
export const typeRecord = (builtin: string): TypeRecord => TYPES.get(builtin) ?? AS_TEXT;

/** Each spelling, and the Iceberg type that it stands for. */
export const TYPE_ALIASES: TypeAliases = new Map(
  [...TYPES.values()].flatMap(({ spellings = [], writesTo }) => spellings.map((name) => [name, writesTo[0]!] as const)),
);

/** The server's type for an Iceberg type. Lists of primitives become arrays, and what holds a struct or a map json. */
export function sqlTypeOf(type: Type): string {
  if (!isPrimitive(type)) return type.type === 'list' && listLeaf(type) ? `${sqlTypeOf(type.element)}[]` : 'json';
  const kind = kindOf(type);
  const name = [...TYPES.values()].find(({ declaredFor }) => declaredFor?.includes(kind))!.spellings![0]!;
  if (kind !== 'decimal') return name;
  const { precision, scale } = decimalOf(type);
  return `${name}(${precision},${scale})`;
}

/** For each field of a struct, the place of its attribute in a composite type, or -1. */
export function attributePlaces({ fields }: StructType, attributes: readonly { name: string }[]): number[] {
  const byPlace = attributes.map(({ name }, id) => ({ id, name, required: false, type: 'int' as const }));
  return fields.map(({ name }) => fieldByName({ type: 'struct', fields: byPlace }, name)?.id ?? -1);
}

export function canLoad(type: Type, target: SqlType): boolean {
  if (type === 'unknown') return true;
  if (target.element) {
    if (isPrimitive(type) || type.type !== 'list') return false;
    return canLoad(type.element, isPrimitive(type.element) || type.element.type !== 'list' ? target.element : target);
  }
  if (target.attributes && !isPrimitive(type) && type.type === 'struct') {
    const { attributes } = target;
    const places = attributePlaces(type, attributes);
    if (places.includes(-1) || new Set(places).size < places.length) return false;
    return type.fields.every((field, at) => canLoad(field.type, attributes[places[at]!]!.type));
  }
  const { loadsFrom, isJson = false } = typeRecord(target.builtin);
  if (loadsFrom === 'anything') return true;
  return isPrimitive(type) ? loadsFrom.includes(kindOf(type)) : isJson;
}

/** Whether the server compares a column with a constant as Iceberg would compare their values as a `kind`. */
export function comparesAlike(kind: Kind, column: SqlType, constantOid: number): boolean {
  const constant = [...TYPES.values()].find(({ filter }) => filter?.oids.includes(constantOid));
  return [typeRecord(column.builtin), constant].every((record) => record?.filter?.comparesAs.includes(kind));
}

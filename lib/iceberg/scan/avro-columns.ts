// An Avro schema as stored columns, and its values as DuckDB's.
import {
  blobValue,
  dateValue,
  decimalValue,
  listValue,
  mapValue,
  structValue,
  timeValue,
  timestampNanosValue,
  timestampValue,
  type DuckDBValue,
} from '@duckdb/node-api';
import type { AvroComplex, AvroSchema } from '../format/avro.js';
import { unscaledOf } from '../format/values.js';
import { UNREADABLE, decodeString, memberName } from './decoded-rows.js';
import type { StoredColumn } from './file-format.js';

export interface AvroColumn extends StoredColumn {
  readonly children: readonly AvroColumn[];
  /** The same bytes, described so that avsc loses nothing: longs are exact, strings are bytes and maps are arrays. */
  readonly layout: AvroSchema;
  /** From what avsc makes of the layout. */
  readonly convert: (decoded: never) => DuckDBValue;
}

type Reading = Omit<AvroColumn, 'name' | 'id'>;
type Members = Record<string, never>;

const LONG = { type: 'long', exact: true };
const MOST_DIGITS = 38;
const same = (value: DuckDBValue): DuckDBValue => value;

const primitive = (duckType: string, layout: AvroSchema, convert: Reading['convert'] = same): Reading => ({
  shape: 'primitive',
  children: [],
  duckType,
  layout,
  convert,
});

const unreadable = (layout: AvroSchema): Reading => primitive(UNREADABLE, layout, () => null);

const PLAIN: Partial<Record<string, Reading>> = {
  null: unreadable('null'),
  boolean: primitive('BOOLEAN', 'boolean'),
  int: primitive('INTEGER', 'int'),
  long: primitive('BIGINT', LONG),
  float: primitive('FLOAT', 'float'),
  double: primitive('DOUBLE', 'double'),
  string: primitive('VARCHAR', 'bytes', decodeString),
  bytes: primitive('BLOB', 'bytes', blobValue),
  'int date': primitive('DATE', 'int', dateValue),
  'int time-millis': primitive('TIME', 'int', (millis: number) => timeValue(BigInt(millis) * 1000n)),
  'long time-micros': primitive('TIME', LONG, timeValue),
  'long timestamp-millis': primitive('TIMESTAMP', LONG, (millis: bigint) => timestampValue(millis * 1000n)),
  'long timestamp-micros': primitive('TIMESTAMP', LONG, timestampValue),
  'long timestamp-nanos': primitive('TIMESTAMP_NS', LONG, timestampNanosValue),
};

function decimal({ precision, scale = 0 }: AvroComplex, layout: AvroSchema): Reading {
  const width = Number(precision);
  const places = Number(scale);
  if (!(width >= 1 && width <= MOST_DIGITS && places >= 0 && places <= width)) return unreadable(layout);
  const limit = 10n ** BigInt(width);
  return primitive(`DECIMAL(${width},${places})`, layout, (bytes: Buffer) => {
    const unscaled = unscaledOf(bytes);
    if (unscaled >= limit || unscaled <= -limit) throw new Error(`a decimal has more than ${width} digits`);
    return decimalValue(unscaled, width, places);
  });
}

const idOf = (id: unknown): number | undefined => (id === undefined || id === null ? undefined : Number(id));

/** The file's record. Its children are the top-level columns. */
export function avroColumns(root: AvroSchema): Reading {
  const named = new Map<string, AvroComplex>();
  let names = 0;
  let namespace = '';
  const fullName = (name: string, within = namespace): string =>
    name.includes('.') || !within ? name : `${within}.${name}`;
  const recordOf = (members: readonly Reading[]): AvroSchema => ({
    type: 'record',
    name: `n${names++}`,
    fields: members.map(({ layout }, at) => ({ name: memberName(at), type: layout })),
  });
  const column = (name: string, id: unknown, schema: AvroSchema): AvroColumn => ({
    ...read(schema),
    name,
    id: idOf(id),
  });

  function union(branches: readonly Reading[]): Reading {
    const layout = branches.map((branch) => branch.layout);
    const [only, ...others] = branches.filter((branch) => branch.layout !== 'null');
    if (!only || others.length) return unreadable(layout);
    return { ...only, layout, convert: (value) => (value === null ? null : only.convert(value)) };
  }

  function map(key: AvroColumn, value: AvroColumn): Reading {
    const children = [key, value];
    const convert = (entries: Members[]) =>
      mapValue(entries.map(({ f0, f1 }) => ({ key: key.convert(f0!), value: value.convert(f1!) })));
    return { shape: 'map', duckType: 'a map', children, layout: { type: 'array', items: recordOf(children) }, convert };
  }

  function array(schema: AvroComplex): Reading {
    const element = column('element', schema['element-id'], schema.items!);
    const [key, value, extra] = element.shape === 'struct' ? element.children : [];
    if (schema.logicalType === 'map' && key && value && !extra) return map(key, value);
    const convert = (items: never[]) => listValue(items.map((item) => element.convert(item)));
    const layout = { type: 'array', items: element.layout };
    return { shape: 'list', duckType: 'a list', children: [element], layout, convert };
  }

  function record(schema: AvroComplex): Reading {
    const children = schema.fields!.map((field) => column(field.name, field['field-id'], field.type));
    if (!children.length) return unreadable(recordOf([]));
    const members = children.map((_, at) => memberName(at));
    const convert = (decoded: Members) =>
      structValue(Object.fromEntries(members.map((name, at) => [name, children[at]!.convert(decoded[name]!)])));
    return { shape: 'struct', duckType: 'a struct', children, layout: recordOf(children), convert };
  }

  function complex(schema: AvroComplex): Reading {
    const { type, logicalType = '' } = schema;
    if (type === 'record') return record(schema);
    if (type === 'array') return array(schema);
    if (type === 'map')
      return map(
        column('key', schema['key-id'], 'string'),
        column('value', schema['value-id'], schema.values as string),
      );
    if (type === 'enum') return primitive('VARCHAR', { type, name: `n${names++}`, symbols: schema.symbols });
    const bytes = type === 'fixed' ? { type, name: `n${names++}`, size: schema.size } : type === 'bytes' && type;
    if (bytes) return logicalType === 'decimal' ? decimal(schema, bytes) : primitive('BLOB', bytes, blobValue);
    return PLAIN[`${type} ${logicalType.replace(/^local-/, '')}`] ?? read(type);
  }

  function define(name: string, schema: AvroComplex): Reading {
    const outer = namespace;
    namespace = name.slice(0, Math.max(0, name.lastIndexOf('.')));
    const reading = complex(schema);
    namespace = outer;
    // Only once it is complete, which leaves a type that contains itself unknown.
    named.set(name, schema);
    return reading;
  }

  function read(schema: AvroSchema): Reading {
    if (Array.isArray(schema)) return union(schema.map(read));
    if (typeof schema === 'object') {
      if (typeof schema.name !== 'string') return complex(schema);
      return define(fullName(schema.name, schema.namespace as string | undefined), schema);
    }
    if (Object.hasOwn(PLAIN, schema)) return PLAIN[schema]!;
    const name = [fullName(schema), schema].find((each) => named.has(each));
    if (name === undefined) throw new Error(`its schema has the unknown or recursive type ${schema}`);
    return define(name, named.get(name)!);
  }

  return read(root);
}

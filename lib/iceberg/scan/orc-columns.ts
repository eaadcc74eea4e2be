// ORC's types as stored columns, and the streams of a stripe as DuckDB's values.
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
import { floorDiv } from '../format/calendar.js';
import { STREAM, TYPE_KINDS, type Footer, type OrcType, type StripeFooter } from '../format/orc/footers.js';
import { booleansIn, bytesIn, integersIn, unzigzag, varint } from '../format/orc/run-lengths.js';
import type { ByteStream } from '../format/orc/streams.js';
import { timestampsIn } from '../format/orc/timestamps.js';
import { UNREADABLE, decodeString, memberName } from './decoded-rows.js';
import type { StoredColumn } from './file-format.js';

/** Gives a column's next value each time that it is called. */
type Next<Value = DuckDBValue> = () => Value;

export interface StripeStreams {
  readonly fileFooter: Footer;
  readonly footer: StripeFooter;
  has(column: number, kind: number): boolean;
  /** Empty if the stripe has none. */
  open(column: number, kind: number): ByteStream;
}

export interface OrcColumn extends StoredColumn {
  readonly children: readonly OrcColumn[];
  readonly number: number;
  valuesIn(stripe: StripeStreams): Next;
}

/** One column of one stripe. */
interface Streams {
  readonly stripe: StripeStreams;
  readonly number: number;
  readonly dictionarySize?: number;
  bytes(kind: number): ByteStream;
  signed(kind: number): Next<bigint>;
  unsigned(kind: number): Next<bigint>;
}

/** `values` are those that are not null. */
type Reading = Pick<OrcColumn, 'duckType'> & Partial<Pick<OrcColumn, 'shape'>> & { values(streams: Streams): Next };

const mapped =
  <From, To>(next: Next<From>, convert: (value: From) => To): Next<To> =>
  () =>
    convert(next());

function times<Item>(count: number, next: Next<Item>): Item[] {
  const items = [];
  while (items.length < count) items.push(next());
  return items;
}

const integers = (duckType: string, convert: (value: bigint) => DuckDBValue): Reading => ({
  duckType,
  values: (streams) => mapped(streams.signed(STREAM.data), convert),
});

const floats = (duckType: string, size: number, convert: (bytes: Buffer) => number): Reading => ({
  duckType,
  values(streams) {
    const data = streams.bytes(STREAM.data);
    return () => convert(data.take(size));
  },
});

const strings = (duckType: string, convert: (bytes: Buffer) => DuckDBValue): Reading => ({
  duckType,
  values(streams) {
    const { dictionarySize } = streams;
    const data = streams.bytes(dictionarySize === undefined ? STREAM.data : STREAM.dictionary);
    const next = mapped(streams.unsigned(STREAM.length), (length) => convert(data.take(Number(length))));
    if (dictionarySize === undefined) return next;
    const dictionary = times(dictionarySize, next);
    return mapped(streams.unsigned(STREAM.data), (index) => {
      const value = dictionary[Number(index)];
      if (value === undefined) throw new Error('a string is not in its dictionary');
      return value;
    });
  },
});

const timestamps = (isInstant: boolean, inNanos: boolean): Reading => ({
  duckType: inNanos ? 'TIMESTAMP_NS' : 'TIMESTAMP',
  values(streams) {
    const seconds = streams.signed(STREAM.data);
    const nanos = streams.unsigned(STREAM.secondary);
    const { fileFooter, footer } = streams.stripe;
    const combine = timestampsIn({
      zone: footer.writerTimezone,
      isInstant,
      writer: fileFooter.writer,
      endsBefore1970: (fileFooter.statistics[streams.number]?.times?.latest ?? 0) < 0,
    });
    const next = (): bigint => combine(seconds(), nanos());
    return () => (inNanos ? timestampNanosValue(next()) : timestampValue(floorDiv(next(), 1000n)));
  },
});

const decimals = ({ precision, scale }: OrcType): Reading => ({
  duckType: `DECIMAL(${precision},${scale})`,
  values(streams) {
    const data = streams.bytes(STREAM.data);
    const scales = streams.signed(STREAM.secondary);
    const limit = 10n ** BigInt(precision);
    return () => {
      // Each value has a scale of its own, as writers drop trailing zeros.
      const digits = unzigzag(varint(data));
      const shift = BigInt(scale) - scales();
      const factor = shift > 76n || shift < -76n ? 0n : 10n ** (shift < 0n ? -shift : shift);
      const unscaled = shift < 0n && factor ? digits / factor : digits * factor;
      if (!factor || (shift < 0n && unscaled * factor !== digits) || unscaled >= limit || unscaled <= -limit)
        throw new Error(`a value does not fit decimal(${precision}, ${scale})`);
      return decimalValue(unscaled, precision, scale);
    };
  },
});

const lists = (element: OrcColumn): Reading => ({
  shape: 'list',
  duckType: 'a list',
  values(streams) {
    const next = element.valuesIn(streams.stripe);
    return mapped(streams.unsigned(STREAM.length), (length) => listValue(times(Number(length), next)));
  },
});

const maps = (key: OrcColumn, value: OrcColumn): Reading => ({
  shape: 'map',
  duckType: 'a map',
  values(streams) {
    const nextKey = key.valuesIn(streams.stripe);
    const nextValue = value.valuesIn(streams.stripe);
    const next = () => ({ key: nextKey(), value: nextValue() });
    return mapped(streams.unsigned(STREAM.length), (length) => mapValue(times(Number(length), next)));
  },
});

const structs = (fields: readonly OrcColumn[]): Reading => ({
  shape: 'struct',
  duckType: 'a struct',
  values({ stripe }) {
    const members = fields.map((field, at) => [memberName(at), field.valuesIn(stripe)] as const);
    return () => structValue(Object.fromEntries(members.map(([name, next]) => [name, next()])));
  },
});

const attribute = (type: OrcType, name: string): string | undefined =>
  type.attributes.find(({ key }) => key === `iceberg.${name}`)?.value;

function readingOf(type: OrcType, children: readonly OrcColumn[]): Reading | undefined {
  const kind = TYPE_KINDS[type.kind];
  switch (kind) {
    case 'boolean':
      return { duckType: 'BOOLEAN', values: (streams) => booleansIn(streams.bytes(STREAM.data)) };
    case 'byte':
      return {
        duckType: 'INTEGER',
        values: (streams) => mapped(bytesIn(streams.bytes(STREAM.data)), (byte) => (byte << 24) >> 24),
      };
    case 'short':
    case 'int':
      return integers('INTEGER', Number);
    case 'long':
      return attribute(type, 'long-type') === 'TIME' ? integers('TIME', timeValue) : integers('BIGINT', (long) => long);
    case 'date':
      return integers('DATE', (days) => dateValue(Number(days)));
    case 'float':
      return floats('FLOAT', 4, (bytes) => bytes.readFloatLE());
    case 'double':
      return floats('DOUBLE', 8, (bytes) => bytes.readDoubleLE());
    case 'string':
    case 'varchar':
      return strings('VARCHAR', decodeString);
    case 'char':
      return strings('VARCHAR', (bytes) => decodeString(bytes).replace(/ +$/, ''));
    case 'binary':
      return strings('BLOB', blobValue);
    case 'timestamp':
    case 'instant':
      return timestamps(kind === 'instant', attribute(type, 'timestamp-unit') === 'NANOS');
    case 'decimal':
      return type.precision >= 1 && type.precision <= 38 && type.scale <= type.precision ? decimals(type) : undefined;
    case 'list':
      return children.length === 1 ? lists(children[0]!) : undefined;
    case 'map':
      return children.length === 2 ? maps(children[0]!, children[1]!) : undefined;
    case 'struct':
      return children.length ? structs(children) : undefined;
    case 'union':
    case undefined:
      return undefined;
  }
}

function streamsOf(stripe: StripeStreams, number: number): Streams {
  // DIRECT, DICTIONARY, DIRECT_V2 and DICTIONARY_V2.
  const encoding = stripe.footer.encodings[number];
  if (!encoding || encoding.kind > 3) throw new Error(`column ${number} has no known encoding`);
  const version = encoding.kind < 2 ? 1 : 2;
  return {
    stripe,
    number,
    dictionarySize: encoding.kind % 2 ? encoding.dictionarySize : undefined,
    bytes: (kind) => stripe.open(number, kind),
    signed: (kind) => integersIn(stripe.open(number, kind), version, true),
    unsigned: (kind) => integersIn(stripe.open(number, kind), version, false),
  };
}

/** Column 0 is the file's struct, whose children are the top-level columns. */
export function orcColumn(types: readonly OrcType[], number = 0, name = ''): OrcColumn {
  const type = types[number];
  if (!type || type.subtypes.some((child) => child <= number)) throw new Error('its schema is corrupt');
  const children = type.subtypes.map((child, at) => orcColumn(types, child, type.fieldNames[at]));
  const reading = readingOf(type, children);
  const id = attribute(type, 'id');
  return {
    name,
    number,
    id: id === undefined ? undefined : Number(id),
    shape: reading?.shape ?? 'primitive',
    duckType: reading?.duckType ?? UNREADABLE,
    children: reading?.shape ? children : [],
    valuesIn(stripe) {
      const next = reading?.values(streamsOf(stripe, number)) ?? (() => null);
      if (!stripe.has(number, STREAM.present)) return next;
      return mapped(booleansIn(stripe.open(number, STREAM.present)), (isPresent) => (isPresent ? next() : null));
    },
  };
}

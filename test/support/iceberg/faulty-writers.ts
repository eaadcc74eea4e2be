// How real writers file and measure rows, each with its known fault.
import murmurhash from 'murmurhash';
import { parseTransform, transformer } from '../../../lib/iceberg/format/transforms.js';
import { compareForBounds, serializeValue } from '../../../lib/iceberg/format/values.js';

const isTimeUnit = ({ name }) => ['year', 'month', 'day', 'hour'].includes(name);
const isInteger = (type) => type === 'int' || type === 'long';
const asType = (type, integer) => (type === 'int' ? Number(BigInt.asIntN(32, integer)) : BigInt.asIntN(64, integer));
const bucket = (hex, { width }) => (murmurhash.v3(Buffer.from(hex, 'hex'), 0) & 0x7fffffff) % width;
const hexOf = (value, bytes) =>
  BigInt.asUintN(8 * bytes, value)
    .toString(16)
    .padStart(2 * bytes, '0');

/** `fault` gives undefined where the writer is right. Results wrap around, as in Java. */
const filer = (fault) => (field, value) => {
  const type = field.sourceType;
  const apply = transformer(field.transform, type);
  if (value === null) return null;
  const partition = fault({ type, value, apply, transform: parseTransform(field.transform) }) ?? apply(value);
  return isInteger(field.type) ? asType(field.type, BigInt(partition)) : partition;
};

export const FILERS = {
  spec: filer(() => undefined),
  // apache/iceberg 1680: whole periods since 1970 were counted towards zero.
  oldJava: filer(({ type, value, apply, transform }) => {
    if (!isTimeUnit(transform) || value >= 0 || (type === 'date' && transform.name === 'day')) return undefined;
    return apply(type === 'date' ? value - 1 : value - 1n) + 1;
  }),
  // DateTimeUtil.convertMicros adds a microsecond to the fraction and does not carry it.
  java: filer(({ type, value, apply, transform }) =>
    isTimeUnit(transform) && type !== 'date' && value < 0n && (value + 1n) % 1_000_000n === 0n
      ? apply(value - 1_000_000n)
      : undefined,
  ),
  // apache/iceberg 9767, before the column was widened.
  javaAsInt: filer(({ type, value, apply, transform }) =>
    transform.name === 'truncate' && type === 'long' && BigInt.asIntN(32, value) === value
      ? BigInt.asIntN(32, apply(value))
      : undefined,
  ),
  // apache/iceberg 2837
  guava: filer(({ type, value, apply, transform }) =>
    transform.name === 'bucket' && type === 'string' && [...value].length < value.length
      ? (apply(value) + 1) % transform.width
      : undefined,
  ),
  // apache/iceberg-rust 1981
  rust: filer(({ type, value, transform }) =>
    transform.name === 'bucket' && type.startsWith('decimal')
      ? bucket(hexOf(value, 16).replace(/^(00)+(?=..)/, ''), transform)
      : undefined,
  ),
  python: filer(({ type, value, transform }) =>
    transform.name === 'bucket' && type.startsWith('decimal')
      ? bucket(hexOf(value, (value.toString(2).replace('-', '').length + 8) >> 3), transform)
      : undefined,
  ),
  // ClickHouse/ClickHouse 119576
  clickHouse: filer(({ type, value, transform }) =>
    transform.name === 'truncate' && isInteger(type) && value < 0 && value > -1000
      ? BigInt(value) - ((2n ** 64n + BigInt(value)) % BigInt(transform.width))
      : undefined,
  ),
};

function measure(values, order = compareForBounds) {
  const sorted = values.filter((value) => value !== null && !Number.isNaN(value)).sort(order);
  return {
    values: values.length,
    nulls: values.filter((value) => value === null).length,
    nans: values.filter(Number.isNaN).length,
    lower: sorted[0],
    upper: sorted.at(-1),
  };
}

const withTimeBounds = (change) => (values, type) => {
  const facts = measure(values);
  return type.startsWith('timestamp') && facts.lower !== undefined ? { ...facts, ...change(facts, values) } : facts;
};

const signedHalves = (uuid) => {
  const bytes = serializeValue('uuid', uuid);
  return bytes.readBigInt64BE() * 2n ** 64n + bytes.readBigInt64BE(8);
};

export const MEASURERS = {
  spec: (values) => measure(values),
  // apache/iceberg 17561: as if each null were that of a struct around the field.
  javaInStruct: (values) => measure(values.filter((value) => value !== null)),
  // delta-io/delta 7444
  uniForm: withTimeBounds(({ upper }) => ({ upper: upper - (((upper % 1000n) + 1000n) % 1000n) })),
  // Altinity/ice 61
  milliseconds: withTimeBounds(({ lower, upper }, values) =>
    values.every((value) => (value ?? 0n) % 1000n === 0n) ? { lower: lower / 1000n, upper: upper / 1000n } : {},
  ),
  nanoseconds: withTimeBounds(({ lower, upper }) =>
    upper > 3n * 10n ** 14n ? { lower: lower * 1000n, upper: upper * 1000n } : {},
  ),
  // ClickHouse/ClickHouse 112414: the counts of several files, and no count of values.
  clickHouse: (values) => ({ ...measure([...values, null, null]), values: undefined }),
  signedUuids: (values, type) =>
    measure(values, type === 'uuid' ? (a, b) => Number(signedHalves(a) - signedHalves(b)) : undefined),
  spoiltByNan: (values) => ({ ...measure(values), ...(values.includes(NaN) && { upper: NaN, nans: undefined }) }),
};

/** A manifest entry's counts and bounds. Rows hold one value for each field id, from 1. */
export function metricsOf(schema, rows, measurer = MEASURERS.spec) {
  const columns = schema.fields.map(({ id, type }) => ({
    id,
    type,
    ...measurer(
      rows.map((row) => row[id - 1]),
      type,
    ),
  }));
  const byColumn = (fact, encode = (_type, count) => count) =>
    new Map(columns.filter((each) => each[fact] !== undefined).map((each) => [each.id, encode(each.type, each[fact])]));
  return {
    recordCount: rows.length,
    valueCounts: byColumn('values'),
    nullCounts: byColumn('nulls'),
    nanCounts: byColumn('nans'),
    lowerBounds: byColumn('lower', serializeValue),
    upperBounds: byColumn('upper', serializeValue),
  };
}

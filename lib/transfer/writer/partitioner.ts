// Finds each tuple's partition. Working one out is slow, so it is remembered under something that is quick to read.
import murmurhash from 'murmurhash';
import { viewOf } from '../../base/bytes.js';
import { Refusal } from '../../base/errors.js';
import {
  partitionKey,
  type Partition,
  type TypedPartitionField,
  type TypedSpec,
} from '../../iceberg/format/partition.js';
import { pathTo } from '../../iceberg/format/schema.js';
import { bucketOf, parseTransform } from '../../iceberg/format/transforms.js';
import { childrenOf, isPrimitive } from '../../iceberg/format/types.js';
import type { Datum, Value } from '../../iceberg/format/values.js';
import { partitionTransform } from '../../iceberg/write/partition-value.js';
import { TUPLE_HEADER } from '../../postgres/tuples.js';
import { ValueReader } from '../types/value-reader.js';
import type { WireColumn } from '../types/wire.js';

export interface KeyedPartition {
  readonly key: string;
  readonly partition: Partition;
}

/** Two values with the same mark have the same partition value. */
type Mark = number | string | null;
/** `at` is where the value's length stands. */
type Reader<Result> = (bytes: Buffer, view: DataView, at: number) => Result;

interface Part {
  readonly column: number;
  readonly mark: Reader<Mark>;
  readonly value: (bytes: Buffer, at: number) => Value | null;
}

interface Known {
  readonly next: Map<Mark, Known>;
  found?: KeyedPartition;
}

const MOST_REMEMBERED = 32_768;
const LONGEST_MARK = 64;
/** So many bytes and their count make an exact number. */
const EXACT_BYTES = 6;
const MICROS_PER_HOUR = 3_600_000_000;
/** With a high word up to this, an integer is exact as a double. */
const EXACT_HIGH = 2 ** 20;

/** Where the spec hashes the very bytes on the wire, or an integer's in reverse, no value need be made of them. */
function bucketMark(
  { field: { type }, sqlType, isBinary, remedies }: WireColumn,
  buckets: number,
): Reader<Mark> | undefined {
  const isInteger = type === 'int' || type === 'long';
  const isPlainText = type === 'string' && sqlType !== 'bpchar' && !remedies;
  if (!isPlainText && !(isBinary && (isInteger || type === 'uuid' || type === 'binary'))) return undefined;
  const long = new Uint8Array(8);
  const longView = viewOf(long);
  return (bytes, view, at) => {
    const length = view.getInt32(at);
    if (length < 0) return null;
    if (isInteger) {
      longView.setInt32(0, view.getInt32(at + length), true);
      longView.setInt32(4, view.getInt32(at + 4) >> (length === 4 ? 31 : 0), true);
    }
    return bucketOf(murmurhash.v3(isInteger ? long : bytes.subarray(at + 4, at + 4 + length), 0), buckets);
  };
}

/** From the column down to the partition field's source, if that lies in it. */
export const pathToSource = (field: TypedPartitionField, column: Pick<WireColumn, 'field'>) =>
  pathTo({ type: 'struct', fields: [column.field] }, field['source-id']);

export function partitionValueReader(field: TypedPartitionField, column: WireColumn): Part['value'] {
  const path = pathToSource(field, column)!;
  const members = path.slice(1).map((step, at) => childrenOf(path[at]!.type).findIndex(({ id }) => id === step.id));
  const reader = new ValueReader(column);
  const apply = partitionTransform(field, column.field.name);
  return (bytes, at) => {
    const found = members.reduce((struct, member) => struct && (struct as Datum[])[member]!, reader.read(bytes, at));
    return found === null ? null : apply(found as Value);
  };
}

function partOf(field: TypedPartitionField, columns: readonly WireColumn[]): Part {
  const { transform, sourceType } = field;
  if (transform === 'void') return { column: 0, mark: () => null, value: () => null };
  const column = columns.findIndex((each) => pathToSource(field, each));
  if (column < 0)
    throw new Refusal(`The partition field ${field.name} has no column of its own. Change the partition spec.`);
  const value = partitionValueReader(field, columns[column]!);
  const parsed = parseTransform(transform);
  const { name } = parsed;
  const { isBinary } = columns[column]!;
  const isMoment = sourceType.startsWith('timestamp');
  // Values that mostly differ are not worth remembering: the partition value is then its own mark.
  const ownMark: Reader<Mark> = (bytes, _view, at) => `=${partitionKey(0, [value(bytes, at)])}`;
  if (parsed.name === 'bucket') return { column, value, mark: bucketMark(columns[column]!, parsed.width) ?? ownMark };
  if (name === 'truncate' || !isPrimitive(columns[column]!.field.type) || (isMoment && !isBinary))
    return { column, value, mark: ownMark };
  const step = isMoment && name !== 'identity' ? MICROS_PER_HOUR : 1;
  const mark: Reader<Mark> = (bytes, view, at) => {
    const length = view.getInt32(at);
    if (length < 0) return null;
    if (isBinary && length === 4 && sourceType !== 'binary') return view.getInt32(at + 4);
    if (isBinary && length === 8 && Math.abs(view.getInt32(at + 4)) < EXACT_HIGH) {
      const count = view.getInt32(at + 4) * 2 ** 32 + view.getUint32(at + 8);
      return (count - (((count % step) + step) % step)) / step;
    }
    if (!isBinary && length > 0 && length <= EXACT_BYTES) return 8 * bytes.readUIntBE(at + 4, length) + length;
    if (length > LONGEST_MARK) return ownMark(bytes, view, at);
    return `:${bytes.toString('latin1', at + 4, at + 4 + length)}`;
  };
  return { column, value, mark };
}

function placeOf(view: DataView, tuple: number, column: number): number {
  let at = tuple + TUPLE_HEADER;
  for (let passed = 0; passed < column; passed++) at += 4 + Math.max(view.getInt32(at), 0);
  return at;
}

/** Its function takes the place of a tuple. Rows of one partition mostly get the same object. */
export function partitioner(spec: TypedSpec, columns: readonly WireColumn[]): Reader<KeyedPartition> {
  const parts = spec.fields.map((field) => partOf(field, columns));
  let root: Known = { next: new Map() };
  let remembered = 0;
  return (bytes, view, tuple) => {
    let known = root;
    for (const { column, mark } of parts) {
      const key = mark(bytes, view, placeOf(view, tuple, column));
      let next = known.next.get(key);
      if (!next) {
        next = { next: new Map() };
        known.next.set(key, next);
      }
      known = next;
    }
    if (known.found) return known.found;
    if (++remembered > MOST_REMEMBERED) {
      root = { next: new Map() };
      remembered = 0;
    }
    const partition = parts.map(({ column, value }) => value(bytes, placeOf(view, tuple, column)));
    known.found = { key: partitionKey(0, partition), partition };
    return known.found;
  };
}

// Copies rows from DuckDB's vectors into a batch of columns. Most values have the same bytes in both.
import duckdb, { type DataChunk, type Vector } from '@duckdb/node-bindings';
import { viewOf } from '../../base/bytes.js';
import { Refusal } from '../../base/errors.js';
import { Strings } from '../duckdb/strings.js';
import { decimalOf, isPrimitive, kindOf } from '../format/types.js';
import type { ColumnBatch, FieldValues } from './parquet/batch.js';
import type { ColumnValues } from './parquet/values.js';

type Copy = (index: number, repetition: number) => void;

/** Of a list's entry, a UUID and a long decimal. */
const WIDE = 16;

function bytesCopier(vector: Vector, size: number, values: ColumnValues): (index: number) => void {
  const strings = new Strings(vector, size);
  const { width, field, type } = values.leaf;
  return (index) => {
    const bytes = strings.bytesOf(index);
    if (width && bytes.length !== width)
      throw new Refusal(`Column "${field.name}" is ${type}, but has a value of ${bytes.length} bytes.`);
    values.addBytes(bytes);
  };
}

/** The bytes of each value in DuckDB. */
function vectorWidth({ leaf: { type, physical, width } }: ColumnValues): number {
  if (physical === 'FIXED') return WIDE;
  return kindOf(type) === 'decimal' && decimalOf(type).precision <= 4 ? 2 : width;
}

function valueCopier(vector: Vector, size: number, values: ColumnValues): (index: number) => void {
  const { type, width } = values.leaf;
  if (!width || kindOf(type) === 'fixed') return bytesCopier(vector, size, values);
  const step = vectorWidth(values);
  const from = viewOf(duckdb.vector_get_data(vector, step * size));
  // DuckDB flips the first bit of a UUID, to sort it as a signed number.
  const flipped = type === 'uuid' ? 0x80 : 0;
  return (index) => {
    values.reserve(1);
    const { view } = values;
    const at = step * index;
    const to = width * values.count++;
    if (step === 1) view.setUint8(to, from.getUint8(at));
    else if (step === 2) view.setInt32(to, from.getInt16(at, true), true);
    else if (step < WIDE) for (let word = 0; word < step; word += 4) view.setInt32(to + word, from.getInt32(at + word));
    else
      for (let byte = 0; byte < width; byte++)
        view.setUint8(to + byte, from.getUint8(at + width - 1 - byte) ^ (byte ? 0 : flipped));
  };
}

const membersCopier = (vector: Vector, size: number, { children }: FieldValues): Copy => {
  const members = children.map((child, at) => copier(duckdb.struct_vector_get_child(vector, at), size, child));
  return (index, repetition) => {
    for (const copy of members) copy(index, repetition);
  };
};

/** DuckDB keeps a map as a list of structs. */
function entriesCopier(vector: Vector, size: number, target: FieldValues): Copy {
  const ranges = viewOf(duckdb.vector_get_data(vector, WIDE * size));
  const entries = duckdb.list_vector_get_child(vector);
  const total = duckdb.list_vector_get_size(vector);
  const { children, entryRepetition } = target;
  const copy = children.length === 1 ? copier(entries, total, children[0]!) : membersCopier(entries, total, target);
  return (index, repetition) => {
    const first = ranges.getUint32(WIDE * index, true);
    const count = ranges.getUint32(WIDE * index + 8, true);
    if (count === 0) target.addPresent(repetition);
    for (let at = 0; at < count; at++) copy(first + at, at ? entryRepetition : repetition);
  };
}

function presentCopier(vector: Vector, size: number, target: FieldValues): Copy {
  const { type } = target.field;
  if (!isPrimitive(type)) return (type.type === 'struct' ? membersCopier : entriesCopier)(vector, size, target);
  const copyValue = valueCopier(vector, size, target.columns[0]!);
  return (index, repetition) => {
    copyValue(index);
    target.addPresent(repetition);
  };
}

function copier(vector: Vector, size: number, target: FieldValues): Copy {
  if (size === 0) return () => undefined;
  const copy = presentCopier(vector, size, target);
  const validity = duckdb.vector_get_validity(vector, 8 * Math.ceil(size / 64)) as Uint8Array | null;
  if (!validity) return copy;
  return (index, repetition) => {
    if (validity[index >> 3]! & (1 << (index & 7))) return copy(index, repetition);
    if (target.field.required) throw new Refusal(`Column "${target.field.name}" is required, but has a null.`);
    target.addNull(repetition);
  };
}

/** The chunk's columns must have the `duckType` of the batch's fields. */
export function copyRows(chunk: DataChunk, start: number, end: number, batch: ColumnBatch): void {
  const size = duckdb.data_chunk_get_size(chunk);
  for (const [at, target] of batch.fields.entries()) {
    const copy = copier(duckdb.data_chunk_get_vector(chunk, at), size, target);
    for (let row = start; row < end; row++) copy(row, 0);
  }
  batch.rows += end - start;
}

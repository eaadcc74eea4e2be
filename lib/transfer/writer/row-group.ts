// From tuples to the chunks of a row group, a column at a time.
import { isUtf8 } from 'node:buffer';
import { viewOf } from '../../base/bytes.js';
import { Refusal } from '../../base/errors.js';
import { childrenOf, isPrimitive, type Field } from '../../iceberg/format/types.js';
import { valueOfCell } from '../../iceberg/write/cell-value.js';
import { encodeChunk, type Chunk } from '../../iceberg/write/parquet/chunk.js';
import type { FileShape } from '../../iceberg/write/parquet/file.js';
import { ColumnValues } from '../../iceberg/write/parquet/values.js';
import type { Nested } from '../../postgres/array-text.js';
import { TUPLE_HEADER } from '../../postgres/tuples.js';
import { cellMaker } from '../types/cells.js';
import { wireValueText, type WireColumn } from '../types/wire.js';
import { converterOf, type ColumnSlices } from './converters.js';

/** The cell of the value whose length stands at `at`. It refuses whatever the field cannot hold. */
export function cellReader(column: WireColumn): (bytes: Buffer, at: number) => string | null {
  const toCell = cellMaker(column);
  return (bytes, at) => {
    const length = bytes.readInt32BE(at);
    if (length < 0) return toCell(null);
    const value = bytes.subarray(at + 4, at + 4 + length);
    const text = wireValueText(column, value);
    if (text.includes('\ufffd') && !isUtf8(value))
      throw new Refusal(`Column "${column.field.name}" has text that is not UTF-8. Correct it, or cast it to bytea.`);
    return toCell(text);
  };
}

/** Gives each value, null and empty list the levels that say where in the lists it stands. */
function shred(values: ColumnValues, field: Field, item: Nested, definition = 0, repetition = 0, depth = 0): void {
  if (item === null) return values.addLevels(definition, repetition);
  const present = definition + Number(!field.required);
  if (typeof item === 'string') values.add(valueOfCell(values.leaf.type, item));
  if (typeof item === 'string' || item.length === 0) return values.addLevels(present, repetition);
  const element = childrenOf(field.type)[0]!;
  for (const [at, each] of item.entries())
    shred(values, element, each, present + 1, at ? depth + 1 : repetition, depth + 1);
}

/** Reads the value at each row's cursor, and moves the cursor past it. */
type ColumnReader = (tuples: ColumnSlices, cursors: Int32Array, values: ColumnValues) => void;

function columnReader(column: WireColumn): ColumnReader {
  const { field } = column;
  const cellAt = cellReader(column);
  const { type } = field;
  if (!isPrimitive(type)) {
    return ({ bytes, view }, cursors, values) =>
      cursors.forEach((at, row) => {
        shred(values, field, JSON.parse(cellAt(bytes, at) ?? 'null') as Nested);
        cursors[row] = at + 4 + Math.max(view.getInt32(at), 0);
      });
  }
  const convert = converterOf(type, column);
  return ({ bytes, view, starts }, cursors, values) => {
    const { definitions, leaf } = values;
    let count = 0;
    let size = 0;
    for (let row = 0; row < cursors.length; row++) {
      const start = cursors[row]! + 4;
      const length = view.getInt32(start - 4);
      definitions[row] = length < 0 ? 0 : 1;
      cursors[row] = length < 0 ? start : start + length;
      // Refuses the null if the field is required.
      if (length < 0) cellAt(bytes, start - 4);
      else {
        starts[count++] = start;
        size += 4 + length;
      }
    }
    values.entries = cursors.length;
    values.reserve(leaf.width ? leaf.width * count : size);
    const found = { bytes, view, starts: starts.subarray(0, count) };
    for (;;) {
      values.count = convert(found, values);
      if (values.count >= count) break;
      // The quick loop has stopped at a value that it is not sure of.
      values.add(valueOfCell(type, cellAt(bytes, starts[values.count]! - 4)!));
    }
  };
}

/** All writers of a process share it, which is safe because none waits while using it. */
const values = new ColumnValues();

/** The encoder has done with the tuples when it returns. They must be followed by `SLACK` bytes. */
export function rowGroupEncoder(columns: readonly WireColumn[], { leaves, codec }: FileShape) {
  const readers = columns.map(columnReader);
  return (bytes: Buffer, rows: number): Promise<Chunk[]> => {
    const tuples = { bytes, view: viewOf(bytes), starts: new Int32Array(rows) };
    const cursors = new Int32Array(rows);
    for (let row = 0, at = 0; row < rows; row++, at += 1 + tuples.view.getInt32(at + 1)) {
      const width = tuples.view.getUint16(at + TUPLE_HEADER - 2);
      if (width !== columns.length) throw new Refusal(`A row has ${width} values for ${columns.length} columns.`);
      cursors[row] = at + TUPLE_HEADER;
    }
    return Promise.all(
      readers.map((read, at) => {
        values.begin(leaves[at]!, rows);
        read(tuples, cursors, values);
        return encodeChunk(values, codec);
      }),
    );
  };
}

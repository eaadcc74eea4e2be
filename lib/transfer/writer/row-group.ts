// From tuples to a row group. It runs on a thread.
import { asBuffer, viewOf } from '../../base/bytes.js';
import { Refusal } from '../../base/errors.js';
import { isPrimitive } from '../../iceberg/format/types.js';
import type { Value } from '../../iceberg/format/values.js';
import { ColumnBatch, type FieldValues } from '../../iceberg/write/parquet/batch.js';
import { encodeGroup, type RowGroup } from '../../iceberg/write/parquet/chunk.js';
import type { Compression } from '../../iceberg/write/settings.js';
import { TUPLE_HEADER } from '../../postgres/tuples.js';
import type { ChangedValues } from '../types/unfit.js';
import { ValueReader } from '../types/value-reader.js';
import type { WireColumn } from '../types/wire.js';
import { converterOf } from './converters.js';
import type { ColumnSlices } from './slices.js';

export interface TuplesToEncode {
  /** They must be followed by `SLACK` bytes. The row group is written over them. */
  readonly tuples: Uint8Array;
  readonly rows: number;
  readonly columns: readonly WireColumn[];
  readonly compression: Compression;
}

/** Rows are read a column at a time, in blocks that stay in the processor's cache. */
const BLOCK_ROWS = 512;

/** Some tuples, each with a cursor at the length of its next value. */
interface Block extends ColumnSlices {
  readonly cursors: Int32Array;
  rows: number;
}

/** Reads the value at each cursor, and moves the cursor past it. */
type ColumnReader = (block: Block) => void;

function nestedReader(reader: ValueReader, target: FieldValues): ColumnReader {
  return ({ bytes, view, cursors, rows }) => {
    for (let row = 0; row < rows; row++) {
      target.add(reader.read(bytes, cursors[row]!));
      cursors[row]! += 4 + Math.max(view.getInt32(cursors[row]!), 0);
    }
  };
}

/** Fills `starts` and `count`, and the definition of each row. Returns the values' bytes. */
function findValues(block: Block, definitions: Uint8Array, firstEntry: number): number {
  const { view, cursors, starts, rows } = block;
  let count = 0;
  let size = 0;
  for (let row = 0; row < rows; row++) {
    const start = cursors[row]! + 4;
    const length = view.getInt32(start - 4);
    if (length < 0) {
      definitions[firstEntry + row] = 0;
      cursors[row] = start;
    } else {
      cursors[row] = start + length;
      starts[count++] = start;
      size += length;
    }
  }
  block.count = count;
  return size;
}

function primitiveReader(column: WireColumn, reader: ValueReader, target: FieldValues): ColumnReader {
  const values = target.columns[0]!;
  const convert = converterOf(values.leaf.type, column);
  return (block) => {
    const { bytes, starts, cursors, rows } = block;
    const firstEntry = values.entries;
    values.reserveLevels(rows);
    values.entries += rows;
    const definitions = values.definitions.fill(1, firstEntry, values.entries);
    const size = findValues(block, definitions, firstEntry);
    if (block.count < rows && column.field.required)
      reader.read(bytes, cursors[definitions.indexOf(0, firstEntry) - firstEntry]! - 4);
    for (let next = 0, row = 0; next < block.count; next++) {
      values.reserve(block.count - next, size);
      const stop = convert(block, next, values);
      values.count += stop - next;
      next = stop;
      if (next === block.count) break;
      // The quick loop has stopped at a value that it is not sure of.
      const value = reader.read(bytes, starts[next]! - 4);
      if (value !== null) values.add(value as Value);
      else {
        while (cursors[row]! < starts[next]!) row++;
        definitions[firstEntry + row] = 0;
      }
    }
  };
}

/** The thread's last one, whose memory the next takes over. */
let batch: ColumnBatch | undefined;

export function encodeTuples({
  tuples,
  rows,
  columns,
  compression,
}: TuplesToEncode): RowGroup & { changes: ChangedValues[] } {
  batch = new ColumnBatch(
    columns.map(({ field }) => field),
    batch,
  );
  const valueReaders = columns.map((column) => new ValueReader(column));
  const readers = batch.fields.map((target, at) =>
    isPrimitive(target.field.type)
      ? primitiveReader(columns[at]!, valueReaders[at]!, target)
      : nestedReader(valueReaders[at]!, target),
  );
  const view = viewOf(tuples);
  const cursors = new Int32Array(BLOCK_ROWS);
  const block: Block = {
    bytes: asBuffer(tuples),
    view,
    starts: new Int32Array(BLOCK_ROWS),
    count: 0,
    cursors,
    rows: 0,
  };
  for (let done = 0, at = 0; done < rows; done += block.rows) {
    block.rows = Math.min(BLOCK_ROWS, rows - done);
    for (let row = 0; row < block.rows; row++, at += 1 + view.getInt32(at + 1)) {
      const width = view.getUint16(at + TUPLE_HEADER - 2);
      if (width !== columns.length) throw new Refusal(`A row has ${width} values for ${columns.length} columns.`);
      cursors[row] = at + TUPLE_HEADER;
    }
    for (const read of readers) read(block);
  }
  const changes = valueReaders.flatMap((reader) => reader.changes);
  return { ...encodeGroup({ rows, columns: batch.columns, compression, room: block.bytes }), changes };
}

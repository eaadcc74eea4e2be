import type { ColumnValues } from '../../iceberg/write/parquet/values.js';

/** A column's values in some tuples. */
export interface ColumnSlices {
  readonly bytes: Buffer;
  readonly view: DataView;
  /** Where each value that is not null starts. Its length stands just before. */
  readonly starts: Int32Array;
  count: number;
}

/** Puts the values from index `from` on after `values.count`, which it leaves. Returns the index of the first that it did not take. */
export type Converter = (found: ColumnSlices, from: number, values: ColumnValues) => number;

import { withDuck } from '../../iceberg/duckdb/duckdb.js';
import type { Fragment } from '../../iceberg/scan/fragments.js';
import { readLines } from '../../iceberg/scan/lines.js';
import { RowReader } from '../../iceberg/scan/reader.js';
import type { View } from '../../iceberg/scan/view.js';
import type { Table } from '../../iceberg/table/table.js';
import type { Gateway } from './gateway.js';

/** One segment's part of a query. */
export interface SegmentScan {
  readonly table: Table;
  readonly view: View;
  readonly fragments: readonly Fragment[];
  /** A row's text, as an expression over the view's columns. */
  readonly line: string;
}

/** Reads no faster than `deliver` takes the rows. */
export async function deliverRows(
  { withinCapacity }: Gateway,
  { table, view, fragments, line }: SegmentScan,
  signal: AbortSignal,
  deliver: (lines: Buffer) => Promise<void>,
): Promise<void> {
  if (fragments.length === 0) return;
  await withinCapacity(() =>
    withDuck({ signal }, async (duck) => {
      for await (const { bytes } of readLines(new RowReader(duck, table, view, signal), fragments, line))
        if (bytes.length > 0) await deliver(bytes);
    }),
  );
}

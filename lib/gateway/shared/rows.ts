// Turns fragments into lines of text. A segment asks for one range after another, so a reader that has finished is kept
// for a moment, with its DuckDB and the delete files that it has loaded.
import { entryOf } from '../../base/collections.js';
import { openDuck, type Duck } from '../../iceberg/duckdb/duckdb.js';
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
  /** Set if more may follow. Scans that share it differ only in their fragments, filter and line. */
  readonly series?: string;
}

interface Reader {
  readonly duck: Duck;
  readonly rows: RowReader;
  readonly stop: AbortController;
  closing?: NodeJS.Timeout;
}

const IDLE_MS = 500;
const idleReaders = new Map<string, Set<Reader>>();

function unpark(series: string, reader: Reader): void {
  const idle = idleReaders.get(series)!;
  clearTimeout(reader.closing);
  idle.delete(reader);
  if (idle.size === 0) idleReaders.delete(series);
}

function park(series: string, reader: Reader): void {
  entryOf(idleReaders, series, () => new Set()).add(reader);
  reader.closing = setTimeout(() => {
    unpark(series, reader);
    reader.duck.close().catch(() => undefined);
  }, IDLE_MS);
}

async function takeReader({ table, view, series = '' }: SegmentScan): Promise<Reader> {
  const [idle] = idleReaders.get(series) ?? [];
  if (idle) {
    unpark(series, idle);
    return idle;
  }
  const stop = new AbortController();
  const duck = await openDuck({ signal: stop.signal });
  return { duck, stop, rows: new RowReader(duck, table, view, stop.signal) };
}

/** Reads no faster than `deliver` takes the rows. */
export async function deliverRows(
  { withinCapacity }: Gateway,
  scan: SegmentScan,
  signal: AbortSignal,
  deliver: (lines: Buffer) => Promise<void>,
): Promise<void> {
  const { view, fragments, line, series } = scan;
  if (fragments.length === 0) return;
  await withinCapacity(async () => {
    const reader = await takeReader(scan);
    const stop = (): void => reader.stop.abort(signal.reason);
    let isDone = false;
    signal.addEventListener('abort', stop);
    try {
      signal.throwIfAborted();
      for await (const { bytes } of readLines(reader.rows.withFilter(view), fragments, line))
        if (bytes.length > 0) await deliver(bytes);
      isDone = !signal.aborted;
    } finally {
      signal.removeEventListener('abort', stop);
      if (isDone && series) park(series, reader);
      else await reader.duck.close();
    }
  });
}

// The body of a PXF write: the server's COPY output, as CSV or text.
import { isUtf8 } from 'node:buffer';
import type { Readable } from 'node:stream';
import { parse } from 'csv-parse/sync';
import { Refusal, codeOf } from '../../base/errors.js';
import { parseCopyText, type TextRow } from '../../postgres/copy-text.js';
import { Rejection } from '../http/rejection.js';

const LONGEST_ROW = 64 * 2 ** 20;
const NEWLINE = 10;
const QUOTE = 34;
const EMPTY_STRING = /(?:^|[,\n])""[,\n]/;

/** Whole rows. In CSV, a line feed between quotes is part of a value. */
async function* wholeRows(chunks: AsyncIterable<Buffer>, isCsv: boolean): AsyncGenerator<Buffer> {
  let unfinished: Buffer[] = [];
  let size = 0;
  let isQuoted = false;
  for await (const chunk of chunks) {
    let end = 0;
    for (let at = 0; at < chunk.length; at++) {
      if (isCsv && chunk[at] === QUOTE) isQuoted = !isQuoted;
      else if (chunk[at] === NEWLINE && !isQuoted) end = at + 1;
    }
    if (end > 0) {
      yield Buffer.concat([...unfinished, chunk.subarray(0, end)]);
      unfinished = [];
      size = 0;
    }
    unfinished.push(chunk.subarray(end));
    if ((size += chunk.length - end) > LONGEST_ROW) throw new Rejection(413, 'A row is over the limit of 64 MB.');
  }
  if (size > 0) throw new Refusal('The rows end in the middle of one.');
}

/** Nothing is null, and a pair of quotes is an empty string. */
function parseCsv(rows: Buffer): TextRow[] {
  if (!isUtf8(rows)) throw new Refusal('The rows are not UTF-8.');
  const options = { record_delimiter: '\n', relax_column_count: true };
  try {
    if (!EMPTY_STRING.test(rows.toString('latin1')))
      return parse(rows, options).map((row) => row.map((value) => value || null));
    // Only a cast learns of the quotes, and it makes parsing many times slower.
    return parse(rows, { ...options, cast: (value, { quoting }) => (value === '' && !quoting ? null : value) });
  } catch (error) {
    throw new Refusal(`The rows are not CSV (${codeOf(error)}).`);
  }
}

export async function* postedRows(body: Readable, format: 'csv' | 'text'): AsyncGenerator<TextRow[]> {
  // An error must leave the connection open for its answer.
  const rows = wholeRows(body.iterator({ destroyOnReturn: false }) as AsyncIterable<Buffer>, format === 'csv');
  if (format === 'text') yield* parseCopyText(rows);
  else for await (const bytes of rows) yield parseCsv(bytes);
}

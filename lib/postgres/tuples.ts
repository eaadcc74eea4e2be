// Rows as COPY's binary format puts them on the wire, so that they need not be copied to be used. A tuple is the byte
// `d`, a length that counts itself, a count of values, and each value after its length, which is -1 for a null.
import { Readable } from 'node:stream';
import type pg from 'pg';
import { viewOf } from '../base/bytes.js';
import { Refusal } from '../base/errors.js';
import type { TextRow } from './copy-text.js';

/** Whole tuples, one after another. */
export interface Tuples {
  readonly bytes: Buffer;
  readonly count: number;
}

/** From the start of a tuple to the length of its first value. */
export const TUPLE_HEADER = 7;
const MESSAGE_HEADER = 5;
/** A writer holds a few copies of a row, and so does whoever reads it back. */
const MOST_ROW_MIB = 256;
const COPY_DATA = 0x64;
const COPY_OUT = 0x48;
const PREAMBLE = Buffer.from('PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0', 'latin1');

/** Tuples whose values are all text. */
export function tuplesOfText(rows: readonly TextRow[]): Tuples {
  let size = 0;
  for (const row of rows) {
    size += TUPLE_HEADER;
    for (const text of row) size += 4 + (text === null ? 0 : Buffer.byteLength(text));
  }
  const bytes = Buffer.allocUnsafe(size);
  let at = 0;
  for (const row of rows) {
    const start = at;
    bytes[start] = COPY_DATA;
    at = bytes.writeUInt16BE(row.length, start + MESSAGE_HEADER);
    for (const text of row) {
      const length = text === null ? -1 : bytes.write(text, at + 4);
      at = bytes.writeInt32BE(length, at) + Math.max(length, 0);
    }
    bytes.writeInt32BE(at - start - 1, start + 1);
  }
  return { bytes, count: rows.length };
}

/** Sorts the server's messages, which may be cut anywhere, into tuples and all others. */
export function messageSorter(onTuples: (tuples: Tuples) => void, onOther: (message: Buffer) => void) {
  let unfinished: Buffer[] = [];
  let held = 0;
  let needed = 0;
  let isFirst = true;

  function single(message: Buffer): void {
    if (message[0] === COPY_OUT) return;
    if (message[0] !== COPY_DATA) return onOther(message);
    let bytes = message;
    if (isFirst) {
      isFirst = false;
      if (!PREAMBLE.equals(message.subarray(MESSAGE_HEADER, MESSAGE_HEADER + PREAMBLE.length)))
        throw new Error("The server's binary COPY has an unknown header.");
      bytes = message.subarray(PREAMBLE.length);
      bytes[0] = COPY_DATA;
      bytes.writeInt32BE(bytes.length - 1, 1);
    }
    // The last message holds a count of -1 and nothing else.
    if (bytes.length > TUPLE_HEADER) onTuples({ bytes, count: 1 });
  }

  function sort(chunk: Buffer): void {
    unfinished.push(chunk);
    held += chunk.length;
    if (held < needed) return;
    const bytes = unfinished.length > 1 ? Buffer.concat(unfinished) : chunk;
    const view = viewOf(bytes);
    let start = 0;
    let at = 0;
    let count = 0;
    const passOn = (): void => {
      if (count > 0) onTuples({ bytes: bytes.subarray(start, at), count });
    };
    for (;;) {
      needed = at + MESSAGE_HEADER <= bytes.length ? 1 + view.getUint32(at + 1) : MESSAGE_HEADER;
      if (at + needed > bytes.length) break;
      if (bytes[at] === COPY_DATA && !isFirst && needed > TUPLE_HEADER) count++;
      else {
        passOn();
        single(bytes.subarray(at, at + needed));
        start = at + needed;
        count = 0;
      }
      at += needed;
    }
    passOn();
    if (needed > MOST_ROW_MIB * 2 ** 20)
      throw new Refusal(
        `A row has ${Math.ceil(needed / 2 ** 20)} MiB, and may have ${MOST_ROW_MIB}. Shorten it or leave it out in --query.`,
      );
    unfinished = at < bytes.length ? [bytes.subarray(at)] : [];
    held = bytes.length - at;
  }

  // A message that was cut is finished by itself, so that the rest of the chunk need not be copied.
  return (chunk: Buffer): void => {
    let at = 0;
    while (held > 0 && at + needed - held < chunk.length) {
      const missing = needed - held;
      sort(chunk.subarray(at, at + missing));
      at += missing;
    }
    sort(chunk.subarray(at));
  };
}

/** How many reads of the socket may wait while the rows before them are being encoded. */
const BATCHES_AHEAD = 32;

/**
 * Runs a `COPY ... TO STDOUT BINARY`. It reads the socket itself, since the driver makes an object of each row, which
 * costs more than all the rest. If the rows are not read to their end, the session can only be closed.
 */
export function copyTuples(client: pg.Client, statement: string): AsyncIterable<Tuples> {
  const socket = client.connection.stream;
  const [driver] = socket.listeners('data') as [(bytes: Buffer) => void];
  const tuples = new Readable({ objectMode: true, highWaterMark: BATCHES_AHEAD, read: () => void socket.resume() });
  const sort = messageSorter((batch) => {
    if (!tuples.push(batch)) socket.pause();
  }, driver);
  const onData = (chunk: Buffer): void => {
    try {
      sort(chunk);
    } catch (error) {
      socket.destroy(error as Error);
    }
  };
  let failure: Error | undefined;
  const query = {
    submit(connection: pg.Connection) {
      socket.off('data', driver).on('data', onData);
      connection.query(statement);
    },
    handleCommandComplete: () => undefined,
    handleError(error: Error) {
      failure = error;
      // What follows the error may be cut anywhere, so the driver cannot take the socket back.
      socket.destroy();
      tuples.destroy(error);
    },
    handleReadyForQuery() {
      socket.off('data', onData).on('data', driver).resume();
      if (!failure) tuples.push(null);
    },
  };
  client.query(query);
  return tuples;
}

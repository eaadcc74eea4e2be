// The body of an insert's POST, in COPY's text format, as the writer's tuples. No value becomes a string on the way.
import { isUtf8 } from 'node:buffer';
import { Refusal } from '../../base/errors.js';
import { TUPLE_HEADER, type Tuples } from '../../postgres/tuples.js';
import { malformedRow, type SentColumn } from '../../transfer/types/binary-cells.js';

export interface BodyLayout {
  /** Every row starts with it, and then has its route. */
  readonly tag: Buffer;
  readonly columns: readonly SentColumn[];
  /** How many nulls to add to each row. */
  readonly padding: number;
}

const TAB = 9;
const NEWLINE = 10;
const BACKSLASH = 92;
const LETTER_N = 78;
const LETTER_D = 100;
const UNESCAPED = Uint8Array.from(
  { length: 256 },
  (_, byte) => '\b\t\n\v\f\r'.charCodeAt('btnvfr'.indexOf(String.fromCharCode(byte))) || byte,
);
const NIBBLES = Int16Array.from({ length: 256 }, (_, byte) => '0123456789abcdef'.indexOf(String.fromCharCode(byte)));

/** Each of these returns where its output ends. */
function unescape(body: Buffer, start: number, end: number, out: Buffer, to: number): number {
  for (let at = start; at < end; at++) out[to++] = body[at] === BACKSLASH ? UNESCAPED[body[++at]!]! : body[at]!;
  return to;
}

function unhex(body: Buffer, start: number, end: number, out: Buffer, to: number): number {
  for (let at = start; at < end; at += 2) {
    const byte = (NIBBLES[body[at]!]! << 4) | NIBBLES[body[at + 1]!]!;
    if (byte < 0) throw malformedRow();
    out[to++] = byte;
  }
  return to;
}

export function tuplesOfBody(body: Buffer, { tag, columns, padding }: BodyLayout): Tuples {
  if (body.at(-1) !== NEWLINE) throw new Refusal('A request ends in the middle of a row.');
  if (!isUtf8(body)) throw new Refusal('The rows are not UTF-8.');
  let out = Buffer.allocUnsafe(body.length);
  let to = 0;
  let at = 0;
  let count = 0;
  const reserve = (bytes: number): void => {
    if (to + bytes > out.length) out = Buffer.concat([out.subarray(0, to)], 2 * (to + bytes));
  };
  /** Steps past a cell and the byte that must end it, and returns where that is. */
  const skipCell = (ending: number): number => {
    while (at < body.length && body[at] !== TAB && body[at] !== NEWLINE) at++;
    if (body[at] !== ending) throw new Refusal('A row has the wrong number of values.');
    return at++;
  };

  for (; at < body.length; count++) {
    if (at + tag.length !== skipCell(TAB) || tag.compare(body, at - 1 - tag.length, at - 1) !== 0)
      throw new Refusal('A row belongs to another insert.');
    skipCell(TAB);
    const head = to;
    reserve(TUPLE_HEADER);
    to += TUPLE_HEADER;
    for (let index = 0; index < columns.length; index++) {
      const start = at;
      const end = skipCell(index < columns.length - 1 ? TAB : NEWLINE);
      const { isBinary, size, toText } = columns[index]!;
      reserve(4 + end - start);
      if (end - start === 2 && body[start] === BACKSLASH && body[start + 1] === LETTER_N) {
        to = out.writeInt32BE(-1, to);
        continue;
      }
      let length = (isBinary || toText ? unhex : unescape)(body, start, end, out, to + 4) - to - 4;
      if (length !== (size ?? length)) throw malformedRow();
      if (toText) {
        const text = toText(out.subarray(to + 4, to + 4 + length));
        reserve(4 + text.length);
        length = out.write(text, to + 4);
      }
      to = out.writeInt32BE(length, to) + length;
    }
    reserve(4 * padding);
    for (let added = 0; added < padding; added++) to = out.writeInt32BE(-1, to);
    out[head] = LETTER_D;
    out.writeUInt16BE(columns.length + padding, out.writeInt32BE(to - head - 1, head + 1));
  }
  return { bytes: out.subarray(0, to), count };
}

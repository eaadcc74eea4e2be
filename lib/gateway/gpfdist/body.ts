// The body of an insert's POST, in COPY's text format, as the writer's tuples. No value becomes a string on the way.
import { isUtf8 } from 'node:buffer';
import { viewOf } from '../../base/bytes.js';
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

const wrongCount = (): Refusal => new Refusal('A row has the wrong number of values.');

/** Reads a body that ends in a line feed, which therefore stops each of its loops. */
class BodyReader {
  /** The next byte to read, and the next to write. */
  at = 0;
  to = 0;
  out: Buffer;
  private outView: DataView;
  private readonly view: DataView;

  constructor(
    private readonly body: Buffer,
    room?: Buffer,
  ) {
    this.view = viewOf(body);
    this.out = room ?? Buffer.allocUnsafeSlow(body.length);
    this.outView = viewOf(this.out);
  }

  /** Makes room for the rest of the body, and for so many bytes besides. */
  private reserve(bytes: number): void {
    const needed = this.to + bytes + this.body.length - this.at;
    if (needed <= this.out.length) return;
    const larger = Buffer.allocUnsafeSlow(2 * needed);
    this.out.copy(larger);
    this.out = larger;
    this.outView = viewOf(larger);
  }

  private skipTagAndRoute(tag: DataView, length: number): void {
    const { body, view } = this;
    let { at } = this;
    let same = 0;
    if (body[at + length] === TAB) {
      while (same + 4 <= length && view.getInt32(at + same) === tag.getInt32(same)) same += 4;
      while (same < length && body[at + same] === tag.getUint8(same)) same++;
    }
    if (same < length) throw new Refusal('A row belongs to another insert.');
    for (at += length + 1; body[at] !== TAB; at++) if (body[at] === NEWLINE) throw wrongCount();
    this.at = at + 1;
  }

  private unescape(): void {
    const { body, out } = this;
    let { at, to } = this;
    for (let byte = body[at]!; byte !== TAB && byte !== NEWLINE; byte = body[++at]!) {
      const isEscape = byte === BACKSLASH && body[at + 1] !== TAB && body[at + 1] !== NEWLINE;
      out[to++] = isEscape ? UNESCAPED[body[++at]!]! : byte;
    }
    this.at = at;
    this.to = to;
  }

  private unhex(): void {
    const { body, out } = this;
    let { at, to } = this;
    for (; body[at] !== TAB && body[at] !== NEWLINE; at += 2) {
      const byte = (NIBBLES[body[at]!]! << 4) | NIBBLES[body[at + 1]!]!;
      if (byte < 0) throw malformedRow();
      out[to++] = byte;
    }
    this.at = at;
    this.to = to;
  }

  /** Returns the value's length, or -1 for a null. */
  private readValue({ wire, size, toText }: SentColumn, ending: number, rowRoom: number): number {
    const { body, at, to } = this;
    if (body[at] === BACKSLASH && body[at + 1] === LETTER_N && body[at + 2] === ending) {
      this.at += 2;
      return -1;
    }
    if (wire.isBinary || toText) this.unhex();
    else this.unescape();
    if (body[this.at] !== ending) throw wrongCount();
    if (size !== undefined && this.to - to !== size) throw malformedRow();
    if (!toText) return this.to - to;
    const text = toText(this.out.subarray(to, this.to));
    this.reserve(text.length + rowRoom);
    this.to = to + this.out.write(text, to);
    return this.to - to;
  }

  readRow(tag: DataView, tagLength: number, columns: readonly SentColumn[], padding: number): void {
    const rowRoom = TUPLE_HEADER + 4 * (columns.length + padding);
    this.skipTagAndRoute(tag, tagLength);
    this.reserve(rowRoom);
    const head = this.to;
    this.to += TUPLE_HEADER;
    for (let index = 0; index < columns.length; index++) {
      const lengthAt = this.to;
      this.to += 4;
      const length = this.readValue(columns[index]!, index < columns.length - 1 ? TAB : NEWLINE, rowRoom);
      this.outView.setInt32(lengthAt, length);
      this.at++;
    }
    const { outView } = this;
    for (let added = 0; added < padding; added++, this.to += 4) outView.setInt32(this.to, -1);
    outView.setUint8(head, LETTER_D);
    outView.setInt32(head + 1, this.to - head - 1);
    outView.setUint16(head + TUPLE_HEADER - 2, columns.length + padding);
  }
}

/** It takes over the memory of `earlier` tuples that it has made. */
export function tuplesOfBody(body: Buffer, { tag, columns, padding }: BodyLayout, earlier?: Tuples): Tuples {
  if (body.at(-1) !== NEWLINE) throw new Refusal('A request ends in the middle of a row.');
  if (!isUtf8(body)) throw new Refusal('The rows are not UTF-8.');
  const reader = new BodyReader(body, earlier && Buffer.from(earlier.bytes.buffer));
  const tagView = viewOf(tag);
  let count = 0;
  for (; reader.at < body.length; count++) reader.readRow(tagView, tag.length, columns, padding);
  return { bytes: reader.out.subarray(0, reader.to), count };
}

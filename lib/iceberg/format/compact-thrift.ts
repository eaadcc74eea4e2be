// Thrift's compact protocol, in which Parquet keeps its footers and page headers. A struct's fields go by their numbers.

/** In writing, a number is an i32 and a bigint an i64. In reading, every integer is a number, and text is bytes. */
export type ThriftValue = boolean | number | bigint | string | Uint8Array | readonly ThriftValue[] | ThriftStruct;

export interface ThriftStruct {
  readonly [id: number]: ThriftValue | undefined;
}

const TRUE = 1;
const FALSE = 2;
const BYTE = 3;
const I16 = 4;
const I32 = 5;
const I64 = 6;
const DOUBLE = 7;
const BINARY = 8;
const LIST = 9;
const SET = 10;
const STRUCT = 12;
/** A list's size or a step between field numbers shares a byte with the type if it is below this. */
const SHORT = 15;
const DEEPEST = 32;

function typeOf(value: ThriftValue): number {
  if (typeof value === 'boolean') return value ? TRUE : FALSE;
  if (typeof value === 'number') return I32;
  if (typeof value === 'bigint') return I64;
  if (typeof value === 'string' || ArrayBuffer.isView(value)) return BINARY;
  return Array.isArray(value) ? LIST : STRUCT;
}

/** Integers must be exact as doubles, and lists must not be of booleans. */
export function encodeThrift(root: ThriftStruct): Buffer {
  const bytes: number[] = [];

  function writeUnsigned(value: number): void {
    for (; value > 0x7f; value = Math.floor(value / 128)) bytes.push((value % 128) | 0x80);
    bytes.push(value);
  }
  const writeSigned = (value: number): void => writeUnsigned(value < 0 ? -2 * value - 1 : 2 * value);

  function writeStruct(struct: ThriftStruct): void {
    let last = 0;
    for (const id of Object.keys(struct).map(Number)) {
      const value = struct[id];
      if (value === undefined) continue;
      bytes.push((id - last <= SHORT ? (id - last) << 4 : 0) | typeOf(value));
      if (id - last > SHORT) writeSigned(id);
      write(value);
      last = id;
    }
    bytes.push(0);
  }

  function write(value: ThriftValue): void {
    const type = typeOf(value);
    if (type === I32 || type === I64) writeSigned(Number(value));
    else if (type === STRUCT) writeStruct(value as ThriftStruct);
    else if (type === BINARY) {
      const content = typeof value === 'string' ? Buffer.from(value) : (value as Uint8Array);
      writeUnsigned(content.length);
      for (const byte of content) bytes.push(byte);
    } else if (type === LIST) {
      const items = value as readonly ThriftValue[];
      bytes.push((Math.min(items.length, SHORT) << 4) | typeOf(items[0] ?? {}));
      if (items.length >= SHORT) writeUnsigned(items.length);
      items.forEach(write);
    }
  }

  writeStruct(root);
  return Buffer.from(bytes);
}

/** Reads the struct at `start`, and says where it ends. Throws a RangeError if the bytes end first, or are no struct. */
export function decodeThrift(bytes: Buffer, start = 0): { struct: ThriftStruct; end: number } {
  let at = start;

  function take(length: number): number {
    if (!(at + length <= bytes.length)) throw new RangeError('it is cut short');
    at += length;
    return at - length;
  }
  const readByte = (): number => bytes[take(1)]!;

  function readUnsigned(): number {
    let value = 0;
    for (let unit = 1, byte = 0x80; byte & 0x80; unit *= 128) {
      byte = readByte();
      value += (byte & 0x7f) * unit;
    }
    return value;
  }

  function readSigned(): number {
    const value = readUnsigned();
    return value % 2 ? -(value + 1) / 2 : value / 2;
  }

  function readStruct(depth: number): ThriftStruct {
    const struct: Record<number, ThriftValue> = {};
    for (let id = 0, head = readByte(); head !== 0; head = readByte()) {
      const type = head & 15;
      id = head >> 4 ? id + (head >> 4) : readSigned();
      struct[id] = type === TRUE || type === FALSE ? type === TRUE : read(type, depth + 1);
    }
    return struct;
  }

  function readList(depth: number): ThriftValue[] {
    const head = readByte();
    const items = [];
    for (let left = head >> 4 < SHORT ? head >> 4 : readUnsigned(); left > 0; left--)
      items.push(read(head & 15, depth + 1));
    return items;
  }

  function read(type: number, depth: number): ThriftValue {
    if (depth > DEEPEST) throw new RangeError('it is nested too deep');
    if (type === I16 || type === I32 || type === I64) return readSigned();
    if (type === STRUCT) return readStruct(depth);
    if (type === BINARY) return bytes.subarray(take(readUnsigned()), at);
    if (type === LIST || type === SET) return readList(depth);
    if (type === TRUE || type === FALSE) return readByte() === TRUE;
    if (type === BYTE) return bytes.readInt8(take(1));
    if (type === DOUBLE) return bytes.readDoubleLE(take(8));
    throw new RangeError('it has a value of an unknown type');
  }

  return { struct: readStruct(0), end: at };
}

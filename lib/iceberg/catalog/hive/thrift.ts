// Thrift's binary protocol, without generated structs. Those drop the fields that they do not know, and a Hive table
// is changed by sending all of it back, whatever the metastore's version has added to it.

const TYPE = { bool: 2, byte: 3, double: 4, i16: 6, i32: 8, i64: 10, text: 11, struct: 12, map: 13, set: 14, list: 15 };
const SIZES: Partial<Record<number, number>> = { 2: 1, 3: 1, 4: 8, 6: 2, 8: 4, 10: 8, 16: 16 };
const VERSION = 0x8001;
const MESSAGE = { call: 1, reply: 2, exception: 3 };

/** A value as it is on the wire. */
export interface ThriftValue {
  readonly type: number;
  readonly bytes: Buffer;
}

/** By field id. */
export type Struct = Readonly<Partial<Record<number, ThriftValue>>>;

function int32(value: number): Buffer {
  const bytes = Buffer.alloc(4);
  bytes.writeInt32BE(value);
  return bytes;
}

const joined = (type: number, ...parts: Buffer[]): ThriftValue => ({ type, bytes: Buffer.concat(parts) });

export const bool = (value: boolean): ThriftValue => joined(TYPE.bool, Buffer.of(Number(value)));

export const i32 = (value: number): ThriftValue => joined(TYPE.i32, int32(value));

export const text = (value: string): ThriftValue =>
  joined(TYPE.text, int32(Buffer.byteLength(value)), Buffer.from(value));

export function struct(fields: Struct): ThriftValue {
  const parts = Object.entries(fields).flatMap(([id, field]) =>
    field ? [Buffer.of(field.type, Number(id) >> 8, Number(id) & 0xff), field.bytes] : [],
  );
  return joined(TYPE.struct, ...parts, Buffer.of(0));
}

export const list = (of: keyof typeof TYPE, items: readonly ThriftValue[]): ThriftValue =>
  joined(TYPE.list, Buffer.of(TYPE[of]), int32(items.length), Buffer.concat(items.map((item) => item.bytes)));

export function textMap(entries: Readonly<Record<string, string>>): ThriftValue {
  const texts = Object.entries(entries).flatMap((entry) => entry.map((each) => text(each).bytes));
  return joined(TYPE.map, Buffer.of(TYPE.text, TYPE.text), int32(texts.length / 2), Buffer.concat(texts));
}

/** More bytes are needed. */
class Incomplete extends Error {}

class Cursor {
  private at = 0;

  constructor(private readonly bytes: Buffer) {}

  take(length: number): Buffer {
    if (length < 0) throw new Error('its answer has a negative length');
    if (this.at + length > this.bytes.length) throw new Incomplete();
    return this.bytes.subarray(this.at, (this.at += length));
  }

  value(type: number): ThriftValue {
    const start = this.at;
    if (type === TYPE.struct) this.fields();
    else if (type === TYPE.map) this.items(2);
    else if (type === TYPE.list || type === TYPE.set) this.items(1);
    else if (type === TYPE.text) this.take(this.take(4).readInt32BE());
    else if (SIZES[type]) this.take(SIZES[type]);
    else throw new Error(`its answer has the unknown Thrift type ${type}`);
    return { type, bytes: this.bytes.subarray(start, this.at) };
  }

  fields(): Struct {
    const fields: Record<number, ThriftValue> = {};
    for (let type = this.take(1)[0]!; type; type = this.take(1)[0]!) {
      const id = this.take(2).readInt16BE();
      fields[id] = this.value(type);
    }
    return fields;
  }

  /** A list's items, or a map's keys and values in turn. */
  items(width: 1 | 2): ThriftValue[] {
    const types = this.take(width);
    const items = [];
    for (let left = this.take(4).readInt32BE() * width; left > 0; left--)
      items.push(this.value(types[items.length % width]!));
    return items;
  }
}

export const asText = (wire?: ThriftValue): string => wire?.bytes.toString('utf8', 4) ?? '';

export const asNumber = (wire?: ThriftValue): number =>
  wire?.type === TYPE.i64 ? Number(wire.bytes.readBigInt64BE()) : (wire?.bytes.readInt32BE() ?? 0);

export const asStruct = (wire?: ThriftValue): Struct => (wire ? new Cursor(wire.bytes).fields() : {});

export const asList = (wire?: ThriftValue): ThriftValue[] => (wire ? new Cursor(wire.bytes).items(1) : []);

export function asTextMap(wire?: ThriftValue): Record<string, string> {
  const texts = wire ? new Cursor(wire.bytes).items(2).map(asText) : [];
  return Object.fromEntries(texts.flatMap((key, at) => (at % 2 ? [] : [[key, texts[at + 1]!]])));
}

export const encodeCall = (method: string, args: Struct): Buffer =>
  Buffer.concat([int32((VERSION << 16) | MESSAGE.call), text(method).bytes, int32(0), struct(args).bytes]);

export interface Answer {
  /** The server could not run the call at all. The fields are those of a TApplicationException. */
  readonly isException: boolean;
  /** Field 0 is the result, and any other is one of the method's declared exceptions. */
  readonly fields: Struct;
}

/** Undefined until all of it has arrived: nothing on the wire gives its length. */
export function decodeAnswer(bytes: Buffer): Answer | undefined {
  const cursor = new Cursor(bytes);
  try {
    const header = cursor.take(4);
    if (header.readUInt16BE() !== VERSION) throw new Error("its answer is not in Thrift's binary protocol");
    cursor.value(TYPE.text);
    cursor.value(TYPE.i32);
    return { isException: header[3] === MESSAGE.exception, fields: cursor.fields() };
  } catch (error) {
    if (error instanceof Incomplete) return undefined;
    throw error;
  }
}

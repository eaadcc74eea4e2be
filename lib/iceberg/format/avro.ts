import { randomBytes } from 'node:crypto';
import { crc32 } from 'node:zlib';
import avro from 'avsc';
import { compress, decompress } from '../../base/compression.js';
import { Refusal, messageOf } from '../../base/errors.js';
import { BrokenFile } from './errors.js';

// avsc's own container streams drop `field-id` from the schema and pass over a truncated last block.

export interface AvroField {
  readonly name: string;
  readonly type: AvroSchema;
  readonly 'field-id'?: number;
  readonly default?: unknown;
}

export interface AvroComplex {
  readonly type: string;
  readonly fields?: readonly AvroField[];
  readonly items?: AvroSchema;
  readonly logicalType?: string;
  /** Our own mark, never stored: this long is a bigint. Others are numbers, which is several times faster. */
  readonly exact?: boolean;
  readonly [attribute: string]: unknown;
}

export type AvroSchema = string | AvroComplex | AvroSchema[];

const exactLong = avro.types.LongType.__with({
  fromBuffer: (bytes: Buffer) => bytes.readBigInt64LE(),
  toBuffer: (value: bigint) => {
    const bytes = Buffer.alloc(8);
    bytes.writeBigInt64LE(value);
    return bytes;
  },
  fromJSON: BigInt,
  toJSON: Number,
  isValid: (value: unknown) => typeof value === 'bigint',
  compare: (left: bigint, right: bigint) => Math.sign(Number(left - right)),
});

const codecs = new Map<string, avro.Type>();

/** avsc compiles code for each schema, and the manifests of a table share a few. */
function codecOf(schema: AvroSchema): avro.Type {
  const key = JSON.stringify(schema);
  if (codecs.size > 200) codecs.clear();
  if (!codecs.has(key)) {
    const typeHook = (part: unknown) => ((part as AvroComplex).exact ? exactLong : undefined);
    codecs.set(key, avro.Type.forSchema(schema as avro.Schema, { typeHook, wrapUnions: 'auto' }));
  }
  return codecs.get(key)!;
}

const MAGIC = Buffer.from('Obj\x01');
const sync = { type: 'fixed', name: 'sync', size: 16 };
const record = (name: string, fields: Record<string, AvroSchema>): AvroSchema => ({
  type: 'record',
  name,
  fields: Object.entries(fields).map(([field, type]) => ({ name: field, type })),
});
const HEADER = record('header', { meta: { type: 'map', values: 'bytes' }, sync });
const BLOCK = record('block', { count: 'long', data: 'bytes', sync });
const LONG = avro.Type.forSchema('long');

function unsnappy(block: Buffer): Buffer {
  const data = decompress.snappy(block.subarray(0, -4));
  if (crc32(data) !== block.readUInt32BE(block.length - 4)) throw new Error('a checksum does not match');
  return data;
}

const DECOMPRESSORS = new Map<string, (block: Buffer) => Buffer>([
  ['null', (block) => block],
  ['deflate', decompress.deflate],
  ['snappy', unsnappy],
  ['bzip2', decompress.bzip2],
  ['zstandard', decompress.zstd],
]);

export interface AvroHeader {
  readonly metadata: Readonly<Record<string, string>>;
  readonly schema: AvroSchema;
  /** The marker that ends each block. */
  readonly sync: Buffer;
  readonly firstBlock: number;
}

export const brokenAvro = (location: string, cause: unknown): BrokenFile =>
  new BrokenFile(location, `is not a whole Avro file (${messageOf(cause)})`);

/** A block starts with two longs: how many records it has, and how many bytes they take. */
export function readBlockStart(bytes: Buffer): { count: number; size: number; length: number } {
  const count = decodeWith<number>(LONG, bytes, 0);
  const size = decodeWith<number>(LONG, bytes, count.offset);
  if (count.value < 0 || size.value < 0) throw new Error('a block is corrupt');
  return { count: count.value, size: size.value, length: size.offset };
}

function decodeWith<Item>(codec: avro.Type, from: Buffer, at: number): { value: Item; offset: number } {
  const decoded = codec.decode(from, at);
  if (decoded.offset < 0) throw new Error('it is truncated');
  return decoded;
}

const codecNameOf = ({ metadata }: AvroHeader): string => metadata['avro.codec'] ?? 'null';

/** `bytes` is the start of the file, or all of it. */
export function readAvroHeader(bytes: Buffer, location: string): AvroHeader {
  let header: AvroHeader;
  try {
    if (!bytes.subarray(0, 4).equals(MAGIC)) throw new Error('it does not start as one');
    const { value, offset } = decodeWith<{ meta: Record<string, Buffer>; sync: Buffer }>(
      codecOf(HEADER),
      bytes,
      MAGIC.length,
    );
    const metadata = Object.fromEntries(Object.entries(value.meta).map(([key, text]) => [key, text.toString()]));
    const schema = JSON.parse(metadata['avro.schema']!) as AvroSchema;
    header = { metadata, schema, sync: value.sync, firstBlock: offset };
  } catch (error) {
    throw brokenAvro(location, error);
  }
  if (DECOMPRESSORS.has(codecNameOf(header))) return header;
  throw new Refusal(`${location} uses the Avro codec ${codecNameOf(header)}, which is not supported.`);
}

/** Decodes the records of one block after another. `schema` is as for `AvroFile.records`. */
export function blockDecoder<Item>(header: AvroHeader, schema: AvroSchema) {
  const codec = codecOf(schema);
  const inflate = DECOMPRESSORS.get(codecNameOf(header))!;
  return function* (block: { count: number; data: Buffer; sync: Buffer }): Generator<Item> {
    if (!block.sync.equals(header.sync)) throw new Error('a block is corrupt');
    const data = inflate(block.data);
    let at = 0;
    for (let left = block.count; left > 0; left--) {
      const { value, offset } = decodeWith<Item>(codec, data, at);
      at = offset;
      yield value;
    }
    if (at !== data.length) throw new Error('a block has more than its records');
  };
}

export interface AvroFile extends AvroHeader {
  /** `schema` must have the file's own layout, but may rename fields and mark longs exact. */
  records<Item>(schema: AvroSchema): Generator<Item>;
}

export function openAvro(bytes: Buffer, location: string): AvroFile {
  const header = readAvroHeader(bytes, location);
  function* records<Item>(as: AvroSchema): Generator<Item> {
    try {
      const recordsOf = blockDecoder<Item>(header, as);
      const blockCodec = codecOf(BLOCK);
      for (let next = header.firstBlock; next < bytes.length;) {
        const block = decodeWith<{ count: number; data: Buffer; sync: Buffer }>(blockCodec, bytes, next);
        yield* recordsOf(block.value);
        next = block.offset;
      }
    } catch (error) {
      throw brokenAvro(location, error);
    }
  }
  return { ...header, records };
}

const BLOCK_BYTES = 2 ** 18;

export function writeAvro(schema: AvroSchema, metadata: Record<string, string>, records: Iterable<unknown>): Buffer {
  const stored = JSON.stringify(schema, (key, value: unknown) => {
    const part = value as AvroComplex | null;
    if (key === 'exact') return undefined;
    return part?.exact && !part.logicalType ? part.type : value;
  });
  const entries = Object.entries({ ...metadata, 'avro.schema': stored, 'avro.codec': 'deflate' });
  const meta = Object.fromEntries(entries.map(([key, value]) => [key, Buffer.from(value)]));
  const marker = randomBytes(16);
  const parts = [MAGIC, codecOf(HEADER).toBuffer({ meta, sync: marker })];
  const codec = codecOf(schema);
  let pending: Buffer[] = [];
  let size = 0;
  const flush = (): void => {
    const data = compress.deflate(Buffer.concat(pending));
    parts.push(codecOf(BLOCK).toBuffer({ count: pending.length, data, sync: marker }));
    pending = [];
    size = 0;
  };
  for (const item of records) {
    pending.push(codec.toBuffer(item));
    size += pending.at(-1)!.length;
    if (size >= BLOCK_BYTES) flush();
  }
  if (pending.length) flush();
  return Buffer.concat(parts);
}

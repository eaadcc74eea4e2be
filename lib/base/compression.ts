// Every codec that a file format names, each from one library. These are bare blocks: framing is the format's matter.
import { promisify } from 'node:util';
import * as zlib from 'node:zlib';
import * as zstd from '@toondepauw/node-zstd';
import * as lz4 from 'lz4-napi';
import bzip2 from 'seek-bzip';
import * as snappy from 'snappy';

/** Each throws if its input is corrupt or cut short. */
export const decompress = {
  brotli: (bytes: Buffer): Buffer => zlib.brotliDecompressSync(bytes),
  bzip2: (bytes: Buffer): Buffer => bzip2.decode(bytes),
  deflate: (bytes: Buffer): Buffer => zlib.inflateRawSync(bytes),
  gzip: (bytes: Buffer): Buffer => zlib.gunzipSync(bytes),
  snappy: (bytes: Buffer): Buffer => snappy.uncompressSync(bytes, { asBuffer: true }) as Buffer,
  zstd: (bytes: Buffer): Buffer => new zstd.Decoder().decodeSync(bytes),
  /** A block does not say how long it will be, and the library wants that in front of it. */
  lz4: (bytes: Buffer, mostBytes: number): Buffer => {
    const length = Buffer.alloc(4);
    length.writeUInt32LE(mostBytes);
    return lz4.uncompressSync(Buffer.concat([length, bytes]));
  },
};

/** For small files, and for writers that cannot wait. */
export const compressSync = {
  deflate: (bytes: Uint8Array): Buffer => zlib.deflateRawSync(bytes),
  gzip: (bytes: Uint8Array): Buffer => zlib.gzipSync(bytes),
};

/** Brotli's own default is a hundred times slower. */
const BROTLI_OPTIONS = { params: { [zlib.constants.BROTLI_PARAM_QUALITY]: 4 } };

/** These work on other threads. */
export const compress = {
  brotli: (bytes: Buffer): Promise<Buffer> => promisify(zlib.brotliCompress)(bytes, BROTLI_OPTIONS),
  gzip: (bytes: Buffer): Promise<Buffer> => promisify(zlib.gzip)(bytes),
  lz4: async (bytes: Buffer): Promise<Buffer> => (await lz4.compress(bytes)).subarray(4),
  snappy: (bytes: Buffer): Promise<Buffer> => snappy.compress(bytes),
  zstd: (bytes: Buffer, level = 3): Promise<Buffer> => new zstd.Encoder(level).encode(bytes),
};

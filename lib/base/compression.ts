// Every codec that a file format names, each from one library. These are bare blocks: framing is the format's matter.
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

/** Brotli's own default is a hundred times slower. */
const BROTLI_OPTIONS = { params: { [zlib.constants.BROTLI_PARAM_QUALITY]: 4 } };

export const compress = {
  brotli: (bytes: Buffer): Buffer => zlib.brotliCompressSync(bytes, BROTLI_OPTIONS),
  deflate: (bytes: Buffer): Buffer => zlib.deflateRawSync(bytes),
  gzip: (bytes: Buffer): Buffer => zlib.gzipSync(bytes),
  lz4: (bytes: Buffer): Buffer => lz4.compressSync(bytes).subarray(4),
  snappy: (bytes: Buffer): Buffer => snappy.compressSync(bytes),
  zstd: (bytes: Buffer, level = 3): Buffer => new zstd.Encoder(level).encodeSync(bytes),
};

import { promisify } from 'node:util';
import { brotliCompress, constants, gzip } from 'node:zlib';
import { snappyCompress } from 'hyparquet-writer/src/snappy.js';
import type { WriteSettings } from '../settings.js';

export interface Codec {
  readonly name: 'ZSTD' | 'SNAPPY' | 'GZIP' | 'BROTLI' | 'LZ4_RAW' | 'UNCOMPRESSED';
  /** All but snappy work on other threads. */
  compress(bytes: Buffer): Promise<Uint8Array>;
}

/** Brotli's own default is a hundred times slower. */
const BROTLI = { params: { [constants.BROTLI_PARAM_QUALITY]: 4 } };

/** Native code is loaded only by a process that needs it. */
export async function codecOf({ codec, level }: Pick<WriteSettings, 'codec' | 'level'>): Promise<Codec> {
  switch (codec) {
    case 'zstd': {
      const encoder = new (await import('@toondepauw/node-zstd')).Encoder(level!);
      return { name: 'ZSTD', compress: (bytes) => encoder.encode(bytes) };
    }
    case 'lz4': {
      const { compress } = await import('lz4-napi');
      // It puts the length first.
      return { name: 'LZ4_RAW', compress: async (bytes) => (await compress(bytes)).subarray(4) };
    }
    case 'snappy':
      return { name: 'SNAPPY', compress: (bytes) => Promise.resolve(snappyCompress(bytes)) };
    case 'gzip':
      return { name: 'GZIP', compress: (bytes) => promisify(gzip)(bytes) };
    case 'brotli':
      return { name: 'BROTLI', compress: (bytes) => promisify(brotliCompress)(bytes, BROTLI) };
    case 'uncompressed':
      return { name: 'UNCOMPRESSED', compress: (bytes) => Promise.resolve(bytes) };
  }
}

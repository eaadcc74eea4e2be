import { compress } from '../../../base/compression.js';
import type { WriteSettings } from '../settings.js';

const PARQUET_NAMES = {
  zstd: 'ZSTD',
  snappy: 'SNAPPY',
  gzip: 'GZIP',
  brotli: 'BROTLI',
  lz4: 'LZ4_RAW',
  uncompressed: 'UNCOMPRESSED',
} as const;

export interface Codec {
  readonly name: (typeof PARQUET_NAMES)[WriteSettings['codec']];
  compress(bytes: Buffer): Promise<Uint8Array>;
}

export function codecOf({ codec, level }: Pick<WriteSettings, 'codec' | 'level'>): Codec {
  return {
    name: PARQUET_NAMES[codec],
    compress: (bytes) => (codec === 'uncompressed' ? Promise.resolve(bytes) : compress[codec](bytes, level)),
  };
}

// As much of a Parquet file's footer as it takes to find its chunks. The numbers are those of parquet.thrift.
import { Refusal, messageOf } from '../../base/errors.js';
import { decodeThrift, type ThriftStruct } from '../format/compact-thrift.js';
import { BrokenFile } from '../format/errors.js';
import type { DataFile } from '../format/manifest.js';
import type { ByteRange } from '../storage/storage.js';
import type { LocalCopy } from './local-copy.js';

/** One leaf column of one row group. */
export interface Chunk extends ByteRange {
  readonly leaf: number;
  readonly isInteger: boolean;
  /** Uncompressed, or 0 unless it holds text or bytes. */
  readonly textBytes: number;
}

export interface RowGroup {
  readonly firstRow: number;
  readonly rows: number;
  readonly chunks: readonly Chunk[];
}

export interface Footer {
  readonly rowCount: number;
  readonly groups: readonly RowGroup[];
  /** The same for two files just if their schemas are. */
  readonly schemaKey: string;
}

/** Enough to hold most footers, and DuckDB's guess at one. */
const TAIL_BYTES = 2 ** 18;
const INT32 = 1;
const INT64 = 2;
const BYTE_ARRAY = 6;

function countOf(value: unknown): number {
  if (Number.isSafeInteger(value) && (value as number) >= 0) return value as number;
  throw new RangeError('a size or a count is missing');
}

function chunkOf({ 3: metadata }: ThriftStruct, leaf: number): Chunk {
  const { 1: type, 6: uncompressed, 7: length, 9: firstPage, 11: dictionary } = metadata as ThriftStruct;
  // Some writers give 0 for a page that there is not.
  const starts = [firstPage, dictionary ?? 0].map(countOf).filter(Boolean);
  return {
    leaf,
    offset: Math.min(...(starts.length > 0 ? starts : [0])),
    length: countOf(length),
    isInteger: type === INT32 || type === INT64,
    textBytes: type === BYTE_ARRAY ? countOf(uncompressed) : 0,
  };
}

function footerOf(bytes: Buffer): Footer {
  const { 2: schema, 3: rowCount, 4: stored = [] } = decodeThrift(bytes).struct;
  let firstRow = 0;
  const groups = (stored as ThriftStruct[]).map(({ 1: chunks, 3: rows }) => {
    const group = { firstRow, rows: countOf(rows), chunks: (chunks as ThriftStruct[]).map(chunkOf) };
    firstRow += group.rows;
    return group;
  });
  return { rowCount: countOf(rowCount), groups, schemaKey: JSON.stringify(schema) };
}

export const corruptFooter = ({ path }: DataFile, error: unknown): BrokenFile =>
  new BrokenFile(path, `has a corrupt footer (${messageOf(error).split('\n')[0]!})`);

export async function readFooter(copy: LocalCopy, file: DataFile): Promise<Footer> {
  const { size } = copy;
  const tailStart = Math.max(0, size - TAIL_BYTES);
  await copy.fetch([{ offset: tailStart, length: size - tailStart }]);
  const ending = size < 8 ? Buffer.alloc(8) : await copy.read({ offset: size - 8, length: 8 });
  const magic = ending.toString('latin1', 4);
  if (magic === 'PARE') throw new Refusal(`${file.path} is encrypted, which is not supported.`);
  const length = ending.readUInt32LE();
  const offset = size - 8 - length;
  if (magic !== 'PAR1' || offset < 0) {
    const isShort = size < file.sizeInBytes;
    throw new BrokenFile(
      file.path,
      isShort ? `is truncated: it has ${size} of its ${file.sizeInBytes} bytes` : 'is not a Parquet file',
    );
  }
  await copy.fetch([{ offset, length: tailStart - offset }]);
  const bytes = await copy.read({ offset, length });
  try {
    return footerOf(bytes);
  } catch (error) {
    throw corruptFooter(file, error);
  }
}

// DuckDB ignores the checksums of Parquet's pages, so they are verified before it reads them.
import { crc32 } from 'node:zlib';
import { noteProgress } from '../../base/progress.js';
import { decodeThrift } from '../format/compact-thrift.js';
import { BrokenFile } from '../format/errors.js';
import type { ByteRange } from '../storage/storage.js';
import type { LocalCopy } from './local-copy.js';

/** Few headers are longer, though one with statistics may be of any length. */
const HEADER_BYTES = 2 ** 14;
const PIECE_BYTES = 2 ** 21;

/** Undefined unless there is a header with a checksum at `offset`. */
async function pageAt(
  copy: LocalCopy,
  offset: number,
  end: number,
): Promise<(ByteRange & { crc: number }) | undefined> {
  for (let length = HEADER_BYTES; ; length *= 16) {
    const bytes = await copy.read({ offset, length: Math.min(length, end - offset) });
    try {
      const { struct, end: headerBytes } = decodeThrift(bytes);
      const { 3: size, 4: crc } = struct;
      return typeof size === 'number' && typeof crc === 'number'
        ? { offset: offset + headerBytes, length: size, crc }
        : undefined;
    } catch {
      if (length >= Math.min(end - offset, PIECE_BYTES * 8)) return undefined;
    }
  }
}

/** A chunk whose first page has no checksum is taken as it is. */
export async function verifyPages(copy: LocalCopy, path: string, chunk: ByteRange): Promise<void> {
  const end = Math.min(chunk.offset + chunk.length, copy.size);
  for (let offset = chunk.offset; offset < end;) {
    const page = await pageAt(copy, offset, end);
    if (!page) return;
    const pageEnd = page.offset + page.length;
    let crc = 0;
    for (let at = page.offset; at < Math.min(pageEnd, end); at += PIECE_BYTES)
      crc = crc32(await copy.read({ offset: at, length: Math.min(PIECE_BYTES, Math.min(pageEnd, end) - at) }), crc);
    if (page.length < 0 || (crc | 0) !== page.crc)
      throw new BrokenFile(path, `is corrupt: the page at byte ${offset} does not match its checksum`);
    noteProgress();
    offset = pageEnd;
  }
}

// From a batch of columns to the bytes of a row group. This is the writer's heavy work, and runs on a thread.
import { crc32 } from 'node:zlib';
import { sum } from '../../../base/collections.js';
import { compress } from '../../../base/compression.js';
import { encodeThrift } from '../../format/compact-thrift.js';
import type { Compression } from '../settings.js';
import { dictionaryOf } from './dictionary.js';
import { extremesOf, type Extremes } from './extremes.js';
import { PAGE_BYTES, dataPages, dictionaryPage, type Page } from './pages.js';
import { ColumnValues } from './values.js';

/** What is known of one column of a row group. */
export interface ChunkFacts extends Extremes {
  readonly entries: number;
  readonly nulls: number;
  readonly size: number;
  readonly uncompressedSize: number;
  /** 0 without a dictionary. */
  readonly dictionarySize: number;
}

export interface RowGroup {
  readonly rows: number;
  readonly chunks: readonly ChunkFacts[];
  /** The chunks, one after another. */
  readonly bytes: Uint8Array;
}

export interface GroupToEncode {
  readonly rows: number;
  readonly columns: readonly ColumnValues[];
  readonly compression: Compression;
  /** Memory to use for the result, if that fits. */
  readonly room?: Buffer;
}

// The numbers are those of parquet.thrift.
const DATA_PAGE = 0;
const DICTIONARY_PAGE = 2;
export const PLAIN = 0;
export const PLAIN_DICTIONARY = 2;
export const RLE = 3;

/** Where a page of the usual size is put together. */
const pageRoom = Buffer.allocUnsafeSlow(2 * PAGE_BYTES);

/** Pages, one after another. */
class PageWriter {
  length = 0;
  uncompressedLength = 0;

  constructor(
    public bytes: Buffer,
    private readonly compression: Compression,
  ) {}

  add({ pieces, entries }: Page, kind: number, encoding: number): void {
    const { codec, level } = this.compression;
    const length = sum(pieces.map((piece) => piece.length));
    const plain = length > pageRoom.length ? Buffer.allocUnsafe(length) : pageRoom.subarray(0, length);
    pieces.reduce((at, piece) => at + piece.copy(plain, at), 0);
    const body = codec === 'uncompressed' ? plain : compress[codec](plain, level);
    const header = encodeThrift({
      1: kind,
      2: length,
      3: body.length,
      4: crc32(body) | 0,
      5: kind === DATA_PAGE ? { 1: entries, 2: encoding, 3: RLE, 4: RLE } : undefined,
      7: kind === DICTIONARY_PAGE ? { 1: entries, 2: encoding } : undefined,
    });
    const end = this.length + header.length + body.length;
    if (end > this.bytes.length) this.bytes = Buffer.concat([this.bytes.subarray(0, this.length)], end + this.length);
    body.copy(this.bytes, this.length + header.copy(this.bytes, this.length));
    this.length = end;
    this.uncompressedLength += header.length + length;
  }
}

function encodeChunk(values: ColumnValues, pages: PageWriter): ChunkFacts {
  const { length: start, uncompressedLength: uncompressedStart } = pages;
  const dictionary = dictionaryOf(values);
  if (dictionary) pages.add(dictionaryPage(values, dictionary), DICTIONARY_PAGE, PLAIN_DICTIONARY);
  const dictionarySize = pages.length - start;
  for (const page of dataPages(values, dictionary)) pages.add(page, DATA_PAGE, dictionary ? PLAIN_DICTIONARY : PLAIN);
  return {
    ...extremesOf(values, dictionary?.firsts),
    entries: values.entries,
    nulls: values.entries - values.count,
    size: pages.length - start,
    uncompressedSize: pages.uncompressedLength - uncompressedStart,
    dictionarySize,
  };
}

/** The columns may be copies from another thread, which have lost their methods. */
export function encodeGroup({ rows, columns, compression, room = Buffer.alloc(0) }: GroupToEncode): RowGroup {
  const pages = new PageWriter(room, compression);
  const chunks = columns.map((column) => encodeChunk(ColumnValues.from(column), pages));
  return { rows, chunks, bytes: pages.bytes.subarray(0, pages.length) };
}

import { ByteWriter } from 'hyparquet-writer';
import { serializeTCompactProtocol } from 'hyparquet-writer/src/thrift.js';
import { BufferPool } from '../../../base/buffer-pool.js';
import { sum } from '../../../base/collections.js';
import type { Codec } from './codecs.js';
import { dictionaryOf } from './dictionary.js';
import { extremesOf, type Extremes } from './extremes.js';
import { PAGE_BYTES, dataPages, dictionaryPage, type Page } from './pages.js';
import type { ColumnValues } from './values.js';

/** What is known of one column of a row group. */
export interface ChunkFacts extends Extremes {
  readonly entries: number;
  readonly nulls: number;
  readonly size: number;
  readonly uncompressedSize: number;
  /** 0 without a dictionary. */
  readonly dictionarySize: number;
}

export interface Chunk {
  readonly parts: readonly Uint8Array[];
  readonly facts: ChunkFacts;
}

// The numbers are those of parquet.thrift.
const DATA_PAGE = 0;
const DICTIONARY_PAGE = 2;
const PLAIN = 0;
const PLAIN_DICTIONARY = 2;
const RLE = 3;

/** With room for a page's levels. */
const POOLED_BYTES = 1.125 * PAGE_BYTES;
const bodies = new BufferPool();

async function compressPage({ pieces, entries }: Page, kind: number, encoding: number, codec: Codec) {
  const length = sum(pieces.map((piece) => piece.length));
  const isPooled = length > POOLED_BYTES / 4 && length <= POOLED_BYTES && codec.name !== 'UNCOMPRESSED';
  const buffer = isPooled ? bodies.take(POOLED_BYTES) : Buffer.allocUnsafe(length);
  pieces.reduce((at, piece) => at + piece.copy(buffer, at), 0);
  const compressed = await codec.compress(buffer.subarray(0, length));
  const writer = new ByteWriter(64);
  if (isPooled) bodies.giveBack(buffer);
  serializeTCompactProtocol(writer, {
    field_1: kind,
    field_2: length,
    field_3: compressed.length,
    field_5: kind === DATA_PAGE ? { field_1: entries, field_2: encoding, field_3: RLE, field_4: RLE } : undefined,
    field_7: kind === DICTIONARY_PAGE ? { field_1: entries, field_2: encoding } : undefined,
  });
  const header = writer.getBytes();
  return { parts: [header, compressed], size: header.length + compressed.length, plain: header.length + length };
}

/** It has done with `values` when it returns, so the next column can be read while this one is compressed. */
export function encodeChunk(values: ColumnValues, codec: Codec): Promise<Chunk> {
  const dictionary = dictionaryOf(values);
  const encoding = dictionary ? PLAIN_DICTIONARY : PLAIN;
  const pending = [
    ...(dictionary ? [compressPage(dictionaryPage(values, dictionary), DICTIONARY_PAGE, encoding, codec)] : []),
    ...Array.from(dataPages(values, dictionary), (page) => compressPage(page, DATA_PAGE, encoding, codec)),
  ];
  const known = {
    ...extremesOf(values, dictionary?.firsts),
    entries: values.entries,
    nulls: values.entries - values.count,
  };
  return Promise.all(pending).then((pages) => ({
    parts: pages.flatMap(({ parts }) => parts),
    facts: {
      ...known,
      size: sum(pages.map(({ size }) => size)),
      uncompressedSize: sum(pages.map(({ plain }) => plain)),
      dictionarySize: encoding === PLAIN ? 0 : pages[0]!.size,
    },
  }));
}

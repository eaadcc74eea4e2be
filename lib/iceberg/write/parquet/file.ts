import { open } from 'node:fs/promises';
import { ByteWriter } from 'hyparquet-writer';
import { writeMetadata } from 'hyparquet-writer/src/metadata.js';
import { sum } from '../../../base/collections.js';
import { isPrimitive, type Field } from '../../format/types.js';
import { compareValues, type Value } from '../../format/values.js';
import { lowerBound, upperBound } from '../bounds.js';
import { metricsOf, type LocalFile } from '../metrics.js';
import type { WriteSettings } from '../settings.js';
import type { Chunk, ChunkFacts } from './chunk.js';
import type { Codec } from './codecs.js';
import { parquetLeafOf, schemaOf, withStoredNames, type Leaf } from './schema.js';

type Footer = Parameters<typeof writeMetadata>[1];
type ColumnChunk = Footer['row_groups'][number]['columns'][number];

/** What all the files of one writer share. */
export interface FileShape {
  readonly fields: readonly Field[];
  readonly leaves: readonly Leaf[];
  readonly codec: Codec;
  readonly settings: WriteSettings;
}

const MAGIC = Buffer.from('PAR1');
/** Of the strings and bytes in a row group's statistics. */
const BOUND_WIDTH = 64;

export function fileShape(given: readonly Field[], codec: Codec, settings: WriteSettings): FileShape {
  const fields = withStoredNames(given);
  return { fields, leaves: fields.map(parquetLeafOf), codec, settings };
}

/** Readers disagree on where NaN sorts, so a chunk that has one gives no bounds. */
function boundsOf({ type, physical }: Leaf, { least, greatest, nans }: ChunkFacts) {
  if (least === undefined || greatest === undefined || nans > 0) return {};
  // Java would compare these in another order, and skip rows.
  if (type === 'uuid' && least !== greatest) return {};
  if (physical === 'FLOAT' || physical === 'DOUBLE') return { min_value: least || -0, max_value: greatest || 0 };
  if (physical !== 'BYTE_ARRAY') return { min_value: least, max_value: greatest };
  const lower = lowerBound(type, least, BOUND_WIDTH);
  const upper = upperBound(type, greatest, BOUND_WIDTH);
  return upper ? { min_value: lower, max_value: upper, is_min_value_exact: false, is_max_value_exact: false } : {};
}

const describeChunk = (leaf: Leaf, facts: ChunkFacts, offset: number, codec: Codec): ColumnChunk => ({
  file_offset: 0n,
  meta_data: {
    type: leaf.physical,
    encodings: [facts.dictionarySize ? 'PLAIN_DICTIONARY' : 'PLAIN', 'RLE'],
    path_in_schema: leaf.path,
    codec: codec.name,
    num_values: BigInt(facts.entries),
    total_uncompressed_size: BigInt(facts.uncompressedSize),
    total_compressed_size: BigInt(facts.size),
    data_page_offset: BigInt(offset + facts.dictionarySize),
    dictionary_page_offset: facts.dictionarySize ? BigInt(offset) : undefined,
    statistics: { null_count: BigInt(facts.nulls), ...boundsOf(leaf, facts) },
  },
});

const further = (known: Value | undefined, value: Value | undefined, direction: number): Value | undefined =>
  known === undefined || (value !== undefined && direction * compareValues(value, known) > 0) ? value : known;

/** A local file that grows by a row group at a time. It holds no descriptor open. */
export class ParquetFile {
  size = MAGIC.length;
  private rows = 0;
  private readonly groups: Footer['row_groups'] = [];
  private readonly totals: { least?: Value; greatest?: Value; nulls: number; nans: number; size: number }[];

  constructor(
    private readonly path: string,
    private readonly shape: FileShape,
  ) {
    this.totals = shape.leaves.map(() => ({ nulls: 0, nans: 0, size: 0 }));
  }

  private async append(parts: readonly Uint8Array[]): Promise<void> {
    const file = await open(this.path, 'a');
    try {
      await file.writev(parts);
      const { size } = await file.stat();
      if (size !== this.size) throw new Error(`${this.path} took ${size} of ${this.size} bytes. Is its disk full?`);
    } finally {
      await file.close();
    }
  }

  addGroup(rows: number, chunks: readonly Chunk[]): Promise<void> {
    const start = this.size;
    const columns = chunks.map(({ facts }, at) => {
      const total = this.totals[at]!;
      total.least = further(total.least, facts.least, -1);
      total.greatest = further(total.greatest, facts.greatest, 1);
      for (const count of ['nulls', 'nans', 'size'] as const) total[count] += facts[count];
      this.size += facts.size;
      return describeChunk(this.shape.leaves[at]!, facts, this.size - facts.size, this.shape.codec);
    });
    this.rows += rows;
    this.groups.push({
      columns,
      num_rows: BigInt(rows),
      file_offset: BigInt(start),
      total_byte_size: BigInt(sum(chunks.map(({ facts }) => facts.uncompressedSize))),
      total_compressed_size: BigInt(this.size - start),
    });
    return this.append([...(start === MAGIC.length ? [MAGIC] : []), ...chunks.flatMap(({ parts }) => parts)]);
  }

  async finish(): Promise<LocalFile> {
    const { fields, leaves, settings } = this.shape;
    const writer = new ByteWriter();
    const footer = { version: 1, schema: schemaOf(fields), num_rows: BigInt(this.rows), row_groups: this.groups };
    // Java ignores the bounds of strings unless the writer's name has this form.
    writeMetadata(writer, { ...footer, created_by: 'ggflow version 1.0.0', metadata_length: 0 }, Infinity);
    this.size += writer.offset + MAGIC.length;
    await this.append([writer.getBytes(), MAGIC]);
    const columns = fields.flatMap((field, at) => (isPrimitive(field.type) ? { field, ...this.totals[at]! } : []));
    const layout = {
      sizeInBytes: this.size,
      columnSizes: new Map(leaves.map(({ id }, at) => [id, this.totals[at]!.size])),
      splitOffsets: this.groups.map((group) => Number(group.file_offset)),
    };
    return { path: this.path, metrics: { ...metricsOf(this.rows, columns, settings), ...layout } };
  }
}

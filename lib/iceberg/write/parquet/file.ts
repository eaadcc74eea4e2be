// A Parquet file: its row groups, and the footer that describes them. The numbers are those of parquet.thrift.
import { appendFile, stat } from 'node:fs/promises';
import { sum } from '../../../base/collections.js';
import { encodeThrift, type ThriftStruct } from '../../format/compact-thrift.js';
import type { Field } from '../../format/types.js';
import { compareValues, type Value } from '../../format/values.js';
import { lowerBound, upperBound } from '../bounds.js';
import { metricsOf, type LocalFile } from '../metrics.js';
import type { WriteSettings } from '../settings.js';
import { PLAIN, PLAIN_DICTIONARY, RLE, type ChunkFacts, type RowGroup } from './chunk.js';
import { PHYSICAL_TYPES, parquetSchemaOf, type Leaf, type ParquetSchema } from './schema.js';
import { plainBytes } from './values.js';

/** What all the files of one writer share. */
export interface FileShape extends ParquetSchema {
  readonly settings: WriteSettings;
}

const MAGIC = Buffer.from('PAR1');
const CODECS = { uncompressed: 0, snappy: 1, gzip: 2, brotli: 4, zstd: 6, lz4: 7 };
/** Of the strings and bytes in a row group's statistics. */
const BOUND_WIDTH = 64;
/** Java ignores the bounds of strings unless the writer's name has this form. */
const CREATED_BY = 'ggflow version 1.0.0';
const ORDERED_BY_TYPE = { 1: {} };

export const fileShape = (fields: readonly Field[], settings: WriteSettings): FileShape => ({
  ...parquetSchemaOf(fields),
  settings,
});

/** The greatest value (5) and the least (6), and whether each is exact (7, 8). */
function boundsOf(leaf: Leaf, { least, greatest, nans }: ChunkFacts): ThriftStruct {
  const { type, physical } = leaf;
  // Readers disagree on where NaN sorts.
  if (least === undefined || greatest === undefined || nans > 0) return {};
  // Java would compare these in another order, and skip rows.
  if (type === 'uuid' && least !== greatest) return {};
  if (physical === 'FLOAT' || physical === 'DOUBLE')
    return { 5: plainBytes(leaf, greatest || 0), 6: plainBytes(leaf, least || -0) };
  if (physical !== 'BYTE_ARRAY') return { 5: plainBytes(leaf, greatest), 6: plainBytes(leaf, least) };
  const upper = upperBound(type, greatest, BOUND_WIDTH);
  return upper ? { 5: upper, 6: lowerBound(type, least, BOUND_WIDTH), 7: false, 8: false } : {};
}

function describeChunk(leaf: Leaf, facts: ChunkFacts, offset: number, { compression }: WriteSettings): ThriftStruct {
  const { entries, nulls, size, uncompressedSize, dictionarySize } = facts;
  const columnMetaData = {
    1: PHYSICAL_TYPES[leaf.physical],
    2: [dictionarySize ? PLAIN_DICTIONARY : PLAIN, RLE],
    3: leaf.path,
    4: CODECS[compression.codec],
    5: BigInt(entries),
    6: BigInt(uncompressedSize),
    7: BigInt(size),
    9: BigInt(offset + dictionarySize),
    11: dictionarySize ? BigInt(offset) : undefined,
    12: { 3: BigInt(nulls), ...boundsOf(leaf, facts) },
  };
  return { 2: 0n, 3: columnMetaData };
}

const further = (known: Value | undefined, value: Value | undefined, direction: number): Value | undefined =>
  known === undefined || (value !== undefined && direction * compareValues(value, known) > 0) ? value : known;

/** A local file that grows by a row group at a time. It holds no descriptor open. */
export class ParquetFile {
  size = MAGIC.length;
  private rows = 0;
  private readonly groups: ThriftStruct[] = [];
  private readonly splitOffsets: number[] = [];
  private readonly totals: { least?: Value; greatest?: Value; nulls: number; nans: number; size: number }[];

  constructor(
    private readonly path: string,
    private readonly shape: FileShape,
  ) {
    this.totals = shape.leaves.map(() => ({ nulls: 0, nans: 0, size: 0 }));
  }

  async addGroup({ rows, chunks, bytes }: RowGroup): Promise<void> {
    const start = this.size;
    const columns = chunks.map((facts, at) => {
      const total = this.totals[at]!;
      total.least = further(total.least, facts.least, -1);
      total.greatest = further(total.greatest, facts.greatest, 1);
      for (const count of ['nulls', 'nans', 'size'] as const) total[count] += facts[count];
      this.size += facts.size;
      return describeChunk(this.shape.leaves[at]!, facts, this.size - facts.size, this.shape.settings);
    });
    const uncompressedSize = sum(chunks.map((facts) => facts.uncompressedSize));
    this.rows += rows;
    this.splitOffsets.push(start);
    this.groups.push({
      1: columns,
      2: BigInt(uncompressedSize),
      3: BigInt(rows),
      5: BigInt(start),
      6: BigInt(bytes.length),
    });
    if (start === MAGIC.length) await appendFile(this.path, MAGIC);
    await appendFile(this.path, bytes);
  }

  async finish(): Promise<LocalFile> {
    const { elements, leaves, settings } = this.shape;
    const orders = leaves.map(() => ORDERED_BY_TYPE);
    const footer = encodeThrift({ 1: 1, 2: elements, 3: BigInt(this.rows), 4: this.groups, 6: CREATED_BY, 7: orders });
    const ending = Buffer.concat([footer, Buffer.alloc(4), MAGIC]);
    ending.writeUInt32LE(footer.length, footer.length);
    this.size += ending.length;
    await appendFile(this.path, ending);
    const { size } = await stat(this.path);
    if (size !== this.size)
      throw new Error(`${this.path} has ${size} of ${this.size} bytes. Is something cleaning TMPDIR?`);
    // Iceberg keeps no metrics for what lies in a list or a map.
    const columns = leaves.flatMap(({ field, maxRepetition }, at) =>
      maxRepetition ? [] : { field, ...this.totals[at]! },
    );
    const layout = {
      sizeInBytes: this.size,
      columnSizes: new Map(leaves.map(({ field }, at) => [field.id, this.totals[at]!.size])),
      splitOffsets: this.splitOffsets,
    };
    return { path: this.path, metrics: { ...metricsOf(this.rows, columns, settings), ...layout } };
  }
}

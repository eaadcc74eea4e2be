import { Refusal } from '../../base/errors.js';
import { openAvro, writeAvro } from './avro.js';
import { BrokenFile } from './errors.js';
import { stringifyJson } from './json.js';
import type { FieldSummary, ManifestFile } from './manifest-list.js';
import { avroNames, decimalSize, manifestSchema, readingSchema } from './manifest-schemas.js';
import { withoutTypes, type Partition, type TypedSpec } from './partition.js';
import type { Schema } from './schema.js';
import { decimalOf, kindOf, type PrimitiveType } from './types.js';
import { uuidBounds } from './uuid-bounds.js';
import {
  compareForBounds,
  deserializeValue,
  promoteValue,
  serializeValue,
  unscaledBytes,
  type Value,
} from './values.js';

const CONTENTS = ['data', 'position-deletes', 'equality-deletes'] as const;
const STATUSES = ['existing', 'added', 'deleted'] as const;

/** Keyed by field id. */
export type ByColumn<Item> = ReadonlyMap<number, Item>;

/** A data file or a delete file. */
export interface DataFile {
  readonly content: (typeof CONTENTS)[number];
  readonly path: string;
  /** In upper case: PARQUET, AVRO, ORC or PUFFIN. */
  readonly format: string;
  readonly specId: number;
  readonly partition: Partition;
  readonly recordCount: number;
  readonly sizeInBytes: number;
  readonly columnSizes?: ByColumn<number>;
  readonly valueCounts?: ByColumn<number>;
  readonly nullCounts?: ByColumn<number>;
  readonly nanCounts?: ByColumn<number>;
  /** Made by `serializeValue`. */
  readonly lowerBounds?: ByColumn<Buffer>;
  readonly upperBounds?: ByColumn<Buffer>;
  readonly keyMetadata?: Buffer;
  readonly splitOffsets?: readonly number[];
  readonly equalityIds?: readonly number[];
  readonly sortOrderId?: number;
  readonly referencedDataFile?: string;
  /** Where a deletion vector lies in its Puffin file. */
  readonly contentOffset?: number;
  readonly contentSize?: number;
}

/** An entry to write. A new file leaves the numbers unset, and inherits them when its manifest is committed. */
export interface NewEntry {
  readonly status: (typeof STATUSES)[number];
  /** Version 1 needs it. */
  readonly snapshotId?: bigint;
  readonly sequenceNumber?: number;
  readonly fileSequenceNumber?: number;
  readonly file: DataFile;
}

/** An entry as read, with what it inherits filled in. */
export interface ManifestEntry extends NewEntry {
  readonly sequenceNumber: number;
}

type Pairs<Item> = { key: number; value: Item }[];
const toPairs = <Item>(map?: ByColumn<Item>): Pairs<Item> | undefined =>
  map && Array.from(map, ([key, value]) => ({ key, value }));

function fromPairs<Item>(pairs?: Pairs<Item> | null): ByColumn<Item> | undefined {
  if (!pairs) return undefined;
  const map = new Map<number, Item>();
  for (const { key, value } of pairs) map.set(key, value);
  return map;
}

function toAvroValue(type: PrimitiveType, value: Value | null): Value | null {
  if (value === null) return null;
  if (kindOf(type) === 'decimal') return unscaledBytes(value as bigint, decimalSize(decimalOf(type).precision));
  return type === 'uuid' || typeof value === 'object' ? serializeValue(type, value) : promoteValue(type, value);
}

function fromAvroValue(type: PrimitiveType, value: Value | null | undefined): Value | null {
  if (value === null || value === undefined) return null;
  return typeof value === 'object' ? deserializeValue(type, value) : promoteValue(type, value);
}

function toRecord({ file, ...entry }: NewEntry, spec: TypedSpec, names: readonly string[]) {
  const values = spec.fields.map(
    ({ type }, at) => [names[at]!, toAvroValue(type, file.partition[at] ?? null)] as const,
  );
  return {
    status: STATUSES.indexOf(entry.status),
    snapshot_id: entry.snapshotId,
    sequence_number: entry.sequenceNumber,
    file_sequence_number: entry.fileSequenceNumber,
    data_file: {
      content: CONTENTS.indexOf(file.content),
      file_path: file.path,
      file_format: file.format,
      partition: Object.fromEntries(values),
      record_count: file.recordCount,
      file_size_in_bytes: file.sizeInBytes,
      block_size_in_bytes: 64 * 2 ** 20,
      column_sizes: toPairs(file.columnSizes),
      value_counts: toPairs(file.valueCounts),
      null_value_counts: toPairs(file.nullCounts),
      nan_value_counts: toPairs(file.nanCounts),
      lower_bounds: toPairs(file.lowerBounds),
      upper_bounds: toPairs(file.upperBounds),
      key_metadata: file.keyMetadata,
      split_offsets: file.splitOffsets,
      equality_ids: file.equalityIds,
      sort_order_id: file.sortOrderId,
      referenced_data_file: file.referencedDataFile,
      content_offset: file.contentOffset,
      content_size_in_bytes: file.contentSize,
    },
  };
}

type Stored = ReturnType<typeof toRecord>;

function fileOf(stored: Stored['data_file'], spec: TypedSpec): DataFile {
  const content = CONTENTS[stored.content ?? 0];
  if (!content) throw new Refusal(`${stored.file_path} has content type ${stored.content}, which is not supported.`);
  return {
    content,
    path: stored.file_path,
    format: stored.file_format.toUpperCase(),
    specId: spec['spec-id'],
    partition: spec.fields.map(({ type, 'field-id': id }, at) =>
      fromAvroValue(type, stored.partition[`p${id}`] ?? stored.partition[`at${at}`]),
    ),
    recordCount: stored.record_count,
    sizeInBytes: stored.file_size_in_bytes,
    columnSizes: fromPairs(stored.column_sizes),
    valueCounts: fromPairs(stored.value_counts),
    nullCounts: fromPairs(stored.null_value_counts),
    nanCounts: fromPairs(stored.nan_value_counts),
    lowerBounds: fromPairs(stored.lower_bounds),
    upperBounds: fromPairs(stored.upper_bounds),
    keyMetadata: stored.key_metadata ?? undefined,
    splitOffsets: stored.split_offsets ?? undefined,
    equalityIds: stored.equality_ids ?? undefined,
    sortOrderId: stored.sort_order_id ?? undefined,
    referencedDataFile: stored.referenced_data_file ?? undefined,
    contentOffset: stored.content_offset ?? undefined,
    contentSize: stored.content_size_in_bytes ?? undefined,
  };
}

/** Every entry, deleted ones too. `spec` is the table's spec with the manifest's `specId`. */
export function* decodeManifest(bytes: Buffer, manifest: ManifestFile, spec: TypedSpec): Generator<ManifestEntry> {
  const { path, addedFiles, existingFiles, deletedFiles, sequenceNumber: inherited = 0 } = manifest;
  const avro = openAvro(bytes, path);
  let count = 0;
  for (const stored of avro.records<Stored>(readingSchema(avro.schema))) {
    const status = STATUSES[stored.status];
    if (!status) throw new BrokenFile(path, `has an entry of unknown status ${stored.status}`);
    if (!count++) checkPartitionFields(stored, spec, path);
    yield {
      status,
      snapshotId: stored.snapshot_id ?? manifest.addedSnapshotId,
      sequenceNumber: stored.sequence_number ?? inherited,
      fileSequenceNumber: stored.file_sequence_number ?? (status === 'added' || !inherited ? inherited : undefined),
      file: fileOf(stored.data_file, spec),
    };
  }
  // A file cut between two blocks is still valid Avro.
  const listed = (addedFiles ?? 0) + (existingFiles ?? 0) + (deletedFiles ?? 0);
  if (count < listed) throw new BrokenFile(path, `is truncated: it has ${count} of its ${listed} entries`);
  if (bytes.length < manifest.length && addedFiles === undefined)
    throw new BrokenFile(path, `is truncated: it has ${bytes.length} of its ${manifest.length} bytes`);
}

/** Taking an absent partition value for null would prune files that hold matching rows. */
function checkPartitionFields({ data_file: { partition } }: Stored, spec: TypedSpec, path: string): void {
  const absent = spec.fields.find(
    (field, at) => field.transform !== 'void' && !(`p${field['field-id']}` in partition || `at${at}` in partition),
  );
  if (absent) throw new BrokenFile(path, `lacks the partition field ${absent.name} of spec ${spec['spec-id']}`);
}

/** Undefined if no bounds would hold for every engine. */
function summarise(type: PrimitiveType, values: readonly (Value | null)[]): FieldSummary | undefined {
  const summary = { containsNull: values.includes(null), containsNan: values.includes(NaN) };
  const ordered = values.filter((value): value is Value => value !== null && !Number.isNaN(value));
  if (!ordered.length) return summary;
  const extreme = (sign: number): Value =>
    ordered.reduce((best, value) => (sign * compareForBounds(value, best) > 0 ? value : best));
  const bound = (sign: number): Buffer => serializeValue(type, promoteValue(type, extreme(sign)));
  const bounds =
    type === 'uuid' ? uuidBounds(extreme(-1) as string, extreme(1) as string) : { lower: bound(-1), upper: bound(1) };
  return bounds && { ...summary, lowerBound: bounds.lower, upperBound: bounds.upper };
}

export interface ManifestLayout {
  readonly version: number;
  readonly schema: Schema;
  readonly spec: TypedSpec;
}

/** The bytes to store at `path`, and their line for a manifest list. Entries are all data, or all deletes. */
export function encodeManifest(
  path: string,
  { version, schema, spec }: ManifestLayout,
  entries: readonly NewEntry[],
): { bytes: Buffer; manifest: ManifestFile } {
  const holdsDeletes = entries.some(({ file }) => file.content !== 'data');
  const stray = entries.find(
    ({ file }) => file.specId !== spec['spec-id'] || (holdsDeletes && file.content === 'data'),
  );
  if (stray || (holdsDeletes && version === 1))
    throw new Error(`${(stray ?? entries[0]!).file.path} does not belong in the manifest ${path}.`);
  const content = holdsDeletes ? 'deletes' : 'data';
  const metadata = {
    schema: stringifyJson(schema),
    'schema-id': String(schema['schema-id']),
    'partition-spec': stringifyJson(withoutTypes(spec).fields),
    'partition-spec-id': String(spec['spec-id']),
    'format-version': String(version),
    ...(version > 1 && { content }),
  };
  const names = avroNames(spec);
  const records = entries.map((entry) => toRecord(entry, spec, names));
  const bytes = writeAvro(manifestSchema(version, spec), metadata, records);

  const having = (status: NewEntry['status']) => entries.filter((entry) => entry.status === status);
  const added = having('added');
  const existing = having('existing');
  const deleted = having('deleted');
  const rows = (some: NewEntry[]): number => some.reduce((sum, { file }) => sum + file.recordCount, 0);
  const oldest = [...added, ...existing].reduce((min, each) => Math.min(min, each.sequenceNumber ?? min), Infinity);
  const column = (at: number) => entries.map(({ file }) => file.partition[at] ?? null);
  const summaries = spec.fields.map(({ type }, at) => summarise(type, column(at)));
  const manifest: ManifestFile = {
    path,
    length: bytes.length,
    specId: spec['spec-id'],
    content,
    minSequenceNumber: oldest === Infinity ? undefined : oldest,
    addedFiles: added.length,
    existingFiles: existing.length,
    deletedFiles: deleted.length,
    addedRows: rows(added),
    existingRows: rows(existing),
    deletedRows: rows(deleted),
    // One summary without bounds would say that the field is always null, so all are left out.
    partitions: summaries.every((summary) => summary !== undefined) ? summaries : undefined,
  };
  return { bytes, manifest };
}

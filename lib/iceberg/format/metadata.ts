import { randomBytes } from 'node:crypto';
import { Refusal } from '../../base/errors.js';
import { withTypes, type PartitionSpec, type TypedSpec } from './partition.js';
import type { Schema } from './schema.js';

export const MAIN_BRANCH = 'main';

export type Properties = Readonly<Record<string, string>>;

export interface Snapshot {
  readonly 'snapshot-id': bigint;
  readonly 'parent-snapshot-id'?: bigint;
  /** 0 in format version 1. */
  readonly 'sequence-number': number;
  readonly 'timestamp-ms': number;
  readonly 'manifest-list'?: string;
  /** What early version 1 tables have in place of a manifest list. */
  readonly manifests?: readonly string[];
  /** Holds `operation`: append, replace, overwrite or delete. */
  readonly summary?: Properties;
  readonly 'schema-id'?: number;
  readonly 'key-id'?: string;
}

export interface SnapshotRef {
  readonly 'snapshot-id': bigint;
  readonly type: 'branch' | 'tag';
  readonly 'min-snapshots-to-keep'?: number;
  readonly 'max-snapshot-age-ms'?: number | bigint;
  readonly 'max-ref-age-ms'?: number | bigint;
}

export interface SortField {
  readonly 'source-id': number;
  readonly transform: string;
  readonly direction: 'asc' | 'desc';
  readonly 'null-order': 'nulls-first' | 'nulls-last';
}

export interface SortOrder {
  readonly 'order-id': number;
  readonly fields: readonly SortField[];
}

export interface StatisticsFile {
  readonly 'snapshot-id': bigint | number;
  readonly 'statistics-path': string;
}

/** Every format version, in the shape of version 2. Keys that are not named here are carried along untouched. */
export interface TableMetadata {
  readonly 'format-version': 1 | 2 | 3;
  /** Early version 1 tables have none. */
  readonly 'table-uuid'?: string;
  readonly location: string;
  readonly 'last-sequence-number': number;
  readonly 'last-updated-ms': number;
  readonly 'last-column-id': number;
  readonly schemas: readonly Schema[];
  readonly 'current-schema-id': number;
  readonly 'partition-specs': readonly PartitionSpec[];
  readonly 'default-spec-id': number;
  readonly 'last-partition-id': number;
  readonly 'sort-orders': readonly SortOrder[];
  readonly 'default-sort-order-id': number;
  readonly properties: Properties;
  readonly snapshots: readonly Snapshot[];
  /** The current snapshot is that of the branch `main`. */
  readonly refs: Readonly<Record<string, SnapshotRef>>;
  readonly 'snapshot-log': readonly { readonly 'snapshot-id': bigint; readonly 'timestamp-ms': number }[];
  readonly 'metadata-log': readonly { readonly 'metadata-file': string; readonly 'timestamp-ms': number }[];
  readonly statistics?: readonly StatisticsFile[];
  readonly 'partition-statistics'?: readonly StatisticsFile[];
}

function present<Item>(item: Item | undefined, what: string, metadata: TableMetadata): Item {
  if (item === undefined) throw new Error(`The metadata of the table at ${metadata.location} has no ${what}.`);
  return item;
}

export function schemaById(metadata: TableMetadata, id: number): Schema {
  const schema = metadata.schemas.find((each) => each['schema-id'] === id);
  return present(schema, `schema ${id}`, metadata);
}

export const currentSchema = (metadata: TableMetadata): Schema => schemaById(metadata, metadata['current-schema-id']);

export const schemasNewestFirst = (metadata: TableMetadata): Schema[] => [
  currentSchema(metadata),
  ...metadata.schemas.toSorted((left, right) => right['schema-id'] - left['schema-id']),
];

export function specById(metadata: TableMetadata, id: number): TypedSpec {
  const spec = metadata['partition-specs'].find((each) => each['spec-id'] === id);
  return withTypes(present(spec, `partition spec ${id}`, metadata), schemasNewestFirst(metadata));
}

export const currentSpec = (metadata: TableMetadata): TypedSpec => specById(metadata, metadata['default-spec-id']);

export const snapshotById = (metadata: TableMetadata, id: bigint): Snapshot | undefined =>
  metadata.snapshots.find((snapshot) => snapshot['snapshot-id'] === id);

export const refByName = (metadata: TableMetadata, name: string): SnapshotRef | undefined =>
  Object.hasOwn(metadata.refs, name) ? metadata.refs[name] : undefined;

/** Undefined if there is no such branch or tag, as with `main` of an empty table. */
export function snapshotOfRef(metadata: TableMetadata, name = MAIN_BRANCH): Snapshot | undefined {
  const id = refByName(metadata, name)?.['snapshot-id'];
  return id === undefined ? undefined : present(snapshotById(metadata, id), `snapshot ${id}`, metadata);
}

/** The snapshot itself, then its parents for as long as they have not expired. */
export function ancestorsOf(metadata: TableMetadata, id: bigint | undefined): Snapshot[] {
  const unseen = new Map<bigint | undefined, Snapshot>(metadata.snapshots.map((each) => [each['snapshot-id'], each]));
  const ancestors = [];
  for (let snapshot = unseen.get(id); snapshot; snapshot = unseen.get(snapshot['parent-snapshot-id'])) {
    unseen.delete(snapshot['snapshot-id']);
    ancestors.push(snapshot);
  }
  return ancestors;
}

/** Its files need keys that we cannot get, and on Hive each commit must also record a hash of its metadata. */
export function refuseEncrypted(table: string, { properties }: Pick<TableMetadata, 'properties'>): void {
  if (properties['encryption.key-id'])
    throw new Refusal(`${table} is encrypted, which is not supported. Use an engine that has its keys.`);
}

export const newSnapshotId = (): bigint => BigInt.asUintN(63, randomBytes(8).readBigUInt64LE()) || 1n;

const folderOf = (metadata: TableMetadata, property: string, name: string): string =>
  (metadata.properties[property] ?? `${metadata.location.replace(/\/+$/, '')}/${name}`).replace(/\/+$/, '');

export const metadataFolder = (metadata: TableMetadata): string =>
  folderOf(metadata, 'write.metadata.path', 'metadata');

export const dataFolder = (metadata: TableMetadata): string => folderOf(metadata, 'write.data.path', 'data');

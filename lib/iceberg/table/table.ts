import { openAvro } from '../format/avro.js';
import { BrokenFile, MissingFile } from '../format/errors.js';
import { decodeManifestList, type ManifestFile } from '../format/manifest-list.js';
import { decodeManifest, type ManifestEntry } from '../format/manifest.js';
import { snapshotById, specById, type Snapshot, type TableMetadata } from '../format/metadata.js';
import type { Storage } from '../storage/storage.js';
import { requireWholeList } from './list-check.js';

/** One version of a table, and the storage that reaches its files. */
export interface Table {
  readonly metadata: TableMetadata;
  readonly metadataLocation: string;
  readonly storage: Storage;
}

async function describeUnlisted({ storage }: Table, snapshot: Snapshot, path: string): Promise<ManifestFile> {
  const bytes = await storage.read(path);
  const specId = Number(openAvro(bytes, path).metadata['partition-spec-id'] ?? 0);
  const numbers = { sequenceNumber: 0, minSequenceNumber: 0, addedSnapshotId: snapshot['snapshot-id'] };
  return { path, length: bytes.length, specId, content: 'data', ...numbers };
}

/** With no check that the list is whole. */
export async function readAsListed(table: Table, snapshot: Snapshot): Promise<ManifestFile[]> {
  const location = snapshot['manifest-list'];
  if (location !== undefined) return decodeManifestList(await table.storage.read(location), location);
  if (!snapshot.manifests)
    throw new BrokenFile(table.metadataLocation, `names no manifests for snapshot ${snapshot['snapshot-id']}`);
  return Promise.all(snapshot.manifests.map((path) => describeUnlisted(table, snapshot, path)));
}

async function readParentList(table: Table, snapshot: Snapshot): Promise<ManifestFile[] | undefined> {
  const id = snapshot['parent-snapshot-id'];
  const parent = id === undefined ? undefined : snapshotById(table.metadata, id);
  return (
    parent &&
    readAsListed(table, parent).catch((error: unknown) => {
      if (error instanceof MissingFile) return undefined;
      throw error;
    })
  );
}

/** A snapshot's manifests. No snapshot has none. */
export async function readManifestList(table: Table, snapshot: Snapshot | undefined): Promise<ManifestFile[]> {
  if (!snapshot) return [];
  const manifests = await readAsListed(table, snapshot);
  if (snapshot['manifest-list'] !== undefined)
    await requireWholeList(table.metadata, snapshot, manifests, () => readParentList(table, snapshot));
  return manifests;
}

/** Every entry, deleted ones too. They are decoded as they are iterated, once. */
export async function readManifest(table: Table, manifest: ManifestFile): Promise<Iterable<ManifestEntry>> {
  return decodeManifest(await table.storage.read(manifest.path), manifest, specById(table.metadata, manifest.specId));
}

import { BrokenFile } from './errors.js';
import { openAvro } from './format/avro.js';
import { decodeManifestList, type ManifestFile } from './format/manifest-list.js';
import { decodeManifest, type ManifestEntry } from './format/manifest.js';
import { specById, type Snapshot, type TableMetadata } from './format/metadata.js';
import type { Storage } from './storage/storage.js';

/** One version of a table, and the storage that reaches its files. */
export interface Table {
  readonly metadata: TableMetadata;
  readonly metadataLocation: string;
  readonly storage: Storage;
}

/** Avro writers close a block at 16 kB or more. */
const FEWEST_IN_A_BLOCK = 32;

async function describeUnlisted({ storage }: Table, snapshot: Snapshot, path: string): Promise<ManifestFile> {
  const bytes = await storage.read(path);
  const specId = Number(openAvro(bytes, path).metadata['partition-spec-id'] ?? 0);
  const numbers = { sequenceNumber: 0, minSequenceNumber: 0, addedSnapshotId: snapshot['snapshot-id'] };
  return { path, length: bytes.length, specId, content: 'data', ...numbers };
}

/** A snapshot's manifests. No snapshot has none. */
export async function readManifestList(table: Table, snapshot: Snapshot | undefined): Promise<ManifestFile[]> {
  if (!snapshot) return [];
  const location = snapshot['manifest-list'];
  if (location === undefined) {
    if (!snapshot.manifests)
      throw new BrokenFile(table.metadataLocation, `names no manifests for snapshot ${snapshot['snapshot-id']}`);
    return Promise.all(snapshot.manifests.map((path) => describeUnlisted(table, snapshot, path)));
  }
  const manifests = decodeManifestList(await table.storage.read(location), location);
  // Nothing records a manifest list's length, and one cut between two blocks is still valid Avro.
  const live = manifests.reduce((sum, each) => sum + (each.addedFiles ?? NaN) + (each.existingFiles ?? NaN), 0);
  const { 'total-data-files': data, 'total-delete-files': deletes = 0 } = snapshot.summary ?? {};
  const total = Number(data) + Number(deletes);
  // Some writers miscount their totals, so they are trusted only where such a cut is possible.
  if (live < total && (manifests.length === 0 || manifests.length >= FEWEST_IN_A_BLOCK))
    throw new BrokenFile(location, `is truncated: it lists ${live} of the snapshot's ${total} files`);
  return manifests;
}

/** Every entry, deleted ones too. They are decoded as they are iterated, once. */
export async function readManifest(table: Table, manifest: ManifestFile): Promise<Iterable<ManifestEntry>> {
  return decodeManifest(await table.storage.read(manifest.path), manifest, specById(table.metadata, manifest.specId));
}

import { groupBy, sum } from '../../base/collections.js';
import { encodeManifestList, hasNoLiveFiles, liveFileCount, type ManifestFile } from '../format/manifest-list.js';
import { encodeManifest, type DataFile, type ManifestEntry, type NewEntry } from '../format/manifest.js';
import {
  MAIN_BRANCH,
  currentSchema,
  metadataFolder,
  snapshotOfRef,
  specById,
  type Properties,
  type Snapshot,
  type TableMetadata,
} from '../format/metadata.js';
import type { PartitionSpec } from '../format/partition.js';
import { readManifest, readManifestList, type Table } from '../table/table.js';
import { writeSettings } from '../write/settings.js';
import { manifestKind, type WriteAttempt } from '../write/staged-files.js';
import { summaryTally } from './summary.js';

/** What a snapshot does to its parent. */
export interface FileChange {
  /** No row of the branch stays. */
  readonly replacesAll?: boolean;
  /** The snapshot has no parent, and so only the added files. For a new branch. */
  readonly standsAlone?: boolean;
  readonly summary?: Properties;
  readonly added: readonly DataFile[];
  /** Asked about each live file of the parent. Without it, the parent's manifests are not read. */
  readonly removes?: (entry: ManifestEntry) => boolean;
  /** How many of the added rows are only copies of removed ones. */
  readonly carriedRows?: number;
  /** A partition spec that some of the files have, and the table does not yet. */
  readonly newSpec?: PartitionSpec;
  /** The table has the same rows afterwards, which makes it a `replace` snapshot. */
  readonly keepsRows?: boolean;
  /** Of the added files, if later equality deletes must still apply to them. Default: the snapshot's own. */
  readonly sequenceNumber?: number;
  /** Picks manifests of the parent to write again, in place of those that every commit merges. */
  readonly rewrites?: (manifests: readonly ManifestFile[]) => readonly ManifestFile[];
}

export const FILES_PER_MANIFEST = 8192;
const FEW_FILES = 500;

/** A branch that does not exist yet starts from main. */
export const headOf = (metadata: TableMetadata, branch = MAIN_BRANCH): Snapshot | undefined =>
  snapshotOfRef(metadata, branch) ?? snapshotOfRef(metadata, MAIN_BRANCH);

export async function* liveEntries(table: Table, snapshot: Snapshot | undefined): AsyncGenerator<ManifestEntry> {
  for (const manifest of await readManifestList(table, snapshot))
    for (const entry of await readManifest(table, manifest)) if (entry.status !== 'deleted') yield entry;
}

/** Every commit adds a manifest, and every reader opens them all, so many small ones are merged. */
function dueForMerging(metadata: TableMetadata, manifests: readonly ManifestFile[]): Set<ManifestFile> {
  const tooMany = writeSettings(metadata).manifestsToMerge;
  const small = manifests.filter((manifest) => liveFileCount(manifest) < FEW_FILES);
  const kinds = groupBy(small, ({ specId, content }) => `${specId} ${content}`);
  return new Set([...kinds.values()].filter((alike) => alike.length >= tooMany).flat());
}

/** Writes entries as manifests, holding few of them at a time. */
function manifestWriter({ metadata, storage }: Table, attempt: WriteAttempt) {
  const written: ManifestFile[] = [];
  const waiting = new Map<string, NewEntry[]>();
  async function flush(kind: string): Promise<void> {
    const entries = waiting.get(kind)!;
    const path = `${metadataFolder(metadata)}/${attempt.token}-m${written.length}.avro`;
    const spec = specById(metadata, entries[0]!.file.specId);
    const layout = { version: metadata['format-version'], schema: currentSchema(metadata), spec };
    const { bytes, manifest } = encodeManifest(path, layout, entries);
    await attempt.announce(path);
    await storage.write(path, bytes);
    written.push(manifest);
    waiting.delete(kind);
  }
  return {
    async add(entry: NewEntry): Promise<void> {
      const kind = manifestKind(entry);
      if (!waiting.has(kind)) waiting.set(kind, []);
      if (waiting.get(kind)!.push(entry) >= FILES_PER_MANIFEST) await flush(kind);
    },
    async finish(): Promise<ManifestFile[]> {
      for (const kind of [...waiting.keys()]) await flush(kind);
      return written;
    },
  };
}

/** Counted afresh, so that a parent's miscount does not pass to us: readers hold the list against these. */
function fileTotals(manifests: readonly ManifestFile[]): Properties {
  const total = (content: ManifestFile['content']): string =>
    String(sum(manifests.filter((manifest) => manifest.content === content).map(liveFileCount)));
  return { 'total-data-files': total('data'), 'total-delete-files': total('deletes') };
}

/** Writes the manifests and the manifest list of a snapshot on top of `branch`. Nothing is committed. */
export async function writeSnapshot(
  table: Table,
  attempt: WriteAttempt,
  {
    snapshotId,
    branch,
    summary,
  }: { readonly snapshotId: bigint; readonly branch?: string; readonly summary?: Properties },
  { added, removes, newSpec, keepsRows, sequenceNumber, rewrites, ...change }: FileChange,
): Promise<{ snapshot: Snapshot; isEmpty: boolean }> {
  const { metadata, storage } = table;
  const parent = change.standsAlone ? undefined : headOf(metadata, branch);
  const specs = [...metadata['partition-specs'], ...(newSpec ? [newSpec] : [])];
  const tally = summaryTally();
  const writer = manifestWriter({ ...table, metadata: { ...metadata, 'partition-specs': specs } }, attempt);
  for (const file of added) {
    tally.count('added', file);
    await writer.add({ status: 'added', snapshotId, sequenceNumber, file });
  }

  const listed = await readManifestList(table, parent);
  const inherited = listed.filter((manifest) => !hasNoLiveFiles(manifest));
  const merging = rewrites ? new Set(rewrites(listed)) : dueForMerging(metadata, inherited);
  const kept: ManifestFile[] = [];
  for (const manifest of inherited) {
    // Version 1 may have left out the counts, which a later version's list must have.
    const isUncounted = !liveFileCount(manifest) || manifest.addedRows === undefined;
    const mustRewrite = merging.has(manifest) || isUncounted;
    const entries = mustRewrite || removes ? [...(await readManifest(table, manifest))] : [];
    const live = entries.filter(({ status }) => status !== 'deleted');
    const removed = new Set(removes ? live.filter(removes) : []);
    if (!mustRewrite && removed.size === 0) kept.push(manifest);
    else {
      for (const entry of live) {
        if (removed.has(entry)) tally.count('removed', entry.file);
        await writer.add(
          removed.has(entry) ? { ...entry, status: 'deleted', snapshotId } : { ...entry, status: 'existing' },
        );
      }
    }
  }

  const manifests = [...(await writer.finish()), ...kept];
  const operation = keepsRows && {
    operation: 'replace',
    'manifests-created': String(manifests.length - kept.length),
    'manifests-kept': String(kept.length),
    'manifests-replaced': String(listed.length - kept.length),
  };
  const list = `${metadataFolder(metadata)}/snap-${snapshotId}-${attempt.token}.avro`;
  const snapshot: Snapshot = {
    'snapshot-id': snapshotId,
    'parent-snapshot-id': parent?.['snapshot-id'],
    'sequence-number': metadata['format-version'] > 1 ? metadata['last-sequence-number'] + 1 : 0,
    // Time travel takes a child to be younger than its parent, whatever the clocks of their writers said.
    'timestamp-ms': Math.max(Date.now(), metadata['last-updated-ms'] + 1),
    'manifest-list': list,
    'schema-id': metadata['current-schema-id'],
    summary: { ...tally.summary(parent), ...fileTotals(manifests), ...operation, ...change.summary, ...summary },
  };
  await attempt.announce(list);
  await storage.write(list, encodeManifestList(metadata['format-version'], snapshot, manifests));
  return { snapshot, isEmpty: tally.isEmpty() && !(rewrites && merging.size > 0) };
}

// The files that snapshots rest on.
import { unescape } from 'node:querystring';
import pMap, { pMapIterable } from 'p-map';
import { MissingFile } from '../format/errors.js';
import type { ManifestFile } from '../format/manifest-list.js';
import type { Snapshot, TableMetadata } from '../format/metadata.js';
import { fileNameOf } from '../storage/storage.js';
import { readAsListed, readManifest, readManifestList, type Table } from '../table/table.js';

export interface SizedFile {
  readonly location: string;
  readonly size: number;
}

const FILES_AT_ONCE = 8;

/**
 * Files are told apart by their names alone, which every engine makes unique. One place has many spellings: `s3a:` and
 * `s3:`, two name nodes, a link, an escape. To take two files for one only keeps a file, and the reverse loses rows.
 */
export const identityOf = (location: string): string => unescape(fileNameOf(location));

export interface Walk {
  /** For snapshots that have expired, and whose files may be partly deleted. */
  readonly skipsMissing?: boolean;
  readonly signal?: AbortSignal;
}

function readEach<Item, Result>(
  items: Iterable<Item>,
  read: (item: Item) => Promise<Iterable<Result>>,
  { skipsMissing, signal }: Walk,
): AsyncIterable<Iterable<Result>> {
  async function readOne(item: Item): Promise<Iterable<Result>> {
    signal?.throwIfAborted();
    return read(item).catch((error: unknown) => {
      if (skipsMissing && error instanceof MissingFile) return [];
      throw error;
    });
  }
  return pMapIterable(items, readOne, { concurrency: FILES_AT_ONCE });
}

/** Each once, by its path. */
export async function manifestsOf(
  table: Table,
  snapshots: readonly Snapshot[],
  walk: Walk,
): Promise<Map<string, ManifestFile>> {
  const manifests = new Map<string, ManifestFile>();
  const readList = walk.skipsMissing ? readAsListed : readManifestList;
  for await (const listed of readEach(snapshots, (snapshot) => readList(table, snapshot), walk))
    for (const manifest of listed) manifests.set(manifest.path, manifest);
  return manifests;
}

/** The data files and delete files that the manifests keep. An entry that only records a removal keeps none. */
export async function visitLiveFiles(
  table: Table,
  manifests: Iterable<ManifestFile>,
  walk: Walk,
  visit: (file: SizedFile) => void,
): Promise<void> {
  for await (const entries of readEach(manifests, (manifest) => readManifest(table, manifest), walk))
    for (const { status, file } of entries)
      if (status !== 'deleted') visit({ location: file.path, size: file.sizeInBytes });
}

/** Asks the storage for the sizes that the metadata does not give. */
export function withSizes(
  { storage }: Table,
  files: readonly { readonly location: string; readonly size?: number }[],
  signal?: AbortSignal,
): Promise<SizedFile[]> {
  return pMap(files, async ({ location, size }) => ({ location, size: size ?? (await storage.size(location)) ?? 0 }), {
    concurrency: FILES_AT_ONCE,
    signal,
  });
}

export const statisticsOf = (metadata: TableMetadata) => [
  ...(metadata.statistics ?? []),
  ...(metadata['partition-statistics'] ?? []),
];

/** Every file that this version of the table needs, some of them more than once. Throws if any part cannot be read. */
export async function visitNeeded(table: Table, walk: Walk, visit: (location: string) => void): Promise<void> {
  const { metadata, metadataLocation } = table;
  const manifests = await manifestsOf(table, metadata.snapshots, walk);
  [
    metadataLocation,
    ...metadata['metadata-log'].map((entry) => entry['metadata-file']),
    ...statisticsOf(metadata).map((file) => file['statistics-path']),
    ...metadata.snapshots.flatMap((snapshot) => snapshot['manifest-list'] ?? []),
    ...manifests.keys(),
  ].forEach((location) => visit(location));
  await visitLiveFiles(table, manifests.values(), walk, ({ location }) => visit(location));
}

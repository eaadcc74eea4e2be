// Expiry: snapshots leave the table in one commit, and then the files go that only they reach.
//
// After the commit nothing names those files, so a crash would leave them for good. A record of the snapshots is
// therefore written first, beside the metadata. Deleting always starts from such a record and the table as it is then: a
// file goes only if a recorded snapshot reaches it and no snapshot of the table does. So a record is harmless whether
// its commit landed or not, and any later run finishes what a record has begun. Data files go first, then manifests,
// then their lists, and the record last, so that each is still named by something while it exists.
import { randomUUID } from 'node:crypto';
import { sum } from '../../base/collections.js';
import type { Catalog, TableName } from '../catalog/catalog.js';
import { parseMetadata, serializeMetadata } from '../format/metadata-json.js';
import { metadataFolder, type TableMetadata } from '../format/metadata.js';
import { assertRefUnchanged, assertSameTable, type Update } from '../format/updates.js';
import { readIfThere } from '../storage/storage.js';
import { vouchingProperties } from '../table/list-check.js';
import { readManifestList, type Table } from '../table/table.js';
import { foldersOf, liesWithin } from './ownership.js';
import {
  identityOf,
  manifestsOf,
  statisticsOf,
  visitLiveFiles,
  visitNeeded,
  withSizes,
  type SizedFile,
} from './reachable.js';
import { removeInBatches } from './removal.js';
import type { Expiry } from './retention.js';

export const RECORD_NAME = 'ggflow-expired-';

/** A part of a table's metadata, with only the snapshots that expire. */
type ExpiredPart = TableMetadata;

export function expiredPart(metadata: TableMetadata, { snapshots }: Expiry): ExpiredPart {
  const ids = new Set(snapshots.map((snapshot) => snapshot['snapshot-id']));
  const statistics = statisticsOf(metadata).filter((file) => ids.has(BigInt(file['snapshot-id'])));
  return {
    ...metadata,
    snapshots,
    statistics,
    'partition-statistics': [],
    refs: {},
    'snapshot-log': [],
    'metadata-log': [],
  };
}

/** Reads the lists of the snapshots that lose their parents, since a broken one may be repaired only from its parent. */
async function checkSurvivors(table: Table, expiring: ReadonlySet<bigint | undefined>): Promise<Update[]> {
  const survivors = table.metadata.snapshots.filter((snapshot) => !expiring.has(snapshot['snapshot-id']));
  const checked = [];
  for (const snapshot of survivors.filter((each) => expiring.has(each['parent-snapshot-id'])))
    checked.push({ snapshot, listed: await readManifestList(table, snapshot) });
  const updates = vouchingProperties({ ...table.metadata, snapshots: survivors }, checked);
  return updates ? [{ action: 'set-properties', updates }] : [];
}

export async function expiryUpdates(table: Table, { snapshots, refs, cutoffMs }: Expiry): Promise<Update[]> {
  const ids = snapshots.map((snapshot) => snapshot['snapshot-id']);
  return [
    ...(await checkSurvivors(table, new Set(ids))),
    ...refs.map((name) => ({ action: 'remove-snapshot-ref', 'ref-name': name }) as const),
    { action: 'remove-snapshots', 'snapshot-ids': ids },
    { action: 'trim-metadata-log', 'before-ms': cutoffMs },
  ];
}

/** Throws CommitConflict if a branch or tag has moved since `table` was loaded. */
export async function commitExpiry(catalog: Catalog, name: TableName, table: Table, expiry: Expiry): Promise<void> {
  const { metadata, storage } = table;
  const updates = await expiryUpdates(table, expiry);
  const record = `${metadataFolder(metadata)}/${RECORD_NAME}${randomUUID()}.json`;
  await storage.write(record, serializeMetadata(expiredPart(metadata, expiry)));
  const unmoved = Object.keys(metadata.refs).map((ref) => assertRefUnchanged(metadata, ref));
  await catalog.commit(name, [...assertSameTable(metadata), ...unmoved], updates);
}

export interface ExpiredFiles {
  /** In the order of their deletion. */
  readonly stages: readonly (readonly SizedFile[])[];
  /** How many lie outside the table's folders, as imported files do. They may have other users, and stay. */
  readonly foreign: number;
}

/** The files that `expired` reaches and `table` does not. */
export async function expiredFiles(table: Table, expired: ExpiredPart, signal?: AbortSignal): Promise<ExpiredFiles> {
  const past = { ...table, metadata: expired };
  const walk = { skipsMissing: true, signal };
  const manifests = await manifestsOf(past, expired.snapshots, walk);
  for (const path of (await manifestsOf(table, table.metadata.snapshots, { signal })).keys()) manifests.delete(path);

  const contents = new Map<string, SizedFile>();
  await visitLiveFiles(past, manifests.values(), walk, (file) => contents.set(file.location, file));
  const lists = expired.snapshots.flatMap((snapshot) => snapshot['manifest-list'] ?? []);
  const stages = [
    [...contents.values(), ...statisticsOf(expired).map((file) => ({ location: file['statistics-path'] }))],
    Array.from(manifests.values(), ({ path, length }) => ({ location: path, size: length })),
    lists.map((location) => ({ location })),
  ];
  const unneeded = new Set(stages.flat().map(({ location }) => identityOf(location)));
  await visitNeeded(table, { signal }, (location) => unneeded.delete(identityOf(location)));

  const folders = foldersOf(table.metadata);
  const due = stages.map((files) => files.filter(({ location }) => unneeded.has(identityOf(location))));
  const own = due.map((files) => files.filter(({ location }) => folders.some((each) => liesWithin(each, location))));
  return {
    stages: await Promise.all(own.map((files) => withSizes(table, files, signal))),
    foreign: due.flat().length - own.flat().length,
  };
}

export interface Deleted {
  readonly files: number;
  readonly bytes: number;
  readonly foreign: number;
}

export const sizeOf = ({ stages, foreign }: ExpiredFiles): Deleted => ({
  files: stages.flat().length,
  bytes: sum(stages.flat().map(({ size }) => size)),
  foreign,
});

/** Finishes every expiry that has a record. */
export async function deleteExpiredFiles(load: () => Promise<Table>, signal?: AbortSignal): Promise<Deleted[]> {
  const { metadata, storage } = await load();
  const records = [];
  for await (const { location } of storage.list(`${metadataFolder(metadata)}/${RECORD_NAME}`)) records.push(location);
  const deleted: Deleted[] = [];
  for (const record of records) {
    const bytes = await readIfThere(storage, record);
    const expired = bytes && parseMetadata(bytes, record);
    const table = await load();
    if (!expired || expired['table-uuid'] !== table.metadata['table-uuid']) continue;
    const files = await expiredFiles(table, expired, signal);
    for (const stage of files.stages) await removeInBatches(table.storage, stage, signal);
    await table.storage.remove([record]);
    deleted.push(sizeOf(files));
  }
  return deleted;
}

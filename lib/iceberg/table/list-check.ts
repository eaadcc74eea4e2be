// Nothing records a manifest list's length, and one that is cut between two Avro blocks is still a valid file. It would
// read as a smaller table, and the next commit would make the loss final. So the list is held against its snapshot's
// summary. Some writers miscount their totals, and a list that falls short of them gets a second test: it is whole if
// it accounts for every file of its parent, and for those that the snapshot added.
import { sum } from '../../base/collections.js';
import { BrokenFile } from '../format/errors.js';
import { liveFileCount, type ManifestFile } from '../format/manifest-list.js';
import type { Properties, Snapshot, TableMetadata } from '../format/metadata.js';

/** Holds the ids of snapshots whose lists are known to be whole, with commas between. */
const VOUCHED_PROPERTY = 'ggflow.read.miscounted-snapshot';

/** NaN if the summary lacks the data files' figure. */
function stated({ summary = {} }: Snapshot, dataFiles: string, deleteFiles: string): number {
  return Number(summary[dataFiles]) + Number(summary[deleteFiles] ?? 0);
}

const vouchedIn = (properties: Properties): string[] => properties[VOUCHED_PROPERTY]?.split(/\s*,\s*/) ?? [];

const liveFilesIn = (manifests: readonly ManifestFile[]): number => sum(manifests.map(liveFileCount));

/** How many files a snapshot has, going by its parent's list. */
function expectedAfter(parent: readonly ManifestFile[], snapshot: Snapshot, listed: readonly ManifestFile[]): number {
  const count = (name: string): number => Number(snapshot.summary?.[name] ?? 0);
  const own = listed.filter(({ addedSnapshotId }) => addedSnapshotId === snapshot['snapshot-id']);
  const removed = Math.max(
    count('deleted-data-files') + count('removed-delete-files'),
    sum(own.map(({ deletedFiles = 0 }) => deletedFiles)),
  );
  return liveFilesIn(parent) + count('added-data-files') + count('added-delete-files') - removed;
}

/** `readParent` gives undefined if there is no parent, or no longer one. */
export async function requireWholeList(
  { properties }: TableMetadata,
  snapshot: Snapshot,
  listed: readonly ManifestFile[],
  readParent: () => Promise<readonly ManifestFile[] | undefined>,
): Promise<void> {
  const id = String(snapshot['snapshot-id']);
  const live = liveFilesIn(listed);
  const total = stated(snapshot, 'total-data-files', 'total-delete-files');
  if (live >= total || Number.isNaN(live) || vouchedIn(properties).includes(id)) return;
  // Without totals, only an append is sure to say all that it did.
  if (Number.isNaN(total) && snapshot.summary?.operation !== 'append') return;
  const parent = await readParent();
  const expected = parent || Number.isNaN(total) ? expectedAfter(parent ?? [], snapshot, listed) : total;
  if (live >= expected) return;
  throw new BrokenFile(
    snapshot['manifest-list']!,
    `is truncated: it lists ${live} of the snapshot's ${expected} files`,
    `Restore the file, or roll back. If the snapshot's writer only miscounted, set the table property ${VOUCHED_PROPERTY}=${id}.`,
  );
}

/** For whole lists whose parents are about to expire, after which the second test could no longer clear them. */
export function vouchingProperties(
  { properties, snapshots }: TableMetadata,
  whole: readonly { readonly snapshot: Snapshot; readonly listed: readonly ManifestFile[] }[],
): Properties | undefined {
  const idOf = (snapshot: Snapshot): string => String(snapshot['snapshot-id']);
  const miscounted = whole
    .filter(({ snapshot, listed }) => liveFilesIn(listed) < stated(snapshot, 'total-data-files', 'total-delete-files'))
    .map(({ snapshot }) => idOf(snapshot));
  if (miscounted.length === 0) return undefined;
  const vouched = new Set([...vouchedIn(properties), ...miscounted]);
  return {
    [VOUCHED_PROPERTY]: snapshots
      .map(idOf)
      .filter((id) => vouched.has(id))
      .join(),
  };
}

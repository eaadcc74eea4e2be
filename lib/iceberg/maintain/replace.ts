// The commit of a compaction: new files take the place of old ones, and the table keeps exactly its rows.
//
// A group is rewritten from one snapshot, with the deletes that applied there, and committed on top of a later one. In
// between, other writers may have done any of these:
//
// - Added data files. That concerns no group.
// - Removed a file of the group, by a delete, an overwrite or a compaction of their own. Committing would bring its rows
//   back, or double them, so the group is stale.
// - Added or removed position deletes for a file of the group. They name the old file, so the group is stale.
// - Added equality deletes. The new files then take the sequence number of the snapshot that was read, which makes those
//   deletes apply to them as they did to the old ones. That fails only for a delete that is scoped to a partition while
//   the group changes its spec, or that names a column which the new files lack. Such a group is stale.
// - Rolled the branch back. Files or deletes of the group are then missing, as above.
//
// So a group is judged by the files of the two snapshots alone, and no snapshot in between need still exist. A stale
// group is left out, and the others are committed. The same snapshot drops each delete file that no longer applies.
import { groupBy, sum } from '../../base/collections.js';
import type { FileChange } from '../commit/snapshot.js';
import type { DataFile, ManifestEntry } from '../format/manifest.js';
import { schemaById, specById, type TableMetadata } from '../format/metadata.js';
import { isUnpartitioned } from '../format/partition.js';
import { fieldById } from '../format/schema.js';
import { indexDeletes } from '../scan/delete-index.js';
import type { FileTask, ScanPlan } from '../scan/plan.js';

/** What the groups were rewritten from, and for. */
export interface RewriteBasis {
  readonly sequenceNumber: number;
  readonly schemaId: number;
  readonly specId: number;
}

export interface RewrittenGroup {
  /** The old data files, and the delete files that were applied to them. */
  readonly read: readonly ManifestEntry[];
  readonly written: readonly DataFile[];
}

const isData = ({ file }: ManifestEntry): boolean => file.content === 'data';

/** The data files, and the delete files that apply to any of them. */
export function entriesOf(group: readonly FileTask[], deletes: ReadonlyMap<string, ManifestEntry>): ManifestEntry[] {
  const paths = new Set(group.flatMap((task) => task.deletes.map(({ path }) => path)));
  return [...group, ...Array.from(paths, (path) => deletes.get(path)!)];
}

export const byPath = (entries: readonly ManifestEntry[]): Map<string, ManifestEntry> =>
  new Map(entries.map((entry) => [entry.file.path, entry]));

/** The delete files that apply to none of these data files. */
export function idleDeletes(deletes: readonly ManifestEntry[], tasks: readonly FileTask[]): ManifestEntry[] {
  const applying = new Set<string>();
  for (const task of tasks) for (const { path } of task.deletes) applying.add(path);
  return deletes.filter(({ file }) => !applying.has(file.path));
}

/** `head` is the plan of the whole snapshot that is to be the parent. */
export function replaceChange<Group extends RewrittenGroup>(
  metadata: TableMetadata,
  head: ScanPlan,
  basis: RewriteBasis,
  groups: readonly Group[],
): { change: FileChange; committed: Group[] } {
  const liveTasks = groupBy(head.tasks, ({ file }) => file.path);
  const liveDeletes = byPath(head.deletes);
  const isLater = ({ file, sequenceNumber }: ManifestEntry): boolean =>
    file.content === 'equality-deletes' && sequenceNumber > basis.sequenceNumber;
  const later = head.deletes.filter(isLater).map(({ file }) => file);
  const schema = schemaById(metadata, basis.schemaId);
  const lacksColumn = later.some(({ equalityIds = [] }) => equalityIds.some((id) => !fieldById(schema, id)));
  const hasScoped = later.some(({ specId }) => !isUnpartitioned(specById(metadata, specId)));
  const signature = (entries: readonly ManifestEntry[]): string =>
    JSON.stringify(entries.map(({ file, sequenceNumber }) => `${sequenceNumber} ${file.path}`).sort());

  function stillHolds({ read }: Group): boolean {
    const tasks = read.filter(isData).flatMap(({ file }) => liveTasks.get(file.path) ?? []);
    if (lacksColumn || (hasScoped && tasks.some(({ file }) => file.specId !== basis.specId))) return false;
    return signature(entriesOf(tasks, liveDeletes).filter((entry) => !isLater(entry))) === signature(read);
  }

  const committed = groups.filter(stillHolds);
  const added = committed.flatMap(({ written }) => written);
  const removed = new Set(committed.flatMap(({ read }) => read.filter(isData).map(({ file }) => file.path)));
  const sequenceNumber = later.length > 0 ? basis.sequenceNumber : undefined;
  const laterDeletesOf = indexDeletes(metadata, head.deletes.filter(isLater));
  const newTasks = added.map((file): FileTask => {
    const entry = { status: 'added', file, sequenceNumber: basis.sequenceNumber } as const;
    return { ...entry, deletes: laterDeletesOf(entry) };
  });
  const remaining = [...head.tasks.filter(({ file }) => !removed.has(file.path)), ...newTasks];
  for (const { file } of idleDeletes(head.deletes, remaining)) removed.add(file.path);
  const change: FileChange = {
    keepsRows: true,
    added,
    sequenceNumber,
    carriedRows: sum(added.map(({ recordCount }) => recordCount)),
    removes: ({ file }) => removed.has(file.path),
  };
  return { change, committed };
}

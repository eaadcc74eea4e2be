// Which files account for the difference between the rows of two snapshots.
//
// A snapshot's rows are the live rows of its tasks, and a task is a data file with the delete files that apply to it.
// So the later snapshot has the rows of the earlier, less those of the tasks that only the earlier has, plus those of
// the tasks that only the later has. That holds for any two snapshots, whatever was committed between them.
//
// A compaction changes many tasks and no row. Where the history between the two is known, it is cut into spans that
// leave the compactions out, and the differences of the spans are added up. A row may then be in both sums, as may one
// that a merge only copied: see changed-rows.ts.
import { groupBy } from '../../base/collections.js';
import type { Predicate } from '../expression/predicate.js';
import type { ManifestFile } from '../format/manifest-list.js';
import type { DataFile } from '../format/manifest.js';
import { ancestorsOf, type Snapshot, type TableMetadata } from '../format/metadata.js';
import { partitionKey } from '../format/partition.js';
import { readManifestList, type Table } from '../table/table.js';
import { planScan, type FileTask } from './plan.js';
import { chooseSnapshot } from './view.js';

/** Two snapshots, by their ids. Unset is the table before it had any. */
export interface Span {
  readonly from?: string;
  readonly to?: string;
}

export interface ChangedFiles {
  readonly removed: readonly FileTask[];
  readonly added: readonly FileTask[];
}

/** Each span is planned twice. With more than this, comparing the two ends is likely to be quicker. */
const MOST_SPANS = 100;

const idOf = (snapshot: Snapshot): string => String(snapshot['snapshot-id']);

/** Undefined unless the summary tells it exactly. */
const rowCountOf = ({ summary }: Snapshot): string | undefined =>
  summary?.['total-delete-files'] === '0' ? summary['total-records'] : undefined;

/** By the spec a `replace` changes no row. One whose own summary says otherwise is not believed. */
function keepsRows(snapshot: Snapshot, parent: Snapshot): boolean {
  const before = rowCountOf(parent);
  const after = rowCountOf(snapshot);
  return snapshot.summary?.operation === 'replace' && (before === undefined || after === undefined || before === after);
}

/** Spans whose differences add up to that of `whole`, and have no compaction if the history allows. */
export function spansOf(metadata: TableMetadata, whole: Span): Span[] {
  const history = ancestorsOf(metadata, whole.to === undefined ? undefined : BigInt(whole.to)).reverse();
  const start = history.findIndex((snapshot) => idOf(snapshot) === whole.from);
  const spans: Span[] = [];
  let from = whole.from;
  for (let at = start + 1; start >= 0 && at < history.length; at++) {
    const snapshot = history[at]!;
    const parent = history[at - 1]!;
    if (!keepsRows(snapshot, parent)) continue;
    spans.push({ from, to: idOf(parent) });
    from = idOf(snapshot);
  }
  spans.push({ from, to: whole.to });
  const changing = spans.filter((span) => span.from !== span.to);
  return changing.length > MOST_SPANS ? [whole] : changing;
}

/** The partition counts, since a column that the file lacks is read from it. */
export const dataFileKey = ({ path, specId, partition }: DataFile): string =>
  JSON.stringify([path, partitionKey(specId, partition)]);

const deleteFileKey = ({ path, contentOffset }: DataFile): string => JSON.stringify([path, contentOffset]);

const taskKey = ({ file, deletes }: FileTask): string => dataFileKey(file) + deletes.map(deleteFileKey).sort().join('');

/** Takes one from `items` for each of `others` that has its key. A snapshot may list a file twice. */
function without<Item>(items: readonly Item[], others: readonly Item[], keyOf: (item: Item) => string): Item[] {
  const unmatched = groupBy(others, keyOf);
  return items.filter((item) => unmatched.get(keyOf(item))?.pop() === undefined);
}

/** The data manifests that give both snapshots the same tasks. Other delete files could change the task of any. */
function sharedManifests(before: readonly ManifestFile[], after: readonly ManifestFile[]): Set<string> {
  const keyOf = ({ path, sequenceNumber }: ManifestFile): string => `${sequenceNumber} ${path}`;
  const differing = [...without(before, after, keyOf), ...without(after, before, keyOf)];
  if (differing.some(({ content }) => content === 'deletes')) return new Set();
  const shared = new Set(before.filter(({ content }) => content === 'data').map(({ path }) => path));
  for (const { path } of differing) shared.delete(path);
  return shared;
}

const netOf = ({ removed, added }: ChangedFiles): ChangedFiles => ({
  removed: without(removed, added, taskKey),
  added: without(added, removed, taskKey),
});

async function planSpan(table: Table, filter: Predicate, span: Span, signal?: AbortSignal): Promise<ChangedFiles> {
  const snapshotWith = (snapshotId?: string): Snapshot | undefined =>
    snapshotId === undefined ? undefined : chooseSnapshot(table.metadata, { snapshotId });
  const before = snapshotWith(span.from);
  const after = snapshotWith(span.to);
  const ignoredManifests = sharedManifests(await readManifestList(table, before), await readManifestList(table, after));
  const tasksOf = async (snapshot?: Snapshot): Promise<readonly FileTask[]> =>
    (await planScan(table, { snapshot, filter }, { ignoredManifests, signal })).tasks;
  return netOf({ removed: await tasksOf(before), added: await tasksOf(after) });
}

/** In an order that depends only on the spans. */
export async function planChangedFiles(
  table: Table,
  filter: Predicate,
  spans: readonly Span[],
  signal?: AbortSignal,
): Promise<ChangedFiles> {
  const changes: ChangedFiles[] = [];
  for (const span of spans) changes.push(await planSpan(table, filter, span, signal));
  return netOf({ removed: changes.flatMap(({ removed }) => removed), added: changes.flatMap(({ added }) => added) });
}

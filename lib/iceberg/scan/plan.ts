import { pMapIterable } from 'p-map';
import { Refusal } from '../../base/errors.js';
import type { Predicate } from '../expression/predicate.js';
import { matchesPartition, projectInclusive } from '../expression/project.js';
import { fileExtentsOf, fileMightMatch, manifestMightMatch } from '../expression/statistics.js';
import { hasNoLiveFiles, type ManifestFile } from '../format/manifest-list.js';
import type { DataFile, ManifestEntry } from '../format/manifest.js';
import { specById, type Snapshot } from '../format/metadata.js';
import type { TypedSpec } from '../format/partition.js';
import { readManifest, readManifestList, type Table } from '../table/table.js';
import { indexDeletes } from './delete-index.js';

/** A data file's manifest entry, and the delete files that apply to it. */
export interface FileTask extends ManifestEntry {
  readonly deletes: readonly DataFile[];
}

/** Counts of data manifests and data files. */
export interface Pruning {
  manifests: number;
  manifestsSkipped: number;
  filesInSkippedManifests: number;
  filesSkippedByPartition: number;
  filesSkippedByBounds: number;
}

export interface ScanPlan {
  /** In an order that depends only on the snapshot: older manifests first. */
  readonly tasks: readonly FileTask[];
  /** The delete files of the partitions that may match. */
  readonly deletes: readonly ManifestEntry[];
  readonly pruning: Readonly<Pruning>;
}

export interface PlanOptions {
  /** Column counts and bounds are most of a plan's memory, so data files lose them unless this is set. */
  readonly keepMetrics?: boolean;
  /** Is shown each task, and its file with the counts and bounds. */
  readonly inspect?: (task: FileTask, file: DataFile) => void;
  /** The paths of manifests to plan without. */
  readonly ignoredManifests?: ReadonlySet<string>;
  readonly signal?: AbortSignal;
}

const MANIFESTS_AT_ONCE = 8;

const withoutMetrics = (file: DataFile): DataFile => ({
  ...file,
  columnSizes: undefined,
  valueCounts: undefined,
  nullCounts: undefined,
  nanCounts: undefined,
  lowerBounds: undefined,
  upperBounds: undefined,
});

/** The files that may hold a snapshot's rows that match the filter. */
export async function planScan(
  table: Table,
  { snapshot, filter }: { readonly snapshot: Snapshot | undefined; readonly filter: Predicate },
  { keepMetrics, inspect, ignoredManifests, signal }: PlanOptions = {},
): Promise<ScanPlan> {
  if (snapshot?.['key-id'] !== undefined || table.metadata.properties['encryption.key-id'])
    throw new Refusal(`The table at ${table.metadata.location} uses encryption, which is not supported.`);
  const projections = new Map<number, { spec: TypedSpec; projected: Predicate }>();
  const projectionOf = (specId: number) => {
    if (!projections.has(specId)) {
      const spec = specById(table.metadata, specId);
      projections.set(specId, { spec, projected: projectInclusive(filter, spec) });
    }
    return projections.get(specId)!;
  };
  const isWanted = (manifest: ManifestFile): boolean => {
    const { spec, projected } = projectionOf(manifest.specId);
    return !hasNoLiveFiles(manifest) && manifestMightMatch(projected, spec, manifest);
  };
  const inPartitions = ({ specId, partition }: DataFile): boolean => {
    const { spec, projected } = projectionOf(specId);
    return matchesPartition(projected, spec, partition);
  };
  async function visitLive(manifests: ManifestFile[], visit: (entry: ManifestEntry) => void): Promise<void> {
    const read = (manifest: ManifestFile) => readManifest(table, manifest);
    for await (const entries of pMapIterable(manifests.filter(isWanted), read, { concurrency: MANIFESTS_AT_ONCE })) {
      signal?.throwIfAborted();
      for (const entry of entries) if (entry.status !== 'deleted') visit(entry);
    }
  }

  const manifests = (await readManifestList(table, snapshot))
    .filter(({ path }) => !ignoredManifests?.has(path))
    .reverse();
  const holding = (content: ManifestFile['content']) => manifests.filter((manifest) => manifest.content === content);
  const deletes: ManifestEntry[] = [];
  await visitLive(holding('deletes'), (entry) => inPartitions(entry.file) && deletes.push(entry));
  const deletesOf = indexDeletes(table.metadata, deletes);

  const skipped = holding('data').filter((manifest) => !isWanted(manifest));
  const pruning = {
    manifests: holding('data').length,
    manifestsSkipped: skipped.length,
    filesInSkippedManifests: skipped.reduce((sum, each) => sum + (each.addedFiles ?? 0) + (each.existingFiles ?? 0), 0),
    filesSkippedByPartition: 0,
    filesSkippedByBounds: 0,
  };
  const extents = fileExtentsOf(table.metadata);
  const tasks: FileTask[] = [];
  await visitLive(holding('data'), (entry) => {
    const { file } = entry;
    if (!inPartitions(file)) pruning.filesSkippedByPartition++;
    else if (!fileMightMatch(filter, file, extents)) pruning.filesSkippedByBounds++;
    else {
      tasks.push({ ...entry, file: keepMetrics ? file : withoutMetrics(file), deletes: deletesOf(entry) });
      inspect?.(tasks.at(-1)!, file);
    }
  });
  return { tasks, deletes, pruning };
}

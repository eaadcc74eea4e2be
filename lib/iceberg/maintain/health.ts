// What maintenance would do to a table, as far as its metadata says.
import { headOf } from '../commit/snapshot.js';
import { TRUE } from '../expression/predicate.js';
import type { ManifestFile } from '../format/manifest-list.js';
import type { ManifestEntry } from '../format/manifest.js';
import { planScan, type FileTask, type ScanPlan } from '../scan/plan.js';
import { readManifestList, type Table } from '../table/table.js';
import { coldPaths } from './cold-tags.js';
import { compactionGroups } from './groups.js';
import { manifestsToRewrite } from './manifests.js';
import { idleDeletes } from './replace.js';

export interface Health {
  readonly plan: ScanPlan;
  readonly manifests: readonly ManifestFile[];
  readonly groups: readonly (readonly FileTask[])[];
  /** Those that apply to no file once the groups are rewritten. */
  readonly droppableDeletes: readonly ManifestEntry[];
  readonly untidyManifests: readonly ManifestFile[];
}

export interface HealthOptions {
  readonly branch?: string;
  readonly minInputFiles?: number;
  readonly signal?: AbortSignal;
}

export async function checkHealth(
  table: Table,
  { branch, minInputFiles, signal }: HealthOptions = {},
): Promise<Health> {
  const snapshot = headOf(table.metadata, branch);
  const plan = await planScan(table, { snapshot, filter: TRUE }, { signal });
  const manifests = await readManifestList(table, snapshot);
  // A tag keeps these for good, so to pack them would store their rows twice.
  const cold = await coldPaths(table);
  const free = plan.tasks.filter(({ file, deletes }) => deletes.length > 0 || !cold.has(file.path));
  const groups = compactionGroups(table.metadata, free, minInputFiles);
  const grouped = new Set(groups.flat());
  const staying = plan.tasks.filter((task) => !grouped.has(task));
  return {
    plan,
    manifests,
    groups,
    droppableDeletes: idleDeletes(plan.deletes, staying),
    untidyManifests: manifestsToRewrite(manifests),
  };
}

// Which data files a compaction rewrites together. The rules are those of Spark's bin packing, with every delete folded in.
import { groupBy, sum } from '../../base/collections.js';
import { currentSpec, type TableMetadata } from '../format/metadata.js';
import { partitionKey } from '../format/partition.js';
import type { FileTask } from '../scan/plan.js';
import { writeSettings } from '../write/settings.js';

const DEFAULT_MIN_INPUT_FILES = 5;

/** A file is small below this part of the target size. */
const SMALL = 0.75;
/** A group is what a failure or a conflict makes a worker do again. */
const TARGETS_PER_GROUP = 4;
const LEAST_GROUP_BYTES = 256 * 2 ** 20;
const MOST_GROUP_FILES = 10_000;

export const bytesIn = (entries: readonly Pick<FileTask, 'file'>[]): number =>
  sum(entries.map(({ file }) => file.sizeInBytes));

/** In the order in which they were added, which keeps the rows of one time together. */
function pack(tasks: readonly FileTask[], mostBytes: number): FileTask[][] {
  const groups: FileTask[][] = [];
  let bytes = Infinity;
  for (const task of tasks) {
    if (bytes >= mostBytes || groups.at(-1)!.length >= MOST_GROUP_FILES) {
      groups.push([]);
      bytes = 0;
    }
    groups.at(-1)!.push(task);
    bytes += task.file.sizeInBytes;
  }
  return groups;
}

/** Each group has files of one partition of the current spec, or else files of earlier specs. */
export function compactionGroups(
  metadata: TableMetadata,
  tasks: readonly FileTask[],
  minInputFiles = DEFAULT_MIN_INPUT_FILES,
): FileTask[][] {
  const { targetFileBytes } = writeSettings(metadata);
  const specId = currentSpec(metadata)['spec-id'];
  const hasDeletes = ({ deletes }: FileTask): boolean => deletes.length > 0;
  // A file that the table lists twice counts twice, and could only be removed from both places at once.
  const distinct = [...groupBy(tasks, ({ file }) => file.path).values()].filter(({ length }) => length === 1).flat();
  const candidates = distinct.filter((task) => hasDeletes(task) || task.file.sizeInBytes < SMALL * targetFileBytes);
  const partitions = groupBy(candidates, ({ file }) => file.specId === specId && partitionKey(specId, file.partition));

  function isWorthIt(group: readonly FileTask[]): boolean {
    const fewestOutputs = Math.ceil(bytesIn(group) / targetFileBytes);
    const fillsAFile = bytesIn(group) > targetFileBytes && fewestOutputs < group.length;
    return group.length >= minInputFiles || fillsAFile || group.some(hasDeletes);
  }
  const mostBytes = Math.max(LEAST_GROUP_BYTES, TARGETS_PER_GROUP * targetFileBytes);
  return [...partitions.values()].flatMap((each) => pack(each, mostBytes)).filter(isWorthIt);
}

// Which files each range must read, and which segment reads them. Every gateway comes to the same division.
import { entryOf, groupBy, minBy, range as upTo, sum } from '../../base/collections.js';
import { mightMatch } from '../../iceberg/expression/bounds.js';
import { TRUE, and, complement, or, type Predicate } from '../../iceberg/expression/predicate.js';
import { matchesPartition, projectInclusive } from '../../iceberg/expression/project.js';
import { fileExtentsOf } from '../../iceberg/expression/statistics.js';
import type { DataFile } from '../../iceberg/format/manifest.js';
import { specById, type TableMetadata } from '../../iceberg/format/metadata.js';
import { partitionKey } from '../../iceberg/format/partition.js';
import type { Field } from '../../iceberg/format/types.js';
import { bytesOf, sharesOf, type Fragment } from '../../iceberg/scan/fragments.js';
import { planScan, type FileTask, type ScanPlan } from '../../iceberg/scan/plan.js';
import type { View } from '../../iceberg/scan/view.js';
import type { Table } from '../../iceberg/table/table.js';
import { predicateOf, rangesOf, type Range, type Split } from './ranges.js';

/** Fragments whose files may have rows of the same ranges. */
export interface Batch {
  readonly fragments: readonly Fragment[];
  /** Passes the range's rows, and any that the manifests say cannot be there. No other range would read those. */
  readonly filter: Predicate;
  readonly groupFilter?: Predicate;
}

export interface RangeWork {
  /** Unset for a view that has no ranges. */
  readonly key?: string;
  readonly predicate: Predicate;
  readonly files: readonly DataFile[];
  readonly batchesOf: (segment: number) => Batch[];
}

export interface Division {
  readonly ranges: readonly RangeWork[];
  /** Of the whole snapshot. */
  readonly files: number;
}

/** Less than this is not worth a reader of its own. */
const BYTES_PER_READER = 2 ** 20;
const MOST_UNSPLIT_BYTES = 64 * 2 ** 20;

/** Gives the places of the ranges that a file may have rows of, by its partition and bounds. There is always one. */
export function rangeFinder(
  metadata: TableMetadata,
  field: Field,
  ranges: readonly Range[],
): (file: DataFile) => readonly number[] {
  const predicates = ranges.map((range) => predicateOf(range, field));
  const extentOf = fileExtentsOf(metadata);
  const ofSpecs = new Map<number, (file: DataFile) => number[]>();

  function byPartition(specId: number): (file: DataFile) => number[] {
    const spec = specById(metadata, specId);
    const projections = predicates.map((predicate) => projectInclusive(predicate, spec));
    const known = new Map<string, number[]>();
    return ({ partition }) => {
      const deciding = partition.filter((_, at) => spec.fields[at]?.['source-id'] === field.id);
      return entryOf(known, partitionKey(specId, deciding), () =>
        upTo(ranges.length).filter((at) => matchesPartition(projections[at]!, spec, partition)),
      );
    };
  }

  return (file) => {
    const extent = extentOf(file, field);
    const candidates = entryOf(ofSpecs, file.specId, () => byPartition(file.specId))(file);
    const found = candidates.filter((at) => mightMatch(predicates[at]!, () => extent));
    // Where the partition and the bounds contradict each other, the rows will tell which is right.
    return found.length > 0 ? found : upTo(ranges.length);
  };
}

const filesOf = ({ tasks, pruning }: ScanPlan): number =>
  tasks.length + pruning.filesInSkippedManifests + pruning.filesSkippedByPartition + pruning.filesSkippedByBounds;

async function divideWhole(table: Table, view: View, segments: number): Promise<Division> {
  const plan = await planScan(table, view);
  const shares = sharesOf(plan.tasks, segments);
  const batchesOf = (segment: number): Batch[] => [
    {
      fragments: shares.flatMap(({ fragments }, at) => (at % segments === segment ? fragments : [])),
      filter: view.filter,
    },
  ];
  return { ranges: [{ predicate: TRUE, files: plan.tasks.map(({ file }) => file), batchesOf }], files: filesOf(plan) };
}

/** A segment goes through the ranges without waiting for the others, so each share goes to the one that has least so far. */
function dealOut(tasks: readonly FileTask[], partOf: (task: FileTask) => number, loads: number[]) {
  const bytes = sum(tasks.map((task) => task.file.sizeInBytes * partOf(task)));
  const readers = Math.min(loads.length, Math.ceil(bytes / BYTES_PER_READER) || 1);
  const hands = new Map<number, Fragment[]>();
  // A file that many ranges share is opened for each of them, which is often enough.
  const isShared = (task: FileTask): boolean =>
    partOf(task) < 1 / 2 && task.file.sizeInBytes * partOf(task) < MOST_UNSPLIT_BYTES;
  for (const { fragments } of sharesOf(tasks, readers, isShared)) {
    const free = upTo(loads.length).filter((segment) => hands.size >= loads.length || !hands.has(segment));
    const segment = minBy(free, (each) => loads[each]!)!;
    loads[segment]! += sum(fragments.map((fragment) => bytesOf(fragment) * partOf(fragment.task)));
    hands.set(segment, (hands.get(segment) ?? []).concat(fragments));
  }
  return hands;
}

export async function divide(table: Table, view: View, split: Split | undefined, segments: number): Promise<Division> {
  if (!split) return divideWhole(table, view, segments);
  const field = view.columns.find(({ id }) => id === split.fieldId)!;
  const ranges = rangesOf(split);
  const predicates = ranges.map((range) => predicateOf(range, field));
  const find = rangeFinder(table.metadata, field, ranges);
  const reaches = new Map<FileTask, readonly number[]>();
  const plan = await planScan(table, view, { inspect: (task, file) => reaches.set(task, find(file)) });
  const tasksOf = ranges.map((): FileTask[] => []);
  for (const task of plan.tasks) for (const at of reaches.get(task)!) tasksOf[at]!.push(task);

  function filtersOf(at: number, reach: readonly number[]): Omit<Batch, 'fragments'> {
    if (reach.length === 1) return { filter: view.filter };
    const wanted = upTo(ranges.length).filter((other) => other === at || !reach.includes(other));
    const others = reach.filter((other) => other !== at);
    const anyOf = (places: readonly number[]): Predicate => or(...places.map((place) => predicates[place]!));
    // Any row group may have nulls, for all that we know. Some range reads each for its values, and finds a stray null there.
    const sought = wanted.filter((other) => other === at || ranges[other]!.kind !== 'is-null');
    return {
      // The shorter of two ways to say the same, since it is tested on every row.
      filter: and(view.filter, wanted.length <= others.length ? anyOf(wanted) : complement(anyOf(others))),
      groupFilter: and(view.filter, anyOf(sought)),
    };
  }

  const loads = upTo(segments).map(() => 0);
  const work = ranges.map(({ key }, at): RangeWork => {
    const hands = dealOut(tasksOf[at]!, (task) => 1 / reaches.get(task)!.length, loads);
    const batchesOf = (segment: number): Batch[] =>
      Array.from(groupBy(hands.get(segment) ?? [], ({ task }) => reaches.get(task)!.join()).values(), (fragments) => ({
        fragments,
        ...filtersOf(at, reaches.get(fragments[0]!.task)!),
      }));
    return { key, predicate: predicates[at]!, files: tasksOf[at]!.map(({ file }) => file), batchesOf };
  });
  return { ranges: work, files: filesOf(plan) };
}

import type { DataFile } from '../format/manifest.js';
import type { ByteRange } from '../storage/storage.js';
import type { FileTask } from './plan.js';

/** A whole data file, or those of its row groups whose middle lies in a range of its bytes. */
export interface Fragment {
  readonly task: FileTask;
  readonly range?: ByteRange;
}

/** The fragments that one reader takes. */
export interface ReaderShare {
  readonly fragments: readonly Fragment[];
  readonly bytes: number;
}

const MIB = 2 ** 20;
const SMALLEST_SPLIT = 4 * MIB;
/** Also bounds the scratch space that a reader needs for a remote file, row groups permitting. */
const LARGEST_SPLIT = 128 * MIB;
/** Several fragments for each reader leave room to even the shares out. */
const FRAGMENTS_PER_READER = 4;
/** Opening a file takes about as long as reading this much. */
const OPEN_COST = 64 * 1024;

/** Preparing a query takes longer than reading such a file. */
export const isTiny = ({ sizeInBytes }: DataFile): boolean => sizeInBytes < MIB / 4;

export const bytesOf = ({ task, range }: Fragment): number => range?.length ?? task.file.sizeInBytes;

/** Whether a row group or a stripe belongs to the fragment that has this range of its file. */
export function liesIn(group: ByteRange, range: ByteRange, file: DataFile): boolean {
  const middle = group.offset + group.length / 2;
  const end = range.offset + range.length;
  return middle >= range.offset && (middle < end || end >= file.sizeInBytes);
}

const totalBytes = (tasks: readonly FileTask[]): number => tasks.reduce((sum, { file }) => sum + file.sizeInBytes, 0);

function split(task: FileTask, target: number): Fragment[] {
  const { sizeInBytes: size, splitOffsets, format } = task.file;
  // Avro has no index, so each reader would fetch all that comes before its part, to number its rows.
  if (size <= target || format === 'AVRO') return [{ task }];
  const pieces = Math.ceil(size / target);
  const even = Array.from({ length: pieces }, (_, at) => Math.floor((at * size) / pieces));
  // Any rising cuts give each row group to exactly one fragment. Those on its edges give fragments of the right size.
  const edges = splitOffsets?.length ? splitOffsets.filter((offset) => offset < size).sort((a, b) => a - b) : even;
  const cuts = [0];
  for (const [at, edge] of edges.entries()) {
    if (at > 0 && edge > cuts.at(-1)! && (edges[at + 1] ?? size) - cuts.at(-1)! > target) cuts.push(edge);
  }
  if (cuts.length === 1) return [{ task }];
  return cuts.map((offset, at) => ({ task, range: { offset, length: (cuts[at + 1] ?? size) - offset } }));
}

/** Whole files while there are enough of them to go round, and ranges of row groups when there are not. */
export function fragmentsOf(
  tasks: readonly FileTask[],
  readers: number,
  staysWhole?: (task: FileTask) => boolean,
): Fragment[] {
  const even = readers > 1 ? totalBytes(tasks) / (readers * FRAGMENTS_PER_READER) : Infinity;
  const target = Math.min(LARGEST_SPLIT, Math.max(SMALLEST_SPLIT, even));
  return tasks.flatMap((task) => (staysWhole?.(task) ? { task } : split(task, target)));
}

/** At most `readers` shares, balanced by bytes: the largest fragment left goes to the lightest share. */
function shareOut(fragments: readonly Fragment[], readers: number): ReaderShare[] {
  const loads = Array.from({ length: Math.min(readers, fragments.length) }, () => 0);
  const owners = new Map<Fragment, number>();
  for (const fragment of fragments.toSorted((left, right) => bytesOf(right) - bytesOf(left))) {
    const lightest = loads.reduce((best, load, at) => (load < loads[best]! ? at : best), 0);
    loads[lightest]! += bytesOf(fragment) + OPEN_COST;
    owners.set(fragment, lightest);
  }
  // The plan's order keeps together the files that share delete files.
  const shares = loads.map(() => ({ fragments: [] as Fragment[], bytes: 0 }));
  for (const fragment of fragments) {
    const share = shares[owners.get(fragment)!]!;
    share.fragments.push(fragment);
    share.bytes += bytesOf(fragment);
  }
  return shares;
}

/** A share is what a failure makes a reader do again. */
const SHARE_BYTES = 1024 * MIB;
const MOST_SHARES = 256;

/** A share for each reader, or for a large table several, which the readers take in turn. */
export function sharesOf(
  tasks: readonly FileTask[],
  readers: number,
  staysWhole?: (task: FileTask) => boolean,
): ReaderShare[] {
  const count = Math.max(readers, Math.min(MOST_SHARES, Math.ceil(totalBytes(tasks) / SHARE_BYTES)));
  return shareOut(fragmentsOf(tasks, count, staysWhole), count);
}

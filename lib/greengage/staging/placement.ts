import { minBy, range, sum } from '../../base/collections.js';

/** The rows that share a grouping key. */
export interface Group {
  readonly key: string;
  readonly rows: number;
  readonly bytes: number;
}

export interface GroupSizes {
  /** The largest groups, largest first. */
  readonly largest: readonly Group[];
  readonly groups: number;
  readonly rows: number;
  readonly bytes: number;
}

export interface GroupPlacement {
  /** Groups that are not listed go where the hash of their key sends them. */
  readonly groups: readonly (Group & { readonly contents: readonly number[] })[];
  /** What each content can expect. */
  readonly bytes: readonly number[];
}

/** Gives each group to the least loaded segment, or to several if it is a multiple of `splitBytes`. */
export function placeGroups({ largest, bytes }: GroupSizes, segmentCount: number, splitBytes: number): GroupPlacement {
  const unlisted = bytes - sum(largest.map((group) => group.bytes));
  const loads = range(segmentCount).map(() => unlisted / segmentCount);
  const groups = largest.map((group) => {
    const pieces = Math.max(1, Math.min(segmentCount, Math.floor(group.bytes / splitBytes)));
    const contents =
      pieces === 1
        ? [minBy(loads.keys(), (content) => loads[content]!)!]
        : range(segmentCount)
            .sort((a, b) => loads[a]! - loads[b]!)
            .slice(0, pieces);
    for (const content of contents) loads[content]! += group.bytes / pieces;
    return { ...group, contents };
  });
  return { groups, bytes: loads };
}

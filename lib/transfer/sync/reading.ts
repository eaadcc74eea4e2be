// Which leaves of a table must be read, and which Iceberg partitions are then written anew.
//
// The spec need not agree with the source's partitioning. Each leaf's record names the partitions that have its rows. Those of a
// changed or dropped leaf are emptied. Any other leaf with rows in them is read too, and gives just those rows.
import type { MirroredLeaf } from './mirror.js';

/** How a leaf compares with its record. One that has `grown` has all its old rows, and more past its watermark. */
export type LeafChange = 'none' | 'grown' | 'changed';

/** `shared`: unchanged, but with rows in a partition that is emptied. */
export type LeafRole = 'kept' | 'shared' | 'appended' | 'replaced';

export interface Reading {
  /** By the leaf's oid. */
  readonly roles: ReadonlyMap<number, LeafRole>;
  readonly emptied: readonly string[];
}

/** `changes` has each leaf that the table has now. */
export function planReading(recorded: readonly MirroredLeaf[], changes: ReadonlyMap<number, LeafChange>): Reading {
  const roles = new Map<number, LeafRole>();
  const usualRoles = { none: 'kept', grown: 'appended', changed: 'replaced' } as const;
  for (const [oid, change] of changes) roles.set(oid, usualRoles[change]);
  const isEmptied = ({ oid }: MirroredLeaf): boolean => (roles.get(oid) ?? 'replaced') === 'replaced';
  for (;;) {
    const emptied = new Set(recorded.filter(isEmptied).flatMap(({ partitions }) => partitions));
    const touched = recorded.filter(({ partitions }) => partitions.some((key) => emptied.has(key)));
    // Its new rows alone would not refill the partition.
    const grown = touched.filter(({ oid }) => roles.get(oid) === 'appended');
    for (const { oid } of grown) roles.set(oid, 'replaced');
    if (grown.length > 0) continue;
    for (const { oid } of touched) if (roles.get(oid) === 'kept') roles.set(oid, 'shared');
    return { roles, emptied: [...emptied] };
  }
}

// Moves a table's rows to another number of segments while sessions read and write it.
//
// The difficulty. A statement takes the table's distribution policy from the newest catalog, and its rows from its own
// snapshot. A plan may also outlive the policy that it was made for. So for a while there are readers of the old placement
// and of the new, and no policy that names one of the two is right for both.
//
// Transit. A policy names an operator class for each key column. Given a class that has a hash function and no equality
// operator, the server still sends each written row where that function says. But it concludes nothing from the key as it
// reads: it scans every segment that the policy spans, and ORCA leaves the query to the Postgres planner. A table with such
// classes is *in transit*. The function is ours, so writes can keep to the first 4 segments of a table that is read on 6.
// DISTRIBUTED RANDOMLY would serve readers as well, but would scatter new rows and leave unique keys unchecked. Writers would
// have to be held until the older snapshots have ended, and a writer that is held has such a snapshot itself.
//
// Three rules keep every answer right. Each holds after every commit, so the cluster needs no ggflow to stay correct.
//
// A. Rows are moved or written only to places where every live plan looks. A plan lives no longer than its transaction's
//    lock on the table. So the table is put in transit with its writes unchanged, and then we wait for *older plans*.
// B. A policy says no more than is true in every live snapshot. So before the table is read on fewer segments, or gets its
//    key back, we wait for *older snapshots*.
// C. Under a unique index, every row lies where a write would put it. So the rows move and the writes turn in one commit.
//
// Neither wait holds a lock, and later transactions do not count, so a stream of queries cannot starve them. Rows move by
// INSERT and DELETE, under a lock that holds up only writers. A shrink of an ordinary table from 6 segments to 4:
//
//   step                                read on     writes go to   rows lie on
//   (at rest)                           6, by key   6              6
//   declare                             6           6              6
//   wait for older plans, move          6           4              4, or 6 in older snapshots
//   wait for older snapshots, declare   4, by key   4              4
//
// Three variations cover the other tables:
//
// - Without a unique index, rule C does not apply. The writes turn first, and the rows that lie elsewhere, the *strays*,
//   follow leaf by leaf. No new stray can appear, so a finished leaf stays finished.
// - A hash function sees one column. So with several key columns, writes can follow the key only over all the segments
//   that the policy spans. While that number changes they follow one column, and some rows move twice.
// - A randomly distributed table borrows a column as its key, and all its rows count as strays.
//
// Null keys are in null-keys.ts, and replicated tables in replicated.ts.
//
// The policy is the whole state, apart from a note of the leaves that are finished. `nextStep` leads from any state to any
// size, so resuming and rolling back need no code of their own.

/** Where rows go: by the hash of the key, or of one of its columns, over the first so many segments. */
export interface Placement {
  readonly segments: number;
  /** A position in the key. */
  readonly column?: number;
}

export interface Transit {
  readonly writes: Placement;
  /** Where rows may lie that a write would put elsewhere. Absent if there are none. */
  readonly strays?: 'departing' | 'anywhere';
}

export interface Policy {
  /** On how many segments the table is read. */
  readonly width: number;
  /** Absent while the table has its own key. */
  readonly transit?: Transit;
}

/** How a table at rest finds a row's segment. `modulo` is the legacy hash of version 5. */
export type Hashing = 'jump' | 'modulo' | 'random';

export interface TableState extends Policy {
  readonly hashing: Hashing;
  readonly keyColumns: number;
  /** The position of the key column that has the most values. */
  readonly widestColumn: number;
  readonly isUnique: boolean;
  readonly isPartitioned: boolean;
  /** Under a root that has a key, as gpexpand leaves them. */
  readonly hasRandomLeaves: boolean;
  /** Whether every leaf has been moved since the policy last changed. */
  readonly hasMoved: boolean;
}

export type Wait = 'plans' | 'snapshots';

export interface Declare {
  readonly kind: 'declare';
  readonly after: readonly Wait[];
  readonly policy: Policy;
}

export interface Move {
  readonly kind: 'move';
  readonly after: readonly Wait[];
  readonly to: Placement;
  /** Those on the segments that `to` does not use, or all that do not lie where it says. */
  readonly rows: 'departing' | 'misplaced';
  /** Whether all leaves move in one commit, which also turns the writes. */
  readonly turnsWrites: boolean;
}

export type Step = Declare | Move;

const declare = (policy: Policy, ...after: Wait[]): Declare => ({ kind: 'declare', after, policy });

const isByKey = ({ column }: Placement): boolean => column === undefined;

/** Which column does not matter: statistics may change their mind while a table is in transit. */
const isLike = (one: Placement | undefined, other: Placement): boolean =>
  one?.segments === other.segments && isByKey(one) === isByKey(other);

const byOneColumn = (table: TableState, segments: number): Placement => ({ segments, column: table.widestColumn });

/** Whether a policy of this width can send writes there. */
const canRoute = (table: TableState, placement: Placement, width: number): boolean =>
  table.keyColumns === 1 || !isByKey(placement) || placement.segments === width;

/** Under jump hashing, fewer segments keep the rows that they have. */
const movesOnlyDeparting = ({ hashing }: TableState, from: Placement, to: Placement): boolean =>
  hashing === 'jump' && isByKey(from) && isByKey(to) && from.segments > to.segments;

/** For a table whose rows must all lie where its writes go. */
function stepAtOnce(table: TableState, transit: Transit, goal: Placement): Step {
  const { writes, strays } = transit;
  const widest = Math.max(table.width, goal.segments);
  const isDirect = canRoute(table, writes, widest) && canRoute(table, goal, widest);
  if (!isDirect && !strays && !isByKey(writes) && writes.segments <= goal.segments) {
    return declare({ width: goal.segments, transit }, 'snapshots');
  }
  const width = isDirect ? widest : table.width;
  if (!table.transit || table.width !== width) return declare({ width, transit });
  const to = isDirect ? goal : byOneColumn(table, Math.min(width, goal.segments));
  const rows = !strays && movesOnlyDeparting(table, writes, to) ? 'departing' : 'misplaced';
  return { kind: 'move', after: ['plans'], to, rows, turnsWrites: true };
}

/** For a table that may have strays. */
function stepInParts(table: TableState, { writes, strays }: Transit, goal: Placement): Step {
  const { width, transit, hasMoved } = table;
  const turnWrites = (to: Placement, at: number, ...after: Wait[]): Declare =>
    declare({ width: at, transit: { writes: to, strays: 'anywhere' } }, 'plans', ...after);
  const moveStrays = (rows: Move['rows']): Move => {
    const to = { segments: writes.segments };
    return { kind: 'move', after: [], to, rows, turnsWrites: false };
  };

  if (!transit || width < goal.segments) {
    const widest = Math.max(width, goal.segments);
    if (!canRoute(table, writes, widest)) {
      return transit ? turnWrites(byOneColumn(table, width), widest) : declare({ width, transit: { writes, strays } });
    }
    // New tables span the new segments already, and one of them may soon become a partition.
    return declare({ width: widest, transit: { writes, strays: widest > width ? 'anywhere' : strays } });
  }
  if (isLike(writes, goal)) return moveStrays(strays === 'departing' ? 'departing' : 'misplaced');
  if (canRoute(table, goal, width)) {
    const isOrderly = (!strays || hasMoved) && movesOnlyDeparting(table, writes, goal);
    return declare({ width, transit: { writes: goal, strays: isOrderly ? 'departing' : 'anywhere' } }, 'plans');
  }
  // Several key columns, and fewer segments. The departing ones are emptied first, and the key follows.
  if (writes.segments > goal.segments) return turnWrites(byOneColumn(table, goal.segments), width);
  if (strays && !hasMoved) return moveStrays('departing');
  return turnWrites(goal, goal.segments, 'snapshots');
}

/** Where the rows of a table at rest lie. */
function transitAtRest({ width, hashing, hasRandomLeaves }: TableState): Transit {
  const writes = { segments: width };
  return hashing === 'random' || hasRandomLeaves ? { writes, strays: 'anywhere' } : { writes };
}

/** What brings the table nearer to `segments`. Undefined once it is there, with its own key. */
export function nextStep(table: TableState, segments: number): Step | undefined {
  const { width, hashing, keyColumns, isUnique, isPartitioned, hasRandomLeaves, hasMoved } = table;
  if (!table.transit && width === segments && !hasRandomLeaves) return undefined;
  const transit = table.transit ?? transitAtRest(table);
  const goal = { segments };
  if (table.transit && isLike(transit.writes, goal) && (!transit.strays || hasMoved)) {
    const claimsNothingNew = hashing === 'random' && width === segments;
    return claimsNothingNew ? declare({ width }) : declare({ width: segments }, 'snapshots');
  }
  // Strays are avoided where that costs nothing, since version 6 refuses an UPDATE of a stray's key.
  const movesAtOnce = isUnique || (!transit.strays && keyColumns === 1 && !isPartitioned);
  return movesAtOnce ? stepAtOnce(table, transit, goal) : stepInParts(table, transit, goal);
}

// Which of the tables that are due go together, and where.
//
// `--parallel` lanes move rows, and each may be at one table for hours. But most steps of the online method only look at a
// barrier or declare a policy, and should not wait for that. So one more lane, the *clerk*, takes only such steps. It has the
// tables that are waiting, and the partitioned tables that have not begun: those must all be in transit early, or they
// could not take the new tables of a nightly load.
import { MOST_BYTES_TOGETHER, type QueuedRelation } from './table-queue.js';

export const MOST_TABLES_TOGETHER = 20;

export const needsNoLane = ({ state, kind, progress }: QueuedRelation): boolean =>
  progress ? state === 'busy' : kind === 'partitioned';

const isSlow = ({ kind, progress }: QueuedRelation): boolean =>
  kind === 'partitioned' || !!progress?.patience?.timeoutMs;

function takeWhile(due: QueuedRelation[], first: number, fits: (relation: QueuedRelation) => boolean) {
  const taken = due.splice(first, 1);
  for (let at = first; at < due.length && taken.length < MOST_TABLES_TOGETHER;) {
    if (due[at]!.databaseOid === taken[0]!.databaseOid && fits(due[at]!)) taken.push(...due.splice(at, 1));
    else at++;
  }
  return taken;
}

/** Takes the clerk's next batch out of `due`. Empty if there is none. */
export function takeForClerk(due: QueuedRelation[]): QueuedRelation[] {
  const first = due.findIndex(needsNoLane);
  if (first < 0) return [];
  // One transaction could not lock the leaves of many.
  const isAlone = due[first]!.kind === 'partitioned';
  return takeWhile(due, first, (other) => !isAlone && needsNoLane(other) && other.kind !== 'partitioned');
}

/** Takes a lane's next batch out of `due`. A replicated table holds its lane for long, and so goes only with its like. */
export function takeForLane(due: QueuedRelation[], mayShare: boolean): QueuedRelation[] {
  const first = due.findIndex((relation) => !needsNoLane(relation));
  if (first < 0) return [];
  const head = due[first]!;
  const { kind, rank, state } = head;
  let { bytes } = head;
  return takeWhile(due, first, (other) => {
    const isAlike = other.kind === kind && other.rank === rank && other.state === state && !needsNoLane(other);
    if (!mayShare || isSlow(head) || isSlow(other) || !isAlike || bytes + other.bytes > MOST_BYTES_TOGETHER)
      return false;
    bytes += other.bytes;
    return true;
  });
}

/** Puts back a table that is ready to move, first within its rank. */
export function putBack(due: QueuedRelation[], relation: QueuedRelation): void {
  const next = due.findIndex((other) => !needsNoLane(other) && other.rank >= relation.rank);
  due.splice(next < 0 ? due.length : next, 0, relation);
}

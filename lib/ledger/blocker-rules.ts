// Keeps count of how long each session has been in a run's way, and decides when to end it.
import type { Holdup } from '../greengage/cluster/redistribution.js';

/** Times are epoch milliseconds. */
export interface KnownBlocker {
  readonly pid: number;
  readonly began: string;
  readonly cause: string;
  /** The table or step that it was last in the way of. */
  readonly holdsUp: string;
  readonly since: number;
  readonly lastSeen: number;
  readonly cancelledAt?: number;
}

/** A person's order to end the sessions that were in the way at that time, or one of them. */
export interface EndOrder {
  readonly at: number;
  readonly pid?: number;
}

export interface EndRules {
  /** Absent if sessions are ended only by order, or other tables are still moving. */
  readonly afterMs?: number;
  readonly orders: readonly EndOrder[];
}

/** How long a session has to get out of the way after its statement was cancelled. */
export const GRACE_MS = 5000;

export function noteBlockers(known: readonly KnownBlocker[], holdsUp: string, { sessions }: Holdup, now: number) {
  const keyOf = ({ pid, began }: Pick<KnownBlocker, 'pid' | 'began'>): string => `${pid} ${began}`;
  const byKey = new Map(known.map((blocker) => [keyOf(blocker), blocker]));
  for (const session of sessions.filter(({ pid }) => pid > 0)) {
    byKey.set(keyOf(session), { since: now, ...byKey.get(keyOf(session)), ...session, holdsUp, lastSeen: now });
  }
  return [...byKey.values()];
}

/** Each step needs a fresh sighting, so a session that has got out of the way is left alone. */
export function nextMeasure(blocker: KnownBlocker, { afterMs, orders }: EndRules): 'cancel' | 'terminate' | undefined {
  const { pid, since, lastSeen, cancelledAt } = blocker;
  if (cancelledAt !== undefined) return lastSeen - cancelledAt >= GRACE_MS ? 'terminate' : undefined;
  const isOrdered = orders.some((order) => (order.pid ?? pid) === pid && since <= order.at && order.at <= lastSeen);
  return isOrdered || lastSeen - since >= (afterMs ?? Infinity) ? 'cancel' : undefined;
}

// How long to queue behind a table's writers.
//
// Later writers queue behind us, so we give way soon, and try again. But where long write transactions overlap, the lock
// would then never come. That shows as one writer giving place to another, and we then stay for twice as long as it lasted.
import type { Holdup } from '../cluster/redistribution.js';

export interface Patience {
  /** When the oldest writer's transaction began, and how old it was when last seen. */
  readonly oldest: string;
  readonly ageMs: number;
  /** Set once the usual timeout has proved too short. */
  readonly timeoutMs?: number;
}

/** After a try that the sessions of `holdup`, oldest first, have made give way. */
export function nextPatience(known: Patience | undefined, { sessions }: Holdup, now: number): Patience | undefined {
  const oldest = sessions[0]?.began;
  if (!oldest) return known;
  const hasTurnedOver = known && !sessions.some(({ began }) => began === known.oldest);
  // One that outlasts the longer timeout too is no turnover, and other writers should not keep waiting for it.
  return { oldest, ageMs: now - Date.parse(oldest), timeoutMs: hasTurnedOver ? 2 * known.ageMs : undefined };
}

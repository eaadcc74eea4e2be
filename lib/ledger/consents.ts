// Who approved or decided what.
import type { Session } from '../postgres/session.js';

export interface ConsentRecord {
  readonly what: string;
  readonly who: string;
  readonly at: Date;
}

/** Safe to repeat with the same id. */
export async function recordConsent(
  session: Session,
  planId: string,
  id: string,
  { what, who, at }: ConsentRecord,
): Promise<void> {
  if ((await session.execute('SELECT 1 FROM ggrebalance.consent WHERE plan_id = $1 AND id = $2', [planId, id])) > 0)
    return;
  await session.execute('INSERT INTO ggrebalance.consent VALUES ($1, $2, $3, $4, $5)', [planId, id, what, who, at]);
}

export const readConsents = (session: Session, planId: string): Promise<ConsentRecord[]> =>
  session.query('SELECT what, who, at FROM ggrebalance.consent WHERE plan_id = $1 ORDER BY at', [planId]);

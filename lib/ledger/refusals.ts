// Why gateways have lately refused inserts and deletes, kept in the database where each one ran.
import { codeOf } from '../base/errors.js';
import type { Session } from '../postgres/session.js';

export interface RefusalRecord {
  /** That of the insert. */
  readonly id: string;
  /** See `SESSION_KEY`. */
  readonly session: string;
  readonly message: string;
  readonly login: string;
  /** The view and its Iceberg table, unless the view is no longer attached. */
  readonly relation?: string;
  readonly label?: string;
}

const KEPT = '7 days';
const MOST_PER_LOGIN = 1000;
const DUPLICATE_KEY = '23505';
const NO_SUCH_COLUMN = '42703';

/** An insert's first refusal stands. */
export async function addRefusal(session: Session, refusal: RefusalRecord): Promise<void> {
  const known = [refusal.id, refusal.session, refusal.message];
  await session
    .execute(
      'INSERT INTO ggflow.refusal (id, session, message, login, relation, label) VALUES ($1, $2, $3, $4, $5, $6)',
      [...known, refusal.login, refusal.relation, refusal.label],
    )
    .catch((error: unknown) => {
      if (codeOf(error) !== NO_SUCH_COLUMN) throw error;
      // The table is as release 0.1.0 made it, until the next attach.
      return session.execute('INSERT INTO ggflow.refusal VALUES ($1, $2, $3)', known);
    })
    .catch((error: unknown) => {
      if (codeOf(error) !== DUPLICATE_KEY) throw error;
    });
}

/** Returns how many it has removed. One login's flood pushes out no other's. */
export async function pruneRefusals(session: Session): Promise<number> {
  const old = await session.query<{ id: string }>(
    `SELECT id FROM (SELECT id, created_at, row_number() OVER (PARTITION BY row_to_json(r) ->> 'login' ORDER BY created_at DESC) AS place
                       FROM ggflow.refusal r) ranked
      WHERE place > ${MOST_PER_LOGIN} OR created_at < now() - interval '${KEPT}'`,
  );
  if (old.length === 0) return 0;
  return session.execute('DELETE FROM ggflow.refusal WHERE id IN (SELECT unnest($1::text[]))', [
    old.map(({ id }) => id),
  ]);
}

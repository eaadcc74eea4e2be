// When an insert's rows are refused, the server shows the status code, but the text of the answer to the stream's first
// request. So that text says where to look, and the gateway leaves the cause there.
import { SESSION_KEY, THIS_SESSION } from '../../ledger/gateway-tables.js';
import type { Session } from '../../postgres/session.js';
import { insertLock, insertNew } from '../../transfer/publication/records.js';

export const FIRST_ANSWER =
  'The insert was begun, and then refused. 409: the gateway has lost its stream. 413: a row is over 64 MB. ' +
  'Else SELECT ggflow.last_error() gives the cause.';

export const LAST_ERROR = `
CREATE OR REPLACE FUNCTION ggflow.last_error() RETURNS text LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  me text := ${THIS_SESSION};
BEGIN
  RETURN (SELECT message FROM ggflow.refusal WHERE session = me ORDER BY created_at DESC LIMIT 1);
END $$`;

/** Keeps an insert's first error, for the session that holds its lock. */
export async function recordRefusal(session: Session, id: string, message: string): Promise<void> {
  const [holder] = await session.query<{ key: string }>(
    `SELECT ${SESSION_KEY} AS key FROM pg_locks JOIN pg_stat_activity USING (pid)
      WHERE locktype = 'advisory' AND mode = 'ShareLock' AND (classid::bigint << 32 | objid::bigint) = ${insertLock('$1')}`,
    [id],
  );
  if (holder) await insertNew(session, 'INSERT INTO ggflow.refusal VALUES ($1, $2, $3)', [id, holder.key, message]);
}

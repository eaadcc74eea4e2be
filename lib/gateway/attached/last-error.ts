// Where the cause of a refusal is kept. A server shows at most a status line, and Greenplum 6.24 shows that of the
// answer to the stream's first request. So that answer says where to look, and the gateway leaves the cause there.
import { SESSION_KEY, THIS_SESSION } from '../../ledger/gateway-tables.js';
import { addRefusal } from '../../ledger/refusals.js';
import { viewOptionsSql } from '../../postgres/relations.js';
import type { Session } from '../../postgres/session.js';
import { insertLock } from '../../transfer/publication/records.js';

export const FIRST_ANSWER =
  'The gateway took the start of this insert, and then refused it. SELECT ggflow.last_error() gives the cause, ' +
  'as does the view ggflow.refusals in any session. 409: the gateway has lost its stream. 413: a row is over 64 MB.';

export const LAST_ERROR = `
CREATE OR REPLACE FUNCTION ggflow.last_error() RETURNS text LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  me text := ${THIS_SESSION};
BEGIN
  RETURN (SELECT message FROM ggflow.refusal WHERE session = me ORDER BY created_at DESC LIMIT 1);
END $$`;

/** A cause may quote a row, so only its own login sees it. The subquery keeps the view from passing a DELETE on. */
export const REFUSALS = `
CREATE OR REPLACE VIEW ggflow.refusals AS
SELECT created_at AS refused_at, login, relation, label AS iceberg_table, message AS cause
  FROM (SELECT * FROM ggflow.refusal OFFSET 0) r
 WHERE login = session_user::text OR has_table_privilege('ggflow.refusal', 'SELECT');
${viewOptionsSql('ggflow.refusals', 'security_barrier')}`;

/** The session that runs an insert. */
export interface Inserter {
  readonly key: string;
  readonly login: string;
  readonly database: string;
}

/** A write carries no name of a session or a database. Its lock tells both, from any database. */
export async function findInserter(session: Session, id: string): Promise<Inserter | undefined> {
  const [holder] = await session.query<Inserter>(
    `SELECT ${SESSION_KEY} AS key, usename AS login, datname AS database FROM pg_locks JOIN pg_stat_activity USING (pid)
      WHERE locktype = 'advisory' AND mode = 'ShareLock' AND (classid::bigint << 32 | objid::bigint) = ${insertLock('$1')}`,
    [id],
  );
  return holder;
}

export interface RefusedInsert {
  readonly id: string;
  readonly attachment: string;
  readonly message: string;
}

/** `session` is on the inserter's database. */
export async function recordRefusal(session: Session, inserter: Inserter, refused: RefusedInsert): Promise<void> {
  const [names] = await session.query<{ relation: string; label: string }>(
    `SELECT relation, definition::json ->> 'table' AS label FROM ggflow.attachment WHERE id = $1`,
    [refused.attachment],
  );
  const { id, message } = refused;
  await addRefusal(session, { id, session: inserter.key, message, login: inserter.login, ...names });
}

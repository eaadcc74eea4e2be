import { codeOf } from '../../base/errors.js';
import type { Session } from '../../postgres/session.js';

/** Other sessions are in the way. The message describes them. */
export class Busy extends Error {
  override readonly name = 'Busy';
}

/** SQL that describes the pg_stat_activity row `a`. Query text is left out, because it may hold secrets. */
export const DESCRIBE_SESSION = `format('pid %s (user %s, database %s%s, %s)', a.pid, a.usename, a.datname,
  ', application ' || nullif(a.application_name, ''),
  coalesce(a.state, 'starting') || coalesce(' for ' || date_trunc('second', clock_timestamp() - a.xact_start), ''))`;

export const lockTimeout = (milliseconds: number): string =>
  `SET LOCAL lock_timeout = ${Math.max(1, Math.ceil(milliseconds))}`;

/** A lock timeout or a deadlock. */
export const isLockFailure = (error: unknown): boolean => ['55P03', '40P01'].includes(codeOf(error) ?? '');

export function listBlockers(descriptions: readonly string[], shown = 3): string {
  const rest = descriptions.length - shown;
  return descriptions.slice(0, shown).join(', ') + (rest > 0 ? ` and ${rest} more` : '');
}

/** Describes the sessions that hold a lock `l` for which `condition` is true, oldest transaction first. */
export async function lockHolders(session: Session, condition: string, values?: readonly unknown[]): Promise<string> {
  const rows = await session.query<{ holder: string }>(
    `SELECT ${DESCRIBE_SESSION} AS holder FROM pg_stat_activity a
      WHERE a.pid <> pg_backend_pid() AND a.pid IN (SELECT l.pid FROM pg_locks l WHERE l.granted AND ${condition})
      ORDER BY a.xact_start`,
    values,
  );
  return listBlockers(rows.map((row) => row.holder)) || 'a prepared transaction, or one that has just ended';
}

export const catalogLockHolders = async (session: Session): Promise<string> =>
  `${await lockHolders(session, `l.locktype IN ('userlock', 'advisory')`)}, with uncommitted catalog changes`;

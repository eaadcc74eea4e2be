// The requests of SQL inserts and deletes. The ledger has those of every database.
import { hasRelation } from '../postgres/relations.js';
import type { Session } from '../postgres/session.js';

/** Holds the request of every one. */
export const GATEWAY_HOLDER = 'gateway';

const PREFIX = 'sql-';

export const sqlRequestId = (id: string): string => PREFIX + id;

/** The ids of those that are neither published nor given up, for one target or for all. */
export async function openSqlRequests(ledger: Session, target?: string): Promise<Set<string>> {
  if (!(await hasRelation(ledger, 'ggflow.request'))) return new Set();
  const rows = await ledger.query<{ id: string }>(
    `SELECT id FROM ggflow.request WHERE state = 'open' AND holder = $1 AND target = coalesce($2, target)`,
    [GATEWAY_HOLDER, target],
  );
  return new Set(rows.map(({ id }) => id.slice(PREFIX.length)));
}

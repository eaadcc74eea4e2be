import { pollUntil } from '../../base/poll.js';
import { IS_RELATION_LOCK } from '../../postgres/relations.js';
import type { Session } from '../../postgres/session.js';
import { Busy, DESCRIBE_SESSION, listBlockers } from './blockers.js';
import type { TreeMember } from './relations.js';

/** A session that has a snapshot, and so would not see the rows that an open transaction has moved. */
export interface SnapshotHolder {
  readonly transaction: string;
  readonly description: string;
  readonly statement: string;
  readonly waitsForLock: boolean;
  /** The statement is a transaction of its own, and READ COMMITTED is its role's and database's default. */
  readonly standsAlone: boolean;
  /** The statement uses an attached or a foreign table, or `ggflow.wait()`. */
  readonly mayWaitForGateway: boolean;
}

const LEADING_COMMENTS = /^(?:\s|--[^\n]*\n|\/\*.*?\*\/)+/s;
const KEEPS_SNAPSHOT = /\bisolation\s+level\b|;\s*(?:copy|refresh)\b/i;
const READS_NO_OLD_ROWS =
  /^(?:insert|alter|drop|truncate|analy[sz]e|grant|revoke|comment|create|reindex)\b|^copy\s[^;]*\sfrom\s+(?:stdin|program|')/i;
const QUERY = /^(?:select|with|update|delete|table)\b/i;

/**
 * A queued query takes a new snapshot once it has its locks, unless its transaction is REPEATABLE READ, which cannot
 * be seen from outside. COPY TO and REFRESH keep the old one. Giving way to every waiter would starve a busy table.
 *
 * While one of the gateway's tables is locked, a statement that the gateway serves cannot end, so to wait for it would
 * undo the move every time. It reaches that table only through our volatile functions, which take new snapshots.
 */
function isHarmless(holder: SnapshotHolder, movesGatewayTable: boolean): boolean {
  const { statement, waitsForLock, standsAlone, mayWaitForGateway } = holder;
  const text = statement.replace(LEADING_COMMENTS, '');
  if (/^(?:auto)?vacuum\b/i.test(text)) return true;
  if (KEEPS_SNAPSHOT.test(text)) return false;
  if (!waitsForLock) return movesGatewayTable && mayWaitForGateway && standsAlone;
  return READS_NO_OLD_ROWS.test(text) || (standsAlone && QUERY.test(text));
}

async function readersAtRisk(session: Session, tree: readonly TreeMember[]): Promise<SnapshotHolder[]> {
  const holders = await session.query<SnapshotHolder>(
    `SELECT pg_stat_clear_snapshot();
     SELECT a.pid || ' ' || coalesce(a.xact_start::text, '') AS transaction, ${DESCRIBE_SESSION} AS description,
            a.query AS statement,
            a.pid IN (SELECT pid FROM pg_locks WHERE NOT granted AND gp_segment_id = -1) AS "waitsForLock",
            a.xact_start = a.query_start AND NOT EXISTS (
              SELECT 1 FROM pg_db_role_setting s
               WHERE s.setdatabase IN (0, a.datid) AND s.setrole IN (0, a.usesysid)
                 AND s.setconfig::text ~* 'default_transaction_isolation=(repeatable|serializable)'
            ) AND (SELECT reset_val FROM pg_settings WHERE name = 'default_transaction_isolation') ~ '^read'
              AS "standsAlone",
            a.pid IN (SELECT pid FROM pg_locks l JOIN pg_class c ON c.oid = relation
                       WHERE l.gp_segment_id = -1 AND ${IS_RELATION_LOCK} AND (c.relkind = 'f'
                          OR c.relnamespace IN (SELECT oid FROM pg_namespace WHERE nspname = 'ggflow')))
              AS "mayWaitForGateway"
       FROM pg_stat_activity a
      WHERE a.datname = current_database() AND a.backend_xmin IS NOT NULL AND a.application_name !~ '^ggflow'
        AND a.sess_id <> current_setting('gp_session_id')::int
      ORDER BY a.xact_start`,
  );
  const movesGatewayTable = tree.every(({ name }) => name.startsWith('ggflow.'));
  return holders.filter((holder) => !isHarmless(holder, movesGatewayTable));
}

/**
 * Waits for the snapshots that exist now to be released, and throws Busy if they are not. Later ones count only if
 * they queue for a lock, so a stream of short transactions cannot hold it up.
 */
export async function awaitOlderSnapshots(
  { session, lockTimeoutMs, signal }: { session: Session; lockTimeoutMs: number; signal: AbortSignal },
  tree: readonly TreeMember[],
): Promise<void> {
  if (!tree.some((member) => member.holdsRows)) return;
  let readers: SnapshotHolder[] | undefined;
  const released = await pollUntil(
    async () => {
      const earlier = readers && new Set(readers.map((reader) => reader.transaction));
      readers = (await readersAtRisk(session, tree)).filter(
        (reader) => !earlier || earlier.has(reader.transaction) || reader.waitsForLock,
      );
      return readers.length === 0;
    },
    { timeoutMs: lockTimeoutMs, signal, intervalMs: 50, waitingFor: 'older snapshots to be released' },
  );
  if (released) return;
  const sessions = listBlockers(readers!.map((reader) => reader.description));
  throw new Busy(`${sessions}, with a snapshot that would miss the moved rows`);
}

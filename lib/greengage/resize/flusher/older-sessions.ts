// Sees that the sessions of transactions from before a change of size keep nothing of the old one.
import { pollUntil } from '../../../base/poll.js';
import { IS_RELATION_LOCK } from '../../../postgres/relations.js';
import type { Session } from '../../../postgres/session.js';
import type { Dialect } from '../../cluster/dialect.js';
import { IS_OLDER } from '../older-transactions.js';
import { forgettingTablesSql, invalidatingSql } from '../session-caches.js';

const LOOK_EVERY_MS = 10;

/**
 * A session's next transaction may begin at once, so an external table is flushed for as long as an older transaction has it
 * locked. Everything else is flushed as each of them ends. Returns once none is left in the database of `session`.
 */
export async function followOlderTransactions(session: Session, dialect: Dialect, since: string): Promise<void> {
  let open = Infinity;
  async function flushIfNeeded(): Promise<boolean> {
    const [now] = await session.query<{ open: number; external: number[] | null }>(
      `WITH older AS (SELECT pid FROM pg_stat_activity a WHERE ${IS_OLDER} AND a.datname = current_database())
       SELECT (SELECT count(*)::int FROM older) AS open,
              (SELECT array_agg(c.oid) FROM pg_class c WHERE ${dialect.relations.isExternal} AND c.oid = ANY (ARRAY(
                 SELECT relation FROM pg_locks JOIN older USING (pid) WHERE ${IS_RELATION_LOCK}))) AS external`,
      [since],
    );
    if (now!.open < open) await session.execute(invalidatingSql(dialect));
    else if (now!.external) await session.execute(forgettingTablesSql(`c.oid IN (${now!.external.join(', ')})`));
    open = now!.open;
    return open === 0;
  }
  await pollUntil(flushIfNeeded, { intervalMs: LOOK_EVERY_MS });
}

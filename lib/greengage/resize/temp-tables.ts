// Temp tables that span departing segments. They cannot be moved, and hold up the commit point of a shrink.
import { escapeIdentifier, inTransaction, type Session } from '../../postgres/session.js';
import type { Blocker } from '../cluster/redistribution.js';
import { BLOCKING_SESSION, lockTimeout } from './blockers.js';

const LOCK_TIMEOUT_MS = 1000;

const WIDE_SCHEMAS = `
       FROM pg_namespace n
       LEFT JOIN pg_stat_activity a ON n.nspname = 'pg_temp_' || a.sess_id AND a.datname = current_database()
      WHERE n.oid IN (SELECT relnamespace FROM gp_distribution_policy JOIN pg_class c ON c.oid = localoid
                       WHERE relpersistence = 't' AND numsegments > $1)`;

export async function temporaryTableOwners(session: Session, segmentCount: number): Promise<Blocker[]> {
  const owners = await session.query<Blocker>(`SELECT ${BLOCKING_SESSION} ${WIDE_SCHEMAS} ORDER BY 1`, [segmentCount]);
  return owners.map((owner) => (owner.pid ? owner : { pid: 0, began: '', description: 'a session that has ended' }));
}

/**
 * A crash leaves such schemas, and so does an expand, by refusing a session's own cleaning up. That befalls one that ends
 * during the set-up, and on version 7 one that the server ends at its first DDL afterwards.
 */
export async function dropAbandonedTempTables(session: Session, segmentCount: number): Promise<string[]> {
  const abandoned = await session.query<{ name: string }>(
    `SELECT n.nspname AS name ${WIDE_SCHEMAS} AND a.pid IS NULL AND n.nspname ~ '^pg_temp_'`,
    [segmentCount],
  );
  for (const { name } of abandoned) {
    const schemas = [name, name.replace('pg_temp', 'pg_toast_temp')].map(escapeIdentifier).join(', ');
    await inTransaction(session, () =>
      session.execute(`${lockTimeout(LOCK_TIMEOUT_MS)}; DROP SCHEMA IF EXISTS ${schemas} CASCADE`),
    );
  }
  return abandoned.map(({ name }) => name);
}

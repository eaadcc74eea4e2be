// The catalog's own figure for a table's size is as old as its last ANALYZE, and 0 if it never had one.
import { batchesOf } from '../../base/collections.js';
import { IS_RELATION_LOCK } from '../../postgres/relations.js';
import { inTransaction, type Session } from '../../postgres/session.js';
import { isLockFailure, lockTimeout } from './blockers.js';

const TABLES_AT_ONCE = 5000;
const LOCK_TIMEOUT_MS = 500;
const TRIES = 3;

async function measureUnlocked(session: Session, oids: readonly number[]): Promise<{ oid: number; bytes: number }[]> {
  const locks = await session.query<{ oid: number }>(
    `SELECT DISTINCT relation AS oid FROM pg_locks WHERE mode = 'AccessExclusiveLock' AND ${IS_RELATION_LOCK}`,
  );
  const locked = new Set(locks.map(({ oid }) => oid));
  const list = oids.filter((oid) => !locked.has(oid)).join(',');
  // Each segment measures all of its own files. From the coordinator, each table would cost a round trip.
  return inTransaction(session, () =>
    session.query(
      `${lockTimeout(LOCK_TIMEOUT_MS)};
       SELECT oid, sum(bytes)::float8 AS bytes
         FROM (SELECT oid, pg_table_size(oid) AS bytes
                 FROM (SELECT unnest('{${list}}'::oid[]) AS oid FROM gp_dist_random('gp_id')) tables) parts
        WHERE bytes IS NOT NULL GROUP BY oid`,
    ),
  );
}

/** The bytes of tables on all segments. Those that are locked against reading are left out, and not waited for. */
export async function measureTables(session: Session, oids: readonly number[]): Promise<Map<number, number>> {
  const sizes = new Map<number, number>();
  for (const batch of batchesOf(oids, TABLES_AT_ONCE)) {
    for (let tries = 0; tries < TRIES; tries++) {
      try {
        const measured = await measureUnlocked(session, batch);
        for (const { oid, bytes } of measured) sizes.set(oid, bytes);
        break;
      } catch (error) {
        if (!isLockFailure(error)) throw error;
      }
    }
  }
  return sizes;
}

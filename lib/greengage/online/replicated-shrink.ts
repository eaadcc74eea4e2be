// The shrink of a replicated table moves no rows. But an older plan may read a departing segment's copy, which later writes
// no longer reach. So a *guard* holds up the writers from before the declaration until the older plans have ended. It is
// one statement that runs in the server, and so outlives the worker. If it cannot wait them out, it takes the declaration back.
import { setTimeout as sleep } from 'node:timers/promises';
import { IS_RELATION_LOCK } from '../../postgres/relations.js';
import { withSession, type Session } from '../../postgres/session.js';
import type { Blocker, Holdup } from '../cluster/redistribution.js';
import { GUARD, holdupBy, lockHolders } from '../resize/blockers.js';
import { SCHEMA } from '../resize/transit-schema.js';
import { CATALOG_EDITS, arrayOf, setPolicies } from './catalog-edits.js';
import type { OnlineJob } from './job.js';
import { lockOutWriters } from './locks.js';
import type { Member } from './members.js';
import { LOOK_EVERY_MS, declareUnderLock } from './replicated.js';
import { ensureObjects, plpgsql } from './schema.js';

/** How long to stay for a guard that will be done at once. */
const GUARD_START_MS = 500;

/** It gives up once a writer has waited for `patience` on a transaction that is not at work on the statement that it had. */
const AWAIT_OLDER_PLANS = plpgsql({
  name: 'await_older_plans',
  parameters: 'relations oid[], patience interval, undo text',
  returns: 'void',
  body: `DECLARE since timestamptz := clock_timestamp(); last_good timestamptz := since; older text[]; is_stalled boolean;
    BEGIN
      LOOP
        PERFORM pg_stat_clear_snapshot();
        WITH locks AS (SELECT *, ${IS_RELATION_LOCK} AND relation = ANY (relations) AS is_ours FROM pg_locks WHERE gp_segment_id = -1)
        SELECT array_agg(virtualtransaction),
               bool_or(state <> 'active' OR query_start > since OR pid IN (SELECT pid FROM locks WHERE NOT granted))
               AND EXISTS (SELECT 1 FROM locks WHERE is_ours AND NOT granted)
          INTO older, is_stalled FROM locks JOIN pg_stat_activity USING (pid)
         WHERE is_ours AND granted AND pid <> pg_backend_pid() AND (older IS NULL OR virtualtransaction = ANY (older));
        IF older IS NULL THEN RETURN; END IF;
        IF NOT is_stalled THEN last_good := clock_timestamp(); END IF;
        EXIT WHEN clock_timestamp() > last_good + patience;
        PERFORM pg_sleep(${LOOK_EVERY_MS / 1000});
      END LOOP;
      EXECUTE undo;
    END`,
});

const readersOf = (coordinator: Session, oids: readonly number[]): Promise<Blocker[]> =>
  lockHolders(coordinator, `${IS_RELATION_LOCK} AND l.relation = ANY ($1::oid[]) AND l.mode = 'AccessShareLock'`, [
    oids,
  ]);

/** Those of the tables that a guard is holding, and for whom it waits. */
export async function guardedTables({ coordinator }: OnlineJob, oids: readonly number[]): Promise<Map<number, Holdup>> {
  const locks = await coordinator.query<{ oid: number }>(
    `SELECT DISTINCT relation AS oid FROM pg_locks JOIN pg_stat_activity USING (pid)
      WHERE application_name = '${GUARD}' AND granted AND ${IS_RELATION_LOCK} AND relation = ANY ($1::oid[])`,
    [oids],
  );
  const guarded = new Map<number, Holdup>();
  for (const { oid } of locks)
    guarded.set(oid, holdupBy(await readersOf(coordinator, [oid]), 'a plan for the old size'));
  return guarded;
}

/** Declares the tables narrower, and leaves them to a guard. */
export async function narrowReplicated(job: OnlineJob, members: readonly Member[]): Promise<void> {
  const oids = arrayOf(members.map(({ oid }) => oid));
  const undo = setPolicies(members, 'for good');
  const afterwards = `SELECT ${SCHEMA}.await_older_plans(${oids}, '${job.lockTimeoutMs} ms', $undo$${undo}$undo$); COMMIT`;
  await ensureObjects(job.session, [...CATALOG_EDITS, AWAIT_OLDER_PLANS]);
  await withSession(job.connect(), async (guard) => {
    await guard.execute('BEGIN; SET LOCAL session_replication_role = replica');
    const pid = await lockOutWriters(job, guard, { leaves: members });
    // An edit that changes nothing keeps the commit point away, for as long as the guard may still undo.
    await guard.execute(
      `SET application_name = '${GUARD}';
       SELECT ${SCHEMA}.edit_catalog('gp_distribution_policy', '*', 'DELETE FROM %s WHERE false', false)`,
    );
    const { held } = await declareUnderLock(job, members, { session: guard, pid, afterwards });
    await Promise.race([held, sleep(GUARD_START_MS)]);
  });
}

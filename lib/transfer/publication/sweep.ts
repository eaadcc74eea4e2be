// Finds the inserts that nobody is publishing, as after a crash, and keeps the shared tables small.
import { codeOf } from '../../base/errors.js';
import { inTransaction, queryValue, type Session } from '../../postgres/session.js';
import { endedInserts, type PublicationState } from './records.js';

const LOCK_NOT_AVAILABLE = '55P03';
const SPENT_TOKENS = 'FROM ggflow.outbox WHERE id NOT IN (SELECT id FROM ggflow.publication WHERE NOT settled)';

/** No statement that is running now began before this. */
const horizon = (session: Session): Promise<string> =>
  queryValue(
    session,
    `SELECT least(now() - interval '10 minutes', min(xact_start))::text FROM pg_stat_activity WHERE datname IS NOT NULL`,
  );

/** Waiting for the lock would hold up every INSERT behind the longest open one. */
async function pruneOutbox(session: Session): Promise<number> {
  if ((await session.execute(`SELECT 1 ${SPENT_TOKENS} LIMIT 1`)) === 0) return 0;
  return inTransaction(session, async () => {
    await session.execute('LOCK TABLE ggflow.outbox IN EXCLUSIVE MODE NOWAIT');
    return session.execute(`DELETE ${SPENT_TOKENS}`);
  }).catch((error: unknown) => {
    if (codeOf(error) === LOCK_NOT_AVAILABLE) return 0;
    throw error;
  });
}

async function prune(session: Session, before: string): Promise<void> {
  const removed = {
    pin: await session.execute('DELETE FROM ggflow.pin WHERE created_at < $1', [before]),
    refusal: await session.execute('DELETE FROM ggflow.refusal WHERE created_at < $1', [before]),
    outbox: await pruneOutbox(session),
    stream: await session.execute(
      'DELETE FROM ggflow.stream WHERE id IN (SELECT id FROM ggflow.publication WHERE settled AND updated_at < $1)',
      [before],
    ),
    publication: await session.execute('DELETE FROM ggflow.publication WHERE settled AND updated_at < $1', [before]),
  };
  // Version 6 has no autovacuum.
  for (const [table, rows] of Object.entries(removed)) if (rows > 0) await session.execute(`VACUUM ggflow.${table}`);
}

/** The ids of up to `most` inserts that have work to be done. Failed ones are due every ten minutes. */
export async function sweepOutbox(session: Session, most: number): Promise<string[]> {
  if (!(await queryValue(session, `SELECT to_regclass('ggflow.pin') IS NOT NULL`))) return [];
  const before = await horizon(session);
  await session.execute(
    `UPDATE ggflow.publication SET state = 'discarded' WHERE state = 'open' AND attachment IS NULL AND created_at < $1`,
    [before],
  );
  await prune(session, before);
  const unsettled = await session.query<{ id: string; state: PublicationState }>(
    `SELECT id, state FROM ggflow.publication
      WHERE NOT settled AND (state <> 'open' OR attachment IS NOT NULL)
        AND (state <> 'failed' OR updated_at < now() - interval '10 minutes')
      ORDER BY state IN ('open', 'committed') DESC, created_at`,
  );
  const open = unsettled.flatMap(({ id, state }) => (state === 'open' ? id : []));
  const ended = new Set(await endedInserts(session, open));
  return unsettled.flatMap(({ id, state }) => (state !== 'open' || ended.has(id) ? id : [])).slice(0, most);
}

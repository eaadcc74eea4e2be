// Finds the inserts that nobody is publishing, as after a crash, and keeps the shared tables small.
import { codeOf } from '../../base/errors.js';
import { COORDINATOR_START } from '../../ledger/gateway-tables.js';
import { pruneRefusals } from '../../ledger/refusals.js';
import { openSqlRequests } from '../../ledger/sql-requests.js';
import { inTransaction, queryValue, type Session } from '../../postgres/session.js';
import { copyTest, hasEnded, isInOutbox } from './copies.js';
import type { PublicationSessions } from './landing.js';
import { endedInserts, readPublications, type PublicationState } from './records.js';

const LOCK_NOT_AVAILABLE = '55P03';

/** No statement that is running now began before this. */
const horizon = (session: Session): Promise<string> =>
  queryValue(
    session,
    `SELECT least(now() - interval '10 minutes', min(xact_start))::text FROM pg_stat_activity WHERE datname IS NOT NULL`,
  );

/**
 * A row without a record is of an insert that had no rows, unless a restore is about to bring the record. So it stays if
 * its request is open, or if its session is older than this server, whose ledger might not know.
 */
async function spentTokens({ session, ledger }: PublicationSessions): Promise<string[]> {
  const rows = await session.query<{ id: string; isRecorded: boolean }>(
    `SELECT id, p.id IS NOT NULL AS "isRecorded" FROM ggflow.outbox LEFT JOIN ggflow.publication p USING (id)
      WHERE settled OR (p.id IS NULL AND split_part(session, ' ', 2)::bigint >= (SELECT ${COORDINATOR_START}))`,
  );
  const open = rows.every(({ isRecorded }) => isRecorded) ? new Set() : await openSqlRequests(ledger);
  return rows.filter(({ id, isRecorded }) => isRecorded || !open.has(id)).map(({ id }) => id);
}

/** Waiting for the lock would hold up every INSERT behind the longest open one. */
async function pruneOutbox(sessions: PublicationSessions): Promise<number> {
  const { session } = sessions;
  const spent = await spentTokens(sessions);
  if (spent.length === 0) return 0;
  return inTransaction(session, async () => {
    await session.execute('LOCK TABLE ggflow.outbox IN EXCLUSIVE MODE NOWAIT');
    return session.execute('DELETE FROM ggflow.outbox WHERE id IN (SELECT unnest($1::text[]))', [spent]);
  }).catch((error: unknown) => {
    if (codeOf(error) === LOCK_NOT_AVAILABLE) return 0;
    throw error;
  });
}

async function prune(sessions: PublicationSessions, before: string): Promise<void> {
  const { session } = sessions;
  const removed = {
    pin: await session.execute('DELETE FROM ggflow.pin WHERE created_at < $1', [before]),
    refusal: await pruneRefusals(session),
    outbox: await pruneOutbox(sessions),
    stream: await session.execute(
      'DELETE FROM ggflow.stream WHERE id IN (SELECT id FROM ggflow.publication WHERE settled AND updated_at < $1)',
      [before],
    ),
    publication: await session.execute('DELETE FROM ggflow.publication WHERE settled AND updated_at < $1', [before]),
  };
  // Version 6 has no autovacuum.
  for (const [table, rows] of Object.entries(removed)) if (rows > 0) await session.execute(`VACUUM ggflow.${table}`);
}

/** Leaves out what a copy can only wait for. */
async function decidable({ session, ledger }: PublicationSessions, ended: readonly string[]): Promise<string[]> {
  if (ended.length === 0) return [];
  const isCopy = await copyTest(session);
  const ids = [];
  for (const publication of await readPublications(session, ended)) {
    const { id, job } = publication;
    if (!isCopy(job) || (await isInOutbox(session, publication)) || (await hasEnded(ledger, job))) ids.push(id);
  }
  return ids;
}

/** The ids of up to `most` inserts that have work to be done. Failed ones are due every ten minutes. */
export async function sweepOutbox(sessions: PublicationSessions, most: number): Promise<string[]> {
  const { session } = sessions;
  if (!(await queryValue(session, `SELECT to_regclass('ggflow.pin') IS NOT NULL`))) return [];
  const before = await horizon(session);
  await session.execute(
    `UPDATE ggflow.publication SET state = 'discarded' WHERE state = 'open' AND attachment IS NULL AND created_at < $1`,
    [before],
  );
  await prune(sessions, before);
  const unsettled = await session.query<{ id: string; state: PublicationState }>(
    `SELECT id, state FROM ggflow.publication
      WHERE NOT settled AND (state <> 'open' OR attachment IS NOT NULL)
        AND (state <> 'failed' OR updated_at < now() - interval '10 minutes')
      ORDER BY state IN ('open', 'committed') DESC, created_at`,
  );
  const open = unsettled.flatMap(({ id, state }) => (state === 'open' ? id : []));
  const ended = new Set(await decidable(sessions, await endedInserts(session, open)));
  return unsettled.flatMap(({ id, state }) => (state !== 'open' || ended.has(id) ? id : [])).slice(0, most);
}

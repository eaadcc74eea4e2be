// Keeps the locked method from misleading a reader.
//
// A snapshot from before a locked move's commit sees only part of the table, and any session that has one may yet come to
// read it. So a move commits only after a moment at which no other session of the database has a snapshot.
//
// One may still be taken between that moment and the commit. For those, *sentries* queue for the move's locks and inherit
// them. They keep the table locked until such snapshots have ended, and cancel a statement that would read it with one.
// A sentry's work is one message, so it outlives the worker.
//
// Each member of a tree needs a sentry, and each sentry a connection. So a large tree moves only while nobody else is connected
// to its database, and one sentry keeps new connections waiting over the commit.
import { setTimeout as sleep } from 'node:timers/promises';
import { pollUntil } from '../../base/poll.js';
import { IS_RELATION_LOCK } from '../../postgres/relations.js';
import { escapeLiteral, queryValue, type Session } from '../../postgres/session.js';
import type { Blocker } from '../cluster/redistribution.js';
import {
  BLOCKING_SESSION,
  BLOCKING_TRANSACTION,
  Busy,
  GUARD,
  IS_OTHER_SESSION,
  holdupBy,
  lockTimeout,
} from './blockers.js';
import { oidList } from './catalog-edit.js';
import { lockStatement, lockableMembers } from './locks.js';
import type { TreeMember } from './relations.js';

interface Move {
  readonly session: Session;
  readonly lockTimeoutMs: number;
  readonly signal: AbortSignal;
  connectBeside(): Promise<Session>;
}

const MOST_SENTRIES = 32;
/** How long to stay for sentries that will be done at once. */
const SENTRY_START_MS = 500;

const HAS_SNAPSHOT = `a.datname = current_database() AND a.backend_xmin IS NOT NULL`;

/** SQL for the statements with which a session goes on though its client has gone. */
export const OUTLIVE_CLIENT = `SET LOCAL lock_timeout = 0;
  SELECT set_config(name, '0', true) FROM pg_settings WHERE name = 'client_connection_check_interval'`;

/** Waits for a moment at which no other session has a snapshot, and throws Busy if none comes. */
async function awaitNoSnapshots({ session, lockTimeoutMs, signal }: Move): Promise<void> {
  let holders: (Blocker & { waitsForUs: boolean })[] = [];
  async function isDecided(): Promise<boolean> {
    holders = await session.query(
      `SELECT pg_stat_clear_snapshot();
       WITH locks AS (SELECT pid, relation, mode, granted FROM pg_locks WHERE gp_segment_id = -1 AND ${IS_RELATION_LOCK})
       SELECT ${BLOCKING_TRANSACTION}, a.pid IN (
                SELECT wanted.pid FROM locks wanted JOIN locks ours USING (relation)
                 WHERE NOT wanted.granted AND ours.pid = pg_backend_pid() AND ours.mode = 'AccessExclusiveLock') AS "waitsForUs"
         FROM pg_stat_activity a WHERE ${HAS_SNAPSHOT} AND ${IS_OTHER_SESSION} ORDER BY a.xact_start`,
    );
    return holders.length === 0 || holders.some(({ waitsForUs }) => waitsForUs);
  }
  await pollUntil(isDecided, { timeoutMs: lockTimeoutMs, signal, intervalMs: 50, waitingFor: 'snapshots to end' });
  if (holders.length > 0) throw new Busy(holdupBy(holders, 'a snapshot that would miss the moved rows'));
}

/** Every new connection reads this. */
const HOLD_CONNECTIONS = `${lockTimeout(1000)}; LOCK TABLE pg_db_role_setting IN ACCESS EXCLUSIVE MODE; SET LOCAL lock_timeout = 0`;

/** Throws Busy if another session is connected. One that is connecting has locked the database until it is listed. */
async function requireSoleUse({ session, signal }: Move): Promise<void> {
  const noneConnecting = `SELECT count(*) = 0 FROM (
    SELECT pid FROM pg_locks WHERE gp_segment_id = -1 GROUP BY pid
    HAVING bool_and(granted) AND bool_or(classid = 'pg_database'::regclass AND mode = 'RowExclusiveLock')) connecting`;
  await pollUntil(() => queryValue(session, noneConnecting), { signal, timeoutMs: SENTRY_START_MS });
  const others = await session.query<Blocker>(
    `SELECT pg_stat_clear_snapshot();
     SELECT ${BLOCKING_SESSION} FROM pg_stat_activity a WHERE a.datname = current_database() AND ${IS_OTHER_SESSION}`,
  );
  const cause = `a connection to the database, while more than ${MOST_SENTRIES} tables must move at once`;
  if (others.length > 0) throw new Busy(holdupBy(others, cause));
}

/** PL/pgSQL that does nothing unless the move's transaction has committed. A snapshot that waits may be waiting for the sentry. */
const sentryDuty = (transaction: string, worker: string, tree: readonly TreeMember[]): string =>
  `DECLARE older text[];
   BEGIN
     IF NOT EXISTS (SELECT 1 FROM gp_distribution_policy WHERE xmin = '${transaction}') THEN RETURN; END IF;
     LOOP
       PERFORM pg_stat_clear_snapshot();
       SELECT array_agg(DISTINCT virtualtransaction) INTO older FROM pg_locks JOIN pg_stat_activity a USING (pid)
        WHERE ${HAS_SNAPSHOT} AND ${IS_OTHER_SESSION} AND a.application_name <> ${escapeLiteral(worker)}
          AND age(backend_xmin) >= age('${transaction}'::xid) AND (older IS NULL OR virtualtransaction = ANY (older));
       EXIT WHEN older IS NULL;
       PERFORM pg_cancel_backend(pid) FROM pg_locks WHERE NOT granted AND virtualtransaction = ANY (older) AND EXISTS (
         SELECT 1 FROM pg_locks JOIN pg_stat_activity a USING (pid)
          WHERE NOT granted AND ${IS_RELATION_LOCK} AND relation IN (${oidList(tree)}) AND ${IS_OTHER_SESSION});
       PERFORM pg_sleep(0.05);
     END LOOP;
   END`;

async function postSentry({ session, signal }: Move, sentry: Session, locks: readonly string[], duty: string) {
  const pid = await queryValue<number>(
    sentry,
    `SET application_name = '${GUARD}'; BEGIN; SET LOCAL session_replication_role = replica; ${OUTLIVE_CLIENT};
     SELECT pg_backend_pid()`,
  );
  const relieved = sentry.execute(`${locks.join('; ')}; DO ${escapeLiteral(duty)}; ROLLBACK`);
  const isQueued = (): Promise<boolean> =>
    queryValue(
      session,
      `SELECT count(*) > 0 FROM pg_locks WHERE pid = ${pid} AND gp_segment_id = -1 AND NOT granted AND database <> 0`,
    );
  const tooSoon = relieved.then(() => Promise.reject(new Error('A name led to another table.')));
  await pollUntil(() => Promise.race([tooSoon, isQueued()]), { signal, intervalMs: 50 });
  return { relieved: relieved.catch(() => undefined) };
}

/** `transaction` moves the tree, and calls `clearForCommit` as its last step. */
export async function withSentries(
  move: Move,
  tree: readonly TreeMember[],
  transaction: (clearForCommit: () => Promise<void>) => Promise<void>,
): Promise<void> {
  const members = lockableMembers(tree);
  const isLarge = members.length > MOST_SENTRIES;
  const posts = isLarge
    ? [[HOLD_CONNECTIONS, lockStatement(members[0]!)]]
    : members.map((member) => [lockStatement(member)]);
  const awaitClear = (): Promise<void> => (isLarge ? requireSoleUse : awaitNoSnapshots)(move);
  const sentries: Session[] = [];
  const duties: Promise<unknown>[] = [];
  async function clearForCommit(): Promise<void> {
    const [own] = await move.session.query<{ id: string; worker: string }>(
      `SELECT (txid_current() % 4294967296)::text AS id, current_setting('application_name') AS worker`,
    );
    const duty = sentryDuty(own!.id, own!.worker, members);
    for (const [at, sentry] of sentries.entries())
      duties.push((await postSentry(move, sentry, posts[at]!, duty)).relieved);
    await awaitClear();
  }
  // What would undo the move at its end is cheaper to find now.
  await awaitClear();
  try {
    // To connect takes the worker's own session, which may soon be waiting for this very table.
    while (sentries.length < posts.length) sentries.push(await move.connectBeside());
    await transaction(clearForCommit);
  } finally {
    await Promise.race([Promise.all(duties), sleep(SENTRY_START_MS, undefined, { ref: false })]);
    for (const sentry of sentries) await sentry.close();
  }
}

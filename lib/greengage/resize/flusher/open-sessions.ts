// Keeps track of the sessions that may have caches from before a change of size, and flushes them.
import { pollUntil } from '../../../base/poll.js';
import { withSession, type Session } from '../../../postgres/session.js';
import { noneIfDropped } from '../../cluster/catalog.js';
import { HAS_HAD_TEMP_TABLES, invalidatingSql } from '../session-caches.js';
import { connect, dialect } from './connect.js';

interface OpenSession {
  readonly pid: number;
  readonly database: string;
  /** It changes when the session loses its temp tables. */
  readonly id: number;
  /** Whether its transaction is from before the change. */
  readonly isOlder: boolean;
}

export interface OpenSessions {
  /** Flushes those of these that may have caches. They are about to learn the cluster's size. */
  flushIfNeeded(pids: readonly number[]): Promise<void>;
  /** `since` is the server's time just after the change was announced. Returns once no session has caches from before it. */
  follow(since: string): Promise<void>;
}

const LOOK_EVERY_MS = 200;

const inEachDatabase = <Result>(sessions: readonly OpenSession[], work: (session: Session) => Promise<Result>) =>
  Promise.all(
    [...new Set(sessions.map(({ database }) => database))].map((name) =>
      withSession(connect(name), work).catch(noneIfDropped),
    ),
  );

/** A flush reaches every session of a database. */
const flush = (sessions: readonly OpenSession[]): Promise<unknown> =>
  inEachDatabase(sessions, (session) => session.execute(invalidatingSql(dialect)));

async function withTempTables(sessions: readonly OpenSession[]): Promise<Set<number>> {
  const sql = `SELECT sess_id FROM pg_stat_activity a WHERE datname = current_database() AND ${HAS_HAD_TEMP_TABLES}`;
  const rows = await inEachDatabase(sessions, (session) => session.query<{ sess_id: number }>(sql));
  return new Set(rows.flat().map((row) => row.sess_id));
}

/** Call once the gate is closed. */
export async function watchOpenSessions(watcher: Session): Promise<OpenSessions> {
  const list = (since = 'infinity'): Promise<OpenSession[]> =>
    watcher.query(
      `SELECT pid, d.datname AS database, sess_id AS id, coalesce(xact_start < $1::timestamptz, false) AS "isOlder"
         FROM pg_stat_activity JOIN pg_database d ON d.oid = datid WHERE sess_id > 0 AND datallowconn`,
      [since],
    );
  /** A new session has no caches when it first comes to the gate. */
  let withCaches = new Set((await list()).map(({ pid }) => pid));
  let hasChanged = false;

  return {
    async flushIfNeeded(pids) {
      const known = pids.filter((pid) => withCaches.has(pid));
      if (!hasChanged) for (const pid of pids) withCaches.add(pid);
      if (known.length > 0) await flush((await list()).filter(({ pid }) => known.includes(pid)));
    },

    // Most sessions learn the new size before they can fill their caches again, so one flush does for them. The others keep the
    // old size for as long as their transactions or their temp tables last.
    async follow(since) {
      hasChanged = true;
      let followed = await list(since);
      const tempIds = await withTempTables(followed);
      async function dropThoseThatAreDone(now: readonly OpenSession[]): Promise<boolean> {
        const behind = new Set(now.filter(({ id, isOlder }) => isOlder || tempIds.has(id)).map(({ pid }) => pid));
        await flush(followed.filter(({ pid }) => !behind.has(pid)));
        followed = followed.filter(({ pid }) => behind.has(pid));
        withCaches = new Set(followed.map(({ pid }) => pid));
        return followed.length === 0;
      }
      await pollUntil(async () => dropThoseThatAreDone(await list(since)), { intervalMs: LOOK_EVERY_MS });
    },
  };
}

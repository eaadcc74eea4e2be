// What a run is moving now, and who is in its way. The worker writes that to the ledger, for `status` and for its next activity.
import { formatDuration } from '../base/time.js';
import type { ClusterSessions } from '../greengage/cluster/sessions.js';
import type { Holdup } from '../greengage/cluster/redistribution.js';
import { DESCRIBE_SESSION, IS_OTHER_SESSION, isoTime } from '../greengage/resize/blockers.js';
import type { Session } from '../postgres/session.js';
import { nextMeasure, noteBlockers, type EndRules, type KnownBlocker } from './blocker-rules.js';
import { recordEndedSession } from './run-record.js';
import { IS_ACTIVITY_FRESH } from './schema.js';

export interface MovingTable {
  readonly table: string;
  readonly leaf?: string;
}

/** A blocker as `status` shows it. */
export interface LiveBlocker extends Pick<KnownBlocker, 'pid' | 'cause' | 'holdsUp'> {
  readonly user: string;
  readonly database: string;
  readonly application: string;
  readonly state: string;
  /** The age of its transaction, or of the session if it has none. */
  readonly ageSeconds: number;
  readonly blockingSeconds: number;
}

export interface RunWatch {
  /** Returns what to call when they have stopped moving. */
  moving(tables: readonly MovingTable[]): () => void;
  isMoving(): boolean;
  blocked(holdsUp: string, holdup: Holdup): void;
  /** Ends the sessions whose time has come, and writes to the ledger. Only a run that `isStalled` ends any by itself. */
  publish(state: { readonly isStalled: boolean }): Promise<void>;
}

/** A session that has not been in the way for so long, besides the time that tries take, starts afresh. */
const FORGET_AFTER_MS = 30_000;

/** SQL for whether the pg_stat_activity row `a` is the blocker with this `began`. */
const isBlocker = (pid: string, began: string): string =>
  `a.pid = ${pid} AND ${began} IN (${isoTime('a.xact_start')}, ${isoTime('a.backend_start')})`;

async function readStored(session: Session, planId: string) {
  const [row] = await session.query<{ moving: MovingTable[] | null; blockers: KnownBlocker[] }>(
    `SELECT CASE WHEN ${IS_ACTIVITY_FRESH} THEN moving::json END AS moving, blockers::json
       FROM ggrebalance.activity WHERE plan_id = $1`,
    [planId],
  );
  return row;
}

const isRecent = ({ lastSeen }: KnownBlocker, lockTimeoutMs = 0): boolean =>
  Date.now() - lastSeen < FORGET_AFTER_MS + 3 * lockTimeoutMs;

export async function readActivity(session: Session, planId: string) {
  const stored = await readStored(session, planId);
  const known = stored?.blockers.filter((blocker) => isRecent(blocker)) ?? [];
  const sessions = await session.query<Omit<LiveBlocker, 'cause' | 'holdsUp' | 'blockingSeconds'> & { began: string }>(
    `SELECT a.pid, began, a.usename AS user, a.datname AS database, a.application_name AS application, a.state,
            round(extract(epoch FROM now() - coalesce(a.xact_start, a.backend_start)))::float8 AS "ageSeconds"
       FROM (SELECT unnest($1::int[]) AS pid, unnest($2::text[]) AS began) known
       JOIN pg_stat_activity a ON ${isBlocker('known.pid', 'began')} ORDER BY "ageSeconds" DESC`,
    [known.map(({ pid }) => pid), known.map(({ began }) => began)],
  );
  const blockers = sessions.map(({ began, ...live }): LiveBlocker => {
    const { cause, holdsUp, since } = known.find((blocker) => blocker.pid === live.pid && blocker.began === began)!;
    return { ...live, cause, holdsUp, blockingSeconds: Math.round((Date.now() - since) / 1000) };
  });
  return { moving: stored?.moving ?? [], blockers };
}

async function end(
  { session, log }: ClusterSessions,
  planId: string,
  blocker: KnownBlocker,
  measure: 'cancel' | 'terminate',
) {
  const [ended] = await session.query<{ description: string }>(
    `SELECT ${DESCRIBE_SESSION} AS description, pg_${measure}_backend(a.pid) FROM pg_stat_activity a
      WHERE ${isBlocker('$1', '$2')} AND ${IS_OTHER_SESSION}`,
    [blocker.pid, blocker.began],
  );
  if (!ended) return;
  const what = measure === 'cancel' ? 'Cancelled the statement of' : 'Terminated';
  const time = formatDuration((Date.now() - blocker.since) / 1000);
  const line = `${what} ${ended.description}. It held up ${blocker.holdsUp} for ${time}, with ${blocker.cause}.`;
  log('WARNING', line);
  await recordEndedSession(session, planId, blocker.pid, line);
}

/** `readRules` is asked at each publication, since a person may have changed them. */
export async function openWatch(
  cluster: ClusterSessions,
  planId: string,
  lockTimeoutMs: number,
  readRules: () => Promise<EndRules>,
): Promise<RunWatch> {
  const { session } = cluster;
  const stored = await readStored(session, planId);
  if (!stored) await session.execute(`INSERT INTO ggrebalance.activity VALUES ($1, '[]', '[]', now())`, [planId]);
  let blockers = stored?.blockers.filter((blocker) => isRecent(blocker, lockTimeoutMs)) ?? [];
  const moves = new Set<readonly MovingTable[]>();
  /** Short moves would mostly fall between two publications. */
  let lastMoved: readonly MovingTable[] = [];

  async function endBlockers(rules: EndRules): Promise<void> {
    for (const blocker of blockers) {
      const measure = nextMeasure(blocker, rules);
      if (!measure) continue;
      await end(cluster, planId, blocker, measure);
      const isIt = ({ pid, began }: KnownBlocker): boolean => pid === blocker.pid && began === blocker.began;
      blockers = blockers.map((other) => (isIt(other) ? { ...other, cancelledAt: Date.now() } : other));
    }
  }

  return {
    moving(tables) {
      moves.add(tables);
      lastMoved = tables;
      return () => void moves.delete(tables);
    },
    isMoving: () => moves.size > 0 || lastMoved.length > 0,
    blocked(holdsUp, holdup) {
      blockers = noteBlockers(blockers, holdsUp, holdup, Date.now());
    },
    async publish({ isStalled }) {
      const rules = await readRules();
      blockers = blockers.filter((blocker) => isRecent(blocker, lockTimeoutMs));
      await endBlockers({ ...rules, afterMs: isStalled ? rules.afterMs : undefined });
      const moving = moves.size > 0 || isStalled ? [...moves].flat() : lastMoved;
      const hasMoved = moves.size > 0 || lastMoved.length > 0;
      lastMoved = [];
      await session.execute(
        `UPDATE ggrebalance.activity SET moving = $2, blockers = $3, seen_at = now()${hasMoved ? ', moved_at = now()' : ''} WHERE plan_id = $1`,
        [planId, JSON.stringify(moving), JSON.stringify(blockers)],
      );
    },
  };
}

/** For a run that has come to rest. */
export async function clearActivity(session: Session, planId: string): Promise<void> {
  await session.execute(`UPDATE ggrebalance.activity SET moving = '[]', blockers = '[]' WHERE plan_id = $1`, [planId]);
}

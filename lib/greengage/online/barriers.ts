// Waits for the transactions that have an older plan or snapshot. Nothing is concluded from what a statement says.
import { IS_RELATION_LOCK } from '../../postgres/relations.js';
import { queryValue, type Session } from '../../postgres/session.js';
import type { Blocker, Holdup } from '../cluster/redistribution.js';
import { BLOCKING_TRANSACTION, IS_OTHER_SESSION, holdupBy, isoTime } from '../resize/blockers.js';
import type { Barrier, OnlineJob, Progress } from './job.js';
import type { Wait } from './protocol.js';

export interface OpenTransaction extends Blocker {
  /** Its virtual transaction id. */
  readonly id: string;
  /** Its session's number on every segment. */
  readonly session: number;
  /** The xmin of its oldest snapshot, if it has any. */
  readonly horizon: string | null;
  /** The relations that it has locked. */
  readonly relations: readonly number[];
  /** Whether it has locked any of them for more than reading. */
  readonly isWriter: boolean;
  readonly waitsForLock: boolean;
  readonly isIdle: boolean;
}

/** The other sessions of a database at one moment. */
export interface Census {
  readonly at: string;
  readonly transactions: readonly OpenTransaction[];
  /** The last time at which a snapshot may have been on offer to other sessions. */
  readonly lastExport: string;
}

export async function takeCensus(coordinator: Session): Promise<Census> {
  const at = await queryValue<string>(
    coordinator,
    `SELECT pg_stat_clear_snapshot(); SELECT ${isoTime('clock_timestamp()')}`,
  );
  const transactions = await coordinator.query<OpenTransaction>(
    `SELECT l.id, a.sess_id AS session, ${BLOCKING_TRANSACTION}, a.backend_xmin::text AS horizon,
            coalesce(l.relations, '{}') AS relations, l.writes AS "isWriter", l.waits AS "waitsForLock", a.state <> 'active' AS "isIdle"
       FROM pg_stat_activity a JOIN (
         SELECT pid, virtualtransaction AS id, array_agg(relation) FILTER (WHERE granted AND ${IS_RELATION_LOCK}) AS relations,
                bool_or(locktype = 'relation' AND mode <> 'AccessShareLock') AS writes, NOT bool_and(granted) AS waits
           FROM pg_locks GROUP BY 1, 2) l USING (pid)
      WHERE a.datname = current_database() AND ${IS_OTHER_SESSION}
      ORDER BY a.xact_start`,
  );
  // An exported snapshot is a file in this folder until its transaction ends.
  const lastExport = await queryValue<string>(
    coordinator,
    `SELECT ${isoTime(`CASE WHEN EXISTS (SELECT 1 FROM pg_ls_dir('pg_snapshots')) THEN clock_timestamp()
                       ELSE (pg_stat_file('pg_snapshots')).modification + interval '1 second' END`)}`,
  );
  return { at, transactions, lastExport };
}

/** Raise it after the commit that the transactions must not predate. `relations` are those whose plans matter. */
export function raiseBarrier(
  purpose: string,
  waits: readonly Wait[],
  relations: ReadonlySet<number>,
  { at, transactions }: Census,
): Barrier {
  const planners = waits.includes('plans')
    ? transactions.filter((open) => open.relations.some((oid) => relations.has(oid)))
    : [];
  const readers = waits.includes('snapshots') ? transactions.filter(({ horizon }) => horizon !== null) : [];
  return {
    purpose,
    since: at,
    plans: planners.map(({ id }) => id),
    snapshots: readers.map(({ id }) => id),
    horizons: [...new Set(readers.map(({ horizon }) => horizon!))],
  };
}

/** Who is still behind the barrier, and the barrier to use next time. It has been passed once nobody is. */
export function checkBarrier(barrier: Barrier, census: Census): { barrier: Barrier; blockers: OpenTransaction[] } {
  // A newcomer may have imported an older snapshot, as the jobs of a parallel backup do. It then has the same horizon.
  const mayBeImported = (horizon: string): boolean =>
    census.lastExport >= barrier.since && barrier.horizons.includes(horizon);
  const planners = census.transactions.filter(({ id }) => barrier.plans.includes(id));
  const readers = census.transactions.filter(
    ({ id, horizon }) => horizon !== null && (barrier.snapshots.includes(id) || mayBeImported(horizon)),
  );
  return {
    barrier: {
      ...barrier,
      since: census.at,
      plans: planners.map(({ id }) => id),
      snapshots: readers.map(({ id }) => id),
    },
    blockers: [...new Set([...planners, ...readers])],
  };
}

export function describeBlockers({ plans }: Barrier, blockers: readonly OpenTransaction[]): Holdup {
  const cause = plans.length > 0 ? 'a plan that would miss moved rows' : 'a snapshot from before the move';
  return holdupBy(blockers, cause);
}

export const progressOf = async (job: OnlineJob, oid: number): Promise<Progress> =>
  (await job.progress.read(oid)) ?? { moved: [] };

/**
 * Describes whom a table must still wait for. The barrier is raised by the first call that names its purpose, and kept in
 * the table's progress. `oids` begins with the table's own, and the census is later than the reading of the table.
 */
export async function waitAtBarrier(
  job: OnlineJob,
  oids: readonly number[],
  purpose: string,
  waits: readonly Wait[],
  census: Census,
): Promise<Holdup | undefined> {
  const progress = await progressOf(job, oids[0]!);
  const raised =
    progress.barrier?.purpose === purpose ? progress.barrier : raiseBarrier(purpose, waits, new Set(oids), census);
  const { barrier, blockers } = checkBarrier(raised, census);
  if (blockers.length === 0 && raised !== progress.barrier) return undefined;
  await job.progress.write(oids[0]!, { ...progress, barrier });
  return blockers.length > 0 ? describeBlockers(barrier, blockers) : undefined;
}

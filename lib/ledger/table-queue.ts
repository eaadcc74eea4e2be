// The relations that a plan has to redistribute. The list stays here, out of Temporal's history.
import type { Database } from '../greengage/cluster/catalog.js';
import type { Relation } from '../greengage/cluster/redistribution.js';
import type { Progress } from '../greengage/online/job.js';
import { withoutAges } from '../greengage/resize/blockers.js';
import { queryValue, type Session } from '../postgres/session.js';

/** Small tables share transactions, and so each one's writers wait for all. */
export const MOST_BYTES_TOGETHER = 16 * 2 ** 20;

/** One row of the queue. Its lane changes it, and saves it now and then. */
export interface QueuedRelation extends Relation {
  readonly databaseOid: number;
  readonly database: string;
  readonly rank: number;
  /** `busy` has been tried, and will be again. */
  state: 'pending' | 'busy' | 'failed' | 'done';
  detail: string | null;
  failures: number;
  /** Spent on moving its rows. */
  seconds: number;
  movedBytes: number;
  /** Its DISTRIBUTED clause, from before it enters transit. */
  originalKey: string | null;
  /** Null until the online method has begun on it, and once it is done. */
  progress: Progress | null;
  rowsMoved?: number;
  rowsVerified?: number;
  mismatches?: number;
  /** The longest that one transaction has held it. */
  lockSeconds?: number;
}

/** A relation that has been tried and is still to do. */
export interface Straggler {
  readonly name: string;
  readonly state: 'busy' | 'failed';
  readonly detail: string;
}

export interface TableProgress {
  readonly tablesDone: number;
  readonly tablesLeft: number;
  readonly bytesDone: number;
  readonly bytesLeft: number;
  readonly bytesPerSecond: number | null;
  /** Null while no rows move. */
  readonly secondsLeft: number | null;
}

const RETRY_AFTER = `now() + interval '3 seconds'`;
/** SQL for `needsNoLane` in table-batches.ts. */
const NEEDS_NO_LANE = `(state = 'busy' AND progress IS NOT NULL OR kind = 'partitioned' AND progress IS NULL)`;

export async function readTableProgress(session: Session): Promise<TableProgress> {
  const [row] = await session.query<TableProgress>(
    `SELECT tables_done AS "tablesDone", tables_left AS "tablesLeft", bytes_done AS "bytesDone", bytes_left AS "bytesLeft",
            bytes_per_second AS "bytesPerSecond", seconds_left AS "secondsLeft" FROM ggrebalance.table_progress`,
  );
  return row!;
}

/** SQL for rows that come as the columns of parameters, from $2 on. */
function rowsOf<Row>(rows: readonly Row[], columns: Record<string, readonly [type: string, (row: Row) => unknown]>) {
  const entries = Object.entries(columns);
  const list = entries.map(([name, [type]], at) => `unnest($${at + 2}::${type}[]) AS ${name}`);
  return { sql: `SELECT ${list.join(', ')}`, values: entries.map(([, [, valueOf]]) => rows.map(valueOf)) };
}

type Keyed = Pick<QueuedRelation, 'databaseOid' | 'oid'>;
const KEY = {
  database_oid: ['oid', ({ databaseOid }: Keyed) => databaseOid],
  relation_oid: ['oid', ({ oid }: Keyed) => oid],
} as const;

/** What is worth a write. Under a long report, a thousand tables may wait for hours, and the old rows could not be pruned. */
function newsOf({ state, detail, failures, movedBytes, originalKey, progress, mismatches }: QueuedRelation): string {
  const notes = progress && { ...progress, barrier: progress.barrier && { ...progress.barrier, since: '' } };
  return JSON.stringify([state, withoutAges(detail ?? ''), failures, movedBytes, originalKey, notes, mismatches ?? 0]);
}

export function tableQueue(session: Session, planId: string) {
  const savedNews = new WeakMap<QueuedRelation, string>();

  async function update({ sql, values }: ReturnType<typeof rowsOf>, changes: string): Promise<void> {
    if (values[0]!.length === 0) return;
    await session.execute(
      `UPDATE ggrebalance.relation r SET ${changes} FROM (${sql}) new
        WHERE plan_id = $1 AND r.database_oid = new.database_oid AND r.relation_oid = new.relation_oid`,
      [planId, ...values],
    );
  }

  async function dueOf(condition: string, order: string, ...values: number[]): Promise<QueuedRelation[]> {
    const rows = await session.query<QueuedRelation & { isStale: boolean }>(
      `SELECT database_oid AS "databaseOid", database, relation_oid AS oid, name, bytes, kind, leaf_bytes AS "leafBytes", rank,
              state, detail, failures, coalesce(seconds, 0) AS seconds, moved_bytes AS "movedBytes",
              rows_moved AS "rowsMoved", rows_verified AS "rowsVerified", mismatches, lock_seconds AS "lockSeconds",
              original_key AS "originalKey", progress::json, retry_at < now() - interval '1 minute' AS "isStale"
         FROM ggrebalance.relation
        WHERE plan_id = $1 AND state IN ('pending', 'busy') AND coalesce(retry_at <= now(), true) AND ${condition}
        ORDER BY ${order} LIMIT $2`,
      [planId, ...values],
    );
    return rows.map(({ isStale, ...row }) => {
      const relation = { ...row, kind: row.kind ?? undefined, leafBytes: row.leafBytes ?? undefined };
      // Now and then a row is written anyway, which sends it to the back of the queue.
      if (!isStale) savedNews.set(relation, newsOf(relation));
      return relation;
    });
  }

  return {
    /** Makes the queue of one database agree with what is pending there now. A table that has begun stays until it is done. */
    async refill(database: Database, pending: readonly Relation[]): Promise<void> {
      const known = await session.query<{ oid: number; done: boolean; hasBegun: boolean; bytes: number }>(
        `SELECT relation_oid AS oid, state = 'done' AS done, progress IS NOT NULL AS "hasBegun", bytes
           FROM ggrebalance.relation WHERE plan_id = $1 AND database_oid = $2`,
        [planId, database.oid],
      );
      const wanted = new Set(pending.map(({ oid }) => oid));
      const queued = new Set(known.filter(({ done }) => !done).map(({ oid }) => oid));
      const outdated = known.filter(({ oid, done, hasBegun }) => done === wanted.has(oid) && !hasBegun);
      if (outdated.length > 0) {
        await session.execute(
          `DELETE FROM ggrebalance.relation WHERE plan_id = $1 AND database_oid = $2 AND relation_oid = ANY ($3::oid[])`,
          [planId, database.oid, outdated.map(({ oid }) => oid)],
        );
      }
      const describe = (relations: readonly Relation[]) =>
        rowsOf(relations, {
          database_oid: ['oid', () => database.oid],
          relation_oid: ['oid', ({ oid }) => oid],
          database: ['text', () => database.name],
          name: ['text', ({ name }) => name],
          bytes: ['float8', ({ bytes }) => bytes],
          kind: ['text', ({ kind }) => kind],
          leaf_bytes: ['float8', ({ leafBytes }) => leafBytes],
        });
      // These were locked when they were queued, and could not be measured. Or release 0.1.0 has queued them, with no kind.
      const unmeasured = new Set(known.filter(({ done, bytes }) => !done && bytes === 0).map(({ oid }) => oid));
      const untouched = new Set(known.filter(({ done, hasBegun }) => !done && !hasBegun).map(({ oid }) => oid));
      const changed = pending.filter(
        ({ oid, bytes, kind }) => (unmeasured.has(oid) && bytes > 0) || (kind && untouched.has(oid)),
      );
      await update(describe(changed), 'bytes = new.bytes, kind = new.kind, leaf_bytes = new.leaf_bytes');

      const fresh = pending.filter(({ oid }) => !queued.has(oid));
      if (fresh.length === 0) return;
      const { sql, values } = describe(fresh);
      await session.execute(
        `INSERT INTO ggrebalance.relation (plan_id, database_oid, relation_oid, database, name, bytes, kind, leaf_bytes)
         SELECT $1::text, new.* FROM (${sql}) new`,
        [planId, ...values],
      );
    },

    async keepOnly(databases: readonly Database[]): Promise<void> {
      const sql = `DELETE FROM ggrebalance.relation WHERE plan_id = $1 AND state <> 'done' AND database_oid <> ALL ($2::oid[])`;
      await session.execute(sql, [planId, databases.map(({ oid }) => oid)]);
    },

    async setRanks(rankOf: (database: string, name: string) => number): Promise<void> {
      const open = await session.query<Keyed & { database: string; name: string; rank: number }>(
        `SELECT database_oid AS "databaseOid", relation_oid AS oid, database, name, rank FROM ggrebalance.relation
          WHERE plan_id = $1 AND state <> 'done'`,
        [planId],
      );
      const ranked = open.map((row) => ({ ...row, wanted: rankOf(row.database, row.name) }));
      const changed = ranked.filter(({ rank, wanted }) => rank !== wanted);
      await update(rowsOf(changed, { ...KEY, rank: ['float8', ({ wanted }) => wanted] }), 'rank = new.rank');
    },

    /**
     * Up to `limit` that need a lane, and as many that do not. Within a rank, the small ones come first: they take no time,
     * and one may be kept for exchanges with a partitioned table, which needs them at its own size. Then come those that have
     * begun, and then the largest, so that the work does not end on one long table. `maxBytes` is for one transaction.
     */
    due: async (limit: number, maxBytes: number): Promise<QueuedRelation[]> => [
      ...(await dueOf(NEEDS_NO_LANE, 'retry_at NULLS FIRST, database_oid', limit)),
      ...(await dueOf(
        `${NEEDS_NO_LANE} IS NOT TRUE AND (coalesce(leaf_bytes, bytes) <= $3 OR moved_bytes >= bytes)`,
        `rank, retry_at NULLS FIRST, bytes > ${MOST_BYTES_TOGETHER}, progress IS NULL, database_oid, bytes DESC`,
        limit,
        maxBytes,
      )),
    ],

    /** The smallest transaction that any table which waits for a lane would take. Null if none does. */
    leastBytesPending: (): Promise<number | null> =>
      queryValue(
        session,
        `SELECT min(CASE WHEN moved_bytes >= bytes OR ${NEEDS_NO_LANE} THEN 0 ELSE coalesce(leaf_bytes, bytes) END)
           FROM ggrebalance.relation WHERE plan_id = $1 AND state = 'pending'`,
        [planId],
      ),

    stragglers: (limit: number): Promise<Straggler[]> =>
      session.query(
        `SELECT database || '.' || name AS name, state, detail FROM ggrebalance.relation
          WHERE plan_id = $1 AND state IN ('busy', 'failed') ORDER BY state, bytes DESC LIMIT $2`,
        [planId, limit],
      ),

    /** The best rate at which a large table has gone, if any has. */
    bestRate: (): Promise<number | null> =>
      queryValue(
        session,
        `SELECT max(CASE state WHEN 'done' THEN bytes ELSE moved_bytes END / nullif(seconds, 0)) FROM ggrebalance.relation
          WHERE plan_id = $1 AND seconds > 10 AND (state = 'done' OR moved_bytes > 0)`,
        [planId],
      ),

    /** Time spent on tables so far, without the pauses. */
    workedSeconds: (): Promise<number> =>
      queryValue(session, 'SELECT coalesce(max(worked_seconds), 0) FROM ggrebalance.relation WHERE plan_id = $1', [
        planId,
      ]),

    async save(relations: readonly QueuedRelation[], workedSeconds: number): Promise<void> {
      const news = new Map(relations.map((relation) => [relation, newsOf(relation)]));
      const changed = relations.filter((relation) => news.get(relation) !== savedNews.get(relation));
      await update(
        rowsOf(changed, {
          ...KEY,
          state: ['text', ({ state }) => state],
          detail: ['text', ({ detail }) => detail],
          failures: ['int', ({ failures }) => failures],
          seconds: ['float8', ({ seconds }) => seconds],
          moved_bytes: ['float8', ({ movedBytes }) => movedBytes],
          original_key: ['text', ({ originalKey }) => originalKey],
          progress: ['text', ({ progress }) => progress && JSON.stringify(progress)],
          rows_moved: ['float8', ({ rowsMoved }) => rowsMoved],
          rows_verified: ['float8', ({ rowsVerified }) => rowsVerified],
          mismatches: ['int', ({ mismatches }) => mismatches],
          lock_seconds: ['float8', ({ lockSeconds }) => lockSeconds],
        }),
        `state = new.state, detail = new.detail, failures = new.failures, seconds = new.seconds, moved_bytes = new.moved_bytes,
         original_key = new.original_key, progress = new.progress, worked_seconds = ${workedSeconds},
         rows_moved = new.rows_moved, rows_verified = new.rows_verified, mismatches = new.mismatches, lock_seconds = new.lock_seconds,
         retry_at = CASE new.state WHEN 'busy' THEN ${RETRY_AFTER} END`,
      );
      for (const relation of changed) savedNews.set(relation, news.get(relation)!);
    },

    async reopenFailed(): Promise<void> {
      await session.execute(
        `UPDATE ggrebalance.relation SET state = 'pending', failures = 0, retry_at = NULL WHERE plan_id = $1 AND state = 'failed'`,
        [planId],
      );
    },
  };
}

export type TableQueue = ReturnType<typeof tableQueue>;

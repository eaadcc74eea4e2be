import type { Database } from '../greengage/cluster/catalog.js';
import type { Relation } from '../greengage/cluster/redistribution.js';
import { queryValue, type Session } from '../postgres/session.js';

export interface QueuedRelation extends Relation {
  readonly databaseOid: number;
  readonly database: string;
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
  readonly secondsLeft: number | null;
}

const FAILURES_ALLOWED = 3;
const RETRY_AFTER = `now() + interval '3 seconds'`;

export async function readTableProgress(session: Session): Promise<TableProgress> {
  const [row] = await session.query<TableProgress>(
    `SELECT tables_done AS "tablesDone", tables_left AS "tablesLeft", bytes_done AS "bytesDone", bytes_left AS "bytesLeft",
            bytes_per_second AS "bytesPerSecond", seconds_left AS "secondsLeft" FROM ggrebalance.table_progress`,
  );
  return row!;
}

/** The relations that a plan has to redistribute. The list stays here, out of Temporal's history. */
export function tableQueue(session: Session, planId: string) {
  const update = async (
    relation: Pick<QueuedRelation, 'databaseOid' | 'oid'>,
    changes: string,
    ...values: unknown[]
  ): Promise<void> => {
    const sql = `UPDATE ggrebalance.relation SET ${changes} WHERE plan_id = $1 AND database_oid = $2 AND relation_oid = $3`;
    await session.execute(sql, [planId, relation.databaseOid, relation.oid, ...values]);
  };
  return {
    /** Makes the queue of one database agree with what is pending there now. */
    async refill(database: Database, pending: readonly Relation[]): Promise<void> {
      const known = await session.query<{ oid: number; done: boolean; bytes: number }>(
        `SELECT relation_oid AS oid, state = 'done' AS done, bytes FROM ggrebalance.relation WHERE plan_id = $1 AND database_oid = $2`,
        [planId, database.oid],
      );
      const wanted = new Set(pending.map(({ oid }) => oid));
      const queued = new Set(known.filter(({ done }) => !done).map(({ oid }) => oid));
      const outdated = known.filter(({ oid, done }) => done === wanted.has(oid)).map(({ oid }) => oid);
      const fresh = pending.filter(({ oid }) => !queued.has(oid));
      if (outdated.length > 0) {
        await session.execute(
          `DELETE FROM ggrebalance.relation WHERE plan_id = $1 AND database_oid = $2 AND relation_oid = ANY ($3::oid[])`,
          [planId, database.oid, outdated],
        );
      }
      // These were locked when they were queued, and could not be measured.
      const unmeasured = new Set(known.filter(({ done, bytes }) => !done && bytes === 0).map(({ oid }) => oid));
      for (const relation of pending.filter(({ oid, bytes }) => unmeasured.has(oid) && bytes > 0)) {
        await update({ databaseOid: database.oid, oid: relation.oid }, 'bytes = $4', relation.bytes);
      }
      if (fresh.length === 0) return;
      await session.execute(
        `INSERT INTO ggrebalance.relation (plan_id, database_oid, database, relation_oid, name, bytes)
         SELECT $1::text, $2::oid, $3::text, unnest($4::oid[]), unnest($5::text[]), unnest($6::float8[])`,
        [
          planId,
          database.oid,
          database.name,
          fresh.map(({ oid }) => oid),
          fresh.map(({ name }) => name),
          fresh.map(({ bytes }) => bytes),
        ],
      );
    },

    async keepOnly(databases: readonly Database[]): Promise<void> {
      const sql = `DELETE FROM ggrebalance.relation WHERE plan_id = $1 AND state <> 'done' AND database_oid <> ALL ($2::oid[])`;
      await session.execute(sql, [planId, databases.map(({ oid }) => oid)]);
    },

    /** The largest come first, so that a batch does not end on one long table. */
    due: (limit: number, maxBytes: number): Promise<QueuedRelation[]> =>
      session.query(
        `SELECT database_oid AS "databaseOid", database, relation_oid AS oid, name, bytes FROM ggrebalance.relation
          WHERE plan_id = $1 AND state IN ('pending', 'busy') AND coalesce(retry_at <= now(), true) AND bytes <= $3
          ORDER BY retry_at NULLS FIRST, database_oid, bytes DESC LIMIT $2`,
        [planId, limit, maxBytes],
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
        `SELECT max(bytes / nullif(seconds, 0)) FROM ggrebalance.relation WHERE plan_id = $1 AND seconds > 10`,
        [planId],
      ),

    /** Time spent on tables so far, without the pauses. */
    workedSeconds: (): Promise<number> =>
      queryValue(session, 'SELECT coalesce(max(worked_seconds), 0) FROM ggrebalance.relation WHERE plan_id = $1', [
        planId,
      ]),

    finish: (relation: QueuedRelation, seconds: number, workedSeconds: number) =>
      update(relation, `state = 'done', detail = NULL, seconds = $4, worked_seconds = $5`, seconds, workedSeconds),

    postpone: (relation: QueuedRelation, blocker: string) =>
      update(relation, `state = 'busy', detail = $4, retry_at = ${RETRY_AFTER}`, blocker),

    fail: (relation: QueuedRelation, cause: string) =>
      update(
        relation,
        `state = CASE WHEN failures + 1 < ${FAILURES_ALLOWED} THEN 'busy' ELSE 'failed' END, failures = failures + 1, detail = $4, retry_at = ${RETRY_AFTER}`,
        cause,
      ),

    async reopenFailed(): Promise<void> {
      await session.execute(
        `UPDATE ggrebalance.relation SET state = 'pending', failures = 0, retry_at = NULL WHERE plan_id = $1 AND state = 'failed'`,
        [planId],
      );
    },
  };
}

export type TableQueue = ReturnType<typeof tableQueue>;

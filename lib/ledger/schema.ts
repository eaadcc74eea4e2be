import { Refusal } from '../base/errors.js';
import { OWN_GPEXPAND } from '../greengage/resize/segment-addition.js';
import { USE_PLAIN_STORAGE } from '../postgres/own-settings.js';
import { inTransaction, type Session } from '../postgres/session.js';
import { DEFAULT_RANK } from '../topology/files/table-order.js';

const VERSION = 1;

// Plain PostgreSQL 9.4. On a cluster each table is distributed by its primary key.
const SCHEMA = `
CREATE SCHEMA ggrebalance;

CREATE TABLE ggrebalance.ggflow_lease (version int PRIMARY KEY, plan_id text, holder text);
INSERT INTO ggrebalance.ggflow_lease VALUES (${VERSION});

CREATE TABLE ggrebalance.plan (
  id text PRIMARY KEY, state text NOT NULL, body text NOT NULL, settings text NOT NULL, undoes text, schedule text,
  created_at timestamptz NOT NULL DEFAULT now());

CREATE TABLE ggrebalance.step (
  plan_id text, id text, state text NOT NULL DEFAULT 'pending', attempted boolean NOT NULL DEFAULT false,
  error text, note text, started_at timestamptz, seconds float8, batch_size int,
  unmirrored_since timestamptz, unmirrored_seconds float8, PRIMARY KEY (plan_id, id));

CREATE TABLE ggrebalance.relation (
  plan_id text, database_oid oid, relation_oid oid, database text NOT NULL, name text NOT NULL, bytes float8 NOT NULL,
  state text NOT NULL DEFAULT 'pending', failures int NOT NULL DEFAULT 0, detail text, retry_at timestamptz,
  seconds float8, worked_seconds float8, PRIMARY KEY (relation_oid, database_oid, plan_id));

CREATE TABLE ggrebalance.consent (
  plan_id text, id text, what text NOT NULL, who text NOT NULL, at timestamptz NOT NULL, PRIMARY KEY (plan_id, id))`;

/** SQL for whether a worker has vouched for a row of ggrebalance.activity just now. */
export const IS_ACTIVITY_FRESH = `seen_at > now() - interval '10 seconds'`;

/** What release 0.1.0 lacks for the online method. Its ledgers have both views, with the same columns. */
const ONLINE_METHOD = `
ALTER TABLE ggrebalance.relation
  ADD kind text, ADD leaf_bytes float8, ADD rank float8 NOT NULL DEFAULT ${DEFAULT_RANK}, ADD moved_bytes float8 NOT NULL DEFAULT 0,
  ADD original_key text, ADD progress text;

CREATE TABLE ggrebalance.activity (
  plan_id text PRIMARY KEY, moving text NOT NULL, blockers text NOT NULL, seen_at timestamptz NOT NULL);

CREATE OR REPLACE VIEW ggrebalance.table_progress AS
SELECT totals.*, CASE WHEN is_moving THEN bytes_left / nullif(bytes_per_second, 0) END AS seconds_left
  FROM (SELECT count(*) FILTER (WHERE state = 'done')::int AS tables_done,
               count(*) FILTER (WHERE state <> 'done')::int AS tables_left,
               coalesce(sum(moved), 0) AS bytes_done, coalesce(sum(bytes - moved), 0) AS bytes_left,
               nullif(sum(moved), 0) / nullif(max(worked_seconds), 0) AS bytes_per_second
          FROM (SELECT state, bytes, worked_seconds, CASE state WHEN 'done' THEN bytes ELSE least(bytes, moved_bytes) END AS moved
                  FROM ggrebalance.relation JOIN ggrebalance.ggflow_lease USING (plan_id)) relations) totals,
       (SELECT count(*) > 0 AS is_moving FROM ggrebalance.activity JOIN ggrebalance.ggflow_lease USING (plan_id)
         WHERE moving <> '[]' AND ${IS_ACTIVITY_FRESH}) activity;

CREATE OR REPLACE VIEW ggrebalance.rebalance_progress (stat_name, stat_value) AS
SELECT unnest(ARRAY['Plan', 'Steps Done', 'Steps Left', 'Tables Done', 'Tables Left', 'Bytes Done', 'Bytes Left',
                    'Bytes Per Second', 'Estimated Time Left']),
       unnest(ARRAY[plan_id, done::text, (total - done)::text, tables_done::text, tables_left::text, bytes_done::bigint::text,
                    bytes_left::bigint::text, bytes_per_second::bigint::text, (round(seconds_left) * interval '1 second')::text])
  FROM ggrebalance.table_progress,
       (SELECT plan_id, count(*) AS total, count(*) FILTER (WHERE state IN ('applied', 'done')) AS done
          FROM ggrebalance.step JOIN ggrebalance.ggflow_lease USING (plan_id) GROUP BY 1) steps`;

/** What release 0.1.0 lacks for estimates and reports. A step's `bytes` are those of its copies, or for the tables their WAL. */
const RUN_RECORD = `
ALTER TABLE ggrebalance.plan ADD estimate text, ADD summary text, ADD ended_at timestamptz;
ALTER TABLE ggrebalance.step ADD bytes float8;
ALTER TABLE ggrebalance.relation ADD rows_moved float8, ADD rows_verified float8, ADD mismatches int, ADD lock_seconds float8;
ALTER TABLE ggrebalance.activity ADD moved_at timestamptz;

CREATE TABLE ggrebalance.ended_session (plan_id text, at timestamptz, pid int, what text NOT NULL, PRIMARY KEY (plan_id, at, pid))`;

/**
 * On Greengage 7, gpexpand, gpbackup and gprestore put a query to this view if the schema exists, and go on only if it says
 * DONE. A plan is unfinished while it is open, or was cancelled in the middle of a resize. The ledgers of 0.1.0 lack it.
 */
const STATUS_VIEW = `
CREATE VIEW ggrebalance.rebalance_status AS
SELECT CASE WHEN bool_or(unfinished) AND current_setting('application_name') <> '${OWN_GPEXPAND}'
            THEN 'STATE_EXECUTOR_STARTED' ELSE 'STATE_EXECUTOR_DONE' END::text AS state,
       'MAIN'::text AS state_category, now() AS updated
  FROM (SELECT p.state = 'open' OR p.state = 'cancelled' AND bool_or(s.attempted)
                 AND bool_or(s.state IN ('pending', 'running', 'failed')) AS unfinished
          FROM ggrebalance.ggflow_lease l JOIN ggrebalance.plan p ON p.id = l.plan_id
          LEFT JOIN ggrebalance.step s ON s.plan_id = p.id AND s.id IN ('tables', 'add', 'remove')
         GROUP BY p.state) latest;
GRANT USAGE ON SCHEMA ggrebalance TO PUBLIC;
GRANT SELECT ON ggrebalance.rebalance_status TO PUBLIC`;

/** Whether there is a ledger. Refuses a schema of that name that is not ours. */
export async function hasLedger(session: Session): Promise<boolean> {
  const [schema] = await session.query<{ ours: boolean }>(
    `SELECT EXISTS (SELECT 1 FROM pg_class WHERE relnamespace = n.oid AND relname = 'ggflow_lease') AS ours
       FROM pg_namespace n WHERE nspname = 'ggrebalance'`,
  );
  if (schema?.ours === false) {
    throw new Refusal(
      "The schema ggrebalance was not made by ggflow. If upstream's ggrebalance left it, finish that run and drop it with that tool's --clean.",
    );
  }
  return schema !== undefined;
}

export function requireKnownVersion(version: number | undefined): void {
  if (version !== VERSION)
    throw new Refusal(`The ledger has format ${version}, and this release reads ${VERSION}. Upgrade ggflow.`);
}

/** Each by a relation that it makes. They only add, so the format's version stays. */
const MIGRATIONS = { activity: ONLINE_METHOD, rebalance_status: STATUS_VIEW, ended_session: RUN_RECORD };

/** None if there is no ledger. */
export async function missingMigrations(session: Session): Promise<string[]> {
  const relations = await session.query<{ name: string }>(
    `SELECT relname AS name FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = 'ggrebalance'`,
  );
  const names = new Set(relations.map(({ name }) => name));
  if (!names.has('ggflow_lease')) return [];
  return Object.entries(MIGRATIONS).flatMap(([name, statements]) => (names.has(name) ? [] : statements));
}

/** Call in a transaction. Others who call it wait until that ends. */
export async function lockLedger(session: Session): Promise<void> {
  await session.execute(`SELECT pg_advisory_xact_lock(hashtext('ggflow ledger')); ${USE_PLAIN_STORAGE}`);
  if (!(await hasLedger(session))) await session.execute(SCHEMA);
  for (const statements of await missingMigrations(session)) await session.execute(statements);
}

/** Brings an earlier release's ledger up to date, if there is one. Call outside a transaction. */
export async function migrateLedger(session: Session): Promise<void> {
  if ((await missingMigrations(session)).length > 0) await inTransaction(session, () => lockLedger(session));
}

/** Without CASCADE, so that nothing which a user built on the ledger goes with it. */
export const DROP_LEDGER = `
DROP VIEW IF EXISTS ggrebalance.rebalance_status, ggrebalance.rebalance_progress, ggrebalance.table_progress;
DROP TABLE ggrebalance.ended_session, ggrebalance.activity, ggrebalance.consent, ggrebalance.relation, ggrebalance.step, ggrebalance.plan, ggrebalance.ggflow_lease;
DROP SCHEMA ggrebalance`;

// The tables that gateways and workers share, in each database that has attached tables and in `postgres`.
import { ensureOwnSchema } from '../postgres/own-schema.js';
import { inTransaction, type Session } from '../postgres/session.js';

// Plain PostgreSQL 9.4. On a cluster each table is distributed by its primary key.
const TABLES = {
  attachment:
    '(id text PRIMARY KEY, format int NOT NULL, relation regclass NOT NULL, definition text NOT NULL, secret text NOT NULL)',
  // Only users' transactions add to it. On 6 an UPDATE or DELETE would wait for all of them, and block the next ones.
  outbox: '(id text PRIMARY KEY, session text NOT NULL, txid bigint NOT NULL, login text NOT NULL)',
  publication: `(
    id text PRIMARY KEY, format int NOT NULL, attachment text, label text NOT NULL, target text NOT NULL,
    branch text NOT NULL, job text NOT NULL, state text NOT NULL, settled boolean NOT NULL DEFAULT false, error text,
    snapshot_id bigint, created_at timestamptz NOT NULL DEFAULT now(), updated_at timestamptz NOT NULL DEFAULT now())`,
  stream: '(id text, segment int, ended boolean, report text, PRIMARY KEY (id, segment, ended))',
  refusal: '(id text PRIMARY KEY, session text NOT NULL, message text NOT NULL, created_at timestamptz DEFAULT now())',
  pin: '(query text PRIMARY KEY, choice text NOT NULL, created_at timestamptz NOT NULL DEFAULT now())',
};

/** Release 0.1.0 made the table of refusals without these. */
const REFUSAL_COLUMNS = 'ADD login text, ADD relation text, ADD label text';

export const TAKE_TURN = `SELECT pg_advisory_xact_lock(hashtext('ggflow schemas'))`;

/** Takes back what the database's default privileges gave away. */
export async function makePrivate(session: Session, relations: readonly string[]): Promise<void> {
  const grants = await session.query<{ sql: string }>(
    `SELECT DISTINCT format('REVOKE ALL ON %s FROM %s', relation,
                            CASE (item).grantee WHEN 0 THEN 'PUBLIC' ELSE quote_ident(pg_get_userbyid((item).grantee)) END) AS sql
       FROM (SELECT oid::regclass AS relation, relowner, aclexplode(relacl) AS item
               FROM pg_catalog.pg_class WHERE oid = ANY ($1::text[]::regclass[])) granted
      WHERE (item).grantee <> relowner`,
    [relations],
  );
  for (const { sql } of grants) await session.execute(sql);
}

/** Call outside a transaction. */
export async function ensureGatewayTables(session: Session): Promise<void> {
  for (const [name, definition] of Object.entries(TABLES))
    await ensureOwnSchema(session, 'ggflow', { name, definition });
  await inTransaction(session, async () => {
    await session.execute(TAKE_TURN);
    const isComplete = `SELECT 1 FROM pg_catalog.pg_attribute WHERE attrelid = 'ggflow.refusal'::regclass AND attname = 'login'`;
    if ((await session.execute(isComplete)) === 0)
      await session.execute(`ALTER TABLE ggflow.refusal ${REFUSAL_COLUMNS}`);
    await makePrivate(
      session,
      Object.keys(TABLES).map((name) => `ggflow.${name}`),
    );
  });
}

/** The session id that segments send, of the pg_stat_activity row `a`. PostgreSQL itself has only the pid. */
export const SESSION_ID = `coalesce(row_to_json(a) ->> 'sess_id', a.pid::text)`;

// As whole numbers, since a float's text follows the session's settings.
const millisecondsOf = (time: string): string => `(extract(epoch FROM ${time}) * 1000)::bigint`;

/** Session ids start again with the coordinator, so a key that holds one needs this too. */
export const COORDINATOR_START = millisecondsOf('pg_postmaster_start_time()');

export const TRANSACTION_START = millisecondsOf('now()');

/** Names the session of a pg_stat_activity row for good. */
export const SESSION_KEY = `pid || ' ' || ${millisecondsOf('backend_start')}`;
export const THIS_SESSION = `(SELECT ${SESSION_KEY} FROM pg_stat_activity WHERE pid = pg_backend_pid())`;

// What is kept about attached and foreign tables for speed and for insight. Losing it changes no answer.
import { ensureOwnSchema } from '../postgres/own-schema.js';
import { hasRelation, viewOptionsSql } from '../postgres/relations.js';
import { inTransaction, type Session } from '../postgres/session.js';
import { TAKE_TURN, makePrivate } from './gateway-tables.js';

const TABLES = {
  // By the relation whose statistics they are.
  measurement: '(relation text PRIMARY KEY, state text NOT NULL)',
  // Running totals. A query has several rows, and the greatest counts.
  scan: `(
    query text NOT NULL, login text NOT NULL, session_id int NOT NULL, relation text NOT NULL, snapshot_id bigint,
    ranges_read int NOT NULL, ranges int NOT NULL, files_read bigint NOT NULL, files bigint NOT NULL,
    bytes_read bigint NOT NULL, created_at timestamptz NOT NULL DEFAULT now())`,
};

const READS = `
CREATE VIEW ggflow.reads AS
SELECT min(created_at) AS began, login, session_id, relation, snapshot_id,
       max(files_read) AS files_read, max(files) - max(files_read) AS files_skipped, max(bytes_read) AS bytes_read,
       max(ranges_read) AS ranges_read, max(ranges) - max(ranges_read) AS ranges_skipped
  FROM ggflow.scan WHERE login = session_user::text OR has_table_privilege('ggflow.scan', 'SELECT')
 GROUP BY query, login, session_id, relation, snapshot_id;
${viewOptionsSql('ggflow.reads', 'security_barrier')};
GRANT SELECT ON ggflow.reads TO PUBLIC`;

/** Call outside a transaction. */
export async function ensureAnalystTables(session: Session): Promise<void> {
  if (await hasRelation(session, 'ggflow.reads')) return;
  for (const [name, definition] of Object.entries(TABLES))
    await ensureOwnSchema(session, 'ggflow', { name, definition });
  await inTransaction(session, async () => {
    await session.execute(TAKE_TURN);
    await makePrivate(
      session,
      Object.keys(TABLES).map((name) => `ggflow.${name}`),
    );
    if (!(await hasRelation(session, 'ggflow.reads'))) await session.execute(READS);
  });
}

/** Forgets the reads of more than a day ago, and the relations that are gone. */
export async function pruneAnalystTables(session: Session): Promise<void> {
  // An hour's worth at a time, since version 6 has no autovacuum.
  if (await session.execute(`SELECT 1 FROM ggflow.scan WHERE created_at < now() - interval '25 hours' LIMIT 1`)) {
    await session.execute(`DELETE FROM ggflow.scan WHERE created_at < now() - interval '24 hours'`);
    await session.execute('VACUUM ggflow.scan');
  }
  const kept = await session.query<{ relation: string }>('SELECT relation FROM ggflow.measurement');
  const gone = await session.query<{ relation: string }>(
    `SELECT unnest($1::text[]) AS relation EXCEPT SELECT oid::regclass::text FROM pg_class WHERE relkind IN ('r', 'f')`,
    [kept.map(({ relation }) => relation)],
  );
  if (gone.length > 0)
    await session.execute('DELETE FROM ggflow.measurement WHERE relation = ANY ($1)', [
      gone.map(({ relation }) => relation),
    ]);
}

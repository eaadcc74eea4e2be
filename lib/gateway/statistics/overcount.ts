// Greenplum 7.0's Postgres planner takes an external table's row count for that of each segment. ORCA does not, nor does
// version 6. So the server at hand is asked what it makes of a table of a known size.
import { queryValue, type Session } from '../../postgres/session.js';

/** What the server assumes of a new external table. */
const DEFAULT_ROWS = 1_000_000;

/** By what factor the Postgres planner overcounts. Call in a transaction of a session that has ORCA off. */
export async function plannersOvercount(session: Session): Promise<number> {
  await session.execute(
    `SAVEPOINT probe; CREATE EXTERNAL TABLE ggflow.probe (x int) LOCATION ('gpfdist://localhost:1/never-read') FORMAT 'text'`,
  );
  const top = await queryValue<string>(session, 'EXPLAIN TABLE ggflow.probe');
  await session.execute('ROLLBACK TO probe; RELEASE probe');
  return Math.max(1, Math.round(Number(/rows=(\d+)/.exec(top)![1]) / DEFAULT_ROWS));
}

export const usesOrca = (session: Session): Promise<boolean> =>
  queryValue(session, `SELECT reset_val = 'on' FROM pg_settings WHERE name = 'optimizer'`);

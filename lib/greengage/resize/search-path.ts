import type { Session } from '../../postgres/session.js';

/** Runs a statement that writes rows. Users' functions in index expressions may need the database's own path. */
export async function executeOnUsersPath(session: Session, statement: string): Promise<number> {
  await session.execute('SET LOCAL search_path TO DEFAULT');
  const rows = await session.execute(statement);
  await session.execute('SET LOCAL search_path = pg_catalog');
  return rows;
}

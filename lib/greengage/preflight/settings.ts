import { listDatabases } from '../cluster/catalog.js';
import type { Cluster } from '../cluster/cluster.js';
import { queryValue, withSession, type Session } from '../../postgres/session.js';
import { codeOf } from '../../base/errors.js';

/** Empty if this server has no such setting. */
export const settingOf = (session: Session, name: string): Promise<string> =>
  queryValue(session, `SELECT coalesce(max(setting), '') FROM pg_settings WHERE name = $1`, [name]);

/** Gathers from every database that takes connections. */
export async function acrossDatabases<Item>(
  cluster: Cluster,
  look: (session: Session, database: string) => Promise<Item[]>,
): Promise<Item[]> {
  const items: Item[][] = [];
  for (const { name, allowsConnections } of await listDatabases(cluster.session)) {
    if (!allowsConnections) continue;
    const found = withSession(cluster.connect(name), (session) => look(session, name));
    items.push(
      await found.catch((error: unknown) => (codeOf(error) === '3D000' ? [] : Promise.reject(error as Error))),
    );
  }
  return items.flat();
}

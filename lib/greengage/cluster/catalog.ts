import { codeOf } from '../../base/errors.js';
import { inTransaction, withSession, type Session } from '../../postgres/session.js';
import type { Segment, Topology } from '../../topology/model/topology.js';
import type { Cluster } from './cluster.js';

export function readTopology(session: Session): Promise<Topology> {
  return session.query<Segment>(
    `SELECT dbid, content, role, preferred_role AS "preferredRole", mode, status, port, hostname AS host, address, datadir
       FROM gp_segment_configuration ORDER BY content, dbid`,
  );
}

/** The topology after the fault detector has had a fresh look. */
export async function probeTopology({ session }: Cluster): Promise<Topology> {
  await session.execute('SELECT gp_request_fts_probe_scan()');
  return readTopology(session);
}

/** One transaction that may change gp_segment_configuration. */
export async function editCatalog<Result>(
  cluster: Cluster,
  work: (session: Session) => Promise<Result>,
): Promise<Result> {
  await cluster.guard();
  return withSession(cluster.connect(), async (session) => {
    await session.execute('SET allow_system_table_mods = on');
    return inTransaction(session, () => work(session));
  });
}

export interface Database {
  readonly oid: number;
  readonly name: string;
  readonly allowsConnections: boolean;
}

/** Every database that can hold users' tables, `template1` included. */
export function listDatabases(session: Session): Promise<Database[]> {
  return session.query<Database>(
    `SELECT oid, datname AS name, datallowconn AS "allowsConnections"
       FROM pg_database WHERE datname <> 'template0' ORDER BY datname`,
  );
}

/** For a `catch`: a database that has been dropped meanwhile has no items. */
export function noneIfDropped(error: unknown): never[] {
  if (codeOf(error) !== '3D000') throw error;
  return [];
}

/** Gathers from every database that takes connections. */
export async function acrossDatabases<Item>(
  cluster: Pick<Cluster, 'session'> & { connect(database: string): Promise<Session> },
  look: (session: Session, database: string) => Promise<Item[]>,
): Promise<Item[]> {
  const items: Item[][] = [];
  for (const { name, allowsConnections } of await listDatabases(cluster.session)) {
    if (!allowsConnections) continue;
    const found = withSession(cluster.connect(name), (session) => look(session, name));
    items.push(await found.catch(noneIfDropped));
  }
  return items.flat();
}

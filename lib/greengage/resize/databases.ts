import { escapeIdentifier, inTransaction, queryValue, withSession, type Session } from '../../postgres/session.js';
import { listDatabases, type Database } from '../cluster/catalog.js';
import type { ClusterSessions } from '../cluster/sessions.js';
import { withCatalogEditor } from './catalog-edit.js';
import { ADVISORY_CLASS, takeTurn } from './locks.js';

/** Where datallowconn was false. An UPDATE, the only way to set it on 6, usually reaches only the coordinator. */
type Scope = 'coordinator' | 'everywhere';

interface Access {
  readonly name: string;
  readonly allowsConnections: boolean;
  /** Set while we have it open. */
  readonly openedIn: Scope | null;
}

// A setting of the database, committed together with the opening. Whoever finds it closes the database again.
const MARK = 'ggflow.reclose';

async function readAccess(session: Session, oid: number): Promise<Access | undefined> {
  const [access] = await session.query<Access>(
    `SELECT datname AS name, datallowconn AS "allowsConnections",
            substring(array_to_string(setconfig, ' ') FROM $2) AS "openedIn"
       FROM pg_database d LEFT JOIN pg_db_role_setting ON setdatabase = d.oid AND setrole = 0 WHERE d.oid = $1`,
    [oid, `${MARK}=(\\w+)`],
  );
  return access;
}

const needsOpening = (access: Access | undefined): boolean =>
  !!access && (!access.allowsConnections || !!access.openedIn);

async function setAllowed(session: Session, oid: number, scope: Scope, allowed: boolean) {
  const name = escapeIdentifier((await readAccess(session, oid))!.name);
  await session.execute(`ALTER DATABASE ${name} ${allowed ? `SET ${MARK} = ${scope}` : `RESET ${MARK}`}`);
  const update = `UPDATE %s SET datallowconn = ${allowed} WHERE oid = ${oid}`;
  if (scope === 'coordinator') {
    await session.execute(`SET LOCAL allow_system_table_mods = on; ${update.replace('%s', 'pg_catalog.pg_database')}`);
  } else {
    await withCatalogEditor(session, (edit) => edit.everywhere('pg_database', 'oid, datallowconn', update, 1));
  }
}

const inOwnTransaction = <Result>(
  cluster: ClusterSessions,
  work: (session: Session) => Promise<Result>,
): Promise<Result> => withSession(cluster.connect(), (session) => inTransaction(session, () => work(session)));

// Those who need a database open share this lock, which a lost session gives up by itself.
const usersLock = (oid: number): string => `${ADVISORY_CLASS + 1}, ${oid | 0}`;

/** Opens a closed database until `release`. */
async function hold(cluster: ClusterSessions, oid: number): Promise<Scope | null> {
  await cluster.session.execute(`SELECT pg_advisory_lock_shared(${usersLock(oid)})`);
  return inOwnTransaction(cluster, async (session) => {
    await takeTurn(session);
    const access = await readAccess(session, oid);
    if (!access || access.allowsConnections) return access?.openedIn ?? null;
    const closedOnSegments = await queryValue<boolean>(
      session,
      `SELECT NOT bool_and(datallowconn) FROM gp_dist_random('pg_database') WHERE oid = ${oid}`,
    );
    const scope = closedOnSegments ? 'everywhere' : 'coordinator';
    await setAllowed(session, oid, scope, true);
    return scope;
  });
}

/** The last user to leave closes the database again. */
async function release(cluster: ClusterSessions, oid: number): Promise<void> {
  await cluster.session.execute(`SELECT pg_advisory_unlock_shared(${usersLock(oid)})`);
  await inOwnTransaction(cluster, async (session) => {
    await takeTurn(session);
    if (!(await queryValue(session, `SELECT pg_try_advisory_xact_lock(${usersLock(oid)})`))) return;
    const scope = (await readAccess(session, oid))?.openedIn;
    if (scope) await setAllowed(session, oid, scope, false);
  });
}

/**
 * A session on a database, even one that allows no connections. Close it before the cluster, and not under the
 * catalog lock. If that never happens, the next session on the database puts the setting back.
 */
export async function connectDatabase(
  cluster: ClusterSessions,
  database: Pick<Database, 'oid' | 'name'>,
  connect = (name: string): Promise<Session> => cluster.connect(name),
): Promise<Session> {
  const access = await readAccess(cluster.session, database.oid);
  const name = access?.name ?? database.name;
  if (!needsOpening(access)) return connect(name);
  let released: Promise<void> | undefined;
  const releaseOnce = (): Promise<void> => (released ??= release(cluster, database.oid));
  try {
    const scope = await hold(cluster, database.oid);
    const session = await connect(name);
    // The coordinator checks once, but segments check whenever a statement needs a new process there.
    if (scope !== 'everywhere') await releaseOnce();
    return { ...session, close: () => session.close().then(releaseOnce) };
  } catch (error) {
    await releaseOnce().catch(() => undefined);
    throw error;
  }
}

/** Another session on the database of `session`, on the coordinator alone. */
export async function connectBeside(cluster: ClusterSessions, session: Session): Promise<Session> {
  const [database] = await session.query<Database>(
    'SELECT oid, datname AS name FROM pg_database WHERE datname = current_database()',
  );
  return connectDatabase(cluster, database!, (name) => cluster.connectInUtilityMode(name));
}

/** Runs `work` with every database open, for utilities that connect to them all. */
export async function withDatabasesOpen<Result>(
  cluster: ClusterSessions,
  work: () => Promise<Result>,
): Promise<Result> {
  const held: number[] = [];
  try {
    for (const { oid } of await listDatabases(cluster.session)) {
      if (!needsOpening(await readAccess(cluster.session, oid))) continue;
      held.push(oid);
      await hold(cluster, oid);
    }
    return await work();
  } finally {
    for (const oid of held) await release(cluster, oid);
  }
}

/** Closes the databases that a killed process left open. */
export async function recloseDatabases(cluster: ClusterSessions): Promise<void> {
  for (const { oid } of await listDatabases(cluster.session)) {
    if (!(await readAccess(cluster.session, oid))?.openedIn) continue;
    await hold(cluster, oid);
    await release(cluster, oid);
  }
}

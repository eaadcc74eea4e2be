// Finds the tables that are in transit, and removes the transit schema once there are none.
import { listOf } from '../../base/phrases.js';
import { pollUntil } from '../../base/poll.js';
import { queryValue, withSession, type Session } from '../../postgres/session.js';
import { acrossDatabases, listDatabases, noneIfDropped } from '../cluster/catalog.js';
import type { Cluster } from '../cluster/cluster.js';
import type { Dialect } from '../cluster/dialect.js';
import { connectBeside, connectDatabase } from '../resize/databases.js';
import { IS_IN_TRANSIT, SCHEMA } from '../resize/transit-schema.js';
import { checkBarrier, raiseBarrier, takeCensus } from './barriers.js';
import type { OnlineJob } from './job.js';
import { readSteering } from './new-tables.js';
import { changeSchema } from './schema.js';

/** A command that is between reading a policy and locking its own table is not so for longer than this. */
const READERS_WAIT_MS = 3000;
const WRITERS_WAIT_MS = 60_000;

/** Besides those that are being moved, these may be tables that CREATE TABLE LIKE or a restore has given their policy. */
export async function tablesInTransit(session: Session, { relations }: Dialect): Promise<string[]> {
  const tables = await session.query<{ name: string }>(
    `SELECT c.oid::regclass::text AS name FROM gp_distribution_policy JOIN pg_class c ON c.oid = localoid
      WHERE ${IS_IN_TRANSIT} AND c.relpersistence <> 't' AND NOT (${relations.isPartition}) ORDER BY 1`,
  );
  return tables.map(({ name }) => name);
}

/** In every database that takes connections, by their full names. */
export async function listTablesInTransit(cluster: Cluster): Promise<string[]> {
  if (!cluster.tables.hasOnlineMethod) return [];
  const connect = (database: string): Promise<Session> => cluster.connectInUtilityMode(database);
  return acrossDatabases({ ...cluster, connect }, async (session, database) =>
    (await tablesInTransit(session, cluster.dialect)).map((name) => `${database}.${name}`),
  );
}

/** A command that has found a trigger must still find its function, so the triggers go before the schema. */
const dropTriggers = (session: Session, pattern: string): Promise<void> =>
  changeSchema(session, async () => {
    const triggers = await session.query<{ name: string }>(
      `SELECT quote_ident(evtname) AS name FROM pg_event_trigger JOIN pg_proc f ON f.oid = evtfoid
         JOIN pg_namespace n ON n.oid = pronamespace WHERE nspname = '${SCHEMA}' AND proname ~ $1`,
      [pattern],
    );
    for (const { name } of triggers) await session.execute(`DROP EVENT TRIGGER ${name}`);
  });

/** Returns false if the schema is still needed, or may be. It does no harm where it stays. */
export async function dropTransitSchema(
  job: Pick<OnlineJob, 'session' | 'coordinator' | 'signal'>,
  timeoutMs: number,
): Promise<boolean> {
  const { session, coordinator, signal } = job;
  const isUsed = (): Promise<boolean> =>
    queryValue(coordinator, `SELECT count(*) > 0 FROM gp_distribution_policy WHERE ${IS_IN_TRANSIT}`);
  if (!(await queryValue(coordinator, `SELECT count(*) > 0 FROM pg_namespace WHERE nspname = '${SCHEMA}'`)))
    return true;
  await dropTriggers(session, '^settle_new_tables$');
  if (await isUsed()) return false;
  await dropTriggers(session, '.');

  // An open transaction may be in one of our triggers, or have copied a policy that was in transit. It has some lock.
  const census = await takeCensus(coordinator);
  const everything = new Set(census.transactions.flatMap(({ relations }) => relations));
  const barrier = raiseBarrier('copies', ['plans'], everything, census);
  const began = Date.now();
  async function hasPassed(): Promise<boolean> {
    const { blockers } = checkBarrier(barrier, await takeCensus(coordinator));
    const waitsForReaders = Date.now() - began < READERS_WAIT_MS;
    return !blockers.some(({ isWriter, waitsForLock }) => waitsForReaders || isWriter || waitsForLock);
  }
  if (!(await pollUntil(hasPassed, { timeoutMs, signal, waitingFor: 'older transactions to end' }))) return false;
  if (await isUsed()) return false;
  await changeSchema(session, () => session.execute(`DROP SCHEMA ${SCHEMA} CASCADE`));
  return true;
}

/** Returns what the operator should know of the schemas that must stay. */
export async function removeTransitSchemas(cluster: Cluster): Promise<string[]> {
  async function remove(session: Session, database: string): Promise<string[]> {
    if (!(await readSteering(session))) return [];
    const isGone = await withSession(connectBeside(cluster, session), (coordinator) =>
      dropTransitSchema({ session, coordinator, signal: cluster.signal }, WRITERS_WAIT_MS),
    );
    if (isGone) return [];
    const tables = await tablesInTransit(session, cluster.dialect);
    return tables.length > 0
      ? [`Still in transit in database ${database}: ${listOf(tables)}. A bare ggrebalance gives them their keys back.`]
      : [
          `An open session may need the schema ${SCHEMA} in database ${database}. It does no harm, and the next resize removes it.`,
        ];
  }
  const notes: string[] = [];
  for (const database of await listDatabases(cluster.session)) {
    const removing = withSession(connectDatabase(cluster, database), (session) => remove(session, database.name));
    notes.push(...(await removing.catch(noneIfDropped)));
  }
  return notes;
}

// Finds the tables that are in transit, and removes the transit schema once there are none.
import { pollUntil } from '../../base/poll.js';
import { queryValue, type Session } from '../../postgres/session.js';
import { checkBarrier, raiseBarrier, takeCensus } from './barriers.js';
import type { OnlineJob } from './job.js';
import { IS_IN_TRANSIT, SCHEMA, changeSchema } from './schema.js';

export interface TableInTransit {
  readonly oid: number;
  readonly name: string;
  readonly isTemporary: boolean;
}

/** Besides those that are being moved, these may be tables that CREATE TABLE LIKE or a restore has given their policy. */
export const tablesInTransit = ({ coordinator, dialect }: OnlineJob): Promise<TableInTransit[]> =>
  coordinator.query(
    `SELECT c.oid, c.oid::regclass::text AS name, c.relpersistence = 't' AS "isTemporary"
       FROM gp_distribution_policy JOIN pg_class c ON c.oid = localoid
      WHERE ${IS_IN_TRANSIT} AND NOT (${dialect.relations.isPartition}) ORDER BY 2`,
  );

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
export async function dropTransitSchema(job: OnlineJob, timeoutMs: number): Promise<boolean> {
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
  const hasPassed = async (): Promise<boolean> =>
    checkBarrier(barrier, await takeCensus(coordinator)).blockers.length === 0;
  if (!(await pollUntil(hasPassed, { timeoutMs, signal, waitingFor: 'older transactions to end' }))) return false;
  if (await isUsed()) return false;
  await changeSchema(session, () => session.execute(`DROP SCHEMA ${SCHEMA} CASCADE`));
  return true;
}

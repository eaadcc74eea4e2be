// Finds the tables that are in transit, and removes the transit schema once there are none.
import { pollUntil } from '../../base/poll.js';
import { inTransaction, queryValue } from '../../postgres/session.js';
import { silenceEventTriggers } from '../resize/event-triggers.js';
import { checkBarrier, raiseBarrier, takeCensus } from './barriers.js';
import type { OnlineJob } from './job.js';
import { declarePolicies } from './policies.js';
import { SCHEMA } from './routing.js';
import { readTables } from './tables.js';
import { TRANSIT_CLASSES } from './transit-classes.js';

const USES_TRANSIT_CLASS = `distclass::oid[] && ARRAY(${TRANSIT_CLASSES})`;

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
      WHERE ${USES_TRANSIT_CLASS} AND NOT (${dialect.relations.isPartition}) ORDER BY 2`,
  );

/** A declaration that died half way has reached only the segments, and nothing repeats it if the run was rolled back. */
async function repairSegments(job: OnlineJob): Promise<void> {
  const ahead = await job.session.query<{ oid: number }>(
    `SELECT DISTINCT localoid AS oid FROM gp_dist_random('gp_distribution_policy') WHERE ${USES_TRANSIT_CLASS}`,
  );
  const tables = await readTables(
    job,
    ahead.map(({ oid }) => oid),
  );
  for (const table of tables.values()) {
    if ('members' in table) await declarePolicies(job, [{ table, policy: table }]);
  }
}

/** Returns false if the schema is still needed, or may be. It does no harm where it stays. */
export async function dropTransitSchema(job: OnlineJob, timeoutMs: number): Promise<boolean> {
  const { session, coordinator, signal } = job;
  const isUsed = (): Promise<boolean> =>
    queryValue(coordinator, `SELECT count(*) > 0 FROM gp_distribution_policy WHERE ${USES_TRANSIT_CLASS}`);
  const exists = await queryValue(coordinator, `SELECT count(*) > 0 FROM (${TRANSIT_CLASSES}) classes`);
  if (!exists) return true;
  if (await isUsed()) return false;
  await repairSegments(job);

  // An open transaction may have copied a policy that was in transit. It still has its lock on the table that it copied.
  const census = await takeCensus(coordinator);
  const everything = new Set(census.transactions.flatMap(({ relations }) => relations));
  const barrier = raiseBarrier('copies', ['plans'], everything, census);
  const hasPassed = async (): Promise<boolean> =>
    checkBarrier(barrier, await takeCensus(coordinator)).blockers.length === 0;
  if (!(await pollUntil(hasPassed, { timeoutMs, signal, waitingFor: 'older transactions to end' }))) return false;
  if (await isUsed()) return false;

  await inTransaction(session, async () => {
    const restoreEventTriggers = await silenceEventTriggers(session);
    await session.execute(`DROP SCHEMA ${SCHEMA} CASCADE`);
    await restoreEventTriggers();
  });
  return true;
}

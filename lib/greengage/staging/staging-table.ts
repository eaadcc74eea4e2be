import { setTimeout as sleep } from 'node:timers/promises';
import pMap from 'p-map';
import { escapeIdentifier, queryValue, withSession, type Session } from '../../postgres/session.js';
import { actingPairs } from '../../topology/model/acting-pairs.js';
import { readTopology } from '../cluster/catalog.js';
import type { Cluster } from '../cluster/cluster.js';
import type { Relation, ResizeOutcome } from '../cluster/redistribution.js';
import { STAGING_SCHEMA } from '../cluster/staging.js';
import { HOSTS_AT_ONCE } from '../cluster/survey.js';

const PATIENCE_MS = 2000;

export const stagingTable = (name: string): string => `${STAGING_SCHEMA}.${escapeIdentifier(name)}`;

export const hasStagingTable = (session: Session, name: string): Promise<boolean> =>
  queryValue(
    session,
    `SELECT count(*) > 0 FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
      WHERE nspname = $1 AND relname = $2`,
    [STAGING_SCHEMA, name],
  );

/** The session tag of those who read a staging table on its segments. */
export const readerTag = (name: string): string => `reading ${name}`;

export async function endReaders(cluster: Cluster, name: string): Promise<void> {
  const end = (session: Session): Promise<number> =>
    session.execute('SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = $1', [
      `ggflow ${readerTag(name)}`,
    ]);
  await pMap(
    actingPairs(await readTopology(cluster.session)).values(),
    ({ primary }) => withSession(cluster.connectSegment(primary), end),
    { concurrency: HOSTS_AT_ONCE },
  );
}

/** A frozen worker may still be in the middle of reading it, and is then cut off. */
export async function dropStagingTable(cluster: Cluster, session: Session, name: string): Promise<void> {
  if (!(await hasStagingTable(session, name))) return;
  const dropped = cluster.staging.drop(session, stagingTable(name)).then(() => true);
  while (!(await Promise.race([dropped, sleep(PATIENCE_MS, false, { ref: false })]))) await endReaders(cluster, name);
}

/** Each writer expects the rows that its segment had when the table was filled, so a resize must not move them. */
export async function heldByTransfer(
  session: Session,
  relations: readonly Relation[],
): Promise<Map<number, ResizeOutcome>> {
  const tables = await session.query<{ oid: number; owner: string | null }>(
    `SELECT c.oid, obj_description(c.oid, 'pg_class') AS owner
       FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = ANY ($1::oid[]) AND n.nspname = $2`,
    [relations.map(({ oid }) => oid), STAGING_SCHEMA],
  );
  const advice = 'If that workflow is no longer running, drop the table';
  return new Map(
    tables.map(({ oid, owner }) => [
      oid,
      { state: 'busy', blocker: `the export that staged it (${owner ?? 'unknown'}). ${advice}`, sessions: [] },
    ]),
  );
}

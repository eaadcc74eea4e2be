// The sessions that would hold a plan up, or suffer from it, if it began now.
import type { Plan } from '../../topology/model/plan.js';
import { acrossDatabases } from '../cluster/catalog.js';
import type { Cluster } from '../cluster/cluster.js';
import { DESCRIBE_SESSION } from '../resize/blockers.js';

export interface SessionInTheWay {
  readonly pid: number;
  readonly description: string;
  readonly effect: string;
}

/** Shorter ones come and go, and a run does not notice them. */
const LONG_SECONDS = 5;

export async function sessionsInTheWay(cluster: Cluster, { stages }: Plan): Promise<SessionInTheWay[]> {
  const resize = stages.find((stage) => stage.kind === 'tables');
  const effects = [
    ...(resize ? ['the tables of its database wait for its transaction'] : []),
    ...(stages.some(({ kind }) => kind === 'swaps') ? ['a swap would cancel it'] : []),
  ];
  if (effects.length === 0) return [];
  const lasting = await cluster.session.query<Omit<SessionInTheWay, 'effect'>>(
    `SELECT a.pid, ${DESCRIBE_SESSION} AS description FROM pg_stat_activity a
      WHERE a.xact_start < now() - interval '${LONG_SECONDS} seconds' AND a.datname IS NOT NULL AND a.application_name NOT LIKE 'ggflow%'
      ORDER BY a.xact_start`,
  );
  const owners =
    resize?.direction === 'shrink'
      ? await acrossDatabases(cluster, (session) => cluster.tables.temporaryTableOwners(session, resize.segmentCount))
      : [];
  return [
    ...lasting.map((session) => ({ ...session, effect: effects.join(', and ') })),
    ...owners
      .filter(({ pid }) => pid > 0)
      .map(({ pid, description }) => ({
        pid,
        description,
        effect: 'its temp tables hold up the removal of the segments',
      })),
  ];
}

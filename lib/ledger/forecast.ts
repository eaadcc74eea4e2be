// What a plan will cost, from the cluster's sizes and from its earlier runs in the ledger.
import { sum } from '../base/collections.js';
import type { Cluster } from '../greengage/cluster/cluster.js';
import type { Relation } from '../greengage/cluster/redistribution.js';
import { measureCopies } from '../greengage/cluster/survey.js';
import { moveMethodOf } from '../greengage/mirrors/mirror-move.js';
import { sessionsInTheWay, type SessionInTheWay } from '../greengage/planning/sessions-in-the-way.js';
import { lockedTables } from '../greengage/planning/table-exceptions.js';
import { unmovedTables } from '../greengage/planning/unmoved-tables.js';
import { archiveCommandOf } from '../greengage/preflight/archiving.js';
import { diskPeaks, type DiskPeak } from '../greengage/preflight/disk-space.js';
import { queryValue, withSession } from '../postgres/session.js';
import { actingPairs } from '../topology/model/acting-pairs.js';
import type { Plan } from '../topology/model/plan.js';
import { effectOf } from '../topology/review/effects.js';
import { estimatePhases, type Method, type PhaseEstimate, type Precedent } from '../topology/review/estimate.js';
import type { Settings } from '../topology/run/settings.js';
import { readMeasuredPhases, readRunList } from './run-record.js';

export interface Forecast {
  readonly seconds: number;
  readonly phases: readonly (Omit<PhaseEstimate, 'assumed'> & {
    readonly peakDisk: readonly DiskPeak[];
    readonly usersNotice: string;
  })[];
  readonly tableCount: number;
  readonly largestTables: readonly Pick<Relation, 'name' | 'bytes'>[];
  /** Those that are locked against readers too. Under the locked method that is all of them, and none is listed. */
  readonly lockedTables: readonly string[];
  readonly sessionsInTheWay: readonly SessionInTheWay[];
}

const LARGEST_SHOWN = 10;
const RUNS_CONSULTED = 20;

function methodOf({ dialect, tables }: Cluster, settings: Settings): Method {
  const { maxRate, maxTableRate, tableMethod } = settings;
  return {
    ...settings,
    moveMethod: moveMethodOf(settings, dialect),
    tableMethod: tables.hasOnlineMethod ? tableMethod : 'locked',
    maxRate: maxRate && maxRate * 1e6,
    maxTableRate: maxTableRate && maxTableRate * 1e6,
  };
}

async function readPrecedents({ session }: Cluster): Promise<Precedent[]> {
  const precedents: Precedent[] = [];
  for (const { id, estimate } of (await readRunList(session)).slice(-RUNS_CONSULTED)) {
    const measured = estimate ? await readMeasuredPhases(session, id) : [];
    for (const { step, isDone, seconds, walBytes } of measured) {
      const phase = estimate![step - 1];
      if (phase && isDone)
        precedents.push({ kind: phase.kind, assumed: phase.assumed, measured: { seconds, walBytes } });
    }
  }
  return precedents;
}

async function tablesOf(cluster: Cluster, { stages }: Plan): Promise<Relation[]> {
  const resize = stages.find((stage) => stage.kind === 'tables');
  return resize ? unmovedTables(cluster, resize) : [];
}

async function estimateWith(
  cluster: Cluster,
  plan: Plan,
  method: Method,
  tables: readonly Relation[],
): Promise<PhaseEstimate[]> {
  const has = (kind: string): boolean => plan.stages.some((stage) => stage.kind === kind);
  const primaries = has('moves') ? [...actingPairs(plan.before).values()].map(({ primary }) => primary) : [];
  const catalogBytes = has('add')
    ? await withSession(cluster.connectInUtilityMode('postgres'), (session) =>
        queryValue<number>(session, 'SELECT sum(pg_database_size(oid))::float8 FROM pg_database'),
      )
    : 0;
  const sizes = { bytesByContent: await measureCopies(cluster, primaries), catalogBytes, tables };
  // A ledger that is not ours, or not yet migrated, has nothing to teach.
  return estimatePhases(plan, sizes, method, await readPrecedents(cluster).catch(() => []));
}

/** What the ledger keeps with a run. */
export const estimatePlan = async (cluster: Cluster, plan: Plan, settings: Settings): Promise<PhaseEstimate[]> =>
  estimateWith(cluster, plan, methodOf(cluster, settings), await tablesOf(cluster, plan));

/** What a person is shown. */
export async function forecastPlan(cluster: Cluster, plan: Plan, settings: Settings): Promise<Forecast> {
  const method = methodOf(cluster, settings);
  const resize = plan.stages.find((stage) => stage.kind === 'tables');
  const tables = await tablesOf(cluster, plan);
  const wal = {
    archived: (await archiveCommandOf(cluster, actingPairs(plan.before).get(0)!.primary)) !== undefined,
    staged: method.moveMethod === 'staged',
  };
  const [phases, disks] = await Promise.all([
    estimateWith(cluster, plan, method, tables),
    diskPeaks(cluster, plan, wal),
  ]);
  const largest = tables.toSorted((a, b) => b.bytes - a.bytes).slice(0, LARGEST_SHOWN);
  return {
    seconds: sum(phases.map(({ seconds }) => seconds)),
    phases: phases.map((phase, at) => ({
      ...phase,
      assumed: undefined,
      peakDisk: disks.byStage[at]!,
      usersNotice: effectOf(plan.stages[at]!, method),
    })),
    tableCount: tables.length,
    largestTables: largest.map(({ name, bytes }) => ({ name, bytes })),
    lockedTables: resize && method.tableMethod === 'online' ? await lockedTables(cluster, resize) : [],
    sessionsInTheWay: await sessionsInTheWay(cluster, plan),
  };
}

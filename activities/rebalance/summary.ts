import { messageOf } from '../../lib/base/errors.js';
import { probeTopology, readTopology } from '../../lib/greengage/cluster/catalog.js';
import { withDeadHosts, type Cluster } from '../../lib/greengage/cluster/cluster.js';
import { awaitSync } from '../../lib/greengage/mirrors/replication.js';
import { dropCopySlots } from '../../lib/greengage/mirrors/staged-copy.js';
import { describeUnmovedTables } from '../../lib/greengage/planning/unmoved-tables.js';
import { distrustRetiredHosts } from '../../lib/greengage/preflight/access-rules.js';
import { standbyFaults } from '../../lib/greengage/preflight/health.js';
import { recloseDatabases } from '../../lib/greengage/resize/databases.js';
import { tidyConfig } from '../../lib/greengage/resize/orca.js';
import { saveSummary } from '../../lib/ledger/run-record.js';
import { clearActivity } from '../../lib/ledger/run-watch.js';
import { lineageOf, setPlanState, type PlanState } from '../../lib/ledger/runs.js';
import { actingPairs } from '../../lib/topology/model/acting-pairs.js';
import { deadHostsIn, namesOf } from '../../lib/topology/model/dead-hosts.js';
import { arrivalsOf, movesOf } from '../../lib/topology/model/plan.js';
import type { Topology } from '../../lib/topology/model/topology.js';
import { healthFaultsOf } from '../../lib/topology/run/drift.js';
import {
  describeStep,
  isFinished,
  isMidResize,
  isRebuild,
  unmirroredSecondsOf,
  unsettledContents,
  type StepProgress,
} from '../../lib/topology/run/progress.js';
import { withRun, type Dependencies, type RunAttempt, type RunCaller } from './attempt.js';
import type { RebalanceResult } from './messages.js';
import { consultOperator } from './operator.js';
import { leaveTransit } from './tables.js';

/** As much of a list as belongs in Temporal's history. */
export const firstLines = <Line>(lines: readonly Line[]): Line[] => lines.slice(0, 100);

/** What steps that were begun and not finished may have left behind. */
export function leftoversOf(steps: readonly StepProgress[]): string[] {
  const moves = steps
    .filter((step) => step.attempted && step.state !== 'done')
    .flatMap((step) =>
      movesOf([step.action]).map(({ from, to, dbid }) =>
        isFinished(step)
          ? `${from.host}:${from.datadir} still holds the old copy of dbid ${dbid}.`
          : `${to.host}:${to.datadir} may hold a partial copy of dbid ${dbid}.`,
      ),
    );
  return [...moves, ...(isMidResize(steps) ? ['Tables are spread over differing numbers of segments.'] : [])];
}

const unmirroredLines = (steps: readonly StepProgress[]): string[] =>
  unmirroredSecondsOf(steps).map(
    ({ content, seconds }) => `Content ${content} was unmirrored for ${seconds.toFixed(1)} s.`,
  );

const awaitEveryMirror = async (cluster: Cluster): Promise<string[]> => [
  ...(await awaitSync(cluster, [...actingPairs(await readTopology(cluster.session)).keys()])).values(),
];

/** Returns why that could not be done. */
async function tidyAccess({ cluster, id }: RunAttempt, topology: Topology): Promise<string[]> {
  const plans = await lineageOf(cluster.session, id);
  const dead = plans.flatMap((plan) => namesOf(plan.before, deadHostsIn(plan)));
  const former = plans.flatMap(({ before, stages }) => [...before, ...arrivalsOf(stages)]);
  const gone = dead.filter((name) => !topology.some(({ host, address }) => name === host || name === address));
  try {
    for (const rule of await distrustRetiredHosts(withDeadHosts(cluster, gone), former, topology))
      cluster.log('INFO', `pg_hba.conf: removed ${rule}`);
    return [];
  } catch (error) {
    await cluster.guard();
    return [`pg_hba.conf may still trust a retired host: ${messageOf(error)}. Remove those lines by hand.`];
  }
}

function backupAdvice(steps: readonly StepProgress[]): string[] {
  const rewritten = steps.some(({ action, attempted }) => action.kind === 'tables' && attempted);
  if (rewritten)
    return ['Take a fresh full backup: rows have changed segments, so no earlier backup can be continued.'];
  const displaced = steps.some((step) => isFinished(step) && (step.action.kind === 'swaps' || isRebuild(step)));
  return displaced
    ? ["Take a fresh full backup if yours are kept on the segments' hosts: primaries have changed hosts."]
    : [];
}

const HEADLINES = {
  done: 'Rebalance done',
  rolledBack: 'Rollback done',
  incomplete: 'The run has ended, but is incomplete',
  cancelled: 'Cancelled at a safe point. A bare ggrebalance resumes the plan, and --rollback undoes it',
};

function outcomeOf(state: PlanState, isRollback: boolean): keyof typeof HEADLINES {
  if (state === 'done') return isRollback ? 'rolledBack' : 'done';
  return state === 'incomplete' ? 'incomplete' : 'cancelled';
}

/** Work on the tables stays `running` from batch to batch, and must not look so once the run rests. */
async function restTableWork({ cluster, id, steps, ledger }: RunAttempt): Promise<void> {
  const running = steps.filter((step) => step.state === 'running' && ['tables', 'remove'].includes(step.id));
  await ledger.reopen(running.map((step) => step.id));
  await clearActivity(cluster.session, id);
}

export const summaryActivities = (dependencies: Dependencies) => ({
  /** Returns why any mirror cannot come into sync. */
  awaitSync: (run: RunCaller, reason: string): Promise<string[]> =>
    withRun(dependencies, run, async (attempt) => {
      const { cluster } = attempt;
      await restTableWork(attempt);
      const faults = await awaitEveryMirror(cluster);
      await recloseDatabases(cluster);
      for (const line of await tidyConfig(cluster)) cluster.log('WARNING', line);
      cluster.log(
        faults.length > 0 ? 'WARNING' : 'INFO',
        [`${reason}${faults.length > 0 ? '' : ', with every mirror in sync'}`, ...faults].join('\n'),
      );
      return firstLines(faults);
    }),

  closeRun: (run: RunCaller, ending: 'done' | 'cancelled' | 'replaced'): Promise<RebalanceResult> =>
    withRun(dependencies, run, async (attempt) => {
      const { cluster, steps, undoes } = attempt;
      const inTransit =
        ending === 'replaced' ? [] : await leaveTransit(attempt, await consultOperator(dependencies, run, attempt));
      await restTableWork(attempt);
      await awaitEveryMirror(cluster);
      await recloseDatabases(cluster);
      const inConfig = await tidyConfig(cluster);
      const topology = await probeTopology(cluster);
      const slots: string[] = [];
      for (const content of unsettledContents(steps.filter(({ action }) => action.kind === 'moves'))) {
        const { primary } = actingPairs(topology).get(content)!;
        await dropCopySlots(cluster, primary).catch(() =>
          slots.push(`Drop any replication slot named ggflow_move_* on the primary of content ${content}.`),
        );
      }
      const skipped = steps.filter(({ state }) => state === 'skipped').map((step) => `Skipped: ${describeStep(step)}.`);
      const access = ending === 'done' ? await tidyAccess(attempt, topology) : [];
      const faults = [
        ...healthFaultsOf(topology),
        ...(await standbyFaults(cluster, topology)),
        ...skipped,
        ...slots,
        ...access,
      ];
      const state = ending === 'done' && faults.length > 0 ? 'incomplete' : ending;
      await setPlanState(cluster.session, run.planId, state);

      const outcome = outcomeOf(state, Boolean(undoes));
      const notes = steps.flatMap(({ note }) => note?.split('\n') ?? []);
      const left =
        state === 'cancelled' && isMidResize(steps) ? await describeUnmovedTables(cluster, attempt.plan) : undefined;
      const advice = [
        ...faults,
        ...leftoversOf(steps),
        ...(left ? [left] : []),
        ...inTransit,
        ...inConfig,
        ...backupAdvice(steps),
      ];
      const summary = [...advice, ...unmirroredLines(steps), ...notes];
      await saveSummary(cluster.session, run.planId, [...advice, ...notes]);
      if (state !== 'replaced')
        cluster.log(faults.length > 0 ? 'WARNING' : 'INFO', [...summary, HEADLINES[outcome]].join('\n'));
      return { outcome, planId: run.planId, summary: firstLines(summary) };
    }),
});

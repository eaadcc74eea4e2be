import { mkdir, readFile, rm, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { Refusal, codeOf, messageOf } from '../../lib/base/errors.js';
import { counted } from '../../lib/base/phrases.js';
import { parseEnd } from '../../lib/base/time.js';
import { probeTopology } from '../../lib/greengage/cluster/catalog.js';
import { withPlansDeadHosts, type Cluster } from '../../lib/greengage/cluster/cluster.js';
import { asksFor, readPlanFile, readTableOrder, readTarget } from '../../lib/greengage/planning/input-files.js';
import { planForCluster, planningOptions } from '../../lib/greengage/planning/planning.js';
import { describeUnmovedTables } from '../../lib/greengage/planning/unmoved-tables.js';
import { requireEveryContent } from '../../lib/greengage/preflight/lost-contents.js';
import { preflight, requireQuietCluster } from '../../lib/greengage/preflight/preflight.js';
import {
  insertPlan,
  isResumable,
  latestPlan,
  readLease,
  saveSettings,
  setPlanState,
  withForgottenHardware,
} from '../../lib/ledger/runs.js';
import { DROP_LEDGER } from '../../lib/ledger/schema.js';
import { readSteps, stepLedger } from '../../lib/ledger/steps.js';
import { tableQueue } from '../../lib/ledger/table-queue.js';
import { hostsMarkedDown, namesOf, newlyDeadHosts } from '../../lib/topology/model/dead-hosts.js';
import type { Plan } from '../../lib/topology/model/plan.js';
import { totalsOf } from '../../lib/topology/review/summary.js';
import { describeStep, isMidResize, stepsOf } from '../../lib/topology/run/progress.js';
import { destinationOf, withUnfinishedTables } from '../../lib/topology/run/replan.js';
import { planRollback } from '../../lib/topology/run/rollback.js';
import type { GivenSettings } from '../../lib/topology/run/settings.js';
import {
  loadRunAttempt,
  withCluster,
  withRun,
  type Dependencies,
  type RebalanceCaller,
  type RunCaller,
} from './attempt.js';
import { driftIn } from './drift.js';
import { acquireLease, checkLease } from './lease.js';
import { recordEstimate } from './measuring.js';
import type { PlanRequest, RebalanceResult } from './messages.js';
import { firstLines, leftoversOf } from './summary.js';

/** The latest run in the ledger. */
export interface EarlierRun {
  readonly planId: string;
  readonly isResumable: boolean;
  readonly isRollback: boolean;
  /** Whether the new request names no target, or the same one. */
  readonly isWanted: boolean;
  /** Whether the cluster has changed under it. */
  readonly isStale: boolean;
  readonly isMidResize: boolean;
  /** Names the tables that it has left, if those stand in the way of the request. */
  readonly unmovedTables?: string;
  /** Whether the request tells it of a dead host. It is then planned anew, for the same end without that host. */
  readonly isAmended: boolean;
  readonly given: GivenSettings;
}

/** Approvals in advance belong to the command that gave them, and are not passed on to a later workflow. */
const withoutAdvanceApprovals = (given: GivenSettings): GivenSettings => ({
  ...given,
  approveSwapRoles: undefined,
  nonInteractiveMode: undefined,
});

export function openingActivities(dependencies: Dependencies) {
  const { client, workDir } = dependencies;
  // A plan can outgrow a Temporal payload, and until preflight has passed the ledger must not be touched.
  const draftFile = (planId: string): string => join(workDir, 'drafts', `${planId}.json`);
  const readDraft = async (planId: string): Promise<Plan> =>
    JSON.parse(await readFile(draftFile(planId), 'utf8')) as Plan;
  const saveDraft = async (cluster: Cluster, planId: string, plan: Plan): Promise<void> => {
    await mkdir(dirname(draftFile(planId)), { recursive: true });
    await writeFile(draftFile(planId), JSON.stringify(plan));
    for (const warning of plan.warnings) cluster.log('WARNING', warning);
  };

  return {
    inspect: (
      caller: RebalanceCaller,
      input: PlanRequest,
    ): Promise<{ cluster: string; end?: number; earlier?: EarlierRun; deadHosts?: string[] }> =>
      withCluster(
        dependencies,
        caller,
        async (cluster) => {
          const end = input.end === undefined ? undefined : parseEnd(input.end, Date.now());
          if (input.showPlan) return { cluster: cluster.identity };
          const topology = await probeTopology(cluster);
          const { planId } = await checkLease(client, cluster, caller, input.takeOver);
          if (!planId) return { cluster: cluster.identity, end };
          const attempt = await loadRunAttempt(cluster, planId);
          const dead = isResumable(attempt) ? newlyDeadHosts(attempt.plan, topology, await readTarget(input)) : [];
          const isWanted = await asksFor(attempt.plan, input);
          const isInTheWay = !isWanted && isResumable(attempt) && isMidResize(attempt.steps);
          const earlier = {
            isAmended: dead.length > 0,
            planId,
            isResumable: isResumable(attempt),
            isRollback: attempt.undoes !== undefined,
            isWanted,
            isStale: (await driftIn(attempt)).length > 0,
            isMidResize: isMidResize(attempt.steps),
            unmovedTables: isInTheWay ? await describeUnmovedTables(cluster, attempt.plan) : undefined,
            given: attempt.settings,
          };
          return { cluster: cluster.identity, end, earlier, deadHosts: namesOf(topology, dead) };
        },
        requireEveryContent,
      ),

    /** Returns a line for each step. With `again`, plans anew for the destination of the latest plan. */
    draftPlan: (caller: RebalanceCaller, planId: string, input: PlanRequest, again: boolean): Promise<string[]> =>
      withCluster(dependencies, caller, async (cluster) => {
        cluster.log('INFO', 'Init gparray from catalog');
        const topology = await probeTopology(cluster);
        const options = { ...caller.settings, waitsForBackups: input.schedule !== undefined };
        // Whether a host that is down may be left so depends on the plan.
        const doubtful = topology.filter(({ host }) => hostsMarkedDown(topology).includes(host));
        await requireQuietCluster(cluster, topology, new Set(doubtful.map(({ content }) => content)), options);
        let plan: Plan;
        if (input.plan) plan = await readPlanFile(input.plan);
        else {
          const earlier = again ? await latestPlan(cluster.session) : undefined;
          const request = await readTarget(input);
          const change = caller.deadHosts?.length ? request : undefined;
          const target = earlier ? destinationOf(earlier.plan, topology, change) : request;
          cluster.log('INFO', 'Planning rebalance moves');
          plan = await planForCluster(cluster, topology, target, planningOptions(input));
          if (earlier)
            plan = withUnfinishedTables(
              { ...plan, target: earlier.plan.target },
              await readSteps(cluster.session, earlier),
            );
        }
        if (plan.stages.length === 0) await preflight(cluster, plan, options);
        else await saveDraft(cluster, planId, withForgottenHardware(plan, await latestPlan(cluster.session)));
        return firstLines(stepsOf(plan).map(describeStep));
      }),

    draftRollback: (run: RunCaller, planId: string): Promise<void> =>
      withRun(dependencies, run, async ({ cluster, plan, steps }) =>
        saveDraft(cluster, planId, planRollback(plan, steps, await probeTopology(cluster))),
      ),

    preflight: (caller: RebalanceCaller, planId: string, waitsForBackups = false): Promise<void> =>
      withCluster(dependencies, caller, async (cluster) => {
        cluster.log('INFO', 'Checking that the plan can run');
        if (caller.settings.tableOrder) await readTableOrder(caller.settings.tableOrder);
        await preflight(cluster, await readDraft(planId), { ...caller.settings, waitsForBackups });
      }),

    recordPlan: (
      caller: RebalanceCaller,
      entry: { planId: string; undoes?: string; schedule?: string; takeOver?: boolean; given: GivenSettings },
    ): Promise<void> =>
      withCluster(dependencies, caller, async (cluster) => {
        const { planId, undoes, takeOver, given } = entry;
        const earlier = await latestPlan(cluster.session);
        if (earlier?.id === planId) return;
        const plan = { ...(await readDraft(planId)), cluster: cluster.identity };
        const continues = earlier && caller.deadHosts?.length;
        const schedule = entry.schedule ?? (undoes || continues ? earlier?.schedule : undefined);
        const inheritsTables = continues && isMidResize(await readSteps(cluster.session, earlier));
        await acquireLease(client, cluster, caller, takeOver, async (session) => {
          await insertPlan(session, { id: planId, plan, settings: withoutAdvanceApprovals(given), undoes, schedule });
          if (inheritsTables) await stepLedger(session, planId).begin(['tables']);
        });
        await rm(draftFile(planId));
        await recordEstimate(withPlansDeadHosts(cluster, plan), planId, plan, caller.settings);
        const { copies, rounds } = totalsOf(plan);
        const what = undoes ? `the rollback of ${undoes}` : 'a new plan';
        cluster.log(
          'INFO',
          `Starting ${what}, ${planId}: ${counted(copies, 'copy', 'copies')}, ${counted(rounds, 'swap round')}`,
        );
      }),

    /** Takes the lease of a run whose workflow has ended, and reports what that left behind. */
    takeUp: (
      run: RunCaller,
      { takeOver, resumes, given }: { takeOver?: boolean; resumes: boolean; given: GivenSettings },
    ): Promise<void> =>
      withCluster(dependencies, run, async (cluster) => {
        await acquireLease(client, cluster, run, takeOver, async (session) => {
          if (!resumes) return;
          await setPlanState(session, run.planId, 'open');
          await saveSettings(session, run.planId, withoutAdvanceApprovals(given));
        });
        const { plan, steps, ledger } = await loadRunAttempt(cluster, run.planId);
        for (const leftover of leftoversOf(steps)) cluster.log('WARNING', `Left by plan ${run.planId}: ${leftover}`);
        if (!resumes) return;
        const left = isMidResize(steps) ? await describeUnmovedTables(cluster, plan) : undefined;
        cluster.log('INFO', `Resuming plan ${run.planId}${left ? `. ${left}` : ''}`);
        await ledger.reopen(steps.filter(({ state }) => state === 'failed').map(({ id }) => id));
        await tableQueue(cluster.session, run.planId).reopenFailed();
      }),

    dropLedger: (caller: RebalanceCaller): Promise<RebalanceResult> =>
      withCluster(dependencies, caller, async (cluster) => {
        const { planId } = await readLease(cluster.session);
        if (!planId) return { outcome: 'cleaned', summary: ['There is no ledger to drop.'] };
        const { state, steps } = await loadRunAttempt(cluster, planId);
        if (state === 'open' || (state === 'cancelled' && isMidResize(steps))) {
          throw new Refusal(
            `Plan ${planId} is unfinished. Finish it with a bare ggrebalance, or undo it with --rollback.`,
          );
        }
        await acquireLease(client, cluster, caller, false, (session) => session.execute(DROP_LEDGER)).catch(
          (error: unknown) => {
            if (codeOf(error) !== '2BP01') throw error;
            throw new Refusal(`The ledger was kept: ${messageOf(error)}. Drop those objects first.`);
          },
        );
        cluster.log('INFO', 'Dropped the schema ggrebalance');
        return { outcome: 'cleaned', summary: ['The ledger was dropped.'] };
      }),
  };
}

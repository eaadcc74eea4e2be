import { writeFile } from 'node:fs/promises';
import { Refusal, messageOf } from '../../lib/base/errors.js';
import { probeTopology } from '../../lib/greengage/cluster/catalog.js';
import { withPlansDeadHosts, type Cluster } from '../../lib/greengage/cluster/cluster.js';
import { asksFor, readPlanFile, readTarget, readTopologyFile } from '../../lib/greengage/planning/input-files.js';
import { planForCluster, planningOptions } from '../../lib/greengage/planning/planning.js';
import { describeUnmovedTables } from '../../lib/greengage/planning/unmoved-tables.js';
import { forecastPlan, type Forecast } from '../../lib/ledger/forecast.js';
import { isResumable, latestPlan, withForgottenHardware } from '../../lib/ledger/runs.js';
import { readSteps } from '../../lib/ledger/steps.js';
import { formatPlanFile } from '../../lib/topology/files/plan-file.js';
import type { Plan } from '../../lib/topology/model/plan.js';
import { planRebalance } from '../../lib/topology/planner.js';
import { isMidResize, remainderOf } from '../../lib/topology/run/progress.js';
import { settingsSchema, withDefaults } from '../../lib/topology/run/settings.js';
import type { RebalanceInput } from '../../workflows/rebalance/contracts.js';
import { lookAtCluster } from '../shared/cluster.js';
import { printJson } from '../shared/exit.js';
import { renderPlanJson } from './render/plan-json.js';
import { renderPlanSvg } from './render/plan-svg.js';
import { renderPlanText } from './render/plan-text.js';

export interface PlanFiles {
  readonly topology?: string;
  readonly savePlan?: string;
  readonly planSvg?: string;
}

const planLive = async (cluster: Cluster, input: RebalanceInput): Promise<Plan> =>
  planForCluster(cluster, await probeTopology(cluster), await readTarget(input), planningOptions(input));

export async function planOf(input: RebalanceInput, topologyFile?: string): Promise<Plan> {
  if (input.plan) return readPlanFile(input.plan);
  const target = await readTarget(input);
  if (topologyFile) return planRebalance(await readTopologyFile(topologyFile), target);
  return lookAtCluster((cluster) => planLive(cluster, input));
}

/** A run can do nothing else until an unfinished resize is over. `shown` is then what is left of that plan. */
async function planAfterEarlierRun(cluster: Cluster, input: RebalanceInput): Promise<{ shown: Plan; saved: Plan }> {
  // A ledger that is not ours stops a run, but not a plan.
  const earlier = await latestPlan(cluster.session).catch((error: unknown) => {
    if (!(error instanceof Refusal)) throw error;
    return undefined;
  });
  const steps = earlier && isResumable(earlier) ? await readSteps(cluster.session, earlier) : [];
  if (!earlier || !isMidResize(steps)) {
    const plan = withForgottenHardware(await planLive(cluster, input), earlier);
    return { shown: plan, saved: plan };
  }
  const warning = [
    `Plan ${earlier.id} is in the middle of a shrink or expand.`,
    await describeUnmovedTables(cluster, earlier.plan),
    'Finish it with a bare ggrebalance, before any other plan.',
  ]
    .filter(Boolean)
    .join(' ');
  const isWanted = await asksFor(earlier.plan, input);
  const saved = isWanted ? earlier.plan : await planLive(cluster, input);
  const shown = isWanted ? remainderOf(saved, steps) : saved;
  return { shown: { ...shown, warnings: [...shown.warnings, warning] }, saved };
}

async function forecastOf(cluster: Cluster, plan: Plan, input: RebalanceInput): Promise<Forecast | undefined> {
  if (input.skipResourceEstimation || plan.stages.length === 0) return undefined;
  return forecastPlan(withPlansDeadHosts(cluster, plan), plan, withDefaults(settingsSchema.parse(input))).catch(
    (error: unknown) => {
      console.error(`The plan has no estimate: ${messageOf(error)}`);
      return undefined;
    },
  );
}

async function plansToShow(
  input: RebalanceInput,
  topologyFile?: string,
): Promise<{ shown: Plan; saved: Plan; forecast?: Forecast }> {
  if (!input.plan && !topologyFile) {
    return lookAtCluster(async (cluster) => {
      const plans = await planAfterEarlierRun(cluster, input);
      return { ...plans, forecast: await forecastOf(cluster, plans.shown, input) };
    });
  }
  const plan = await planOf(input, topologyFile);
  // A saved plan can be read anywhere, and has an estimate where its cluster is at hand.
  const atHome = async (cluster: Cluster) =>
    cluster.identity === plan.cluster ? forecastOf(cluster, plan, input) : undefined;
  return {
    shown: plan,
    saved: plan,
    forecast: plan.cluster ? await lookAtCluster(atHome).catch(() => undefined) : undefined,
  };
}

async function save(file: string, text: string): Promise<void> {
  await writeFile(file, text).catch((error: unknown) => {
    throw new Refusal(`Cannot write ${file}: ${messageOf(error)}. Choose another path.`);
  });
  console.error(`Wrote ${file}`);
}

/** Needs no Temporal, and with a topology file no cluster. */
export async function showPlan(input: RebalanceInput, { topology, savePlan, planSvg }: PlanFiles): Promise<void> {
  const { shown: plan, saved, forecast } = await plansToShow(input, topology);
  if (savePlan) await save(savePlan, formatPlanFile(saved));
  if (planSvg) await save(planSvg, renderPlanSvg(plan));
  if (input.json) printJson(renderPlanJson(plan, forecast));
  else console.log(renderPlanText(plan, forecast).trimEnd());
}

import { writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { Refusal, messageOf } from '../../lib/base/errors.js';
import { probeTopology } from '../../lib/greengage/cluster/catalog.js';
import { openCluster, type Cluster } from '../../lib/greengage/cluster/cluster.js';
import { planForCluster, planningOptions } from '../../lib/greengage/planning/planning.js';
import { requireEveryContent } from '../../lib/greengage/preflight/lost-contents.js';
import { readInputFile, readPlanFile, readTarget } from '../../lib/greengage/planning/input-files.js';
import { formatPlanFile } from '../../lib/topology/files/plan-file.js';
import { parseTopology } from '../../lib/topology/files/topology-file.js';
import type { Topology } from '../../lib/topology/model/topology.js';
import type { Plan } from '../../lib/topology/model/plan.js';
import { planRebalance } from '../../lib/topology/planner.js';
import { currentPlatform } from '../../workers/home.js';
import type { RebalanceInput } from '../../workflows/rebalance/contracts.js';
import { printJson } from '../shared/exit.js';
import { renderPlanJson } from './render/plan-json.js';
import { renderPlanSvg } from './render/plan-svg.js';
import { renderPlanText } from './render/plan-text.js';

export interface PlanFiles {
  readonly topology?: string;
  readonly savePlan?: string;
  readonly planSvg?: string;
}

export const readTopologyFile = async (file: string): Promise<Topology> =>
  parseTopology(await readInputFile(file), file);

/** For commands that only look. */
export async function lookAtCluster<Result>(look: (cluster: Cluster) => Promise<Result>): Promise<Result> {
  await requireEveryContent(currentPlatform());
  const cluster = await openCluster(currentPlatform(), { log: () => undefined, workDir: tmpdir(), tag: 'reader' });
  return look(cluster).finally(() => cluster.close());
}

export async function planOf(input: RebalanceInput, topologyFile?: string): Promise<Plan> {
  if (input.plan) return readPlanFile(input.plan);
  const target = await readTarget(input);
  if (topologyFile) return planRebalance(await readTopologyFile(topologyFile), target);
  return lookAtCluster(async (cluster) =>
    planForCluster(cluster, await probeTopology(cluster), target, planningOptions(input)),
  );
}

async function save(file: string, text: string): Promise<void> {
  await writeFile(file, text).catch((error: unknown) => {
    throw new Refusal(`Cannot write ${file}: ${messageOf(error)}. Choose another path.`);
  });
  console.error(`Wrote ${file}`);
}

/** Needs no Temporal, and with a topology file no cluster. */
export async function showPlan(input: RebalanceInput, { topology, savePlan, planSvg }: PlanFiles): Promise<void> {
  const plan = await planOf(input, topology);
  if (savePlan) await save(savePlan, formatPlanFile(plan));
  if (planSvg) await save(planSvg, renderPlanSvg(plan));
  if (input.json) printJson(renderPlanJson(plan));
  else console.log(renderPlanText(plan).trimEnd());
}

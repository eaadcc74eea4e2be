import { once } from 'node:events';
import { Worker } from 'node:worker_threads';
import pMap from 'p-map';
import { Refusal } from '../errors.js';
import { sum } from '../topology/collections.js';
import { DATA_DIRECTORY } from '../topology/disk-budget.js';
import { dataSegments, type Topology } from '../topology/model.js';
import { swapsOf, type Plan, type Survey, type Target } from '../topology/plan.js';
import { fillTemplate } from '../topology/steps/templates.js';
import { checkTarget, targetHostsOf } from '../topology/target.js';
import type { Cluster } from './cluster.js';
import type { PlannerAnswer } from './planner-thread.js';
import { unloggedWarning, unreachableHosts } from './preflight.js';
import { HOSTS_AT_ONCE, busyPorts, inspectPaths, measureContents } from './survey.js';

async function solve(cluster: Cluster, ...workerData: [Topology, Target, Survey]): Promise<Plan> {
  const thread = new Worker(new URL('./planner-thread.js', import.meta.url), { workerData });
  try {
    const [answer] = (await once(thread, 'message', { signal: cluster.signal })) as [PlannerAnswer];
    if ('refusal' in answer) throw new Refusal(answer.refusal);
    return answer.plan;
  } finally {
    await thread.terminate();
  }
}

/** To two digits, so that a few pages written between --show-plan and the run seldom break a tie the other way. */
function roundUp(bytes: number): number {
  const unit = 10 ** Math.max(0, String(bytes).length - 2);
  return Math.ceil(bytes / unit) * unit;
}

async function surveyHosts(
  cluster: Cluster,
  topology: Topology,
  target: Target,
  addresses: ReadonlyMap<string, string>,
  withSizes: boolean,
): Promise<Survey> {
  const perHost = async <Value>(look: (host: string, address: string) => Promise<Value>): Promise<Map<string, Value>> =>
    new Map(
      await pMap(addresses, async ([host, address]) => [host, await look(host, address)] as const, {
        concurrency: HOSTS_AT_ONCE,
      }),
    );
  const busyPortsByHost = await perHost((_host, address) => busyPorts(cluster, address));
  if (!withSizes) return { busyPortsByHost };

  const sizes = await measureContents(cluster, topology);
  const contents = dataSegments(topology).map(({ content }) => content);
  const bytesByContent = new Map(
    contents.map((content) => [content, roundUp(sum([...sizes.values()].map((volume) => volume.get(content) ?? 0)))]),
  );
  // The planner treats a host's disks as one. Preflight then checks each.
  const freeBytesByHost = await perHost(async (host, address) => {
    const paths = [
      ...[...sizes.keys()].filter((volume) => volume !== DATA_DIRECTORY),
      ...dataSegments(topology)
        .filter((segment) => segment.host === host)
        .map(({ datadir }) => datadir),
      ...(target.targetDatadirs ?? []).map((template) => fillTemplate(template, 0, host)),
    ];
    const disks = new Map(
      (await inspectPaths(cluster, address, paths)).map(({ mountPoint, freeBytes }) => [mountPoint, freeBytes]),
    );
    return sum([...disks.values()]);
  });
  return { busyPortsByHost, bytesByContent, freeBytesByHost };
}

/** Plans for a live cluster, knowing its sizes, free space and ports. Changes nothing. */
export async function planForCluster(
  cluster: Cluster,
  topology: Topology,
  target: Target,
  withSizes: boolean,
): Promise<Plan> {
  checkTarget(target);
  const addresses = new Map([
    ...targetHostsOf(topology, target).map((host) => [host, host] as const),
    ...dataSegments(topology).map(({ host, address }) => [host, address] as const),
  ]);
  const warnings = await unreachableHosts(cluster, [...addresses.values()]);
  const survey = warnings.length > 0 ? {} : await surveyHosts(cluster, topology, target, addresses, withSizes);
  const plan = await solve(cluster, topology, target, survey);
  const unlogged = warnings.length > 0 ? undefined : await unloggedWarning(cluster, topology, swapsOf(plan.stages));
  return {
    ...plan,
    cluster: cluster.identity,
    warnings: [...plan.warnings, ...warnings, ...(unlogged ? [unlogged] : [])],
  };
}

import { once } from 'node:events';
import { Worker } from 'node:worker_threads';
import pMap from 'p-map';
import { sum } from '../../base/collections.js';
import { Refusal, messageOf } from '../../base/errors.js';
import { whileWaiting } from '../../base/progress.js';
import { durationSeconds } from '../../base/time.js';
import { deadHostsOf, namesOf } from '../../topology/model/dead-hosts.js';
import { swapsOf, type Plan, type Survey, type Target } from '../../topology/model/plan.js';
import { checkTarget, givenAddressesOf, targetHostsOf } from '../../topology/model/target.js';
import { dataSegments, type Topology } from '../../topology/model/topology.js';
import { DATA_DIRECTORY } from '../../topology/review/disk-budget.js';
import { windowWarnings, type Window } from '../../topology/run/pacing.js';
import { fillTemplate } from '../../topology/steps/templates.js';
import { withDeadHosts, type Cluster } from '../cluster/cluster.js';
import { withMachinesResolved } from '../cluster/machines.js';
import { HOSTS_AT_ONCE, busyPorts, inspectPaths, measureContents } from '../cluster/survey.js';
import { unloggedWarning } from '../mirrors/swap-cost.js';
import { accessChangesOf } from '../preflight/access-rules.js';
import { unreachableHosts } from '../preflight/preflight.js';
import { siteWarnings } from '../preflight/warnings.js';
import type { PlannerAnswer } from './planner-thread.js';
import { tableExceptions } from './table-exceptions.js';
import { unmovedTables, withNarrowTables } from './unmoved-tables.js';

async function solve(cluster: Cluster, ...workerData: [Topology, Target, Survey]): Promise<Plan> {
  const thread = new Worker(new URL('./planner-thread.js', import.meta.url), { workerData });
  try {
    const answered = once(thread, 'message', { signal: cluster.signal });
    const [answer] = (await whileWaiting('the planner', answered)) as [PlannerAnswer];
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

/** The moves and the tables that would not finish within one window. */
async function misfitWarnings(cluster: Cluster, plan: Plan, window: Window): Promise<string[]> {
  const resize = plan.stages.find((stage) => stage.kind === 'tables');
  const tables = resize ? await unmovedTables(cluster, resize) : [];
  const pieces = tables.map(({ name, bytes, leafBytes }) => ({ name, bytes: leafBytes ?? bytes }));
  return windowWarnings(plan, pieces, window);
}

export interface PlanningOptions {
  readonly skipResourceEstimation?: boolean;
  /** Steps that would not fit in it are flagged. */
  readonly window?: Window;
  readonly tableMethod?: 'online' | 'locked';
}

/** From the flags of the same names. `maxRate` is in MB a second. */
export function planningOptions(flags: {
  skipResourceEstimation?: boolean;
  duration?: string | number;
  maxRate?: number;
  tableMethod?: 'online' | 'locked';
}): PlanningOptions {
  const seconds = durationSeconds(String(flags.duration));
  const window = seconds ? { seconds, maxRate: flags.maxRate && flags.maxRate * 1e6 } : undefined;
  return { skipResourceEstimation: flags.skipResourceEstimation, window, tableMethod: flags.tableMethod };
}

/** Plans for a live cluster, knowing its machines, sizes, free space and ports. Changes nothing. */
export async function planForCluster(
  anyHosts: Cluster,
  topology: Topology,
  request: Target,
  options: PlanningOptions,
): Promise<Plan> {
  checkTarget(request);
  const deadHosts = deadHostsOf(topology, request);
  const cluster = withDeadHosts(anyHosts, namesOf(topology, deadHosts));
  const live = topology.filter(({ host }) => !deadHosts.includes(host));
  const target = await withMachinesResolved(cluster, live, request);
  const addresses = new Map([
    ...targetHostsOf(topology, target).map(
      (host) => [host, givenAddressesOf(topology, target, host)[0] ?? host] as const,
    ),
    ...dataSegments(live).map(({ host, address }) => [host, address] as const),
  ]);
  const unreachable = await unreachableHosts(cluster, [...addresses.values()]);
  const survey =
    unreachable.length > 0
      ? {}
      : await surveyHosts(cluster, topology, target, addresses, !options.skipResourceEstimation);
  const solved = await solve(cluster, topology, target, survey);
  const plan = await withNarrowTables(cluster, { ...solved, target: request, cluster: cluster.identity });
  if (unreachable.length > 0) return { ...plan, warnings: [...plan.warnings, ...unreachable] };

  const resize = plan.stages.find((stage) => stage.kind === 'tables');
  const [unlogged, warnings, exceptions, misfits, accessChanges] = await Promise.all([
    unloggedWarning(cluster, topology, swapsOf(plan.stages)),
    siteWarnings(cluster, plan),
    resize && options.tableMethod !== 'locked' ? tableExceptions(cluster, resize) : [],
    options.window ? misfitWarnings(cluster, plan, options.window) : [],
    accessChangesOf(cluster, plan, live).catch((error) => [`Not known: ${messageOf(error)}`]),
  ]);
  return {
    ...plan,
    accessChanges,
    warnings: [...plan.warnings, ...warnings, ...exceptions, ...misfits, ...(unlogged ? [unlogged] : [])],
  };
}

import { groupBy } from '../../base/collections.js';
import { Refusal, messageOf } from '../../base/errors.js';
import { listOf } from '../../base/phrases.js';
import { actingPairs } from '../../topology/model/acting-pairs.js';
import { aliasFaults } from '../../topology/model/aliases.js';
import { deadHostsIn, hostsMarkedDown, namesOf, rebuildsOf } from '../../topology/model/dead-hosts.js';
import { arrivalsOf, movesOf, swapsOf, type Plan } from '../../topology/model/plan.js';
import { dataSegments, type Topology } from '../../topology/model/topology.js';
import { driftOf, healthFaultsOf } from '../../topology/run/drift.js';
import { acrossDatabases, probeTopology } from '../cluster/catalog.js';
import { withDeadHosts, type Cluster } from '../cluster/cluster.js';
import { HostUnreachable } from '../cluster/hosts.js';
import { machineFaults } from '../cluster/machines.js';
import type { Resize } from '../cluster/redistribution.js';
import { acrossHosts, siteFaults } from '../cluster/survey.js';
import { isFoundByGprecoverseg, isSafeForUtilities } from '../mirrors/gprecoverseg.js';
import { moveMethodOf } from '../mirrors/mirror-move.js';
import { unloggedWarning } from '../mirrors/swap-cost.js';
import { archiveCommandOf, archiveFaults } from './archiving.js';
import { diskFaults } from './disk-space.js';
import { proxyFaults, standbyFaults } from './health.js';
import { newHostFaults } from './new-hosts.js';
import { otherUtilities } from './other-utilities.js';

export interface PreflightOptions {
  readonly allowUnloggedLoss: boolean;
  readonly allowUntestedShrink: boolean;
  readonly skipResourceEstimation?: boolean;
  readonly moveMethod?: 'gprecoverseg' | 'staged';
  readonly maxRate?: number;
  /** A window's run waits for a backup, where a person's is refused. */
  readonly waitsForBackups?: boolean;
}

export function groupFaults(faults: readonly string[], heading: string): string {
  if (faults.length === 1) return `${heading}. ${faults[0]}`;
  const lines = [...faults.slice(0, 12), ...(faults.length > 12 ? [`And ${faults.length - 12} more.`] : [])];
  return [`${heading}:`, ...lines].join('\n  ');
}

function refuseAny(faults: readonly string[], heading = 'The rebalance cannot start'): void {
  if (faults.length > 0) throw new Refusal(groupFaults(faults, heading));
}

export const unreachableHosts = (cluster: Cluster, addresses: readonly string[]): Promise<string[]> =>
  acrossHosts(new Set(addresses), (address) =>
    cluster.hosts
      .run(address, 'command -v pg_ctl >/dev/null || fail "the server is not installed in $1"', [cluster.gphome])
      .then(
        () => [],
        (error) => [
          `${messageOf(error)}. The cluster's owner needs ssh to it without a password, and the server installed there.`,
        ],
      ),
  );

function targetFaults(cluster: Cluster, plan: Plan): Promise<string[]> {
  const residents = groupBy(plan.before, ({ host }) => host);
  const sites = arrivalsOf(plan.stages).map((at) => ({
    at,
    portIsOurs: Boolean(residents.get(at.host)?.some(({ port }) => port === at.port)),
    directoryIsOurs: Boolean(residents.get(at.host)?.some(({ datadir }) => datadir === at.datadir)),
  }));
  return acrossHosts(groupBy(sites, ({ at }) => at.host).values(), (group) =>
    // hostFaults reports a host that is unreachable.
    siteFaults(cluster, group).catch((error: Error) => (error instanceof HostUnreachable ? [] : Promise.reject(error))),
  );
}

/** Refuses a cluster that is not whole, `excused` contents apart, or that another utility is working on. */
export async function requireQuietCluster(
  cluster: Cluster,
  topology: Topology,
  excused: ReadonlySet<number>,
  { waitsForBackups }: Pick<PreflightOptions, 'waitsForBackups'>,
): Promise<void> {
  // Nothing else is as urgent as giving contents their mirrors back. Later steps wait for the standby.
  const standby = excused.size > 0 ? [] : await standbyFaults(cluster, topology);
  refuseAny([
    ...healthFaultsOf(topology, excused),
    ...standby,
    ...(await otherUtilities(cluster, { waitsForBackups })),
  ]);
}

/** Why the hosts cannot take a plan. This part of preflight is run again as the plan goes on. */
export async function hostFaults(cluster: Cluster, plan: Plan, options: PreflightOptions): Promise<string[]> {
  const residents = dataSegments(plan.before).filter(({ address }) => !cluster.hosts.isDead?.(address));
  const arrivals = arrivalsOf(plan.stages);
  const unreachable = await unreachableHosts(
    cluster,
    [...residents, ...arrivals].map(({ address }) => address),
  );
  if (unreachable.length > 0 || plan.stages.length === 0) return unreachable;

  const { primary } = actingPairs(plan.before).get(0)!;
  const archiveCommand = await archiveCommandOf(cluster, primary);
  const resizes = plan.stages.some(({ kind }) => kind === 'tables');
  const archivers = [...arrivals, ...residents.filter(({ role }) => resizes && role === 'p')];
  const wal = { archived: archiveCommand !== undefined, staged: moveMethodOf(options, cluster.dialect) === 'staged' };
  const settled = new Set(residents.map(({ host }) => host));
  const faults = await Promise.all([
    plan.stages.some(({ kind }) => kind !== 'swaps') ? proxyFaults(cluster) : [],
    machineFaults(cluster, [...residents, ...arrivals]),
    newHostFaults(
      cluster,
      primary,
      arrivals.filter(({ host }) => !settled.has(host)),
    ),
    archiveCommand ? archiveFaults(cluster, archiveCommand, archivers) : [],
    options.skipResourceEstimation || (arrivals.length === 0 && !resizes) ? [] : diskFaults(cluster, plan, wal),
  ]);
  return faults.flat();
}

/** Why the server's utilities could not work with a plan's directories. */
export function pathFaults({ stages }: Pick<Plan, 'stages'>, method: PreflightOptions['moveMethod']): string[] {
  const moves = movesOf(stages);
  const paths = new Set([...arrivalsOf(stages), ...moves.map(({ from }) => from)].map(({ datadir }) => datadir));
  const recovered = new Set(
    moves
      .filter(({ rebuild }) => !rebuild && method === 'gprecoverseg')
      .flatMap(({ from, to }) => [from.datadir, to.datadir]),
  );
  return [
    ...[...paths]
      .filter((path) => !isSafeForUtilities(path))
      .map(
        (path) =>
          `The server's utilities would pass ${JSON.stringify(path)} to a shell unquoted. Use a path without spaces or shell characters.`,
      ),
    ...[...recovered]
      .filter((path) => !isFoundByGprecoverseg(path))
      .map(
        (path) =>
          `gprecoverseg cannot move a mirror from or to ${JSON.stringify(path)}, which has a needless slash or dot. Use --move-method staged.`,
      ),
  ];
}

async function unmovableFaults(cluster: Cluster, resize: Resize): Promise<string[]> {
  const relations = await acrossDatabases(cluster, async (session, database) =>
    (await cluster.tables.unmovable(session, resize)).map((relation) => `${database}.${relation}`),
  );
  if (relations.length === 0) return [];
  return [
    `This server cannot ${resize.direction} ${listOf(relations)}. Dump and drop each, and restore it afterwards.`,
  ];
}

/** Refuses, having changed nothing in the cluster, a plan that cannot run to its end. */
export async function preflight(anyHosts: Cluster, plan: Plan, options: PreflightOptions): Promise<void> {
  const cluster = withDeadHosts(anyHosts, namesOf(plan.before, deadHostsIn(plan)));
  if (plan.cluster && plan.cluster !== cluster.identity) {
    throw new Refusal(
      `The plan is for cluster ${plan.cluster}, and this is cluster ${cluster.identity}. Plan again here.`,
    );
  }
  const topology = await probeTopology(cluster);
  const rebuilt = new Set(rebuildsOf(plan).map(({ content }) => content));
  await requireQuietCluster(cluster, topology, rebuilt, options);
  const revived = deadHostsIn(plan).filter((host) => !hostsMarkedDown(topology).includes(host));
  refuseAny(
    [...driftOf(plan.before, topology, rebuilt), ...revived.map((host) => `${host} is no longer down`)],
    'The cluster has changed since the plan was made, so plan again',
  );
  const resize = plan.stages.find((stage) => stage.kind === 'tables');
  if (resize) await cluster.tables.check(cluster, resize, options.allowUntestedShrink);

  const unlogged = options.allowUnloggedLoss
    ? undefined
    : await unloggedWarning(cluster, topology, swapsOf(plan.stages));
  refuseAny([
    ...(plan.stages.length > 0 ? aliasFaults(topology) : []),
    ...(resize ? await unmovableFaults(cluster, resize) : []),
    ...pathFaults(plan, moveMethodOf(options, cluster.dialect)),
    ...(await targetFaults(cluster, plan)),
    ...(await hostFaults(cluster, plan, options)),
    ...(unlogged ? [unlogged] : []),
  ]);
}

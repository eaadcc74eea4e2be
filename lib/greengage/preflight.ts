import { existsSync } from 'node:fs';
import { join } from 'node:path';
import pMap from 'p-map';
import prettyBytes from 'pretty-bytes';
import { Refusal, messageOf } from '../errors.js';
import { actingPairs } from '../topology/acting-pairs.js';
import { groupBy } from '../topology/collections.js';
import { DATA_DIRECTORY, peakDemand } from '../topology/disk-budget.js';
import { ailmentsOf, driftOf } from '../topology/drift.js';
import { dataSegments, type Location, type Topology } from '../topology/model.js';
import { listOf } from '../topology/names.js';
import { movesOf, swapsOf, type Plan, type Swap } from '../topology/plan.js';
import { probeTopology } from './catalog.js';
import type { Cluster } from './cluster.js';
import { isSafeForUtilities, runningRecovery } from './gprecoverseg.js';
import { unloggedTablesOn } from './role-swap.js';
import { queryValue } from './session.js';
import { HOSTS_AT_ONCE, inspectPaths, measureContents, siteFaults } from './survey.js';

export interface PreflightOptions {
  readonly allowUnloggedLoss: boolean;
  readonly allowUntestedShrink: boolean;
  readonly skipResourceEstimation?: boolean;
}

export function refuseAny(faults: readonly string[], heading = 'The rebalance cannot start'): void {
  if (faults.length === 1) throw new Refusal(`${heading}. ${faults[0]}`);
  const lines = [...faults.slice(0, 12), ...(faults.length > 12 ? [`And ${faults.length - 12} more.`] : [])];
  if (faults.length > 0) throw new Refusal([`${heading}:`, ...lines].join('\n  '));
}

const acrossHosts = async <Item>(items: Iterable<Item>, check: (item: Item) => Promise<string[]>): Promise<string[]> =>
  (await pMap(items, check, { concurrency: HOSTS_AT_ONCE })).flat();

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

export async function otherUtilities(cluster: Cluster): Promise<string[]> {
  const recovery = await runningRecovery(cluster);
  const expanding =
    existsSync(join(cluster.coordinatorDir, 'gpexpand.status')) ||
    (await queryValue<boolean>(cluster.session, `SELECT count(*) > 0 FROM pg_namespace WHERE nspname = 'gpexpand'`));
  const backups = await cluster.session.query<{ name: string }>(
    `SELECT DISTINCT substring(application_name FROM '^gp[a-z]+') AS name FROM pg_stat_activity WHERE application_name ~ '^gp(backup|restore)'`,
  );
  return [
    ...(recovery ? [`gprecoverseg is at work (pid ${recovery}). Let it finish.`] : []),
    ...(expanding ? ['A gpexpand is unfinished. Finish it and run gpexpand -c, or undo it with gpexpand -r.'] : []),
    ...backups.map(({ name }) => `${name} is at work. Let it finish.`),
  ];
}

/** Every place where the plan creates a segment. */
const arrivalsOf = ({ stages }: Plan): Location[] =>
  stages.flatMap((stage): readonly Location[] =>
    stage.kind === 'add' ? stage.segments : movesOf([stage]).map(({ to }) => to),
  );

function targetFaults(cluster: Cluster, plan: Plan): Promise<string[]> {
  const residents = groupBy(plan.before, ({ host }) => host);
  const sites = arrivalsOf(plan).map((at) => ({
    at,
    portIsOurs: Boolean(residents.get(at.host)?.some(({ port }) => port === at.port)),
    directoryIsOurs: Boolean(residents.get(at.host)?.some(({ datadir }) => datadir === at.datadir)),
  }));
  return acrossHosts(groupBy(sites, ({ at }) => at.host).values(), (group) => siteFaults(cluster, group));
}

async function diskFaults(cluster: Cluster, plan: Plan): Promise<string[]> {
  const sizes = await measureContents(cluster, plan.before);
  const tablespaces = [...sizes.keys()].filter((volume) => volume !== DATA_DIRECTORY);
  const receivers = new Set(arrivalsOf(plan).map(({ host }) => host));
  const disks = new Map<string, { name: string; freeBytes: number }>();
  const closed = await acrossHosts(
    groupBy([...dataSegments(plan.before), ...arrivalsOf(plan)], ({ host }) => host),
    async ([host, places]) => {
      const paths = [...tablespaces, ...places.map(({ datadir }) => datadir)];
      const facts = await inspectPaths(cluster, places[0]!.address, paths);
      for (const [mountPoint, group] of groupBy(facts.entries(), ([, { mountPoint }]) => mountPoint)) {
        const disk = { name: `${host}:${mountPoint}`, freeBytes: group[0]![1].freeBytes };
        for (const [index] of group) disks.set(`${host} ${paths[index]}`, disk);
      }
      return tablespaces
        .filter((_, index) => receivers.has(host) && !facts[index]!.isWritable)
        .map(
          (location) =>
            `The tablespace location ${location} cannot be written on ${host}. Create it for the cluster's owner.`,
        );
    },
  );
  const short = [...peakDemand(plan, sizes, ({ host }, path) => disks.get(`${host} ${path}`)!)].filter(
    ([disk, bytes]) => bytes > disk.freeBytes,
  );
  return [
    ...closed,
    ...short.map(
      ([{ name, freeBytes }, bytes]) =>
        `${name} has too little disk: ${prettyBytes(freeBytes)} free, and the plan needs ${prettyBytes(bytes)}. Free some space.`,
    ),
  ];
}

/** What these swaps would do to unlogged tables, if anything. */
export async function unloggedWarning(
  cluster: Cluster,
  topology: Topology,
  swaps: readonly Swap[],
): Promise<string | undefined> {
  const pairs = actingPairs(topology);
  const primaries = [...new Set(swaps.map(({ content }) => pairs.get(content)!.primary))];
  const tables = await unloggedTablesOn(cluster, primaries);
  if (tables.length === 0) return undefined;
  return `A role swap empties unlogged tables on that segment, and these hold rows: ${listOf(tables)}. Copy them to logged tables, or accept the loss with --allow-unlogged-loss.`;
}

/** Refuses a cluster that is not whole, or that another utility is working on. Returns its topology. */
export async function requireQuietCluster(cluster: Cluster): Promise<Topology> {
  const topology = await probeTopology(cluster);
  refuseAny([...ailmentsOf(topology), ...(await otherUtilities(cluster))]);
  return topology;
}

/** Refuses, having changed nothing, a plan that cannot run to its end. */
export async function preflight(cluster: Cluster, plan: Plan, options: PreflightOptions): Promise<void> {
  if (plan.cluster && plan.cluster !== cluster.identity) {
    throw new Refusal(
      `The plan is for cluster ${plan.cluster}, and this is cluster ${cluster.identity}. Plan again here.`,
    );
  }
  const topology = await requireQuietCluster(cluster);
  refuseAny(driftOf(plan.before, topology), 'The cluster has changed since the plan was made, so plan again');
  refuseAny(
    await unreachableHosts(
      cluster,
      [...dataSegments(topology), ...arrivalsOf(plan)].map(({ address }) => address),
    ),
  );
  for (const stage of plan.stages)
    if (stage.kind === 'tables') await cluster.tables.check(cluster, stage, options.allowUntestedShrink);

  const paths = [...arrivalsOf(plan), ...movesOf(plan.stages).map(({ from }) => from)].map(({ datadir }) => datadir);
  const unlogged = options.allowUnloggedLoss
    ? undefined
    : await unloggedWarning(cluster, topology, swapsOf(plan.stages));
  refuseAny([
    ...[...new Set(paths)]
      .filter((path) => !isSafeForUtilities(path))
      .map(
        (path) =>
          `The server's utilities would pass ${JSON.stringify(path)} to a shell unquoted. Use a path without spaces or shell characters.`,
      ),
    ...(await targetFaults(cluster, plan)),
    ...(options.skipResourceEstimation ? [] : await diskFaults(cluster, plan)),
    ...(unlogged ? [unlogged] : []),
  ]);
}

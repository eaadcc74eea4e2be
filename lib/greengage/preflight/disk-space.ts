import prettyBytes from 'pretty-bytes';
import { groupBy } from '../../base/collections.js';
import { arrivalsOf, type Plan } from '../../topology/model/plan.js';
import { dataSegments } from '../../topology/model/topology.js';
import { DATA_DIRECTORY, highestOf, peaksByStage, type WalRetention } from '../../topology/review/disk-budget.js';
import type { Cluster } from '../cluster/cluster.js';
import { acrossHosts, inspectPaths, measureContents } from '../cluster/survey.js';

const DEAD_DISK = { name: 'a dead host', freeBytes: Infinity };

/** `bytes` is what a plan adds to a file system, and `freeBytes` what that has now. */
export interface DiskPeak {
  readonly name: string;
  readonly bytes: number;
  readonly freeBytes: number;
}

/** `closed` tells of the tablespace locations that a host lacks. */
export async function diskPeaks(
  cluster: Cluster,
  plan: Plan,
  wal: WalRetention,
): Promise<{ byStage: DiskPeak[][]; highest: DiskPeak[]; closed: string[] }> {
  const sizes = await measureContents(cluster, plan.before);
  const tablespaces = [...sizes.keys()].filter((volume) => volume !== DATA_DIRECTORY);
  const receivers = new Set(arrivalsOf(plan.stages).map(({ host }) => host));
  const disks = new Map<string, { name: string; freeBytes: number }>();
  const closed = await acrossHosts(
    groupBy(
      [...dataSegments(plan.before), ...arrivalsOf(plan.stages)].filter(
        ({ address }) => !cluster.hosts.isDead?.(address),
      ),
      ({ host }) => host,
    ),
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
  const peaks = peaksByStage(plan, sizes, ({ host }, path) => disks.get(`${host} ${path}`) ?? DEAD_DISK, wal);
  const listed = (peak: (typeof peaks)[number]): DiskPeak[] =>
    [...peak]
      .filter(([disk, bytes]) => disk !== DEAD_DISK && bytes > 0)
      .map(([disk, bytes]) => ({ ...disk, bytes: Math.round(bytes) }));
  return { byStage: peaks.map(listed), highest: listed(highestOf(peaks)), closed };
}

/** The file systems that would fill at the plan's peak, and the tablespace locations that a host lacks. */
export async function diskFaults(cluster: Cluster, plan: Plan, wal: WalRetention): Promise<string[]> {
  const { highest, closed } = await diskPeaks(cluster, plan, wal);
  const short = highest.filter(({ bytes, freeBytes }) => bytes > freeBytes);
  return [
    ...closed,
    ...short.map(
      ({ name, freeBytes, bytes }) =>
        `${name} has too little disk: ${prettyBytes(freeBytes)} free, and the plan needs ${prettyBytes(bytes)}. Free some space.`,
    ),
  ];
}

import { dirname } from 'node:path';
import pMap from 'p-map';
import { entryOf, groupBy, sum } from '../../base/collections.js';
import { actingPairs } from '../../topology/model/acting-pairs.js';
import type { Location, Segment, Topology } from '../../topology/model/topology.js';
import { DATA_DIRECTORY, type VolumeSizes } from '../../topology/review/disk-budget.js';
import type { Cluster } from './cluster.js';

type Reach = Pick<Cluster, 'hosts'>;
export const HOSTS_AT_ONCE = 32;

export const acrossHosts = async <Item, Result>(
  items: Iterable<Item>,
  look: (item: Item) => Promise<Result[]>,
): Promise<Result[]> => (await pMap(items, look, { concurrency: HOSTS_AT_ONCE })).flat();

const linesOf = (output: string): string[] => output.split('\n').filter(Boolean);

/** Ports with a listener that would keep a server on this host from having them. */
export async function busyPorts({ hosts }: Reach, address: string): Promise<number[]> {
  const script = `cat /proc/net/tcp /proc/net/tcp6 2>/dev/null | awk '$4 == "0A" { print $2 }' || true`;
  const ours = ['127.0.0.1', hosts.resolve(address)];
  return linesOf(await hosts.run(address, script)).flatMap((socket) => {
    const [hex = '', port = ''] = socket.split(':');
    const ip = hex.length === 8 ? [...Buffer.from(hex, 'hex').reverse()].join('.') : 'IPv6';
    return ip.startsWith('127.') && !ours.includes(ip) ? [] : [parseInt(port, 16)];
  });
}

export interface PathFacts {
  readonly isEmpty: boolean;
  /** Whether the cluster's owner can write in it, or create it. */
  readonly isWritable: boolean;
  readonly mountPoint: string;
  readonly freeBytes: number;
}

export async function inspectPaths({ hosts }: Reach, address: string, paths: readonly string[]): Promise<PathFacts[]> {
  const script = `for path in "$@"; do
      path=$ROOT$path near=$path empty=1 writable=0
      until [ -e "$near" ] || [ -L "$near" ]; do near=$(dirname -- "$near"); done
      [ "$near" != "$path" ] || { listing=$(ls -A -- "$path" 2>/dev/null) && [ -z "$listing" ]; } || empty=0
      ! { [ -d "$near" ] && [ -w "$near" ]; } || writable=1
      echo $empty $writable $(df -B1 --output=avail,target -- "$near" | tail -n 1)
    done`;
  return linesOf(await hosts.run(address, script, paths)).map((line) => {
    const [empty, writable, free, ...mountPoint] = line.split(' ');
    return {
      isEmpty: empty === '1',
      isWritable: writable === '1',
      freeBytes: Number(free),
      mountPoint: mountPoint.join(' '),
    };
  });
}

/** A place where a segment is to be created. */
export interface Site {
  readonly at: Location;
  /** Whether the port, or the directory, may be in use by what the plan replaces. */
  readonly portIsOurs: boolean;
  readonly directoryIsOurs: boolean;
}

/** Why segments cannot be created at these sites, which are all on one host. */
export async function siteFaults(cluster: Reach, sites: readonly Site[]): Promise<string[]> {
  const { address, host } = sites[0]!.at;
  const [ports, paths] = await Promise.all([
    busyPorts(cluster, address),
    inspectPaths(
      cluster,
      address,
      sites.map(({ at }) => at.datadir),
    ),
  ]);
  return sites.flatMap(({ at, portIsOurs, directoryIsOurs }, index) => {
    const { isEmpty, isWritable } = paths[index]!;
    return [
      !portIsOurs && ports.includes(at.port) && `Port ${at.port} on ${host} is taken. Free it, or plan again.`,
      !directoryIsOurs &&
        !isEmpty &&
        `${host}:${at.datadir} is not empty. Move its contents away, or choose other --target-datadirs.`,
      !isWritable &&
        `${host}:${at.datadir} cannot be created. Make its parent a directory that the cluster's owner can write.`,
    ].filter((fault) => fault !== false);
  });
}

/** Prints each `<location>/<dbid>`. */
const TABLESPACES = `for link in "$dir"/pg_tblspc/*; do [ ! -L "$link" ] || readlink -- "$link"; done`;

export type Copy = Pick<Segment, 'content' | 'address' | 'datadir'>;

/** The bytes in each volume, added up for the copies of each content, without the folders that are `skipped`. */
async function measure({ hosts }: Reach, copies: readonly Copy[], skipped: readonly string[]): Promise<VolumeSizes> {
  // du fails when a file vanishes under it, and still prints its total.
  const script = `size() { du -sb ${skipped.map((name) => `--exclude=${name}`).join(' ')} -- "$1/" 2>/dev/null | cut -f 1 || true; }
    while (($#)); do
      dir=$ROOT$2
      echo "$1 $(size "$dir") "
      ${TABLESPACES} | while IFS= read -r space; do echo "$1 $(size "$space") \${space#"$ROOT"}"; done
      shift 2
    done`;
  const sizes = new Map<string, Map<number, number>>();
  await pMap(
    groupBy(copies, ({ address }) => address),
    async ([address, segments]) => {
      const args = segments.flatMap(({ content, datadir }) => [String(content), datadir]);
      for (const line of linesOf(await hosts.run(address, script, args))) {
        const [content, bytes, ...folder] = line.split(' ');
        const volume = folder.join('') ? dirname(folder.join(' ')) : DATA_DIRECTORY;
        const byContent = entryOf(sizes, volume, () => new Map());
        byContent.set(Number(content), (byContent.get(Number(content)) ?? 0) + Number(bytes));
      }
    },
    { concurrency: HOSTS_AT_ONCE },
  );
  return sizes;
}

type Measurer = Pick<Cluster, 'hosts' | 'dialect'>;

/** The space that a copy of each content comes to need. A base backup skips logs and backups. */
export function measureContents(cluster: Measurer, topology: Topology): Promise<VolumeSizes> {
  const primaries = [...actingPairs(topology).values()].map(({ primary }) => primary);
  return measure(cluster, primaries, [cluster.dialect.logFolder, 'backups']);
}

/** What a base backup sends, by content. That is without the old WAL too. */
export async function measureCopies(cluster: Measurer, copies: readonly Copy[]): Promise<Map<number, number>> {
  const { logFolder, wal } = cluster.dialect;
  const volumes = [...(await measure(cluster, copies, [logFolder, 'backups', wal.folder])).values()];
  return new Map(copies.map(({ content }) => [content, sum(volumes.map((volume) => volume.get(content) ?? 0))]));
}

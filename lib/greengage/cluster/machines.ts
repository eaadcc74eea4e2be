// Which names lead to the same machine. One that passed for two could be given both copies of a content.
import { groupBy } from '../../base/collections.js';
import { listOf } from '../../base/phrases.js';
import { formatHostEntry, isHostName, parseHostEntry } from '../../topology/model/names.js';
import type { Target } from '../../topology/model/plan.js';
import type { Location, Topology } from '../../topology/model/topology.js';
import type { Cluster } from './cluster.js';
import { acrossHosts } from './survey.js';

type Reach = Pick<Cluster, 'hosts'>;
type Named = Pick<Location, 'host' | 'address'>;

/** Cloned machines may share a host name, and containers a kernel. Only one machine has both. */
const machineOf = ({ hosts }: Reach, address: string): Promise<string> =>
  hosts.run(address, 'echo "$(hostname) $(cat /proc/sys/kernel/random/boot_id)"');

async function machinesOf(cluster: Reach, addresses: readonly string[]): Promise<Map<string, string>> {
  const identify = (address: string): Promise<[string, string][]> =>
    machineOf(cluster, address).then(
      (machine) => [[address, machine]],
      () => [],
    );
  return new Map(await acrossHosts(new Set(addresses), identify));
}

export async function machineFaults(cluster: Reach, places: readonly Named[]): Promise<string[]> {
  const machines = await machinesOf(
    cluster,
    places.map(({ address }) => address),
  );
  const known = places.filter(({ address }) => machines.has(address));
  const distinct = (list: readonly Named[], key: (place: Named) => string): string[] => [...new Set(list.map(key))];
  const machine = ({ address }: Named): string => machines.get(address)!;
  return [
    ...[...groupBy(known, machine).values()]
      .map((group) => distinct(group, ({ host }) => host))
      .filter((hosts) => hosts.length > 1)
      .map(
        (hosts) =>
          `${listOf(hosts)} are one machine. Give them one hostname, in the request and in gp_segment_configuration.`,
      ),
    ...[...groupBy(known, ({ host }) => host)]
      .filter(([, group]) => distinct(group, machine).length > 1)
      .map(
        ([host, group]) =>
          `The addresses of ${host}, ${listOf(distinct(group, ({ address }) => address))}, lead to different machines. Correct them.`,
      ),
  ];
}

/** Rewrites a target's lists so that the names of one machine become one host with several addresses. */
export async function withMachinesResolved(cluster: Reach, live: Topology, target: Target): Promise<Target> {
  const key = target.targetHosts ? 'targetHosts' : 'addHosts';
  const isKnown = (name: string): boolean => live.some(({ host, address }) => name === host || name === address);
  const isOpenName = (entry: string): boolean => parseHostEntry(entry).addresses.length === 0 && !isKnown(entry);
  const names = target[key]?.filter(isOpenName) ?? [];
  if (names.length === 0) return target;

  const machines = await machinesOf(cluster, [...names, ...live.map(({ address }) => address)]);
  const entryOf = async ([machine, addresses]: [string, string[]]): Promise<string[]> => {
    const own = machine.split(' ')[0]!;
    const leadsThere = async (): Promise<boolean> =>
      isHostName(own) && (await machinesOf(cluster, [own])).get(own) === machine;
    const host =
      live.find(({ address }) => machines.get(address) === machine)?.host ??
      addresses.find((name) => name.split('.')[0] === own.split('.')[0]) ??
      (machines.has(addresses[0]!) && (await leadsThere()) ? own : addresses[0]!);
    return [formatHostEntry({ host, addresses })];
  };
  const resolved = await acrossHosts(
    groupBy(names, (name) => machines.get(name) ?? name),
    entryOf,
  );
  const entries = [...target[key]!.filter((entry) => !isOpenName(entry)), ...resolved].map(parseHostEntry);
  return {
    ...target,
    [key]: [...groupBy(entries, ({ host }) => host)].map(([host, group]) =>
      formatHostEntry({ host, addresses: group.flatMap(({ addresses }) => addresses) }),
    ),
  };
}

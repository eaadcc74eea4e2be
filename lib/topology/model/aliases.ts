// gprecoverseg may write a segment's address into its hostname. One machine then passes for several, and could be given
// one port twice, or both copies of a content.
import { groupBy } from '../../base/collections.js';
import { listOf } from '../../base/phrases.js';
import { compareHosts } from './names.js';
import type { Topology } from './topology.js';

const spelling = (name: string): string => name.toLowerCase().replace(/\.$/, '');

/** The hostnames of each machine that has several, its proper one first. Rows that share a name are on one machine. */
function aliasGroups(topology: Topology): string[][] {
  const above = new Map<string, string>();
  const machineOf = (name: string): string => {
    let top = spelling(name);
    while (above.has(top)) top = above.get(top)!;
    return top;
  };
  for (const { host, address } of topology) {
    if (machineOf(host) !== machineOf(address)) above.set(machineOf(address), machineOf(host));
  }
  const named = topology.filter(({ host, address }) => spelling(host) !== spelling(address));
  const proper = new Set(named.map(({ host }) => host));
  const hosts = [...new Set(topology.map(({ host }) => host))].sort(
    (a, b) => Number(proper.has(b)) - Number(proper.has(a)) || compareHosts(a, b),
  );
  return [...groupBy(hosts, machineOf).values()].filter(({ length }) => length > 1);
}

/** The same rows, with one hostname for each machine. */
export function withoutAliases(topology: Topology): Topology {
  const proper = new Map(aliasGroups(topology).flatMap((hosts) => hosts.map((host) => [host, hosts[0]!])));
  return topology.map((segment) => ({ ...segment, host: proper.get(segment.host) ?? segment.host }));
}

export const aliasFaults = (topology: Topology): string[] =>
  aliasGroups(topology).map(
    (hosts) =>
      `${listOf(hosts)} are one machine. Set their hostname in gp_segment_configuration to ${hosts[0]} before a run.`,
  );

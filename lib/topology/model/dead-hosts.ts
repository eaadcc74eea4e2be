// A host is dead once the catalog marks all of its segments down and the operator asks to remove it.
import { groupBy } from '../../base/collections.js';
import { movesOf, type Move, type Plan, type Target } from './plan.js';
import { isNameOf, targetHostsOf } from './target.js';
import { dataSegments, type Topology } from './topology.js';

export const hostsMarkedDown = (topology: Topology): string[] =>
  [...groupBy(dataSegments(topology), ({ host }) => host)]
    .filter(([, segments]) => segments.every(({ status }) => status === 'd'))
    .map(([host]) => host);

export function deadHostsOf(topology: Topology, target: Target): string[] {
  const staying = targetHostsOf(topology, target);
  return hostsMarkedDown(topology).filter((host) => !staying.includes(host));
}

export const rebuildsOf = ({ stages }: Plan): Move[] => movesOf(stages).filter(({ rebuild }) => rebuild);

export const deadHostsIn = (plan: Plan): string[] => [...new Set(rebuildsOf(plan).map(({ from }) => from.host))];

/** The names and addresses of these hosts. */
export const namesOf = (topology: Topology, hosts: readonly string[]): string[] => [
  ...new Set([...hosts, ...topology.filter(({ host }) => hosts.includes(host)).map(({ address }) => address)]),
];

export const onlyChangesHosts = (request: Target): boolean =>
  Object.keys(request).every((key) => ['removeHosts', 'addHosts', 'hostsInfo', 'targetDatadirs'].includes(key));

/** The dead hosts that a request tells an unfinished plan of, if it asks for nothing but to remove and add hosts. */
export function newlyDeadHosts(plan: Plan, topology: Topology, request: Target): string[] {
  if (!onlyChangesHosts(request)) return [];
  return hostsMarkedDown(topology).filter(
    (host) => !deadHostsIn(plan).includes(host) && request.removeHosts?.some((name) => isNameOf(topology, host, name)),
  );
}

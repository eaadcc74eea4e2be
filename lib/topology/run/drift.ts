import { listOf } from '../../base/phrases.js';
import { actingPairs, isInSync } from '../model/acting-pairs.js';
import { hostsMarkedDown } from '../model/dead-hosts.js';
import {
  dataSegments,
  formatLocation,
  sameLocation,
  type Role,
  type Segment,
  type Topology,
} from '../model/topology.js';

const roleName = (role: Role): string => (role === 'p' ? 'primary' : 'mirror');
const subject = ({ dbid, content }: Segment): string => `dbid ${dbid} (content ${content})`;

function changeOf(expected: Segment, actual: Segment | undefined): string | undefined {
  if (!actual) return 'is gone';
  if (!sameLocation(expected, actual)) return `is at ${formatLocation(actual)}, not ${formatLocation(expected)}`;
  if (actual.role !== expected.preferredRole)
    return `is a ${roleName(actual.role)}, not a ${roleName(expected.preferredRole)}`;
  if (actual.preferredRole !== expected.preferredRole) return `now prefers to be a ${roleName(actual.preferredRole)}`;
  return actual.status === 'd' ? 'is down' : undefined;
}

/** How the segments differ from what a plan expects, a line each. Contents in `excused` are not compared. */
export function driftOf(expected: Topology, actual: Topology, excused: ReadonlySet<number> = new Set()): string[] {
  const compared = (topology: Topology): Segment[] =>
    dataSegments(topology).filter(({ content }) => !excused.has(content));
  const found = new Map(compared(actual).map((segment) => [segment.dbid, segment]));
  const changes = compared(expected).flatMap((segment) => {
    const change = changeOf(segment, found.get(segment.dbid));
    found.delete(segment.dbid);
    return change ? [`${subject(segment)} ${change}`] : [];
  });
  return [...changes, ...[...found.values()].map((segment) => `${subject(segment)} is new`)];
}

/** What keeps a cluster from being whole, each with its remedy. */
export function healthFaultsOf(topology: Topology, excused: ReadonlySet<number> = new Set()): string[] {
  const segments = dataSegments(topology).filter(({ content }) => !excused.has(content));
  const lost = hostsMarkedDown(topology);
  const down = segments.filter(({ status }) => status === 'd');
  const outOfRole = segments.filter(({ role, preferredRole }) => role !== preferredRole);
  const behind = [...actingPairs(segments).values()].filter((pair) => !isInSync(pair) && pair.mirror?.status === 'u');
  const report = (list: readonly Segment[], fault: string, remedy: string): string[] =>
    list.length > 0 ? [`${fault}: ${listOf(list.map(subject))}. ${remedy}`] : [];
  return [
    ...report(
      down,
      'Down',
      `Run gprecoverseg.${lost.length > 0 ? ` For a host that is lost for good, run ggrebalance --remove-hosts ${lost.join()}` : ''}`,
    ),
    ...report(
      behind.map(({ mirror }) => mirror!),
      'Not synchronised',
      'Wait until gpstate -e shows it in sync.',
    ),
    ...report(outOfRole, 'Not in its preferred role', 'Run gprecoverseg -r.'),
  ];
}

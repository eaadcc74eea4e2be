// A pair's way to its final hosts on which no move puts its two copies in one rack.
import { minBy } from '../../base/collections.js';
import type { HostPair } from '../model/layout.js';
import type { Role } from '../model/topology.js';
import type { Leg } from './schedule.js';

/** `madeFor` is the role that its directory was chosen for. */
interface Copy {
  readonly host: string;
  readonly madeFor: Role;
}

interface Way {
  readonly primary: Copy;
  readonly mirror: Copy;
  readonly legs: readonly Leg[];
}

export interface RackRules {
  readonly rackOf: (host: string) => string;
  readonly keepRoles: boolean;
  /** Hosts on which a copy may stop on its way, best first. */
  readonly stops: () => readonly string[];
}

/** One copy outweighs the swaps of any way. */
const costOf = ({ legs }: Way): number => legs.length + 10 * legs.filter(({ kind }) => kind === 'move').length;

export function sharesRackOnTheWay(
  { primary, mirror }: Required<HostPair>,
  legs: readonly Leg[],
  rackOf: RackRules['rackOf'],
): boolean {
  let hosts = [primary, mirror];
  return legs.some((leg) => {
    hosts = leg.kind === 'swap' ? hosts.toReversed() : [hosts[0]!, leg.host];
    return leg.kind === 'move' && rackOf(hosts[0]!) === rackOf(hosts[1]!);
  });
}

/** The one with the fewest copies, then swaps, by Dijkstra's method. Undefined if there is none. */
export function rackSafeRoute(
  from: Required<HostPair>,
  to: Required<HostPair>,
  { rackOf, keepRoles, stops }: RackRules,
): Leg[] | undefined {
  const ends = [to.primary, to.mirror];
  // Two hosts of one rack are as good as each other, and three racks are enough for any way.
  const byRack = new Map(
    stops()
      .filter((host) => !ends.includes(host))
      .toReversed()
      .map((host) => [rackOf(host), host]),
  );
  const endRacks = ends.map(rackOf);
  const elsewhere = [...byRack].filter(([rack]) => !endRacks.includes(rack)).slice(-2);
  const hosts = [...ends, ...endRacks.flatMap((rack) => byRack.get(rack) ?? []), ...elsewhere.map(([, host]) => host)];

  const isHome = ({ host, madeFor }: Copy, home: string, role: Role): boolean =>
    host === home && (!keepRoles || madeFor === role);
  const seen = new Set<string>();
  const open = new Set<Way>([
    { primary: { host: from.primary, madeFor: 'p' }, mirror: { host: from.mirror, madeFor: 'm' }, legs: [] },
  ]);
  while (open.size > 0) {
    const way = minBy(open, costOf)!;
    open.delete(way);
    const { primary, mirror, legs } = way;
    if (isHome(primary, to.primary, 'p') && isHome(mirror, to.mirror, 'm')) return [...legs];
    const key = JSON.stringify([primary, mirror]);
    if (seen.has(key)) continue;
    seen.add(key);
    open.add({ primary: mirror, mirror: primary, legs: [...legs, { kind: 'swap' }] });
    for (const host of hosts.filter((next) => next !== mirror.host && rackOf(next) !== rackOf(primary.host))) {
      const role = host === to.primary ? 'p' : 'm';
      open.add({ primary, mirror: { host, madeFor: role }, legs: [...legs, { kind: 'move', host, role }] });
    }
  }
  return undefined;
}

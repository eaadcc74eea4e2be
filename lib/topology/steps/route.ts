import type { Hardware } from '../model/hardware.js';
import type { HostPair } from '../model/layout.js';
import type { Target } from '../model/plan.js';
import type { Role } from '../model/topology.js';
import { rackSafeRoute, sharesRackOnTheWay } from './rack-route.js';
import type { Leg } from './schedule.js';

const swap: Leg = { kind: 'swap' };
const move = (host: string, role: Role): Leg => ({ kind: 'move', host, role });

/**
 * The way from one pair of hosts to another with the fewest copies, then swaps. No leg moves a copy within a host,
 * where the old and the new one would share their tablespace directories.
 */
function shortestRoute(
  from: Required<HostPair>,
  to: Required<HostPair>,
  target: Target,
  thirdHost: () => string,
): Leg[] {
  const placePrimary = move(to.primary, 'p');
  const placeMirror = move(to.mirror, 'm');
  const mirrorStays = to.mirror === from.mirror;
  if (to.primary === from.primary) return mirrorStays ? [] : [placeMirror];

  const ontoMirror = to.primary === from.mirror;
  const ontoPrimary = to.mirror === from.primary;
  if (!target.keepRoles) {
    if (ontoMirror) return ontoPrimary ? [swap] : [swap, placeMirror];
    if (ontoPrimary) return [placePrimary, swap];
  }
  if (mirrorStays) return [swap, placePrimary, swap];
  if (ontoMirror && ontoPrimary && !target.inplaceSwapRoles) {
    return [move(thirdHost(), 'm'), swap, placePrimary, swap, placeMirror];
  }
  if (ontoMirror) return [placeMirror, swap, placePrimary, swap];
  if (ontoPrimary) return [swap, placePrimary, swap, placeMirror];
  return [placePrimary, swap, placeMirror];
}

/** Takes a longer way where the shortest would put both copies in one rack. `stops` are the hosts for a detour, best first. */
export function routeOf(
  start: HostPair,
  end: HostPair,
  target: Target,
  hardware: Hardware,
  stops: () => readonly string[],
): { legs: Leg[]; sharesRack: boolean } {
  if (start.mirror === undefined || end.mirror === undefined) return { legs: [], sharesRack: false };
  const from = { ...start, mirror: start.mirror };
  const to = { ...end, mirror: end.mirror };
  const legs = shortestRoute(from, to, target, () =>
    stops().find((host) => host !== from.primary && host !== from.mirror)!,
  );
  const rackOf = (host: string): string => hardware.rackOf(host);
  const hasRacks = target.hostsInfo?.some(({ rack }) => rack !== undefined);
  if (!hasRacks || !sharesRackOnTheWay(from, legs, rackOf)) return { legs, sharesRack: false };
  const safe = rackSafeRoute(from, to, { rackOf, keepRoles: target.keepRoles ?? false, stops });
  return { legs: safe ?? legs, sharesRack: !safe };
}

import type { HostPair } from '../model/layout.js';
import type { Target } from '../model/plan.js';
import type { Role } from '../model/topology.js';

/** One thing done to a pair. A move takes its mirror to `host`, where that copy is to serve as `role`. */
export type Leg = { readonly kind: 'swap' } | { readonly kind: 'move'; readonly host: string; readonly role: Role };

const swap: Leg = { kind: 'swap' };
const move = (host: string, role: Role): Leg => ({ kind: 'move', host, role });

/**
 * The way from one pair of hosts to another with the fewest copies, then swaps. No leg moves a copy within a host,
 * where the old and the new one would share their tablespace directories.
 */
export function routeOf(from: HostPair, to: HostPair, target: Target, thirdHost: () => string): Leg[] {
  if (from.mirror === undefined || to.mirror === undefined) return [];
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

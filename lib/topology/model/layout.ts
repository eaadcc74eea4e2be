import { groupBy, sum } from '../../base/collections.js';
import { PLAIN_HARDWARE, sharesOf, type Hardware, type Range } from './hardware.js';
import type { MirrorMode } from './plan.js';
import { dataSegments, type Segment, type Topology } from './topology.js';

/** The two copies of one content, by preferred role. */
export interface Pair {
  readonly content: number;
  readonly primary: Segment;
  readonly mirror?: Segment;
}

/** The hosts of one content. */
export interface HostPair {
  readonly primary: string;
  readonly mirror?: string;
}

/** The pairs of a well-formed topology, in order of content. */
export const pairsOf = (topology: Topology): Pair[] =>
  [...groupBy(dataSegments(topology), ({ content }) => content)]
    .map(([content, copies]) => ({
      content,
      primary: copies.find(({ preferredRole }) => preferredRole === 'p')!,
      mirror: copies.find(({ preferredRole }) => preferredRole === 'm'),
    }))
    .sort((a, b) => a.content - b.content);

export const hostPairOf = ({ primary, mirror }: Pair): HostPair => ({ primary: primary.host, mirror: mirror?.host });

/** How many mirrors stand in the way of a strategy, whatever the balance. */
export function distanceFrom(mode: MirrorMode, layout: readonly HostPair[]): number {
  const fitting = [...groupBy(layout, ({ primary }) => primary).values()].map((pairs) => {
    const apart = pairs.filter(({ primary, mirror }) => primary !== mirror);
    const sizes = [...groupBy(apart, ({ mirror }) => mirror).values()].map((group) => group.length);
    return mode === 'spread' ? sizes.length : Math.max(0, ...sizes);
  });
  return layout.length - sum(fitting);
}

/** A tie goes to grouped, which any two hosts allow. */
export const nearestMode = (layout: readonly HostPair[]): MirrorMode =>
  distanceFrom('spread', layout) < distanceFrom('grouped', layout) ? 'spread' : 'grouped';

/** Whether every copy is on one of `hosts`, and each of those has its share in each role. */
export function isBalanced(layout: readonly HostPair[], hosts: readonly string[], hardware = PLAIN_HARDWARE): boolean {
  const weights = hosts.map((host) => hardware.weightOf(host));
  return (['primary', 'mirror'] as const).every((role) => {
    const placed = layout.filter((pair) => pair[role] !== undefined);
    const byHost = groupBy(placed, (pair) => pair[role]);
    const counts = hosts.map((host) => byHost.get(host)?.length ?? 0);
    const isWithinShare = ([least, most]: Range, at: number): boolean => least <= counts[at]! && counts[at]! <= most;
    return sum(counts) === placed.length && sharesOf(placed.length, weights).every(isWithinShare);
  });
}

/** The contents that have both copies in one rack. */
export const contentsInOneRack = (layout: readonly HostPair[], hardware: Hardware): number[] =>
  layout.flatMap(({ primary, mirror }, content) =>
    mirror && hardware.rackOf(primary) === hardware.rackOf(mirror) ? content : [],
  );

/** The most primaries that each host runs when any one other host has failed. */
export function mostPrimariesAfterFailover(topology: Topology): Map<string, number> {
  const pairs = pairsOf(topology).map(hostPairOf);
  const primaries = groupBy(pairs, ({ primary }) => primary);
  const mirrors = groupBy(pairs, ({ mirror }) => mirror);
  return new Map(
    dataSegments(topology).map(({ host }) => {
      const byPartner = [...groupBy(mirrors.get(host) ?? [], ({ primary }) => primary).values()];
      return [host, (primaries.get(host)?.length ?? 0) + Math.max(0, ...byPartner.map(({ length }) => length))];
    }),
  );
}

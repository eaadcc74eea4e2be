import { groupBy, sum } from '../collections.js';
import type { MirrorMode } from '../plan.js';

/** Two hosts by index: a primary's, then its mirror's. Indices from `hostCount` up are hosts that must be left. */
export type Slot = readonly [primary: number, mirror: number];

/** Where to put mirrored contents, stripped of names. */
export interface Problem {
  readonly hostCount: number;
  /** By content. A content that is yet to be created is on no hosts. */
  readonly contents: readonly { readonly on?: Slot; readonly bytes: number }[];
  readonly mode: MirrorMode;
  readonly keepRoles: boolean;
  /** How a pair that keeps its roles may trade hosts: by sharing one for a while, or by way of a third. */
  readonly trade: 'inplace' | 'detour' | 'never';
}

/** Contents that the solver need not tell apart. */
export interface Cohort {
  readonly on: Slot;
  /** Largest first. */
  readonly contents: readonly number[];
  /** The mean size, as a share of the most that any plan could copy. */
  readonly weight: number;
}

/** Above this many contents, sizes are averaged within each pair of hosts to keep the program small. */
const MAX_EXACT_SIZES = 256;

export function cohortsOf({ contents }: Problem): Cohort[] {
  const placed = contents.flatMap(({ on, bytes }, content) => (on ? [{ on, bytes, content }] : []));
  const mostCopied = 3 * sum(placed.map(({ bytes }) => bytes)) + 1;
  const exact = placed.length <= MAX_EXACT_SIZES;
  return [...groupBy(placed, ({ on, bytes }) => `${on.join()},${exact ? bytes : ''}`).values()].map((members) => ({
    on: members[0]!.on,
    contents: members.sort((a, b) => b.bytes - a.bytes).map(({ content }) => content),
    weight: sum(members.map(({ bytes }) => bytes)) / members.length / mostCopied,
  }));
}

/** A way to keep one copy where it is, in the given final role, and move the other. */
export interface Anchor {
  readonly host: number;
  readonly role: 'primary' | 'mirror';
  readonly swaps: number;
}

export function anchorsOf([primary, mirror]: Slot, { hostCount, keepRoles }: Problem): Anchor[] {
  const anchors: Anchor[] = [{ host: primary, role: 'primary', swaps: 0 }];
  if (!keepRoles) anchors.push({ host: primary, role: 'mirror', swaps: 1 });
  if (!keepRoles && primary !== mirror) anchors.push({ host: mirror, role: 'primary', swaps: 1 });
  // Only a mirror can move, so the primary hands over its role and takes it back.
  if (keepRoles || primary !== mirror) anchors.push({ host: mirror, role: 'mirror', swaps: 2 });
  return anchors.filter(({ host }) => host < hostCount);
}

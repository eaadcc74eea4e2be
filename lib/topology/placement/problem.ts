import { groupBy, sum } from '../../base/collections.js';
import type { Range } from '../model/hardware.js';
import type { MirrorMode } from '../model/plan.js';

/** Two hosts by index: a primary's, then its mirror's. Indices from `hostCount` up are hosts that must be left. */
export type Slot = readonly [primary: number, mirror: number];

/** Where to put mirrored contents, stripped of names. */
export interface Problem {
  readonly hostCount: number;
  /** By content. A content that is yet to be created is on no hosts. */
  readonly contents: readonly { readonly on?: Slot; readonly bytes: number }[];
  /** By host, leaving ones too. No link joins two hosts of one rack. */
  readonly racks: readonly number[];
  /** By host: how many primaries it is to have, and as many mirrors. */
  readonly shares: readonly Range[];
  /** `grouped` only if some share is above one, since the two strategies are otherwise the same. */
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

/** Costs are counted in swaps. One copy outweighs all the swaps of any plan, and one swap all its bytes. */
export interface Scale {
  readonly costOf: (copies: number, swaps: number, weight: number) => number;
  /** No plan that costs at least this much has fewer copies. */
  readonly copiesAtLeast: (cost: number) => number;
}

export function scaleOf({ contents }: Problem): Scale {
  const mostTies = 2 * contents.length + 1;
  const copy = 10 * mostTies;
  return {
    costOf: (copies, swaps, weight) => copies * (copy + weight) + swaps,
    copiesAtLeast: (cost) => Math.max(0, Math.ceil((cost - mostTies) / copy - 1e-6)),
  };
}

const ONE: Range = [1, 1];

/**
 * Both strategies choose links from primaries' hosts to mirrors' hosts. Grouped gives each host one link each way, which
 * carries its whole share of contents; spread gives it a share of links that carry one each.
 */
export const degreeOf = (host: number, { mode, shares }: Problem): Range => (mode === 'grouped' ? ONE : shares[host]!);

export function loadOf([primary, mirror]: Slot, { mode, shares }: Problem): Range {
  if (mode === 'spread') return ONE;
  const from = shares[primary]!;
  const to = shares[mirror]!;
  return [Math.max(1, from[0], to[0]), Math.min(from[1], to[1])];
}

/** How many hosts have the larger end of their shares. */
export const extrasOf = ({ contents, shares }: Problem): number =>
  contents.length - sum(shares.map(([least]) => least));

export const hasEqualShares = ({ shares }: Problem): boolean => new Set(shares.map(String)).size === 1;

/** Whether any two hosts may be linked. */
export const isPlain = (problem: Problem): boolean =>
  hasEqualShares(problem) && new Set(problem.racks.slice(0, problem.hostCount)).size === problem.hostCount;

export const keyOf = ([primary, mirror]: Slot, { hostCount }: Problem): number => primary * hostCount + mirror;

export function isAllowed(slot: Slot, problem: Problem): boolean {
  const [primary, mirror] = slot;
  if (Math.max(primary, mirror) >= problem.hostCount || problem.racks[primary] === problem.racks[mirror]) return false;
  const [least, most] = loadOf(slot, problem);
  return least <= most;
}

/** A way for a cohort to end in `slot` with nothing copied. */
export interface Stay {
  readonly cohort: Cohort;
  readonly slot: Slot;
  readonly swaps: number;
}

/** By the key of the slot. */
export function staysOf(cohorts: readonly Cohort[], problem: Problem): Map<number, Stay[]> {
  const stays = cohorts
    .filter(({ on }) => isAllowed(on, problem))
    .flatMap((cohort): Stay[] => [
      { cohort, slot: cohort.on, swaps: 0 },
      ...(problem.keepRoles ? [] : [{ cohort, slot: [cohort.on[1], cohort.on[0]] as const, swaps: 1 }]),
    ]);
  return groupBy(stays, ({ slot }) => keyOf(slot, problem));
}

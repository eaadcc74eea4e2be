import { range } from '../../base/collections.js';
import { Refusal } from '../../base/errors.js';
import { counted, listOf } from '../../base/phrases.js';
import { sharesOf, type Hardware } from '../model/hardware.js';
import { contentsInOneRack, distanceFrom, isBalanced, type HostPair } from '../model/layout.js';
import type { MirrorMode, Target } from '../model/plan.js';
import { firstLinksOf } from './first-links.js';
import { whyImpossible, type Wish } from './impossible.js';
import { placeNewcomers } from './newcomers.js';
import type { Problem, Slot } from './problem.js';
import { findPlacement } from './search.js';

export interface LayoutRequest {
  readonly target: Target;
  /** Where the contents that outlast any shrink are now. */
  readonly kept: readonly HostPair[];
  readonly count: number;
  readonly resized: boolean;
  readonly hosts: readonly string[];
  /** Hosts that are being emptied. */
  readonly leaving: readonly string[];
  readonly mode?: MirrorMode;
  readonly hardware: Hardware;
  readonly bytesOf: (content: number) => number | undefined;
}

export interface FinalLayout {
  /** By content. */
  readonly layout: readonly HostPair[];
  readonly lowerBound: number;
  readonly warnings: readonly string[];
}

const isInShape = (layout: readonly HostPair[], { hosts, mode, hardware }: LayoutRequest): boolean =>
  isBalanced(layout, hosts, hardware) &&
  (!mode || distanceFrom(mode, layout) === 0) &&
  contentsInOneRack(layout, hardware).length === 0;

function problemOf({ target, kept, leaving, bytesOf }: LayoutRequest, { count, hosts, mode, hardware }: Wish): Problem {
  const names = [...hosts, ...leaving];
  const indices = new Map(names.map((host, index) => [host, index]));
  const racks = new Map(names.map((host, index) => [hardware.rackOf(host), index]));
  const slotOf = ({ primary, mirror }: HostPair): Slot => [indices.get(primary)!, indices.get(mirror!)!];
  const shares = sharesOf(
    count,
    hosts.map((host) => hardware.weightOf(host)),
  );
  return {
    hostCount: hosts.length,
    contents: range(count).map((content) => ({
      on: kept[content] && slotOf(kept[content]),
      bytes: bytesOf(content) ?? 0,
    })),
    racks: names.map((host) => racks.get(hardware.rackOf(host))!),
    shares,
    mode: shares.some(([, most]) => most > 1) ? mode : 'spread',
    keepRoles: target.keepRoles ?? false,
    trade: tradeOf(target, indices.size),
  };
}

/** Decides which hosts each content ends on. */
export async function finalLayoutOf(request: LayoutRequest): Promise<FinalLayout> {
  const { target, kept, count, hosts, mode } = request;
  if (!mode || target.skipRebalance) return withoutMoves(request);
  checkHostCount(request);
  if (kept.length === count && isInShape(kept, request)) return { layout: kept, lowerBound: 0, warnings: [] };

  const wish = { ...request, mode };
  const problem = problemOf(request, wish);
  const firstLinks = await firstLinksOf(problem);
  if (!firstLinks)
    throw await whyImpossible(wish, async (other) => (await firstLinksOf(problemOf(request, other))) !== undefined);
  const placement = await findPlacement(problem, firstLinks);
  if (!placement) {
    throw new Refusal(
      `With --keep-roles, some pairs must trade places between ${hosts.join(' and ')}, and no third host can hold a ` +
        'copy meanwhile. Drop --keep-roles, add a host, or let them share a host for a while with --inplace-swap-roles.',
    );
  }
  return {
    layout: placement.slots.map(([primary, mirror]) => ({ primary: hosts[primary]!, mirror: hosts[mirror]! })),
    lowerBound: placement.lowerBound,
    warnings: [],
  };
}

function checkHostCount({ target, count, hosts, mode, hardware }: LayoutRequest): void {
  if (hosts.length < 2) {
    throw new Refusal(
      `A primary and its mirror need two hosts, and the target has only ${listOf(hosts)}. ` +
        'Name another host, or shrink without moving anything with --skip-rebalance.',
    );
  }
  if (new Set(hosts.map((host) => hardware.rackOf(host))).size < 2) {
    throw new Refusal(
      `A primary and its mirror need two racks, and every host is in ${hardware.rackOf(hosts[0]!)}. Add hosts in another rack, or drop the column rack from --hosts-info.`,
    );
  }
  const capacity = (hostCount: number): number => hostCount * (hostCount - 1);
  if (mode === 'grouped' || target.hostsInfo || count <= capacity(hosts.length)) return;
  let needed = hosts.length;
  while (capacity(needed) < count) needed++;
  throw new Refusal(
    `Spread mirroring${target.mirrorMode ? '' : ', which the cluster has now,'} cannot fit ${count} segments on ` +
      `${hosts.length} hosts: a host with ${Math.ceil(count / hosts.length)} primaries needs as many other hosts. ` +
      `Use at least ${needed} hosts, --target-segment-count ${capacity(hosts.length)} or less, or --mirror-mode grouped.`,
  );
}

function withoutMoves(request: LayoutRequest): FinalLayout {
  const { target, kept, count, resized, hosts, leaving, mode, hardware } = request;
  const noMirrors = 'The cluster has no mirrors, and a segment can be moved only as a mirror';
  const addMirrors = 'Add mirrors with gpaddmirrors first.';
  if (!mode && target.mirrorMode) {
    throw new Refusal(`The cluster has no mirrors for --mirror-mode to arrange. ${addMirrors}`);
  }
  const stranded = leaving.filter((host) => kept.some(({ primary, mirror }) => primary === host || mirror === host));
  if (stranded.length > 0) {
    throw new Refusal(
      mode
        ? `--skip-rebalance moves nothing, so it cannot empty ${listOf(stranded)}. Drop it, or keep every host.`
        : `${noMirrors}, so ${listOf(stranded)} cannot be emptied. ${addMirrors}`,
    );
  }
  if (mode && count > kept.length) checkHostCount({ ...request, mode: 'grouped' });

  const layout = placeNewcomers(kept, count, hosts, mode, hardware);
  if (isInShape(layout, request)) return { layout, lowerBound: 0, warnings: [] };
  if (!mode && !resized && !target.skipRebalance) {
    throw new Refusal(`${noMirrors}, so it cannot be balanced over ${counted(hosts.length, 'host')}. ${addMirrors}`);
  }
  const warning = mode
    ? `--skip-rebalance leaves the cluster unbalanced or not ${mode}. Run again without it to even it out.`
    : `${noMirrors}, so it is left unbalanced.`;
  const exposed = contentsInOneRack(layout, hardware).filter(() => target.hostsInfo);
  const racks =
    exposed.length > 0 ? [`--skip-rebalance leaves both copies of content ${listOf(exposed)} in one rack.`] : [];
  return { layout, lowerBound: 0, warnings: [warning, ...racks] };
}

/** How a primary and its mirror may trade hosts. A detour needs a third one. */
function tradeOf({ inplaceSwapRoles }: Pick<Target, 'inplaceSwapRoles'>, hosts: number): Problem['trade'] {
  if (inplaceSwapRoles) return 'inplace';
  return hosts > 2 ? 'detour' : 'never';
}

// Says why no layout fits the racks and weights, and what would work. Each flag that it offers has been tried.
import { groupBy, minBy, range, sum } from '../../base/collections.js';
import { Refusal } from '../../base/errors.js';
import { counted, listOf } from '../../base/phrases.js';
import { sharesOf, type Hardware } from '../model/hardware.js';
import type { MirrorMode } from '../model/plan.js';

export interface Wish {
  readonly count: number;
  readonly hosts: readonly string[];
  readonly mode: MirrorMode;
  readonly hardware: Hardware;
}

type Fits = (wish: Wish) => Promise<boolean>;

const rounded = (weight: number): number => Number(weight.toPrecision(6));

/** Its mirrors would not fit on the others. */
function largeRack({ hosts, hardware }: Wish): string | undefined {
  const weightOf = (group: readonly string[]): number => sum(group.map((host) => hardware.weightOf(host)));
  const [rack, members] = minBy(
    groupBy(hosts, (host) => hardware.rackOf(host)),
    ([, group]) => -weightOf(group),
  )!;
  const excess = rounded(2 * weightOf(members) - weightOf(hosts));
  if (excess < 1e-9) return undefined;
  const isEven = hosts.every((host) => hardware.weightOf(host) === 1);
  const remedy = isEven
    ? `Add ${counted(excess, 'host')} in other racks${members.length < hosts.length ? `, or leave ${excess} of these out` : ''}`
    : `Add hosts of weight ${excess} in other racks, or lower the weights there by as much`;
  return `The ${rack} (${listOf(members)}) is more than half of the cluster, so the rest cannot hold its mirrors. ${remedy}`;
}

function lightHosts({ count, hosts, mode, hardware }: Wish): string | undefined {
  const shares = sharesOf(
    count,
    hosts.map((host) => hardware.weightOf(host)),
  );
  const light = hosts.filter((_, at) => shares[at]![0] === 0);
  if (mode === 'spread' || light.length === 0 || shares.every(([, most]) => most <= 1)) return undefined;
  return `The weight of ${listOf(light)} comes to less than one segment. Raise it, or leave the host out`;
}

function shareFault({ count, hosts, mode, hardware }: Wish): string {
  const shares = sharesOf(
    count,
    hosts.map((host) => hardware.weightOf(host)),
  );
  const others = (host: string): string[] => hosts.filter((other) => hardware.rackOf(other) !== hardware.rackOf(host));
  if (mode === 'spread') {
    const tightest = minBy(range(hosts.length), (at) => others(hosts[at]!).length - shares[at]![1])!;
    const host = hosts[tightest]!;
    return `Spread mirroring needs a host in another rack for each primary, and ${host} would have up to ${shares[tightest]![1]} primaries and ${counted(others(host).length, 'such host')}. Add hosts in other racks`;
  }
  const classes = [...groupBy(hosts, (host) => hardware.weightOf(host)).values()];
  const crowded = (group: readonly string[]): number =>
    Math.max(...[...groupBy(group, (host) => hardware.rackOf(host)).values()].map(({ length }) => length)) /
    group.length;
  const lonely = minBy(classes, (group) => -crowded(group))!;
  return `Grouped mirroring pairs each host with one of the same share in another rack, and there are too few for ${listOf(lonely)}. Add a host of weight ${hardware.weightOf(lonely[0]!)} in another rack, or even out the weights`;
}

/** The counts that fit are nearly always all those up to some limit. */
async function largestCount(wish: Wish, fits: Fits): Promise<number | undefined> {
  let fitting = 0;
  let failing = wish.count;
  while (failing - fitting > 1) {
    const count = (fitting + failing) >> 1;
    if (await fits({ ...wish, count })) fitting = count;
    else failing = count;
  }
  return fitting >= wish.hosts.length ? fitting : undefined;
}

export async function whyImpossible(wish: Wish, fits: Fits): Promise<Refusal> {
  const other = wish.mode === 'grouped' ? 'spread' : 'grouped';
  const rack = largeRack(wish);
  const count = wish.mode === 'spread' && !rack ? await largestCount(wish, fits) : undefined;
  const flags = [
    ...((await fits({ ...wish, mode: other })) ? [`--mirror-mode ${other}`] : []),
    ...(count ? [`--target-segment-count ${count}`] : []),
  ];
  const offer = flags.length > 0 ? ` It would also work with ${flags.join(', or with ')}.` : '';
  return new Refusal(
    `No ${wish.mode} layout of ${counted(wish.count, 'segment')} fits --hosts-info. ${lightHosts(wish) ?? rack ?? shareFault(wish)}.${offer}`,
  );
}

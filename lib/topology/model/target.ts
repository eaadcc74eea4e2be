import { groupBy, sum } from '../../base/collections.js';
import { Refusal } from '../../base/errors.js';
import { listOf } from '../../base/phrases.js';
import { hardwareOf } from './hardware.js';
import { compareHosts, directoryFault, formatHostEntry, malformedNameIn, parseHostEntry } from './names.js';
import type { Target } from './plan.js';
import { MAX_SEGMENTS, dataSegments, segmentCount, standbyOf, type Location, type Topology } from './topology.js';

const EXCLUSIONS: readonly (readonly [keyof Target, keyof Target])[] = [
  ['targetHosts', 'addHosts'],
  ['targetHosts', 'removeHosts'],
  ['skipRebalance', 'mirrorMode'],
  ['skipRebalance', 'inplaceSwapRoles'],
  ['expand', 'targetSegmentCount'],
];

export const LARGEST_WEIGHT = 1_000_000;

const flagOf = (key: keyof Target): string => `--${key.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)}`;

/** Refuses a target that is wrong on any cluster. */
export function checkTarget(target: Target): void {
  const isSet = (key: keyof Target): boolean => target[key] !== undefined && target[key] !== false;
  for (const [a, b] of EXCLUSIONS) {
    if (isSet(a) && isSet(b)) throw new Refusal(`${flagOf(a)} cannot be used with ${flagOf(b)}. Drop one of them.`);
  }
  const { targetSegmentCount: count, mirrorMode } = target;
  if (count !== undefined && !(Number.isInteger(count) && count >= 1 && count <= MAX_SEGMENTS)) {
    throw new Refusal(`--target-segment-count is ${count}. Give a whole number from 1 to ${MAX_SEGMENTS}.`);
  }
  if (mirrorMode !== undefined && !['grouped', 'spread'].includes(mirrorMode)) {
    throw new Refusal(`--mirror-mode is ${JSON.stringify(mirrorMode)}. Give grouped or spread.`);
  }
  for (const key of ['targetHosts', 'addHosts', 'removeHosts'] as const) checkHosts(flagOf(key), target[key]);
  const both = target.addHosts?.find((added) => target.removeHosts?.some((removed) => sameName(added, removed)));
  if (both) throw new Refusal(`${both} is in both --add-hosts and --remove-hosts. Take it out of one.`);
  if (target.expand && !target.addHosts && !target.targetHosts) {
    throw new Refusal('--expand fills new hosts, and none is named. Add --add-hosts, or use --target-segment-count.');
  }
  target.targetDatadirs?.forEach(checkTemplate);
  if ((target.targetDatadirs?.length ?? 0) % 2 !== 0)
    throw new Refusal('--target-datadirs needs two directories for each disk.');
  const misweighed = target.hostsInfo?.find(({ weight = 1 }) => !(weight > 0 && weight <= LARGEST_WEIGHT));
  if (misweighed)
    throw new Refusal(`--hosts-info: give ${misweighed.host} a weight above 0 and up to ${LARGEST_WEIGHT}.`);
}

const sameName = (a: string, b: string): boolean =>
  parseHostEntry(a).host.toLowerCase() === parseHostEntry(b).host.toLowerCase();

export const isNameOf = (topology: Topology, host: string, name: string): boolean =>
  sameName(host, name) || topology.some((row) => row.host === host && sameName(row.address, name));

function checkHosts(flag: string, hosts: readonly string[] | undefined): void {
  if (hosts?.length === 0) throw new Refusal(`${flag} names no host. Name at least one, or drop the flag.`);
  const seen = new Set<string>();
  for (const entry of hosts ?? []) {
    const malformed = malformedNameIn(entry);
    if (malformed !== undefined) {
      throw new Refusal(`${flag}: ${JSON.stringify(malformed)} is not a host name or an IP address. Correct it.`);
    }
    const { host, addresses } = parseHostEntry(entry);
    for (const name of new Set([host, ...addresses].map((each) => each.toLowerCase()))) {
      if (seen.has(name)) throw new Refusal(`${flag} names ${name} twice. Name each host once.`);
      seen.add(name);
    }
  }
}

function checkTemplate(template: string): void {
  const subject = `--target-datadirs: ${JSON.stringify(template)}`;
  const fault = directoryFault(template);
  if (fault) throw new Refusal(`${subject} ${fault}. Give a path such as /data/primary/gpseg{content}.`);
  if (/[{}]/.test(template.replace(/\{(content|hostname)\}/g, ''))) {
    throw new Refusal(`${subject} has an unknown placeholder. Use only {content} and {hostname}.`);
  }
}

/** The hosts that hold a primary or a mirror. */
export const segmentHostsOf = (topology: Topology): string[] =>
  [...new Set(dataSegments(topology).map(({ host }) => host))].sort(compareHosts);

/** The hosts that the segments are to end on. A known host may be named by one of its addresses. */
export function targetHostsOf(topology: Topology, target: Target): string[] {
  const known = new Map([
    ...topology.map(({ address, host }) => [address.toLowerCase(), host] as const),
    ...topology.map(({ host }) => [host.toLowerCase(), host] as const),
  ]);
  const resolve = (names: readonly string[] = []): string[] =>
    names.map((entry) => parseHostEntry(entry).host).map((name) => known.get(name.toLowerCase()) ?? name);
  for (const entry of target.targetHosts ?? target.addHosts ?? []) {
    const [host] = resolve([entry]);
    const taken = parseHostEntry(entry).addresses.find(
      (address) => (known.get(address.toLowerCase()) ?? host) !== host,
    );
    if (taken)
      throw new Refusal(
        `${host} and ${known.get(taken.toLowerCase())} are one machine, since both have the address ${taken}. Correct it.`,
      );
  }
  const current = segmentHostsOf(topology);
  const added = resolve(target.addHosts);
  const removed = resolve(target.removeHosts);

  const standby = standbyOf(topology)?.host ?? '';
  if (
    removed.includes(standby) ||
    (target.targetHosts && current.includes(standby) && !resolve(target.targetHosts).includes(standby))
  ) {
    throw new Refusal(
      `${standby} holds the standby coordinator. Move that first: gpinitstandby -r, then gpinitstandby -s NEW_HOST.`,
    );
  }
  const present = added.filter((host) => current.includes(host));
  if (present.length > 0) {
    throw new Refusal(`--add-hosts: the cluster already has segments on ${listOf(present)}. Name only new hosts.`);
  }
  const absent = removed.filter((host) => !current.includes(host));
  if (absent.length > 0) {
    throw new Refusal(`--remove-hosts: no segment is on ${listOf(absent)}. Choose from ${listOf(current)}.`);
  }
  const hosts = target.targetHosts
    ? resolve(target.targetHosts)
    : [...current.filter((host) => !removed.includes(host)), ...added];
  if (hosts.length === 0) throw new Refusal('--remove-hosts leaves no host. Keep some, or add --add-hosts.');
  return [...new Set(hosts)].sort(compareHosts);
}

/** The addresses that a target gives for a host. */
export const givenAddressesOf = (topology: Topology, { targetHosts, addHosts }: Target, host: string): string[] =>
  (targetHosts ?? addHosts ?? []).flatMap((entry) => {
    const { addresses } = parseHostEntry(entry);
    return addresses.length > 0 && isNameOf(topology, host, entry) ? addresses : [];
  });

/** The hosts that the segments are to end on, as `targetHosts` would name them. */
export const hostEntriesOf = (topology: Topology, target: Target): string[] =>
  targetHostsOf(topology, target).map((host) =>
    formatHostEntry({ host, addresses: givenAddressesOf(topology, target, host) }),
  );

/** The hosts of these places, as `targetHosts` would name them. */
export const entriesFor = (places: readonly Location[]): string[] =>
  [...groupBy(places, ({ host }) => host)].map(([host, group]) =>
    formatHostEntry({ host, addresses: group.map(({ address }) => address) }),
  );

/** How many contents the cluster is to end with. */
export function targetCountOf(topology: Topology, target: Target): number {
  const count = segmentCount(topology);
  if (!target.expand) return target.targetSegmentCount ?? count;

  const current = segmentHostsOf(topology);
  const added = targetHostsOf(topology, target).filter((host) => !current.includes(host));
  if (added.length === 0) {
    throw new Refusal('--expand fills new hosts, and every target host has segments. Use --target-segment-count.');
  }
  const hardware = hardwareOf(topology, target.hostsInfo);
  const perWeight = count / sum(current.map((host) => hardware.weightOf(host)));
  const expanded = count + sum(added.map((host) => Math.max(1, Math.round(perWeight * hardware.weightOf(host)))));
  if (expanded > MAX_SEGMENTS) {
    throw new Refusal(`--expand gives ${expanded} segments, over ${MAX_SEGMENTS}. Use --target-segment-count.`);
  }
  return expanded;
}

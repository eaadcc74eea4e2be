// What --hosts-info says of the hosts: which fail together, and how large each is.
import { sum } from '../../base/collections.js';
import { Refusal } from '../../base/errors.js';
import { listOf } from '../../base/phrases.js';
import type { HostInfo } from './plan.js';
import type { Topology } from './topology.js';

export type Range = readonly [least: number, most: number];

export interface Hardware {
  /** A host whose rack is not known is a rack by itself. */
  rackOf(host: string): string;
  weightOf(host: string): number;
}

export const PLAIN_HARDWARE: Hardware = { rackOf: (host) => `host ${host}`, weightOf: () => 1 };

/** The file may name a host by an address. It must have the `needed` hosts, and may have any others. */
export function hardwareOf(
  topology: Topology,
  info: readonly HostInfo[] | undefined,
  needed: readonly string[] = [],
): Hardware {
  if (!info) return PLAIN_HARDWARE;
  const hostAt = new Map(topology.map(({ address, host }) => [address.toLowerCase(), host.toLowerCase()]));
  const byHost = new Map<string, HostInfo>();
  for (const entry of info) {
    const host = hostAt.get(entry.host.toLowerCase()) ?? entry.host.toLowerCase();
    const other = byHost.get(host);
    if (other && (other.rack !== entry.rack || other.weight !== entry.weight))
      throw new Refusal(
        `--hosts-info: ${other.host} and ${entry.host} are one host, and their lines differ. Keep one.`,
      );
    byHost.set(host, entry);
  }
  const infoOf = (host: string): HostInfo | undefined => byHost.get(host.toLowerCase());
  const missing = needed.filter((host) => !infoOf(host));
  if (missing.length > 0)
    throw new Refusal(`--hosts-info has no line for ${listOf(missing)}. List every host of the target.`);
  return {
    rackOf(host) {
      const rack = infoOf(host)?.rack;
      return rack === undefined ? PLAIN_HARDWARE.rackOf(host) : `rack ${rack.toLowerCase()}`;
    },
    weightOf: (host) => infoOf(host)?.weight ?? 1,
  };
}

/** How many copies of one role each host is to have: its exact share, rounded either way. */
export function sharesOf(count: number, weights: readonly number[]): Range[] {
  const total = sum(weights);
  return weights.map((weight) => {
    const exact = (count * weight) / total;
    // Weights such as 0.1 have no exact binary form.
    return [Math.floor(exact + 1e-9), Math.ceil(exact - 1e-9)];
  });
}

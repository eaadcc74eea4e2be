import { minBy } from '../../base/collections.js';
import type { Hardware } from '../model/hardware.js';
import type { HostPair } from '../model/layout.js';
import type { MirrorMode } from '../model/plan.js';

/** Adds contents up to `count` on the least loaded hosts, and moves none. With no `mode` they get no mirrors. */
export function placeNewcomers(
  layout: readonly HostPair[],
  count: number,
  hosts: readonly string[],
  mode: MirrorMode | undefined,
  hardware: Hardware,
): HostPair[] {
  const tally = new Map<string, number>();
  const countOf = (primary = '', mirror = ''): number => tally.get(`${primary}>${mirror}`) ?? 0;
  const record = (primary = '', mirror = ''): unknown =>
    tally.set(`${primary}>${mirror}`, countOf(primary, mirror) + 1);
  const recordMirror = (primary: string, mirror: string): void => {
    record('', mirror);
    record(primary, mirror);
  };
  for (const { primary, mirror } of layout) {
    record(primary);
    if (mirror) recordMirror(primary, mirror);
  }

  const lightest = Math.min(...hosts.map((host) => hardware.weightOf(host)));
  const loadOn = (host: string, copies: number): number => ((copies + 0.5) * lightest) / hardware.weightOf(host);
  const primaries = Array.from({ length: count - layout.length }, () => {
    const primary = minBy(hosts, (host) => loadOn(host, countOf(host)))!;
    record(primary);
    return primary;
  });
  const newcomers = primaries.map((primary): HostPair => {
    if (!mode) return { primary };
    // Looking round the ring from the primary keeps the last host from being left with only itself.
    const at = hosts.indexOf(primary);
    const others = [...hosts.slice(at + 1), ...hosts.slice(0, at)].filter(
      (host) => hardware.rackOf(host) !== hardware.rackOf(primary),
    );
    const strategyWeight = (mode === 'spread' ? 1 : -1) * (count + 1);
    const mirror = minBy(others, (host) => strategyWeight * countOf(primary, host) + loadOn(host, countOf('', host)))!;
    recordMirror(primary, mirror);
    return { primary, mirror };
  });
  return [...layout, ...newcomers];
}

import { groupBy, sum } from '../../base/collections.js';
import type { HostPair } from '../model/layout.js';
import type { Stage, Survey } from '../model/plan.js';
import { dataSegments, segmentCount, type Segment, type Topology } from '../model/topology.js';
import type { Disks } from './disks.js';
import type { SiteRequest, Sites } from './sites.js';

/** What the steps of a plan draw on. */
export interface Resources {
  readonly disks: Disks;
  readonly sites: Sites;
  /** Sizes once the cluster has its final number of segments. */
  readonly bytesOf: (content: number) => number | undefined;
}

/** The stages that bring the cluster to as many contents as `layout` has. */
export function resizeStages(
  topology: Topology,
  layout: readonly HostPair[],
  survey: Survey,
  { disks, sites, bytesOf }: Resources,
): Stage[] {
  const current = segmentCount(topology);
  const count = layout.length;
  if (count === current) return [];
  const bytesBefore = (content: number): number => survey.bytesByContent?.get(content) ?? 0;
  const growthOf = ({ content }: Segment): number => (bytesOf(content) ?? 0) - bytesBefore(content);
  const makeRoom = (segments: readonly Segment[], purpose: string): void => {
    for (const [host, residents] of groupBy(segments, (segment) => segment.host)) {
      const bytes = sum(residents.map(growthOf));
      if (!disks.take(host, bytes)) throw disks.shortage(host, bytes, purpose);
    }
  };
  const kept = dataSegments(topology).filter(({ content }) => content < count);

  if (count < current) {
    makeRoom(kept, 'the rows of the removed segments');
    const segments = dataSegments(topology).filter(({ content }) => content >= count);
    for (const segment of segments) {
      disks.release(segment.host, bytesBefore(segment.content));
      sites.vacate(segment);
    }
    return [
      { kind: 'tables', direction: 'shrink', segmentCount: count },
      { kind: 'remove', segments },
    ];
  }

  const segments = newSegments(topology, layout.slice(current), sites);
  makeRoom(segments, 'its new segments');
  for (const segment of kept) disks.release(segment.host, -growthOf(segment));
  return [
    { kind: 'add', segments },
    { kind: 'tables', direction: 'expand', segmentCount: count },
  ];
}

/** gpexpand wants dbids that run on from the highest in use, and itself numbers the primaries first. */
function newSegments(topology: Topology, newcomers: readonly HostPair[], sites: Sites): Segment[] {
  const firstContent = segmentCount(topology);
  const firstDbid = Math.max(...topology.map(({ dbid }) => dbid)) + 1;
  const arrivals = (['p', 'm'] as const).flatMap((role) =>
    newcomers.flatMap(({ primary, mirror }, index): SiteRequest[] => {
      const host = role === 'p' ? primary : mirror;
      return host ? [{ content: firstContent + index, host, role }] : [];
    }),
  );
  const mode = arrivals.length > newcomers.length ? 's' : 'n';
  return sites.settle(arrivals).map((location, index) => {
    const { content, role } = arrivals[index]!;
    return { dbid: firstDbid + index, content, role, preferredRole: role, mode, status: 'u', ...location };
  });
}

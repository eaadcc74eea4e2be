import { groupBy, sum } from '../../base/collections.js';
import { compareHosts } from '../model/names.js';
import { movesOf, swapsOf, type Plan, type Stage } from '../model/plan.js';
import { segmentHostsOf } from '../model/target.js';
import { dataSegments, type Topology } from '../model/topology.js';

export interface Totals {
  readonly copies: number;
  /** Absent unless the size of every copy is known. */
  readonly bytes?: number;
  readonly swaps: number;
  readonly rounds: number;
}

export function totalsOf({ stages }: Plan): Totals {
  const sizes = movesOf(stages).map(({ bytes }) => bytes);
  return {
    copies: sizes.length,
    bytes: sizes.every((bytes) => bytes !== undefined) ? sum(sizes) : undefined,
    swaps: swapsOf(stages).length,
    rounds: stages.filter(({ kind }) => kind === 'swaps').length,
  };
}

/** The step, counted from 1, after which a rollback no longer restores the number of segments. Moves and swaps can be undone. */
export function pointOfNoReturn(stages: readonly Stage[]): { step: number; reason: string } | undefined {
  const stepOf = (wanted: Stage['kind']): number => stages.findIndex(({ kind }) => kind === wanted) + 1;
  if (stepOf('remove')) return { step: stepOf('remove'), reason: 'the removed segments leave the catalog' };
  return stepOf('add') ? { step: stepOf('tables'), reason: 'the last table has been expanded' } : undefined;
}

/** Every host that holds a segment in any of these topologies. */
export const hostsIn = (...topologies: Topology[]): string[] =>
  [...new Set(topologies.flatMap(segmentHostsOf))].sort(compareHosts);

/** Looks up the segments of one host and preferred role, in order of content. */
export function residentsOf(topology: Topology): (host: string, role: 'p' | 'm') => Topology {
  const segments = dataSegments(topology).sort((a, b) => a.content - b.content);
  const groups = groupBy(segments, ({ host, preferredRole }) => `${preferredRole} ${host}`);
  return (host, role) => groups.get(`${role} ${host}`) ?? [];
}

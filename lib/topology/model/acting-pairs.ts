import { groupBy } from '../../base/collections.js';
import { dataSegments, type Segment, type Topology } from './topology.js';

/** The copies of one content by the roles they play now, which a failover makes differ from the preferred ones. */
export interface ActingPair {
  readonly primary: Segment;
  readonly mirror?: Segment;
}

export const actingPairs = (topology: Topology): Map<number, ActingPair> =>
  new Map(
    [...groupBy(dataSegments(topology), ({ content }) => content)].map(([content, copies]) => [
      content,
      { primary: copies.find(({ role }) => role === 'p')!, mirror: copies.find(({ role }) => role === 'm') },
    ]),
  );

export const isInSync = ({ primary, mirror }: ActingPair): boolean =>
  !mirror || (mirror.status === 'u' && mirror.mode === 's' && primary.mode === 's');

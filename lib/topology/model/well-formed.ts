import { groupBy } from '../../base/collections.js';
import { normalDirectory } from './names.js';
import { COORDINATOR_CONTENT, MAX_SEGMENTS, dataSegments, type Segment, type Topology } from './topology.js';

export interface TopologyFault {
  readonly cause: string;
  /** The row to blame, where there is one. */
  readonly segment?: Segment;
}

/** The first reason why these rows cannot be a cluster's gp_segment_configuration. */
export function topologyFault(topology: Topology): TopologyFault | undefined {
  const contents = groupBy(dataSegments(topology), ({ content }) => content);
  if (contents.size === 0) return { cause: 'there are no segments' };
  if (contents.size > MAX_SEGMENTS) return { cause: `there are more than ${MAX_SEGMENTS} segments` };

  const holders = new Map<string, Segment>();
  for (const segment of topology) {
    const { dbid, content, host, port, datadir, preferredRole } = segment;
    const role = preferredRole === 'p' ? 'primary' : 'mirror';
    for (const claim of [
      `dbid ${dbid}`,
      `the preferred ${role} of content ${content}`,
      `port ${port} on ${host}`,
      `directory ${normalDirectory(datadir)} on ${host}`,
    ]) {
      const holder = holders.get(claim);
      if (holder) return { segment, cause: `${claim} appears twice (dbids ${holder.dbid} and ${dbid})` };
      holders.set(claim, segment);
    }
  }

  const mirrored = topology.some(
    ({ content, preferredRole }) => content !== COORDINATOR_CONTENT && preferredRole === 'm',
  );
  for (let content = 0; content < contents.size; content++) {
    const copies = contents.get(content);
    if (!copies) return { cause: `content ${content} is missing` };
    const segment = copies[0];
    if (!copies.some(({ preferredRole }) => preferredRole === 'p')) {
      return { segment, cause: `content ${content} has no primary` };
    }
    if (mirrored && copies.length === 1) {
      return { segment, cause: `content ${content} has no mirror, though others have` };
    }
  }
  return undefined;
}

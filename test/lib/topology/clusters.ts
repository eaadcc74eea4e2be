import { expect } from '@jest/globals';
import fc from 'fast-check';
import { actingPairs } from '../../../lib/topology/model/acting-pairs.js';
import { applyStages, movesOf } from '../../../lib/topology/model/plan.js';
import { planRebalance } from '../../../lib/topology/planner.js';
import { violationsOf } from '../../../lib/topology/review/verify.js';

const row = (dbid, content, role, host, port, datadir) => ({
  dbid,
  content,
  role,
  preferredRole: role,
  mode: 's',
  status: 'u',
  host,
  address: host,
  port,
  datadir,
});

/** One word for each content and one letter for each host: `ab bc` has content 0 on a, mirrored on b. */
export function cluster(layout) {
  const pairs = typeof layout === 'string' ? layout.split(' ') : layout;
  return [
    row(1, -1, 'p', 'cdw', 5432, '/data/coordinator/gpseg-1'),
    ...[...pairs].flatMap(([primary, mirror], content) => [
      row(2 + content, content, 'p', primary, 6000 + content, `/data/primary/gpseg${content}`),
      ...(mirror
        ? [row(2 + pairs.length + content, content, 'm', mirror, 7000 + content, `/data/mirror/gpseg${content}`)]
        : []),
    ]),
  ];
}

export const edited = (topology, dbid, fields) =>
  topology.map((segment) => (segment.dbid === dbid ? { ...segment, ...fields } : segment));

/** Plans, and holds the plan to every invariant. */
export async function checkedPlan(topology, target, survey = {}) {
  const plan = await planRebalance(topology, target, survey);
  expect(violationsOf(plan, survey)).toEqual([]);
  return plan;
}

export const surveyOf = (sizes, free = {}) => ({
  bytesByContent: new Map(sizes.map((bytes, content) => [content, bytes])),
  freeBytesByHost: new Map(Object.entries(free)),
});

/** Pairs on any of these hosts, now and then with both copies on one. */
export const anyPairs = (hosts, minLength, maxLength) =>
  fc.array(fc.tuple(fc.constantFrom(...hosts), fc.constantFrom(...hosts)), { minLength, maxLength, size: 'max' });

/** The moves that put a copy in the rack of its content's primary. */
export function rackSharingMoves({ before, stages, target }) {
  const rackOf = (host) => target.hostsInfo.find((line) => line.host === host)?.rack ?? host;
  return stages.flatMap((stage, at) => {
    const pairs = actingPairs(applyStages(before, stages.slice(0, at)));
    return movesOf([stage]).filter(({ content, to }) => rackOf(pairs.get(content).primary.host) === rackOf(to.host));
  });
}

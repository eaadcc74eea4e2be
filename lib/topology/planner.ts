import { Refusal } from '../base/errors.js';
import { listOf } from '../base/phrases.js';
import { aliasFaults, withoutAliases } from './model/aliases.js';
import { deadHostsOf } from './model/dead-hosts.js';
import { hardwareOf } from './model/hardware.js';
import { hostPairOf, nearestMode, pairsOf } from './model/layout.js';
import { movesOf, type Plan, type Survey, type Target } from './model/plan.js';
import { sizesAfterResize } from './model/sizes.js';
import { checkTarget, segmentHostsOf, targetCountOf, targetHostsOf } from './model/target.js';
import { dataSegments, type Topology } from './model/topology.js';
import { topologyFault } from './model/well-formed.js';
import { finalLayoutOf } from './placement/final-layout.js';
import { Disks } from './steps/disks.js';
import { planWithRebuilds } from './steps/rebuild.js';
import { resizeStages } from './steps/resize.js';
import { routeOf } from './steps/route.js';
import { scheduleJourneys, type Journey } from './steps/schedule.js';
import { Sites } from './steps/sites.js';

/** The steps from `topology` to `target` with the fewest copies. The same input always gives the same plan. */
export async function planRebalance(topology: Topology, target: Target, survey: Survey = {}): Promise<Plan> {
  checkTarget(target);
  const before = withoutAliases(topology).toSorted((a, b) => a.content - b.content || a.dbid - b.dbid);
  const fault = topologyFault(before);
  if (fault) throw new Refusal(`The topology cannot be planned: ${fault.cause}. Check gp_segment_configuration.`);
  const deadHosts = deadHostsOf(before, target);
  const planned = await (deadHosts.length > 0
    ? planWithRebuilds(before, target, survey, { deadHosts, plan })
    : plan(before, target, survey));
  return { ...planned, warnings: [...aliasFaults(topology), ...planned.warnings] };
}

async function plan(before: Topology, target: Target, survey: Survey): Promise<Plan> {
  const pairs = pairsOf(before);
  const hosts = targetHostsOf(before, target);
  const leaving = segmentHostsOf(before).filter((host) => !hosts.includes(host));
  const hardware = hardwareOf(before, target.hostsInfo, hosts);
  const count = targetCountOf(before, target);
  const mode = pairs[0]!.mirror && (target.mirrorMode ?? nearestMode(pairs.map(hostPairOf)));
  const bytesOf = sizesAfterResize(survey, pairs.length, count);
  const kept = pairs.slice(0, count);
  const { layout, lowerBound, warnings } = await finalLayoutOf({
    target,
    kept: kept.map(hostPairOf),
    count,
    resized: count !== pairs.length,
    hosts,
    leaving,
    mode,
    hardware,
    bytesOf,
  });

  const staying = kept.flatMap(({ content, primary, mirror }) =>
    [primary, mirror ?? []].flat().filter(({ host }) => Object.values(layout[content]!).includes(host)),
  );
  const resources = { disks: new Disks(survey), sites: new Sites(before, target, survey, staying), bytesOf };
  const resize = resizeStages(before, layout, survey, resources);
  const roomiest = (): string[] => resources.disks.roomiestFirst([...hosts, ...leaving]);
  const exposed: number[] = [];
  const journeys = kept.flatMap((pair): Journey[] => {
    const { legs, sharesRack } = routeOf(hostPairOf(pair), layout[pair.content]!, target, hardware, roomiest);
    if (sharesRack) exposed.push(pair.content);
    return pair.mirror && legs.length > 0 ? [{ ...pair, mirror: pair.mirror, legs }] : [];
  });
  const stages = [...resize, ...scheduleJourneys(journeys, resources)];

  return {
    target,
    ...(mode && { mirrorMode: mode }),
    before,
    stages,
    optimal: movesOf(stages).length === lowerBound,
    lowerBound,
    warnings: [...healthWarnings(before), ...warnings, ...rackWarnings(exposed), ...resources.sites.warnings()],
  };
}

const rackWarnings = (contents: readonly number[]): string[] =>
  contents.length > 0
    ? [
        `Both copies of content ${listOf(contents)} are in one rack for a while. No way with --keep-roles avoids that on these hosts.`,
      ]
    : [];

function healthWarnings(topology: Topology): string[] {
  const down = dataSegments(topology).filter(({ status }) => status === 'd');
  const outOfRole = dataSegments(topology).filter(({ role, preferredRole }) => role !== preferredRole);
  const dbids = (segments: Topology): string => listOf(segments.map(({ dbid }) => dbid));
  const warnings = [];
  if (down.length > 0) {
    warnings.push(
      `Some segments are down (dbid ${dbids(down)}). Recover them with gprecoverseg before this plan runs.`,
    );
  }
  if (outOfRole.length > 0) {
    warnings.push(
      `Some segments are not in their preferred roles (dbid ${dbids(outOfRole)}). ` +
        'The plan starts from the preferred roles: restore them with gprecoverseg -r before it runs.',
    );
  }
  return warnings;
}

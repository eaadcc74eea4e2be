import { minBy } from '../../base/collections.js';
import { Refusal } from '../../base/errors.js';
import { listOf } from '../../base/phrases.js';
import { hardwareOf } from '../model/hardware.js';
import { pairsOf } from '../model/layout.js';
import { applyStages, movesOf, type Move, type Plan, type Stage, type Survey, type Target } from '../model/plan.js';
import { hostEntriesOf, targetHostsOf } from '../model/target.js';
import { dataSegments, locationOf, segmentCount, type Segment, type Topology } from '../model/topology.js';
import { Disks } from './disks.js';
import { Sites, type SiteRequest } from './sites.js';

type Planner = (topology: Topology, target: Target, survey: Survey) => Promise<Plan>;

/** Where each lost copy is rebuilt: on a host that its content is to end on, so that it need not move again. */
function arrivalsOf(lost: readonly Segment[], before: Topology, ideal: Plan): SiteRequest[] {
  const layout = pairsOf(applyStages(ideal.before, ideal.stages));
  const load = new Map(targetHostsOf(before, ideal.target).map((host) => [host, 0]));
  const hardware = hardwareOf(before, ideal.target.hostsInfo);
  return lost.map(({ content, dbid, port, preferredRole }) => {
    const survivor = before.find((row) => row.content === content && row.dbid !== dbid)!;
    const { primary, mirror } = layout[content] ?? {};
    const places = ideal.target.keepRoles && preferredRole === 'm' ? [mirror, primary] : [primary, mirror];
    const isApart = (host: string): boolean => hardware.rackOf(host) !== hardware.rackOf(survivor.host);
    const place = places.find((final) => final && isApart(final.host));
    // A content that a shrink removes needs its mirror too, until its rows have moved.
    const others = [...load].filter(([host]) => isApart(host));
    const host = place?.host ?? minBy(others, ([, copies]) => copies)?.[0];
    if (!host) throw new Refusal(`No host but ${survivor.host} is left for a copy of content ${content}. Add one.`);
    load.set(host, load.get(host)! + 1);
    return { content, host, port, role: place?.preferredRole ?? 'm' };
  });
}

/** First gives a mirror back to each content that had a copy on a dead host, and then plans the rest as usual. */
export async function planWithRebuilds(
  before: Topology,
  target: Target,
  survey: Survey,
  { deadHosts, plan }: { deadHosts: readonly string[]; plan: Planner },
): Promise<Plan> {
  const lost = dataSegments(before).filter(({ host }) => deadHosts.includes(host));
  const contents = lost.map(({ content }) => content);
  const gone = new Set(lost.filter(({ role }) => role === 'p').map(({ content }) => content));
  if (gone.size > 0)
    throw new Refusal(`Both copies of content ${listOf([...gone])} are gone. Bring a host back, or restore a backup.`);

  const asIfWhole = before.map((row): Segment => {
    const role = target.keepRoles ? row.preferredRole : row.role;
    return contents.includes(row.content) ? { ...row, role, preferredRole: role, mode: 's', status: 'u' } : row;
  });
  const ideal = await plan(asIfWhole, target, survey);
  const disks = new Disks(survey);
  const sites = new Sites(before, target, survey, dataSegments(before));
  const places = sites.settle(arrivalsOf(lost, before, ideal));
  const moves = lost.map((copy, index): Move => {
    const { content, dbid } = copy;
    const to = places[index]!;
    const bytes = survey.bytesByContent?.get(content);
    if (!disks.take(to.host, bytes)) throw disks.shortage(to.host, bytes ?? 0, `a copy of content ${content}`);
    return { content, dbid, from: locationOf(copy), to, rebuild: true, ...(bytes === undefined ? {} : { bytes }) };
  });

  const count = segmentCount(applyStages(asIfWhole, ideal.stages));
  const swaps = lost
    .filter(({ content, preferredRole }) => target.keepRoles && preferredRole === 'p' && content < count)
    .map(({ content, dbid }) => ({
      content,
      promote: dbid,
      demote: before.find((row) => row.content === content && row.dbid !== dbid)!.dbid,
    }));
  const first: Stage[] = [{ kind: 'moves', moves }];
  if (swaps.length > 0) first.push({ kind: 'swaps', round: 1, swaps });

  const { hostsInfo, targetDatadirs, keepRoles, inplaceSwapRoles } = target;
  const rest = await plan(
    applyStages(before, first),
    {
      ...{ hostsInfo, targetDatadirs, keepRoles, inplaceSwapRoles },
      targetHosts: hostEntriesOf(before, target),
      targetSegmentCount: count,
      mirrorMode: ideal.mirrorMode,
    },
    {
      ...survey,
      freeBytesByHost:
        survey.freeBytesByHost && new Map([...survey.freeBytesByHost.keys()].map((host) => [host, disks.freeOn(host)])),
    },
  );
  const stages = [
    ...first,
    ...rest.stages.map((stage) =>
      stage.kind === 'swaps' ? { ...stage, round: stage.round + first.length - 1 } : stage,
    ),
  ];
  const lowerBound = ideal.lowerBound + contents.filter((content) => content >= count).length;
  const warning = `Every segment on ${listOf(deadHosts)} is down. They are rebuilt from their partners, and nothing there is touched.`;
  return {
    ...rest,
    target,
    before,
    stages,
    lowerBound,
    optimal: movesOf(stages).length === lowerBound,
    warnings: [...new Set([warning, ...sites.warnings(), ...rest.warnings])],
  };
}

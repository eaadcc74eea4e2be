import { entryOf, groupBy, sum } from '../../base/collections.js';
import { actingPairs } from '../model/acting-pairs.js';
import { hardwareOf } from '../model/hardware.js';
import { contentsInOneRack, distanceFrom, hostPairOf, isBalanced, pairsOf } from '../model/layout.js';
import { directoryFault, isHostName, isPort, isWithin, normalDirectory } from '../model/names.js';
import {
  applyStages,
  arrivalsOf,
  movesOf,
  swapsOf,
  type Move,
  type Plan,
  type Stage,
  type Survey,
  type Swap,
} from '../model/plan.js';
import { sizesAfterResize, withMargin } from '../model/sizes.js';
import { targetCountOf, targetHostsOf } from '../model/target.js';
import {
  COORDINATOR_CONTENT,
  dataSegments,
  formatLocation,
  sameLocation,
  segmentCount,
  type Location,
  type Segment,
  type Topology,
} from '../model/topology.js';
import { topologyFault } from '../model/well-formed.js';

type Faults = Generator<string, void>;

/** Everything wrong with a plan: the rules of safety it breaks, or else the parts of its target it misses. */
export function violationsOf(plan: Plan, survey: Survey = {}): string[] {
  const unsafe = safetyViolationsOf(plan, survey);
  return unsafe.length > 0 ? unsafe : [...targetFaults(plan)];
}

/** Replays the plan, and says what is unsafe in the first stage that is. */
export function safetyViolationsOf(plan: Plan, survey: Survey = {}): string[] {
  const malformed = topologyFault(plan.before);
  if (malformed) return [`in the starting topology, ${malformed.cause}`];
  const misordered = [...orderFaults(plan)];
  if (misordered.length > 0) return misordered;

  let topology = plan.before;
  for (const [index, stage] of plan.stages.entries()) {
    const faults = [...stageFaults(stage, topology, plan), ...siteFaults(arrivalsOf([stage]), topology, plan, survey)];
    if (faults.length === 0) {
      topology = applyStages(topology, [stage]);
      const fault = topologyFault(topology);
      if (fault) faults.push(`afterwards ${fault.cause}`);
    }
    if (faults.length > 0) return faults.map((fault) => `step ${index + 1}: ${fault}`);
  }
  return [...diskFaults(plan, survey)];
}

const isRebuilding = (stage: Stage): boolean => movesOf([stage]).some(({ rebuild }) => rebuild);

function* orderFaults({ before, stages }: Plan): Faults {
  const names = stages.map((stage) => {
    if (stage.kind === 'tables') return stage.direction;
    return isRebuilding(stage) ? 'rebuild' : stage.kind;
  });
  if (
    !/^(rebuild (swaps )?)?(shrink remove |(add )?expand )?((moves|swaps) )*$/.test(
      names.map((name) => `${name} `).join(''),
    )
  ) {
    yield 'a change of size must come first and whole: tables then remove, or add then tables';
    return;
  }
  const tables = stages.find((stage) => stage.kind === 'tables');
  const count =
    tables &&
    segmentCount(
      applyStages(
        before,
        stages.filter(({ kind }) => kind === 'add' || kind === 'remove'),
      ),
    );
  if (tables && tables.segmentCount !== count) {
    yield `tables are spread over ${tables.segmentCount} segments, but the cluster is left with ${count}`;
  }
  const rounds = stages.flatMap((stage) => (stage.kind === 'swaps' ? [stage.round] : []));
  if (rounds.some((round, index) => round !== index + 1)) yield 'swap rounds are not numbered 1, 2 and so on';
}

function* stageFaults(stage: Stage, topology: Topology, plan: Plan): Faults {
  if (stage.kind === 'tables') return;
  const items = 'segments' in stage ? stage.segments : [...movesOf([stage]), ...swapsOf([stage])];
  if (items.length === 0) yield 'it is empty';
  if (stage.kind === 'remove') return yield* removalFaults(stage.segments, topology);
  if (stage.kind === 'add') return yield* additionFaults(stage.segments, topology);

  const pairs = isRebuilding(stage)
    ? actingPairs(topology)
    : new Map(pairsOf(topology).map((pair) => [pair.content, pair]));
  for (const [content, steps] of groupBy<Move | Swap, number>(items as (Move | Swap)[], (step) => step.content)) {
    const { primary, mirror } = pairs.get(content) ?? {};
    const step = steps[0]!;
    if (steps.length > 1) yield `content ${content} appears more than once`;
    else if (!primary || !mirror) yield `content ${content} is not a mirrored segment`;
    else if ('to' in step) yield* moveFaults(step, primary, mirror, plan);
    else if (step.promote !== mirror.dbid || step.demote !== primary.dbid) {
      yield `the swap of content ${content} must promote dbid ${mirror.dbid} and demote dbid ${primary.dbid}`;
    }
  }
}

function* moveFaults(
  { content, dbid, from, to, rebuild }: Move,
  primary: Segment,
  mirror: Segment,
  plan: Plan,
): Faults {
  if (rebuild && mirror.status !== 'd') yield `dbid ${dbid} is not down, so it must be moved and not rebuilt`;
  if (dbid !== mirror.dbid) {
    yield `dbid ${dbid} is not the mirror of content ${content} at that point, and only a mirror can move`;
  } else if (!isAt(mirror, from)) {
    yield `dbid ${dbid} is at ${formatLocation(mirror)}, not at ${formatLocation(from)}`;
  }
  if (to.host === mirror.host) yield `dbid ${dbid} would move within ${to.host}, sharing tablespaces with its old copy`;
  if (to.host === primary.host && !plan.target.inplaceSwapRoles) {
    yield `both copies of content ${content} would be on ${to.host}`;
  }
}

const isAt = (segment: Segment, location: Location): boolean =>
  segment.host === location.host && sameLocation(segment, location);

function* removalFaults(removed: readonly Segment[], topology: Topology): Faults {
  const byDbid = new Map(dataSegments(topology).map((segment) => [segment.dbid, segment]));
  for (const segment of removed) {
    const actual = byDbid.get(segment.dbid);
    if (
      actual?.content !== segment.content ||
      actual.preferredRole !== segment.preferredRole ||
      !isAt(actual, segment)
    ) {
      yield `dbid ${segment.dbid} is not a segment of content ${segment.content} at ${formatLocation(segment)}`;
    }
    byDbid.delete(segment.dbid);
  }
  const contents = new Set(removed.map(({ content }) => content));
  const survivor = [...byDbid.values()].find(({ content }) => contents.has(content));
  if (survivor) yield `content ${survivor.content} is removed without its dbid ${survivor.dbid}`;
}

function* additionFaults(added: readonly Segment[], topology: Topology): Faults {
  const first = Math.max(...topology.map(({ dbid }) => dbid)) + 1;
  const dbids = added.map(({ dbid }) => dbid).sort((a, b) => a - b);
  if (dbids.some((dbid, index) => dbid !== first + index)) yield `new dbids must run on from ${first} without gaps`;
  const misfit = added.find(({ role, preferredRole }) => role !== preferredRole);
  if (misfit) yield `dbid ${misfit.dbid} must start in its preferred role`;
  const count = segmentCount(topology);
  for (const [content, [a, b]] of groupBy(added, (segment) => segment.content)) {
    if (content < count) yield `content ${content} is not new`;
    if (a!.host === b?.host) yield `both copies of content ${content} would be on ${b.host}`;
  }
}

/** Whatever leaves a host during a stage holds its port and directory until the stage ends. */
function* siteFaults(arrivals: readonly Location[], topology: Topology, plan: Plan, survey: Survey): Faults {
  const residents = groupBy<Location, string>(topology, ({ host }) => host);
  const owners = new Map<string, string>();
  for (const { host, address } of plan.before) owners.set(address.toLowerCase(), host);
  for (const { host } of plan.before) owners.set(host.toLowerCase(), host);
  const original = new Set(plan.before.map(({ host, port }) => `${host}:${port}`));
  const addresses = new Set(plan.before.map(({ host, address }) => `${host} ${address}`));

  for (const arrival of arrivals) {
    const { host, address, port } = arrival;
    for (const name of addresses.has(`${host} ${address}`) ? [] : new Set([host, address])) {
      const owner = entryOf(owners, name.toLowerCase(), () => host);
      if (!isHostName(name)) yield `${JSON.stringify(name)} is not a host name or an IP address`;
      else if (owner !== host) yield `${name} is a name of ${owner}, not of ${host}`;
    }
    const neighbours = entryOf(residents, host, () => []);
    const busy = survey.busyPortsByHost?.get(host)?.includes(port) && !original.has(`${host}:${port}`);
    if (!isPort(port)) yield `${port} is not a port`;
    if (busy || neighbours.some((other) => other.port === port)) yield `port ${port} on ${host} is in use`;

    const fault = directoryFault(arrival.datadir);
    if (fault) yield `the directory ${JSON.stringify(arrival.datadir)} ${fault}`;
    const datadir = normalDirectory(arrival.datadir);
    const clash = neighbours
      .map((other) => normalDirectory(other.datadir))
      .find((other) => isWithin(datadir, other) || isWithin(other, datadir));
    if (clash) yield `${datadir} on ${host} overlaps the data directory ${clash}`;
    neighbours.push(arrival);
  }
}

function* diskFaults({ before, stages }: Plan, survey: Survey): Faults {
  if (!survey.freeBytesByHost) return;
  const usageOf = (
    copies: readonly { host: string; content: number }[],
    bytesOf: (content: number) => number | undefined,
  ) => {
    const byHost = groupBy(copies, ({ host }) => host);
    return (host: string): number => sum((byHost.get(host) ?? []).map(({ content }) => bytesOf(content) ?? 0));
  };
  const count = segmentCount(applyStages(before, stages));
  const oldSize = (content: number): number | undefined => survey.bytesByContent?.get(content);
  const newSize = sizesAfterResize(survey, segmentCount(before), count);
  const peakSize = (content: number): number =>
    Math.max(oldSize(content) ?? 0, content < count ? (newSize(content) ?? 0) : 0);
  const atStart = usageOf(dataSegments(before), oldSize);

  let topology = before;
  for (const [index, stage] of stages.entries()) {
    const arrivals = movesOf([stage]).map(({ content, to }) => ({ content, host: to.host }));
    const resizing = stage.kind === 'tables';
    const held = resizing ? atStart : usageOf(dataSegments(topology), newSize);
    const peak = usageOf([...dataSegments(topology), ...arrivals], resizing ? peakSize : newSize);
    for (const [host, free] of survey.freeBytesByHost) {
      const incoming = peak(host) - held(host);
      if (incoming > 0 && held(host) + withMargin(incoming) > atStart(host) + free) {
        yield `step ${index + 1}: the disks of ${host} would overfill`;
      }
    }
    topology = applyStages(topology, [stage]);
  }
}

function* targetFaults(plan: Plan): Faults {
  const { before, stages, target, mirrorMode } = plan;
  const after = applyStages(before, stages);
  const layout = pairsOf(after).map(hostPairOf);
  const hosts = targetHostsOf(before, target);
  const copies = movesOf(stages).length;
  const count = targetCountOf(before, target);

  if (layout.length !== count) yield `it ends with ${layout.length} segments, not ${count}`;
  const stray = after.find(({ content, host }) => content !== COORDINATOR_CONTENT && !hosts.includes(host));
  if (stray) yield `dbid ${stray.dbid} ends on ${stray.host}, which is not a target host`;
  if (copies < plan.lowerBound || plan.optimal !== (copies === plan.lowerBound)) {
    yield `${copies} copies disagree with the lower bound of ${plan.lowerBound}`;
  }
  if (target.skipRebalance && stages.some(({ kind }) => kind === 'moves' || kind === 'swaps')) {
    yield 'it rebalances despite --skip-rebalance';
  }
  if (mirrorMode && !target.skipRebalance) {
    const hardware = hardwareOf(before, target.hostsInfo);
    if (!isBalanced(layout, hosts, hardware)) yield 'it ends unbalanced';
    for (const content of contentsInOneRack(layout, hardware))
      yield `both copies of content ${content} end in one rack`;
    if (distanceFrom(target.mirrorMode ?? mirrorMode, layout) > 0) yield `its mirrors do not end ${mirrorMode}`;
  }
  if (target.keepRoles) {
    const moved = new Set(movesOf(stages).map(({ dbid }) => dbid));
    const roles = new Map(before.map(({ dbid, preferredRole }) => [dbid, preferredRole]));
    for (const { dbid, preferredRole } of after) {
      if (!moved.has(dbid) && (roles.get(dbid) ?? preferredRole) !== preferredRole) {
        yield `dbid ${dbid} changes its role in place despite --keep-roles`;
      }
    }
  }
}

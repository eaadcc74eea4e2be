// What each phase of a plan will cost. Bytes follow from the sizes. Time and WAL follow from stated assumptions, which are
// corrected by how far the same kind of phase has been from them in this cluster's earlier runs.
import prettyBytes from 'pretty-bytes';
import { groupBy, sum } from '../../base/collections.js';
import { counted } from '../../base/phrases.js';
import { actingPairs } from '../model/acting-pairs.js';
import { applyStages, movesOf, type Move, type Plan, type Stage } from '../model/plan.js';
import { segmentCount, type Topology } from '../model/topology.js';
import { nextBatch, type Pace } from '../run/pacing.js';
import { stepsOf, type StepProgress } from '../run/progress.js';

/** What has been measured on the cluster. */
export interface Sizes {
  /** What a copy of each content takes, without its WAL. */
  readonly bytesByContent: ReadonlyMap<number, number>;
  /** What a new segment starts with. */
  readonly catalogBytes: number;
  /** The tables that the plan redistributes, on all primaries together. */
  readonly tables: readonly { readonly bytes: number; readonly kind?: string }[];
}

export interface Method extends Pace {
  readonly moveMethod: 'gprecoverseg' | 'staged';
  readonly tableMethod: 'online' | 'locked';
  /** Bytes of tables a second. */
  readonly maxTableRate?: number;
  readonly verify?: boolean;
}

/** The two figures that earlier runs correct. */
export interface Effort {
  readonly seconds: number;
  readonly walBytes: number;
}

export interface PhaseEstimate extends Effort {
  /** The stage's number in the plan, from 1. */
  readonly step: number;
  /** Phases of the same kind learn from each other. */
  readonly kind: string;
  readonly bytesRead: number;
  readonly bytesWritten: number;
  /** Between hosts. The WAL goes to the mirrors besides. */
  readonly bytesSent: number;
  readonly basis: string;
  readonly assumed: Effort;
}

/** A phase of an earlier run. */
export interface Precedent {
  readonly kind: string;
  readonly assumed: Effort;
  readonly measured: Partial<Effort>;
}

interface Assumption extends Omit<PhaseEstimate, 'step' | 'assumed'> {
  /** What a rate limit makes it take, however fast the cluster is. */
  readonly leastSeconds?: number;
  readonly batches?: number;
}

const LINK_RATE = 125e6;
const SEGMENT_RATE = 50e6;
const SECONDS = { staged: 10, gprecoverseg: 30, swaps: 30, add: 60, remove: 5, tables: 10, eachTable: 0.05 };
/** Checks before each batch, and deleting old directories after it. */
const SECONDS_AROUND = 4;
const NO_BYTES = { bytesRead: 0, bytesWritten: 0, bytesSent: 0, walBytes: 0 };

const copying = (bytes: number) => ({ bytesRead: bytes, bytesWritten: bytes, bytesSent: bytes, walBytes: 0 });

function tablesAssumption({ tables }: Sizes, from: number, to: number, method: Method): Assumption {
  const bytesOf = (isReplicated: boolean): number =>
    sum(tables.filter(({ kind }) => (kind === 'replicated') === isReplicated).map(({ bytes }) => bytes));
  const bytes = bytesOf(false);
  const copies = (bytesOf(true) / from) * Math.max(0, to - from);
  const rewrites = to >= from && method.tableMethod === 'locked';
  // Tables that an earlier run has left behind span fewer segments than the cluster, and it is not known how many.
  const moved = to === from ? bytes / 2 : (bytes * Math.abs(to - from)) / Math.max(from, to);
  const bytesWritten = (rewrites ? bytes : moved) + copies;
  // Rows are read to be copied, and again to be deleted. A shrink reads only the departing segments.
  const passes = (rewrites ? 1 : 2) + (method.verify ? 2 : 0);
  const bytesRead = (to < from ? 2 * moved + (passes - 2) * bytes : passes * bytes) + copies;
  return {
    kind: `${['shrink', 'leftover', 'expand'][Math.sign(to - from) + 1]}, ${method.tableMethod}${method.verify ? ', verified' : ''}`,
    bytesRead,
    bytesWritten,
    bytesSent: (rewrites ? (bytes * (to - 1)) / to : moved) + copies,
    walBytes: method.tableMethod === 'locked' ? bytesWritten : 2 * bytesWritten,
    seconds: SECONDS.tables + SECONDS.eachTable * tables.length + (passes * bytes) / from / SEGMENT_RATE,
    leastSeconds: method.maxTableRate ? (bytes + bytesOf(true)) / method.maxTableRate : 0,
    basis: `${prettyBytes(SEGMENT_RATE)}/s for each segment, ${1 / SECONDS.eachTable} tables a second, and no long query in the way`,
  };
}

/** A batch lasts as long as its busiest host sends or receives. */
function movesAssumption(
  stage: Stage,
  topology: Topology,
  bytesOf: (move: Move) => number,
  method: Method,
): Assumption {
  const pairs = actingPairs(topology);
  let waiting = stepsOf({ stages: [stage] }).map((step): StepProgress => ({
    ...step,
    state: 'pending',
    attempted: false,
  }));
  const total = { batches: 0, seconds: 0, leastSeconds: 0 };
  while (waiting.length > 0) {
    const batch = nextBatch(waiting, topology, method);
    const moves = movesOf(batch.map(({ action }) => action));
    const byHost = [
      groupBy(moves, ({ to }) => to.host),
      groupBy(moves, ({ content }) => pairs.get(content)!.primary.host),
    ];
    const busiest = Math.max(
      ...byHost.flatMap((groups) => [...groups.values()].map((group) => sum(group.map(bytesOf)))),
    );
    const leastSeconds = Math.max(...moves.map(bytesOf)) / (method.maxRate ?? Infinity);
    total.batches++;
    total.seconds += SECONDS[method.moveMethod] + Math.max(busiest / LINK_RATE, leastSeconds);
    total.leastSeconds += leastSeconds;
    waiting = waiting.filter((step) => !batch.includes(step));
  }
  return {
    kind: `moves, ${method.moveMethod}`,
    ...copying(sum(movesOf([stage]).map(bytesOf))),
    ...total,
    basis: `${prettyBytes(LINK_RATE)}/s for each host, and ${SECONDS[method.moveMethod]} s more for each batch`,
  };
}

function assumptionOf(stage: Stage, topology: Topology, plan: Plan, sizes: Sizes, method: Method): Assumption {
  const from = segmentCount(plan.before);
  if (stage.kind === 'tables') return tablesAssumption(sizes, from, stage.segmentCount, method);
  if (stage.kind === 'moves') {
    const hashed = sum(sizes.tables.filter(({ kind }) => kind !== 'replicated').map(({ bytes }) => bytes));
    const growth = hashed / segmentCount(topology) - hashed / from;
    return movesAssumption(stage, topology, ({ content }) => (sizes.bytesByContent.get(content) ?? 0) + growth, method);
  }
  const fixed = { kind: stage.kind, ...NO_BYTES, seconds: SECONDS[stage.kind], basis: `${SECONDS[stage.kind]} s` };
  if (stage.kind !== 'add') return fixed;
  const bytes = sizes.catalogBytes * stage.segments.length;
  const basis = `${fixed.basis}, and ${prettyBytes(LINK_RATE)}/s for the catalog's copies`;
  return { ...fixed, ...copying(bytes), seconds: fixed.seconds + bytes / LINK_RATE, basis };
}

/** How many times the assumption the figure has been. */
function factorOf(precedents: readonly Precedent[], figure: keyof Effort): number {
  const known = precedents.filter(({ assumed, measured }) => assumed[figure] > 0 && measured[figure] !== undefined);
  if (known.length === 0) return 1;
  return sum(known.map(({ measured }) => measured[figure]!)) / sum(known.map(({ assumed }) => assumed[figure]));
}

const PRECEDENTS_USED = 5;

/** Below these, a phase is mostly waiting and other sessions' WAL, and says nothing of rates. */
const SMALL: Effort = { seconds: 60, walBytes: 1e9 };

/** Small precedents correct only as much of a figure as is small. */
function correct(assumed: Effort, figure: keyof Effort, precedents: readonly Precedent[]): number {
  const knowsRates = precedents.some((earlier) => earlier.assumed[figure] >= SMALL[figure]);
  const known = knowsRates ? assumed[figure] : Math.min(assumed[figure], SMALL[figure]);
  return assumed[figure] + known * (factorOf(precedents, figure) - 1);
}

/** `history` is oldest first. */
export function estimatePhases(
  plan: Plan,
  sizes: Sizes,
  method: Method,
  history: readonly Precedent[],
): PhaseEstimate[] {
  let topology = plan.before;
  return plan.stages.map((stage, index) => {
    const { leastSeconds = 0, batches = 1, ...assumption } = assumptionOf(stage, topology, plan, sizes, method);
    topology = applyStages(topology, [stage]);
    const { kind, seconds, walBytes, basis } = assumption;
    const precedents = history.filter((earlier) => earlier.kind === kind).slice(-PRECEDENTS_USED);
    const expected = correct(assumption, 'seconds', precedents);
    const factor = expected / seconds;
    const corrected = `this cluster's last ${counted(precedents.length, 'phase')} of the kind, at ${factor.toPrecision(2)} times the time for ${basis}`;
    const limited = leastSeconds > expected ? 'the rate limit' : undefined;
    return {
      step: index + 1,
      kind,
      bytesRead: Math.round(assumption.bytesRead),
      bytesWritten: Math.round(assumption.bytesWritten),
      bytesSent: Math.round(assumption.bytesSent),
      walBytes: Math.round(correct(assumption, 'walBytes', precedents)),
      seconds: Math.round(Math.max(expected, leastSeconds) + batches * SECONDS_AROUND),
      basis: limited ?? (precedents.length > 0 ? corrected : `an assumption of ${basis}`),
      assumed: { seconds, walBytes },
    };
  });
}

import { range, sum } from '../../base/collections.js';
import { seededRandom } from '../../base/random.js';
import { scaleOf, type Cohort, type Problem, type Slot } from './problem.js';
import { roundSketch } from './rounding.js';
import type { Sketch } from './sketch.js';

/** Exchanges to weigh, for each content: to end the clashes, and then to lower the cost. */
const EFFORT = { clashes: 10_000, cost: 3000 };
/** Partners that a content tries in one sweep, once no clash is left. */
const REACH = 32;
const EPSILON = 1e-9;
const NOWHERE = -1;

/** Which hosts two contents exchange, as bits: their primaries', their mirrors', or both. */
const ENDS = [1, 2, 3];

/**
 * Completes a sketch to a spread placement. The open ends go to any host with room; contents then exchange hosts
 * until no two share a slot and the sketch's bound is met. Gives nothing if clashes outlast the effort.
 */
export function repairSpread(
  problem: Problem,
  cohorts: readonly Cohort[],
  sketch: Sketch,
): { slots: Slot[]; cost: number } | undefined {
  const count = problem.contents.length;
  const all = range(count);
  const board = new Board(problem, cohorts, sketch);
  // The seed is fixed, since the same input must give the same plan.
  const random = seededRandom(1);
  const randomContent = (): number => random(count);

  /** Makes the best exchange for `i`. One that gains nothing is made too: it may open the way to one that does. */
  const improve = (i: number, reach: number): number => {
    let best = { change: EPSILON, j: NOWHERE, ends: 0 };
    const first = randomContent();
    for (let step = 0; step < reach; step++) {
      const j = reach === count ? (first + step) % count : randomContent();
      for (const ends of ENDS) {
        const change = board.changeOf(i, j, ends);
        if (change < best.change) best = { change, j, ends };
      }
    }
    if (best.j !== NOWHERE) board.exchange(i, best.j, best.ends);
    return reach * ENDS.length;
  };

  const isClashing = (i: number): boolean => board.isClashing(i);
  for (let effort = EFFORT.clashes * count; all.some(isClashing);) {
    for (const i of all) {
      if (effort < 0) return undefined;
      if (isClashing(i)) effort -= improve(i, count);
    }
  }
  const cost = (): number => sum(all.map((i) => board.costOf(i)));
  for (let effort = EFFORT.cost * count; effort > 0 && cost() > sketch.bound + 1e-6; effort -= count) {
    for (const i of all) if (board.costOf(i) > 0) effort -= improve(i, REACH);
  }
  return { slots: all.map((i) => board.slotOf(i)), cost: cost() };
}

/** A balanced placement in which contents may clash: share a slot, or have both copies in one rack. */
class Board {
  private readonly primaries: Int32Array;
  private readonly mirrors: Int32Array;
  private readonly crowds: Uint16Array;
  private readonly hostCount: number;
  private readonly racks: Int32Array;
  private readonly clashCost: number;
  private readonly costAt: ReturnType<typeof costsOf>;

  constructor(problem: Problem, cohorts: readonly Cohort[], sketch: Sketch) {
    ({ primaries: this.primaries, mirrors: this.mirrors } = roundSketch(problem, cohorts, sketch));
    this.hostCount = problem.hostCount;
    this.racks = Int32Array.from(problem.racks);
    this.crowds = new Uint16Array(this.hostCount ** 2);
    this.clashCost = scaleOf(problem).costOf(10, 0, 0);
    this.costAt = costsOf(problem, cohorts);
    this.primaries.forEach((primary, i) => this.enter(primary, this.mirrors[i]!));
  }

  slotOf(i: number): Slot {
    return [this.primaries[i]!, this.mirrors[i]!];
  }

  costOf(i: number): number {
    return this.costAt(i, this.primaries[i]!, this.mirrors[i]!);
  }

  isClashing(i: number): boolean {
    const [primary, mirror] = this.slotOf(i);
    return this.racks[primary] === this.racks[mirror] || this.crowds[primary * this.hostCount + mirror]! > 1;
  }

  /** What an exchange would add to the cost, clashes included. */
  changeOf(i: number, j: number, ends: number): number {
    const { primaries, mirrors } = this;
    if (primaries[ends & 1 ? j : i] === primaries[i] && mirrors[ends & 2 ? j : i] === mirrors[i]) return Infinity;
    const before = this.costOf(i) + this.costOf(j);
    const change = this.exchange(i, j, ends) * this.clashCost + this.costOf(i) + this.costOf(j) - before;
    this.exchange(i, j, ends);
    return change;
  }

  /** Gives the change in the number of clashes. */
  exchange(i: number, j: number, ends: number): number {
    const { primaries, mirrors } = this;
    const ended = this.leave(primaries[i]!, mirrors[i]!) + this.leave(primaries[j]!, mirrors[j]!);
    if (ends & 1) swap(primaries, i, j);
    if (ends & 2) swap(mirrors, i, j);
    return this.enter(primaries[i]!, mirrors[i]!) + this.enter(primaries[j]!, mirrors[j]!) - ended;
  }

  private enter(primary: number, mirror: number): number {
    return this.crowds[primary * this.hostCount + mirror]!++ + Number(this.racks[primary] === this.racks[mirror]);
  }

  private leave(primary: number, mirror: number): number {
    return --this.crowds[primary * this.hostCount + mirror]! + Number(this.racks[primary] === this.racks[mirror]);
  }
}

function swap(hosts: Int32Array, i: number, j: number): void {
  const host = hosts[i]!;
  hosts[i] = hosts[j]!;
  hosts[j] = host;
}

/** The cost of ending each content on a pair of hosts, by the same rules as the program's. */
function costsOf(
  problem: Problem,
  cohorts: readonly Cohort[],
): (content: number, primary: number, mirror: number) => number {
  const { contents, keepRoles, trade } = problem;
  const { costOf } = scaleOf(problem);
  const primaries = Int32Array.from(contents, ({ on }) => on?.[0] ?? NOWHERE);
  const mirrors = Int32Array.from(contents, ({ on }) => on?.[1] ?? NOWHERE);
  const copyCosts = new Float64Array(contents.length);
  for (const cohort of cohorts) for (const content of cohort.contents) copyCosts[content] = costOf(1, 0, cohort.weight);
  return (content, primary, mirror) => {
    const oldPrimary = primaries[content]!;
    const oldMirror = mirrors[content]!;
    const copy = copyCosts[content]!;
    if (oldPrimary === NOWHERE) return 0;
    if (primary === oldPrimary) return mirror === oldMirror && primary !== mirror ? 0 : copy;
    const crossings = Number(primary === oldMirror) + Number(mirror === oldPrimary);
    if (crossings > 0 && !keepRoles) return (2 - crossings) * copy + 1;
    if (mirror === oldMirror) return copy + 2;
    return crossings === 2 ? (trade === 'inplace' ? 2 : 3) * copy + 2 : 2 * copy + 1;
  };
}

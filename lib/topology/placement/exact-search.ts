import { range, sum } from '../../base/collections.js';
import { assignSlots } from './assignment.js';
import { Formulation, type Link } from './formulation.js';
import { degreeOf, isAllowed, scaleOf, type Cohort, type Problem, type Slot } from './problem.js';
import type { Program, Relaxation } from './program.js';

const EPSILON = 1e-6;
/** Costs closer than this count as equal. It is a ten-thousandth of the cluster's bytes, or less. */
const COST_TOLERANCE = 1e-5;
/** Up to this many hosts, every link is in the program from the start. */
export const FEW_HOSTS = 12;

/** Up to this many, every link is added before branching, which makes a finished search a proof. */
const MAX_PROVABLE_HOSTS = 32;

/** Limits in units of `Program.work`: on finding links, on rounding with care, and on each aim of branching. */
const WORK = { pricing: 1.5e8, rounding: 2.5e8, proof: 6e7, copies: 1.5e7, ties: 5e6 };
const WORK_PER_PRICE = 5;

/** `bound` holds for the program with every link in it. */
type Priced = Relaxation & { readonly bound: number };

export interface SearchOutcome {
  readonly slots: Slot[];
  readonly cost: number;
  /** No placement costs less. */
  readonly bound: number;
}

/** Solves the whole program: relax it, round the links one batch at a time, then branch on whatever gap is left. */
export class ExactSearch {
  private readonly formulation: Formulation;
  private readonly hosts: number[];
  private best?: { values: Float64Array; cost: number; copies: number };

  /** `bound` is a cost that no placement is below. */
  constructor(
    private readonly problem: Problem,
    cohorts: readonly Cohort[],
    private readonly program: Program,
    private bound: number,
  ) {
    this.formulation = new Formulation(problem, cohorts, program);
    this.hosts = range(problem.hostCount);
  }

  /** Gives nothing if there is no placement. */
  run(first: readonly Slot[], promising: readonly Slot[]): SearchOutcome | undefined {
    const { formulation } = this;
    for (const slot of first) formulation.addLink(slot);
    if (this.hosts.length <= FEW_HOSTS) this.addEveryLink();
    for (const slot of promising) formulation.addLink(slot);
    const root = this.relaxAndPrice(this.bound);
    if (!root) return undefined;
    this.bound = Math.max(this.bound, root.bound);
    this.round(root);
    this.closeGap();
    const { best, bound } = this;
    return best && { slots: assignSlots(formulation, best.values), cost: best.cost, bound };
  }

  private addEveryLink(): void {
    for (const slot of this.hosts.flatMap((host) => this.absentLinksFrom(host))) this.formulation.addLink(slot);
  }

  /** Starts just past the host, so that hosts with equal prices do not all pick the same partners. */
  private absentLinksFrom(primary: number): Slot[] {
    return this.hosts
      .map((step): Slot => [primary, (primary + step) % this.hosts.length])
      .filter((slot) => isAllowed(slot, this.problem) && !this.formulation.has(slot));
  }

  /** Adds links that would lower the cost, until none would or it is down to `enough`. */
  private relaxAndPrice(enough: number): Priced | undefined {
    const { formulation, program, hosts } = this;
    const degrees = hosts.map((host) => degreeOf(host, this.problem)[1]);
    for (;;) {
      const relaxation = program.relax();
      if (!relaxation || relaxation.cost <= enough + COST_TOLERANCE || program.work > WORK.rounding)
        return relaxation && { ...relaxation, bound: -Infinity };
      program.work += WORK_PER_PRICE * hosts.length ** 2;
      const arrivals = hosts.map(() => 0);
      const wanted: Slot[] = [];
      let saving = 0;
      for (const primary of hosts) {
        const degree = degrees[primary]!;
        const cheapest = this.absentLinksFrom(primary)
          .map((slot) => ({ slot, price: formulation.priceOf(slot, relaxation.rowDuals) }))
          .filter(({ price }) => price < -COST_TOLERANCE)
          .sort((a, b) => a.price - b.price);
        saving += sum(cheapest.slice(0, degree).map(({ price }) => price));
        for (const { slot } of cheapest
          .filter(({ slot }) => arrivals[slot[1]]! <= 2 * degrees[slot[1]]!)
          .slice(0, degree + 1)) {
          arrivals[slot[1]]!++;
          wanted.push(slot);
        }
      }
      const bound = relaxation.cost + saving;
      if (wanted.length === 0 || program.work > WORK.pricing) return { ...relaxation, bound };
      for (const slot of wanted) formulation.addLink(slot);
    }
  }

  /** Fixes the fullest fractional links and solves again, until none is left. One link alone can always be fixed. */
  private round(root: Relaxation): void {
    const { formulation, program } = this;
    const halfCopy = scaleOf(this.problem).costOf(0.5, 0, 0);
    const fix = (links: readonly Link[], lower: number): void => {
      for (const { column } of links) program.bound(column, lower, 1);
    };
    let current: Relaxation | undefined = root;
    while (current) {
      const { cost }: Relaxation = current;
      const candidates = fullestApart(formulation.links, current.values);
      if (candidates.length === 0) break;
      const hurried = program.work > WORK.rounding;
      let batch = candidates.slice(0, Math.ceil(candidates.length / (hurried ? 2 : 6)));
      for (;;) {
        fix(batch, 1);
        current = this.relaxAndPrice(cost + 1);
        if (batch.length === 1 || (current && (hurried || current.cost < cost + halfCopy))) break;
        fix(batch, 0);
        batch = batch.slice(0, Math.ceil(batch.length / 4));
      }
    }
    if (current) this.offer(current.values);
    fix(formulation.links, 0);
  }

  /** Keeps a solution whose links are whole, if it is the best so far. */
  private offer(relaxed: Float64Array): void {
    const { formulation, program } = this;
    // With the links settled this is a network flow but for the trade rows, so it is nearly always whole already.
    const values = relaxed.some(isFraction)
      ? program.solveWhole(
          formulation.links.map(({ column }) => column),
          relaxed,
        )
      : relaxed.map(Math.round);
    const score = values && formulation.scoreOf(values);
    if (values && score && score.cost < (this.best?.cost ?? Infinity)) this.best = { values, ...score };
  }

  /** Looks for fewer copies first, and then for fewer swaps and bytes. */
  private closeGap(): void {
    const { copiesAtLeast, costOf } = scaleOf(this.problem);
    const step = this.problem.contents.some(({ bytes }) => bytes > 0) ? COST_TOLERANCE : 1 - COST_TOLERANCE;
    const mayBeCheaper = (cost: number): boolean => cost < (this.best?.cost ?? Infinity) - step;
    const mayCopyLess = (cost: number): boolean => copiesAtLeast(cost) < (this.best?.copies ?? Infinity);
    if (!mayBeCheaper(this.bound)) return;
    const provable = this.hosts.length <= MAX_PROVABLE_HOSTS;

    if (mayCopyLess(this.bound)) {
      if (provable) this.addEveryLink();
      const budget = provable ? WORK.proof : WORK.copies;
      const work = this.best ? budget : Infinity;
      const finished = this.branch(mayCopyLess, this.program.work + work);
      if (finished && provable && this.best) this.bound = costOf(this.best.copies, 0, 0);
    }
    if (!this.best || !provable) return;
    this.formulation.requireCopies(this.best.copies);
    this.branch(mayBeCheaper, this.program.work + WORK.ties);
  }

  /**
   * Searches depth first, with each link in turn used and then barred, and says whether it finished. HiGHS has its
   * own branching, but spends seconds on cuts before it can be stopped.
   */
  private branch(isPromising: (cost: number) => boolean, workLimit: number): boolean {
    const { formulation, program } = this;
    if (program.work > workLimit) return false;
    const relaxation = program.relax();
    if (!relaxation || !isPromising(relaxation.cost)) return true;
    // The last of these belongs to the most undecided host, whose choice changes the cost most.
    const link = fullestApart(formulation.links, relaxation.values).at(-1);
    if (!link) {
      this.offer(relaxation.values);
      return true;
    }
    const finished = [1, 0].every((used) => {
      program.bound(link.column, used, used);
      return this.branch(isPromising, workLimit);
    });
    program.bound(link.column, 0, 1);
    return finished;
  }
}

const isFraction = (value: number): boolean => Math.abs(value - Math.round(value)) > EPSILON;

/** Fractional links from the fullest down, no two from one host or to one host. */
function fullestApart(links: readonly Link[], values: Float64Array): Link[] {
  const primaries = new Set<number>();
  const mirrors = new Set<number>();
  const fractional = links.filter(({ column }) => isFraction(values[column]!));
  return fractional
    .sort((a, b) => values[b.column]! - values[a.column]!)
    .filter(({ slot: [primary, mirror] }) => {
      if (primaries.has(primary) || mirrors.has(mirror)) return false;
      primaries.add(primary);
      mirrors.add(mirror);
      return true;
    });
}

import { entryOf, groupBy, range } from '../collections.js';
import { anchorsOf, cohortsOf, type Cohort, type Problem, type Slot } from './problem.js';
import type { Entry, Program } from './program.js';

/**
 * Contents that keep one copy wait in the pool of that host and role; those that keep none, in the loose pool.
 * Going through pools makes the program grow with hosts squared, and not with that times the contents.
 */
export type Pool = number;

/** A variable that counts contents: from a cohort or a pool, to a pool or a slot. */
export interface Flow {
  readonly column: number;
  readonly from: Cohort | Pool;
  readonly to: Pool | Slot;
  readonly copies: number;
}

/** A slot that the program knows, with the 0/1 variable that says whether it is used. */
export interface Link {
  readonly slot: Slot;
  readonly column: number;
}

/**
 * The integer program over pairs of hosts. Both strategies choose links from primaries' hosts to mirrors' hosts:
 * grouped gives each host one link that carries its whole share, and spread a share of links that carry one each.
 */
export class Formulation {
  readonly flows: Flow[] = [];
  readonly links: Link[] = [];
  readonly loosePool: Pool;
  /** Costs are in swaps. A copy outweighs every swap of any plan, and a swap all its bytes. */
  readonly copyCost: number;
  /** The most that swaps and bytes can add to a plan's cost. */
  readonly maxTieCost: number;
  readonly copiesRow: number;
  /** The least and most links at a host, and contents on a link. */
  readonly degree: readonly [number, number];
  private readonly load: readonly [number, number];

  private readonly costs: { column: number; cost: number; copies: number }[] = [];
  private readonly known = new Set<number>();
  private readonly cohortsOn: Map<number, { cohort: Cohort; row: number }[]>;
  private readonly pools: Record<'primary' | 'mirror', Pool[]>;
  private readonly degreeRows: Record<'primary' | 'mirror', number[]>;
  private readonly looseArrivals: number;
  private readonly tradeRows = new Map<number, number>();

  constructor(
    readonly problem: Problem,
    private readonly program: Program,
  ) {
    const { hostCount, contents, mode } = problem;
    const share = [Math.floor(contents.length / hostCount), Math.ceil(contents.length / hostCount)] as const;
    // With at most one primary on a host, the two strategies are the same.
    [this.degree, this.load] = mode === 'grouped' && share[1] > 1 ? [[1, 1], share] : [share, [1, 1]];
    this.maxTieCost = 2 * contents.length + 1;
    this.copyCost = 10 * this.maxTieCost;

    const perHost = (lower: number, upper: number): number[] => range(hostCount).map(() => program.row(lower, upper));
    this.pools = { primary: perHost(0, 0), mirror: perHost(0, 0) };
    this.degreeRows = { primary: perHost(...this.degree), mirror: perHost(...this.degree) };
    this.copiesRow = program.row(-Infinity, Infinity);
    this.looseArrivals = program.row(-contents.filter(({ on }) => !on).length);
    this.loosePool = program.row(0);

    const cohorts = cohortsOf(problem).map((cohort) => ({ cohort, row: program.row(cohort.contents.length) }));
    for (const { cohort, row } of cohorts) this.addDepartures(cohort, row);
    const staying = cohorts.filter(({ cohort }) => this.isSlot(cohort.on));
    this.cohortsOn = groupBy(staying, ({ cohort }) => this.keyOf(cohort.on));
    const trades = [...this.tradeRows.values()].map((row): Entry => [row, -1]);
    program.column(0, Infinity, [[this.looseArrivals, -1], [this.loosePool, 1], ...trades]);

    for (const { cohort } of staying) {
      this.addLink(cohort.on);
      this.addLink([cohort.on[1], cohort.on[0]]);
    }
    // A ring of links makes the program solvable from the start.
    for (const host of range(hostCount)) {
      for (const step of range(this.degree[1])) this.addLink([host, (host + step + 1) % hostCount]);
    }
  }

  has(slot: Slot): boolean {
    return this.known.has(this.keyOf(slot));
  }

  addLink(slot: Slot): void {
    if (this.has(slot)) return;
    this.known.add(this.keyOf(slot));
    const { program, problem } = this;
    const [primary, mirror] = slot;
    const [least, most] = this.load;
    const loadRows = least === most ? [program.row(0)] : [program.row(0, Infinity), program.row(-Infinity, 0)];
    const carried = loadRows.map((row): Entry => [row, 1]);
    const opened = loadRows.map((row, index): Entry => [row, -this.load[index]!]);

    for (const swaps of problem.keepRoles ? [0] : [0, 1]) {
      for (const { cohort, row } of this.cohortsOn.get(this.keyOf(swaps ? [mirror, primary] : slot)) ?? []) {
        const entries: Entry[] = [[row, 1], ...carried];
        if (cohort.contents.length < most) {
          // Without this, a sliver of a link would be enough to keep a small cohort whole.
          const limit = program.row(-Infinity, 0);
          entries.push([limit, 1]);
          opened.push([limit, -cohort.contents.length]);
        }
        this.addFlow(cohort, slot, 0, swaps, entries);
      }
    }
    for (const pool of [this.pools.primary[primary]!, this.pools.mirror[mirror]!]) {
      this.addFlow(pool, slot, 0, 0, [[pool, -1], ...carried]);
    }
    const trade = this.tradeRows.get(this.keyOf([mirror, primary]));
    const traded: Entry[] = trade === undefined ? [] : [[trade, 1]];
    this.addFlow(this.loosePool, slot, 0, 0, [[this.loosePool, -1], ...carried, ...traded]);

    opened.push([this.degreeRows.primary[primary]!, 1], [this.degreeRows.mirror[mirror]!, 1]);
    this.links.push({ slot, column: program.column(0, 1, opened) });
  }

  /** The least that using a link not yet added would change the cost by, at these dual prices. */
  priceOf([primary, mirror]: Slot, duals: Float64Array): number {
    const { pools, degreeRows, load } = this;
    const each = Math.min(duals[pools.primary[primary]!]!, duals[pools.mirror[mirror]!]!, duals[this.loosePool]!);
    const ends = duals[degreeRows.primary[primary]!]! + duals[degreeRows.mirror[mirror]!]!;
    return Math.min(each * load[0], each * load[1]) - ends;
  }

  scoreOf(values: Float64Array): { cost: number; copies: number } {
    const score = { cost: 0, copies: 0 };
    for (const { column, cost, copies } of this.costs) {
      score.cost += cost * (values[column] ?? 0);
      score.copies += copies * (values[column] ?? 0);
    }
    return score;
  }

  private addDepartures(cohort: Cohort, row: number): void {
    for (const { host, role, swaps } of anchorsOf(cohort.on, this.problem)) {
      const pool = this.pools[role][host]!;
      this.addFlow(cohort, pool, 1, swaps, [
        [row, 1],
        [pool, 1],
      ]);
    }
    const entries: Entry[] = [
      [row, 1],
      [this.looseArrivals, 1],
    ];
    if (this.problem.keepRoles && this.isSlot(cohort.on)) entries.push([this.tradeRowOf(cohort), 1]);
    this.addFlow(cohort, this.loosePool, 2, 1, entries);
  }

  /**
   * Loose contents can avoid trading hosts if those from a slot, plus the loose places on its reverse, are no more
   * than all the loose contents (Hall's theorem). Any excess has to trade, and pays for it.
   */
  private tradeRowOf({ on, weight }: Cohort): number {
    return entryOf(this.tradeRows, this.keyOf(on), () => {
      const row = this.program.row(-Infinity, 0);
      const { trade } = this.problem;
      if (trade !== 'never') this.addCost(trade === 'detour' ? 1 : 0, 1, weight, [[row, -1]]);
      return row;
    });
  }

  private addFlow(from: Flow['from'], to: Flow['to'], copies: number, swaps: number, entries: Entry[]): void {
    const column = this.addCost(copies, swaps, typeof from === 'number' ? 0 : from.weight, entries);
    this.flows.push({ column, from, to, copies });
  }

  private addCost(copies: number, swaps: number, weight: number, entries: Entry[]): number {
    const cost = copies * (this.copyCost + weight) + swaps;
    const column = this.program.column(cost, Infinity, copies ? [...entries, [this.copiesRow, copies]] : entries);
    if (cost > 0) this.costs.push({ column, cost, copies });
    return column;
  }

  private isSlot([primary, mirror]: Slot): boolean {
    return primary !== mirror && Math.max(primary, mirror) < this.problem.hostCount;
  }

  private keyOf([primary, mirror]: Slot): number {
    return primary * this.problem.hostCount + mirror;
  }
}

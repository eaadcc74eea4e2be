import { entryOf, range } from '../../base/collections.js';
import {
  anchorsOf,
  degreeOf,
  isAllowed,
  keyOf,
  loadOf,
  scaleOf,
  staysOf,
  type Cohort,
  type Problem,
  type Scale,
  type Slot,
  type Stay,
} from './problem.js';
import type { Entry, Program } from './program.js';

/**
 * Contents that keep one copy wait in the pool of that host and role; those that keep none, in the loose pool.
 * Going through pools makes the program grow with hosts squared, and not with that times the contents.
 */
export type Pool = number;

/** It needs no row: whatever room the other contents leave on the links is exactly what its own fill. */
export const LOOSE_POOL: Pool = -1;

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

/** With more cohorts than this, the stray and trade rows seldom bind and only slow the solver. */
const FEW_COHORTS = 300;

/** The integer program over pairs of hosts. It needs the links of first-links.ts to be solvable, and gains more. */
export class Formulation {
  readonly flows: Flow[] = [];
  readonly links: Link[] = [];

  private readonly scale: Scale;
  private readonly costs: { column: number; cost: number; copies: number }[] = [];
  private readonly known = new Set<number>();
  private readonly stays: Map<number, Stay[]>;
  private readonly cohortRows: Map<Cohort, number>;
  private readonly pools: Record<'primary' | 'mirror', Pool[]>;
  private readonly degreeRows: Record<'primary' | 'mirror', number[]>;
  private readonly totalRow: number;
  /** Once a cohort's own link is used, keeping one copy at either end of it is no different from staying. */
  private readonly strayRows = new Map<Stay, number>();
  /** Counts the loose contents, for the trade rows. */
  private readonly looseRow?: number;
  private readonly tradeRows = new Map<number, number>();

  constructor(
    readonly problem: Problem,
    cohorts: readonly Cohort[],
    private readonly program: Program,
  ) {
    const { hostCount, contents, keepRoles } = problem;
    this.scale = scaleOf(problem);
    this.stays = staysOf(cohorts, problem);

    const poolRows = (): number[] => range(hostCount).map(() => program.row(0));
    this.pools = { primary: poolRows(), mirror: poolRows() };
    const degreeRows = (): number[] => range(hostCount).map((host) => program.row(...degreeOf(host, problem)));
    this.degreeRows = { primary: degreeRows(), mirror: degreeRows() };
    this.totalRow = program.row(contents.length);
    this.cohortRows = new Map(cohorts.map((cohort) => [cohort, program.row(cohort.contents.length)]));

    const few = cohorts.length <= FEW_COHORTS;
    if (few && problem.mode === 'grouped') {
      for (const stay of [...this.stays.values()].flat()) {
        this.strayRows.set(stay, program.row(-Infinity, stay.cohort.contents.length));
      }
    }
    if (few && keepRoles) this.looseRow = program.row(-contents.filter(({ on }) => !on).length);
    for (const cohort of cohorts) this.addDepartures(cohort);
    if (this.looseRow !== undefined) {
      program.column(
        0,
        Infinity,
        [this.looseRow, ...this.tradeRows.values()].map((row) => [row, -1]),
      );
    }
  }

  has(slot: Slot): boolean {
    return this.known.has(this.keyOf(slot));
  }

  addLink(slot: Slot): void {
    if (this.has(slot)) return;
    this.known.add(this.keyOf(slot));
    const { program } = this;
    const [primary, mirror] = slot;
    const [least, most] = loadOf(slot, this.problem);
    const loadRow = program.row(0);
    const carried: Entry[] = [[loadRow, 1]];
    const opened: Entry[] = [
      [loadRow, -least],
      [this.totalRow, least],
    ];
    if (most > least) {
      const extraRow = program.row(-Infinity, 0);
      opened.push([extraRow, -1]);
      program.column(0, 1, [
        [loadRow, -1],
        [extraRow, 1],
        [this.totalRow, 1],
      ]);
    }

    for (const stay of this.stays.get(this.keyOf(slot)) ?? []) {
      const { cohort, swaps } = stay;
      if (this.strayRows.has(stay)) opened.push([this.strayRows.get(stay)!, cohort.contents.length]);
      const entries: Entry[] = [[this.cohortRows.get(cohort)!, 1], ...carried];
      if (cohort.contents.length < most) {
        // Without this, a sliver of a link would be enough to keep a small cohort whole.
        const limit = program.row(-Infinity, 0);
        entries.push([limit, 1]);
        opened.push([limit, -cohort.contents.length]);
      }
      this.addFlow(cohort, slot, 0, swaps, entries);
    }
    for (const pool of [this.pools.primary[primary]!, this.pools.mirror[mirror]!]) {
      this.addFlow(pool, slot, 0, 0, [[pool, -1], ...carried]);
    }
    const trade = this.tradeRows.get(this.keyOf([mirror, primary]));
    const traded: Entry[] = trade === undefined ? [] : [[trade, 1]];
    this.addFlow(LOOSE_POOL, slot, 0, 0, [...carried, ...traded]);

    opened.push([this.degreeRows.primary[primary]!, 1], [this.degreeRows.mirror[mirror]!, 1]);
    this.links.push({ slot, column: program.column(0, 1, opened) });
  }

  /** The least that using a link would change the cost by, at these dual prices. */
  priceOf(slot: Slot, duals: Float64Array): number {
    const [primary, mirror] = slot;
    const { pools, degreeRows } = this;
    const load = loadOf(slot, this.problem);
    const pooled = Math.min(duals[pools.primary[primary]!]!, duals[pools.mirror[mirror]!]!, 0);
    let price = -duals[degreeRows.primary[primary]!]! - duals[degreeRows.mirror[mirror]!]!;
    const offers = [{ each: pooled, count: Infinity }];
    for (const stay of this.stays.get(this.keyOf(slot)) ?? []) {
      const count = stay.cohort.contents.length;
      offers.push({ each: stay.swaps - duals[this.cohortRows.get(stay.cohort)!]!, count });
      if (this.strayRows.has(stay)) price -= count * duals[this.strayRows.get(stay)!]!;
    }
    let carried = 0;
    for (const offer of offers.sort((a, b) => a.each - b.each)) {
      const each = offer.each - duals[this.totalRow]!;
      const taken = Math.max(0, Math.min(offer.count, load[each < 0 ? 1 : 0] - carried));
      price += each * taken;
      carried += taken;
    }
    return price;
  }

  /** Tells the solver what rounding has proved, which it would otherwise branch to find out. */
  requireCopies(least: number): void {
    const copying = this.costs.filter(({ copies }) => copies > 0);
    this.program.require(
      copying.map(({ column, copies }) => [column, copies]),
      least,
    );
  }

  scoreOf(values: Float64Array): { cost: number; copies: number } {
    const score = { cost: 0, copies: 0 };
    for (const { column, cost, copies } of this.costs) {
      score.cost += cost * (values[column] ?? 0);
      score.copies += copies * (values[column] ?? 0);
    }
    return score;
  }

  private addDepartures(cohort: Cohort): void {
    const { on } = cohort;
    const row = this.cohortRows.get(cohort)!;
    const stays = (isAllowed(on, this.problem) ? [on, [on[1], on[0]] as const] : [])
      .flatMap((slot) => this.stays.get(this.keyOf(slot)) ?? [])
      .filter((stay) => stay.cohort === cohort && this.strayRows.has(stay));
    for (const { host, role, swaps } of anchorsOf(on, this.problem)) {
      const pool = this.pools[role][host]!;
      const strayed = stays.filter(({ slot }) => slot[role === 'primary' ? 0 : 1] === host);
      const rows = [row, pool, ...strayed.map((stay) => this.strayRows.get(stay)!)];
      this.addFlow(
        cohort,
        pool,
        1,
        swaps,
        rows.map((index) => [index, 1]),
      );
    }
    const entries: Entry[] = [[row, 1]];
    if (this.looseRow !== undefined) {
      entries.push([this.looseRow, 1]);
      if (isAllowed(on, this.problem)) entries.push([this.tradeRowOf(cohort), 1]);
    }
    this.addFlow(cohort, LOOSE_POOL, 2, 1, entries);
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
    const cost = this.scale.costOf(copies, swaps, weight);
    const column = this.program.column(cost, Infinity, entries);
    if (cost > 0) this.costs.push({ column, cost, copies });
    return column;
  }

  private keyOf(slot: Slot): number {
    return keyOf(slot, this.problem);
  }
}

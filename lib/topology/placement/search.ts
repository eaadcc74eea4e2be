import { range, sum } from '../collections.js';
import { assignSlots } from './assignment.js';
import { Formulation, type Link } from './formulation.js';
import type { Problem, Slot } from './problem.js';
import { Program, type Relaxation } from './program.js';

export interface Placement {
  /** By content. */
  readonly slots: readonly Slot[];
  /** No placement needs fewer copies. */
  readonly lowerBound: number;
}

const EPSILON = 1e-6;

export function findPlacement(problem: Problem): Promise<Placement | undefined> {
  return Program.use((program) => {
    const formulation = new Formulation(problem, program);
    const root = relaxOverAllLinks(formulation, program);
    if (!root) return undefined;
    const copiesAtLeast = (cost: number): number =>
      Math.max(0, Math.ceil((cost - formulation.maxTieCost) / formulation.copyCost - EPSILON));
    let lowerBound = copiesAtLeast(root.bound);
    let best = dive(formulation, program, root);
    if (!best || formulation.scoreOf(best).cost > root.bound + 1e-4) {
      const complete = problem.hostCount <= 32;
      if (complete)
        for (const a of range(problem.hostCount))
          for (const b of range(problem.hostCount)) if (a !== b) formulation.addLink([a, b]);
      program.boundRow(formulation.copiesRow, lowerBound, Infinity);
      if (complete) {
        const result = program.branch({ start: best, gap: 1e-4, work: 1e8 });
        best = result.values ?? best;
        lowerBound = Math.max(lowerBound, copiesAtLeast(result.bound));
      }
    }
    return best && { slots: assignSlots(formulation, best), lowerBound };
  });
}

function relaxOverAllLinks(formulation: Formulation, program: Program): (Relaxation & { bound: number }) | undefined {
  const hosts = range(formulation.problem.hostCount);
  for (;;) {
    const relaxation = program.relax();
    if (!relaxation) return undefined;
    const arrivals = hosts.map(() => 0);
    const wanted = hosts.map((primary) => {
      const cheapest = hosts
        .map((step): Slot => [primary, (primary + step) % hosts.length])
        .filter((slot) => slot[1] !== primary && !formulation.has(slot))
        .map((slot) => ({ slot, price: formulation.priceOf(slot, relaxation.rowDuals) }))
        .filter(({ price }) => price < -EPSILON)
        .sort((a, b) => a.price - b.price);
      const limit = formulation.degree[1] + 1;
      const chosen = cheapest.filter(({ slot }) => arrivals[slot[1]]! < 2 * limit).slice(0, limit);
      for (const { slot } of chosen) arrivals[slot[1]]!++;
      return { chosen, saving: sum(cheapest.slice(0, formulation.degree[1]).map(({ price }) => price)) };
    });
    const bound = relaxation.cost + sum(wanted.map(({ saving }) => saving));
    const slots = wanted.flatMap(({ chosen }) => chosen);
    if (slots.length === 0) return { ...relaxation, bound };
    for (const { slot } of slots) formulation.addLink(slot);
  }
}

function dive(formulation: Formulation, program: Program, root: Relaxation): Float64Array | undefined {
  const fixed: Link[] = [];
  const fix = (links: readonly Link[], lower: number): void =>
    links.forEach(({ column }) => program.bound(column, lower, 1));
  let current: Relaxation | undefined = root;
  while (current) {
    const { values } = current;
    const open = formulation.links
      .filter(({ column }) => values[column]! > EPSILON && values[column]! < 1 - EPSILON)
      .sort((a, b) => values[b.column]! - values[a.column]!);
    if (open.length === 0) break;
    const primaries = new Set<number>(),
      mirrors = new Set<number>();
    let batch = open.filter(
      ({ slot }) => !primaries.has(slot[0]) && !mirrors.has(slot[1]) && primaries.add(slot[0]) && mirrors.add(slot[1]),
    );
    batch = batch.slice(0, Math.ceil(batch.length / 8));
    const before: number = current.cost;
    for (;;) {
      fix(batch, 1);
      current = relaxOverAllLinks(formulation, program);
      if (batch.length === 1 || (current && current.cost < before + formulation.copyCost / 2)) break;
      fix(batch, 0);
      batch = batch.slice(0, Math.ceil(batch.length / 4));
    }
    fixed.push(...batch);
  }
  let whole: Float64Array | undefined = current?.values;
  if (whole?.some((value) => Math.abs(value - Math.round(value)) > EPSILON)) {
    const used = formulation.links.filter(({ column }) => whole![column]! > 0.5);
    fix(used, 1);
    fixed.push(...used);
    whole = program.branch({ gap: 1e-4, work: Infinity }).values;
  }
  fix(fixed, 0);
  return whole?.map(Math.round);
}

import { ExactSearch, FEW_HOSTS } from './exact-search.js';
import { groupedBoundOf } from './grouped-bound.js';
import { cohortsOf, scaleOf, type Problem, type Slot } from './problem.js';
import { Program } from './program.js';
import { sketchOf } from './sketch.js';
import { repairSpread } from './spread-repair.js';

export interface Placement {
  /** By content. */
  readonly slots: readonly Slot[];
  /** No placement needs fewer copies. */
  readonly lowerBound: number;
}

/** Spread needs a link for each content, so its whole program is worth solving only up to these many. */
const MAX_SPREAD_CONTENTS = { copies: 1200, ties: 256 };

/** The placement with the fewest copies, then swaps, then bytes, that bounded work finds. Nothing if none exists. */
export async function findPlacement(problem: Problem, firstLinks: readonly Slot[]): Promise<Placement | undefined> {
  const cohorts = cohortsOf(problem);
  const { copiesAtLeast } = scaleOf(problem);
  const sketch = problem.hostCount > FEW_HOSTS ? await sketchOf(problem, cohorts) : undefined;
  const bound = sketch?.bound ?? 0;

  const repaired = sketch && problem.mode === 'spread' ? repairSpread(problem, cohorts, sketch) : undefined;
  if (repaired) {
    const aim = copiesAtLeast(repaired.cost) > copiesAtLeast(bound) ? 'copies' : 'ties';
    if (repaired.cost <= bound + 1e-6 || problem.contents.length > MAX_SPREAD_CONTENTS[aim]) {
      return { slots: repaired.slots, lowerBound: copiesAtLeast(bound) };
    }
  }

  const kept = (sketch?.keeps ?? []).flatMap(({ primary, mirror }): Slot[] =>
    primary === undefined || mirror === undefined ? [] : [[primary, mirror]],
  );
  const outcome = await Program.use((program) =>
    new ExactSearch(problem, cohorts, program, bound).run(firstLinks, repaired?.slots ?? kept),
  );
  if (!outcome) return undefined;
  const { slots, cost } = repaired && repaired.cost < outcome.cost ? repaired : outcome;
  const proven = copiesAtLeast(outcome.bound);
  const lowerBound = proven < copiesAtLeast(cost) ? Math.max(proven, await groupedBoundOf(problem)) : proven;
  return { slots, lowerBound };
}

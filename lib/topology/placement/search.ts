// Placement is an integer program over pairs of hosts. HiGHS solves its linear relaxations.
//
// 1. On more than a few hosts, a small program first picks the copies that stay. It gives a lower bound.
// 2. For spread, contents exchange hosts until that choice is a valid layout. This often meets the bound and ends the search.
// 3. Otherwise the full program gains pairs of hosts as their dual prices call for them, and is rounded.
// 4. For grouped, a second relaxation, in which each host chooses its links together, tightens the bound. It is skipped
//    where weights make the shares differ.
// 5. Branch and bound works on any gap that is left. On more than 32 hosts, it can improve a plan but not its bound.
//
// Work is counted between solves, so the same input always gives the same result. Above 256 contents, sizes are averaged over
// the contents that share a pair of hosts. With --keep-roles, the extra swap of a copy that lands on its partner's old host is
// avoided only where a simple exchange does it.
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

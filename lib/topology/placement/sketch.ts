import { range, sum } from '../../base/collections.js';
import { anchorsOf, extrasOf, loadOf, scaleOf, staysOf, type Cohort, type Problem, type Stay } from './problem.js';
import { Program, type Entry } from './program.js';

/** How many of a cohort keep a copy on these hosts. An end that is absent may go anywhere. */
export interface Keep {
  readonly cohort: Cohort;
  readonly primary?: number;
  readonly mirror?: number;
  /** May be a fraction. */
  readonly count: number;
}

export interface Sketch {
  /** No placement costs less. */
  readonly bound: number;
  readonly keeps: readonly Keep[];
}

/**
 * Chooses which copies stay, without asking where the others go. That is far quicker than the whole program, and on
 * a large cluster its bound is nearly always met.
 */
export function sketchOf(problem: Problem, cohorts: readonly Cohort[]): Promise<Sketch> {
  const { hostCount, shares, mode } = problem;
  const { costOf } = scaleOf(problem);
  return Program.use((program) => {
    const hostRows = (): number[] => {
      const extras = program.row(0, extrasOf(problem));
      return shares.map(([least, most]) => {
        const row = program.row(-Infinity, least);
        program.column(0, most - least, [
          [row, -1],
          [extras, 1],
        ]);
        return row;
      });
    };
    const room = { primary: hostRows(), mirror: hostRows() };
    const links = mode === 'grouped' && range(2 * hostCount).map(() => program.row(-Infinity, 1));
    const cohortRows = new Map(cohorts.map((cohort) => [cohort, program.row(-Infinity, cohort.contents.length)]));

    // Costs are savings on copying both ends, so that a cohort's slack is what it has left to copy.
    const choices: (Omit<Keep, 'count'> & { column: number })[] = [];
    const choose = (keep: Omit<Keep, 'count'>, swaps: number, most: number, entries: Entry[]): void => {
      const { cohort, primary, mirror } = keep;
      const ends: Entry[] = [];
      if (primary !== undefined) ends.push([room.primary[primary]!, 1]);
      if (mirror !== undefined) ends.push([room.mirror[mirror]!, 1]);
      const cost = costOf(2 - ends.length, swaps, cohort.weight) - costOf(2, 1, cohort.weight);
      choices.push({
        ...keep,
        column: program.column(cost, most, [[cohortRows.get(cohort)!, 1], ...ends, ...entries]),
      });
    };
    for (const cohort of cohorts) {
      for (const { host, role, swaps } of anchorsOf(cohort.on, problem))
        choose({ cohort, [role]: host }, swaps, Infinity, []);
    }

    const mostOf = ({ cohort, slot }: Stay): number => Math.min(cohort.contents.length, loadOf(slot, problem)[1]);
    for (const stays of staysOf(cohorts, problem).values()) {
      const [primary, mirror] = stays[0]!.slot;
      const load = loadOf([primary, mirror], problem);
      const linkRows = links ? [links[primary]!, links[hostCount + mirror]!] : [];
      const stay = (choice: Stay, entries: Entry[]): void =>
        choose({ cohort: choice.cohort, primary, mirror }, choice.swaps, mostOf(choice), entries);
      if (stays.length === 1) {
        stay(
          stays[0]!,
          linkRows.map((row) => [row, 1 / mostOf(stays[0]!)]),
        );
        continue;
      }
      const overflow = sum(stays.map(mostOf)) > load[1] ? [program.row(-Infinity, links ? 0 : 1)] : [];
      const opened = [...linkRows.map((row): Entry => [row, 1]), ...overflow.map((row): Entry => [row, -load[1]])];
      for (const choice of stays) {
        const limit = links ? [program.row(-Infinity, 0)] : [];
        stay(
          choice,
          [...overflow, ...limit].map((row) => [row, 1]),
        );
        opened.push(...limit.map((row): Entry => [row, -mostOf(choice)]));
      }
      if (links) program.column(0, 1, opened);
    }

    // Keeping nothing is always allowed, so there is a solution.
    const { cost, values } = program.relax()!;
    return {
      bound: cost + sum(cohorts.map((cohort) => cohort.contents.length * costOf(2, 1, cohort.weight))),
      keeps: choices
        .map(({ column, ...keep }) => ({ ...keep, count: values[column]! }))
        .filter(({ count }) => count > 1e-6),
    };
  });
}

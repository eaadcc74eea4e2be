// Links on which some placement exists, whatever it would copy. The search starts from them, and without them there is none.
import { range } from '../../base/collections.js';
import { degreeOf, isAllowed, isPlain, loadOf, type Problem, type Slot } from './problem.js';
import { Program } from './program.js';

const ringOf = (problem: Problem): Slot[] =>
  range(problem.hostCount).flatMap((host) =>
    range(degreeOf(host, problem)[1]).map((step): Slot => [host, (host + step + 1) % problem.hostCount]),
  );

export async function firstLinksOf(problem: Problem): Promise<Slot[] | undefined> {
  if (isPlain(problem)) return degreeOf(0, problem)[1] < problem.hostCount ? ringOf(problem) : undefined;
  // Under grouped mirroring every host has a link, and so a segment.
  if (problem.mode === 'grouped' && problem.shares.some(([least]) => least === 0)) return undefined;
  const hosts = range(problem.hostCount);
  const slots = hosts
    .flatMap((primary) => hosts.map((mirror): Slot => [primary, mirror]))
    .filter((slot) => isAllowed(slot, problem));
  if (slots.length === 0) return undefined;
  return Program.use((program) => {
    const degreeRows = (): number[] => hosts.map((host) => program.row(...degreeOf(host, problem)));
    const from = degreeRows();
    const to = degreeRows();
    const count = problem.contents.length;
    const leastRow = program.row(0, count);
    const mostRow = program.row(count, Infinity);
    for (const slot of slots) {
      const [least, most] = loadOf(slot, problem);
      program.column(0, 1, [
        [from[slot[0]]!, 1],
        [to[slot[1]]!, 1],
        [leastRow, least],
        [mostRow, most],
      ]);
    }
    const relaxed = program.relax()?.values;
    const values = relaxed?.some((value) => Math.abs(value - Math.round(value)) > 1e-6)
      ? program.solveWhole([], relaxed)
      : relaxed;
    return values && slots.filter((_, column) => values[column]! > 0.5);
  });
}

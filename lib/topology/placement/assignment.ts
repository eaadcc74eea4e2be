import { entryOf } from '../../base/collections.js';
import { LOOSE_POOL, type Formulation, type Pool } from './formulation.js';
import type { Cohort, Problem, Slot } from './problem.js';

/** Turns the solver's counts into a slot for each content. */
export function assignSlots({ problem, flows }: Formulation, values: Float64Array): Slot[] {
  const slots: Slot[] = [];
  const waiting = new Map<Cohort | Pool, number[]>([
    [LOOSE_POOL, problem.contents.flatMap(({ on }, content) => (on ? [] : [content]))],
  ]);
  const waitingAt = (source: Cohort | Pool): number[] =>
    entryOf(waiting, source, () => (typeof source === 'number' ? [] : [...source.contents]));
  const loose: number[] = [];

  // Cohorts empty before pools do, and their largest contents take the ways with the fewest copies.
  const rank = ({ from, copies }: (typeof flows)[number]): number => (typeof from === 'number' ? 3 : copies);
  for (const { column, from, to } of flows.toSorted((a, b) => rank(a) - rank(b))) {
    const taken = waitingAt(from).splice(0, values[column] ?? 0);
    if (typeof to === 'number') waitingAt(to).push(...taken);
    else for (const content of taken) slots[content] = to;
    if (from === LOOSE_POOL) loose.push(...taken);
  }
  if (problem.keepRoles) untangle(problem, slots, loose);
  return slots;
}

/** Exchanges the slots of loose contents, so that few land on a host they are leaving in the other role. */
function untangle({ contents, racks }: Problem, slots: Slot[], loose: readonly number[]): void {
  const penalty = (content: number, [primary, mirror]: Slot): number => {
    const on = contents[content]!.on;
    const crossings = Number(on?.[1] === primary) + Number(on?.[0] === mirror);
    // One crossing costs a swap. Two are a trade, and so is one whose other end stays in its rack: that costs a copy.
    const isRackTrade = crossings === 1 && racks[on![1]] === racks[primary] && racks[on![0]] === racks[mirror];
    return crossings === 2 || isRackTrade ? 3 : crossings;
  };
  for (let improved = true; improved;) {
    improved = false;
    for (const a of loose) {
      if (penalty(a, slots[a]!) === 0) continue;
      const b = loose.find(
        (b) => penalty(a, slots[b]!) + penalty(b, slots[a]!) < penalty(a, slots[a]!) + penalty(b, slots[b]!),
      );
      if (b === undefined) continue;
      const slotOfA = slots[a]!;
      slots[a] = slots[b]!;
      slots[b] = slotOfA;
      improved = true;
    }
  }
}

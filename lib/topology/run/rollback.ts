import { groupBy } from '../../base/collections.js';
import { Refusal } from '../../base/errors.js';
import { applyStages, movesOf, swapsOf, type Plan, type Stage } from '../model/plan.js';
import { dataSegments, segmentCount, type Topology } from '../model/topology.js';
import { isFinished, isOpen, isRebuild, showsInCatalog, type StepProgress } from './progress.js';

function reverse(steps: readonly StepProgress[]): Stage[] {
  let round = 0;
  return [...groupBy(steps, ({ stage }) => stage).values()].reverse().flatMap((group): Stage[] => {
    const actions = group.map(({ action }) => action);
    const moves = movesOf(actions).map((move) => ({ ...move, from: move.to, to: move.from }));
    const swaps = swapsOf(actions).map((swap) => ({ ...swap, promote: swap.demote, demote: swap.promote }));
    if (moves.length > 0) return [{ kind: 'moves', moves }];
    return swaps.length > 0 ? [{ kind: 'swaps', round: ++round, swaps }] : [];
  });
}

/** The plan that undoes a run's steps, back to its start or to its point of no return. It runs like any other plan. */
export function planRollback(plan: Plan, steps: readonly StepProgress[], actual: Topology): Plan {
  const inEffect = steps.filter((step) => isFinished(step) || (step.attempted && showsInCatalog(step, actual)));
  const before = applyStages(
    plan.before,
    inEffect.map(({ action }) => action),
  );
  // Nothing goes back to a dead host.
  const stages = reverse(inEffect.filter((step) => !isRebuild(step)));
  const count = segmentCount(before);
  const original = segmentCount(plan.before);
  const tables = steps.find(({ action }) => action.kind === 'tables');
  const warnings: string[] = [];

  if (count === original) {
    if (tables?.attempted) stages.push({ kind: 'tables', direction: 'expand', segmentCount: count });
  } else if (count > original && tables && isOpen(tables)) {
    const segments = dataSegments(applyStages(before, stages)).filter(({ content }) => content >= original);
    stages.push({ kind: 'tables', direction: 'shrink', segmentCount: original }, { kind: 'remove', segments });
  } else {
    const [done, again] = count < original ? ['shrink', 'expand'] : ['expand', 'shrink'];
    const verdict =
      `The ${done} to ${count} segments is past its point of no return. ` +
      `To ${again} again, run: ggrebalance --target-segment-count ${original}`;
    if (stages.length === 0) throw new Refusal(verdict);
    warnings.push(`Only the moves and swaps are undone. ${verdict}`);
  }
  return {
    target: {},
    before,
    stages,
    optimal: true,
    lowerBound: movesOf(stages).length,
    cluster: plan.cluster,
    warnings,
  };
}

import type { Forecast } from '../../../lib/ledger/forecast.js';
import { pairsOf } from '../../../lib/topology/model/layout.js';
import { applyStages, movesOf, swapsOf, type Plan } from '../../../lib/topology/model/plan.js';
import { locationOf } from '../../../lib/topology/model/topology.js';
import { pointOfNoReturn, totalsOf } from '../../../lib/topology/review/summary.js';

/** What `--show-plan --json` prints. `moves` has one entry for each copy, and `layout` is the final state. */
export function renderPlanJson(plan: Plan, forecast?: Forecast): object {
  const { optimal, lowerBound, mirrorMode, before, stages, warnings } = plan;
  const { bytes, rounds } = totalsOf(plan);
  const segmentsOf = (kind: 'add' | 'remove') => stages.flatMap((stage) => (stage.kind === kind ? stage.segments : []));
  return {
    optimal,
    lowerBound,
    mirrorMode: mirrorMode ?? null,
    bytes: bytes ?? null,
    rounds,
    estimate: forecast ?? null,
    pointOfNoReturn: pointOfNoReturn(stages) ?? null,
    warnings,
    accessChanges: plan.accessChanges ?? null,
    removed: segmentsOf('remove'),
    added: segmentsOf('add'),
    moves: movesOf(stages),
    swaps: stages.flatMap((stage) =>
      stage.kind === 'swaps' ? swapsOf([stage]).map((swap) => ({ ...swap, round: stage.round })) : [],
    ),
    layout: pairsOf(applyStages(before, stages)).map(({ content, primary, mirror }) => ({
      content,
      primary: { dbid: primary.dbid, ...locationOf(primary) },
      mirror: mirror ? { dbid: mirror.dbid, ...locationOf(mirror) } : null,
    })),
  };
}

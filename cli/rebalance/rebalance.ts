import { requestOf } from './request.js';
import { showPlan, type PlanFiles } from './show-plan.js';

interface Flags extends PlanFiles {
  readonly progress: boolean;
}

export async function planOrRun({ topology, savePlan, planSvg, progress, ...flags }: Flags): Promise<void> {
  const input = await requestOf({ ...flags, noProgress: !progress || undefined });
  if (input.showPlan || topology || savePlan || planSvg) return showPlan(input, { topology, savePlan, planSvg });
  // A plan alone needs no Temporal client.
  const { startOrRejoin } = await import('./start.js');
  process.exitCode = await startOrRejoin(input);
}

import type { Client } from '@temporalio/client';
import { listOf } from '../../lib/base/phrases.js';
import { readTopology } from '../../lib/greengage/cluster/catalog.js';
import { standbyFaults } from '../../lib/greengage/preflight/health.js';
import { otherUtilities } from '../../lib/greengage/preflight/other-utilities.js';
import { groupFaults, hostFaults } from '../../lib/greengage/preflight/preflight.js';
import { isRebuild, remainderOf, runnableSteps, type StepProgress } from '../../lib/topology/run/progress.js';
import { withRun, type Dependencies, type RunCaller } from './attempt.js';

export interface RecheckResult {
  /** What will pass by itself. */
  readonly blocker?: string;
  /** What needs a person. */
  readonly fault?: string;
}

/**
 * Later jobs are left out, lest a steady stream of them hold the run up for ever. They follow a segment that moves.
 * So is icebergPublish, which outlasts a swap and may wait for its catalog without end.
 */
async function icebergJobs(client: Client, startedBefore: number): Promise<string[]> {
  const ids = [];
  for await (const job of client.workflow.list({
    query: `ExecutionStatus = 'Running' AND WorkflowType IN ('icebergInsert', 'icebergMerge', 'icebergLoad')`,
  }))
    if (job.startTime.getTime() <= startedBefore) ids.push(job.workflowId);
  return ids.length > 0 ? [`Iceberg jobs are at work: ${listOf(ids)}.`] : [];
}

/** While a content may lack its mirror, going on is safer than any wait. */
const isUrgent = (step: StepProgress): boolean =>
  isRebuild(step) || (step.state === 'running' && step.attempted && !['tables', 'remove'].includes(step.action.kind));

export const recheckActivities = (dependencies: Dependencies) => ({
  /** Preflight again, for what is left of the plan. Only a `thorough` one looks at the hosts. */
  recheck: (run: RunCaller, { thorough, since }: { thorough: boolean; since: number }): Promise<RecheckResult> =>
    withRun(dependencies, run, async ({ cluster, plan, steps }) => {
      const next = runnableSteps(steps);
      if (next.length === 0 || next.some(isUrgent)) return {};
      const { action, attempted } = next[0]!;
      const waits = [
        ...(await otherUtilities(cluster, { isExpanding: action.kind === 'add' && attempted })),
        ...(await standbyFaults(cluster, await readTopology(cluster.session))),
        ...(action.kind === 'moves' || action.kind === 'tables' ? [] : await icebergJobs(dependencies.client, since)),
      ];
      if (waits.length > 0) return { blocker: waits.join('\n') };
      const faults = thorough ? await hostFaults(cluster, remainderOf(plan, steps), run.settings) : [];
      if (faults.length === 0) return {};
      const fault = groupFaults(faults, 'Could not pass preflight again');
      cluster.log('ERROR', fault);
      return { fault };
    }),
});

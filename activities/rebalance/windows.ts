import { asksFor } from '../../lib/greengage/planning/input-files.js';
import { bindToSchedule, isResumable, isScheduleSpent, latestPlan } from '../../lib/ledger/runs.js';
import { withCluster, type Dependencies, type RebalanceCaller } from './attempt.js';
import type { PlanRequest } from './messages.js';

export const windowActivities = (dependencies: Dependencies) => ({
  retireSchedule: (scheduleId: string): Promise<void> =>
    dependencies.client.schedule.getHandle(scheduleId).pause('Its rebalance has ended.'),

  /** Whether a schedule's window has work. */
  claimWindow: (
    caller: RebalanceCaller,
    input: PlanRequest,
    schedule: string,
  ): Promise<'open' | 'spent' | 'occupied'> =>
    withCluster(dependencies, caller, async (cluster) => {
      if (await isScheduleSpent(cluster.session, schedule)) return 'spent';
      const earlier = await latestPlan(cluster.session);
      if (!earlier || !isResumable(earlier) || earlier.schedule === schedule) return 'open';
      if (await asksFor(earlier.plan, input)) await bindToSchedule(cluster.session, earlier.id, schedule);
      else if (earlier.state === 'open') return 'occupied';
      return 'open';
    }),
});

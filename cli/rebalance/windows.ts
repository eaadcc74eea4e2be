import { randomUUID } from 'node:crypto';
import { Refusal } from '../../lib/base/errors.js';
import { asksFor } from '../../lib/greengage/planning/input-files.js';
import { isResumable, latestPlan } from '../../lib/ledger/runs.js';
import type { WindowInput } from '../../workflows/rebalance/contracts.js';
import { DEFAULT_SCHEDULE } from '../shared/flags.js';
import type { ScheduledWork } from '../shared/scheduled.js';
import { readLedger } from './link.js';
import { requestOf } from './request.js';
import { planOf } from './show-plan.js';

export async function scheduledWindows(flags: object): Promise<ScheduledWork> {
  const { duration, ...request } = await requestOf(flags);
  if (duration === undefined)
    throw new Refusal(
      "Give --duration for a rebalance's windows, or name an Iceberg job, as in: iceberg maintain NAMESPACE.",
    );
  const earlier = await readLedger(latestPlan);
  if (!(earlier && isResumable(earlier) && (await asksFor(earlier.plan, request)))) {
    if (earlier?.state === 'open')
      throw new Refusal(`Plan ${earlier.id} is unfinished. Schedule it by naming no target, or end it first.`);
    // An impossible target should be refused now, and not in the night.
    for (const warning of (await planOf({ ...request, duration })).warnings) console.error(`Warning: ${warning}`);
  }
  return {
    defaultName: DEFAULT_SCHEDULE,
    workflowType: 'rebalanceWindow',
    inputFor: (cluster): WindowInput => ({ schedule: randomUUID(), duration, rebalance: { ...request, cluster } }),
    memo: { duration },
  };
}

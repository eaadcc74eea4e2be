// Whether the cluster is still what the plan, as far as it has run, expects.
import { StalePlan } from '../../lib/base/errors.js';
import { listOf } from '../../lib/base/phrases.js';
import { probeTopology } from '../../lib/greengage/cluster/catalog.js';
import { driftOf } from '../../lib/topology/run/drift.js';
import { expectedTopology, unsettledContents } from '../../lib/topology/run/progress.js';
import type { RunAttempt } from './attempt.js';

export const driftIn = async ({ cluster, plan, steps }: RunAttempt): Promise<string[]> =>
  driftOf(expectedTopology(plan, steps), await probeTopology(cluster), unsettledContents(steps));

export const driftMessage = (drift: readonly string[]): string =>
  `The cluster has changed under the plan: ${listOf(drift)}. ` +
  'Put it back (gprecoverseg, then gprecoverseg -r) and retry, or cancel and run ggrebalance again. ' +
  'If a host is lost for good, run ggrebalance --remove-hosts HOST.';

export async function requireFreshPlan(attempt: RunAttempt): Promise<void> {
  const drift = await driftIn(attempt);
  if (drift.length > 0) throw new StalePlan(driftMessage(drift));
}

// Figures for the run's report. A failure to get one must not fail its step.
import { sum } from '../../lib/base/collections.js';
import { messageOf } from '../../lib/base/errors.js';
import type { Cluster } from '../../lib/greengage/cluster/cluster.js';
import { measureCopies, type Copy } from '../../lib/greengage/cluster/survey.js';
import { estimatePlan } from '../../lib/ledger/forecast.js';
import { saveEstimate } from '../../lib/ledger/run-record.js';
import type { Plan } from '../../lib/topology/model/plan.js';
import type { Settings } from '../../lib/topology/run/settings.js';
import type { RunAttempt } from './attempt.js';

const ifPossible = <Result>({ log }: Cluster, what: string, measure: () => Promise<Result>): Promise<Result | void> =>
  measure().catch((error: unknown) => log('DEBUG', `The report will lack ${what}: ${messageOf(error)}`));

export async function recordEstimate(cluster: Cluster, planId: string, plan: Plan, settings: Settings): Promise<void> {
  if (settings.skipResourceEstimation) return;
  await ifPossible(cluster, 'an estimate', async () =>
    saveEstimate(cluster.session, planId, await estimatePlan(cluster, plan, settings)),
  );
}

export const recordCopies = ({ cluster, ledger }: RunAttempt, stepId: string, copies: readonly Copy[]): Promise<void> =>
  ifPossible(cluster, `the size of ${stepId}`, async () =>
    ledger.addBytes(stepId, sum([...(await measureCopies(cluster, copies)).values()])),
  );

export async function countingWal<Result>(
  { cluster, ledger }: RunAttempt,
  work: () => Promise<Result>,
): Promise<Result> {
  const position = (): Promise<number | void> =>
    ifPossible(cluster, 'some WAL', () => cluster.tables.walPosition(cluster.session));
  const before = await position();
  return work().finally(async () => {
    const after = before && (await position());
    if (before && after) await ifPossible(cluster, 'some WAL', () => ledger.addBytes('tables', after - before));
  });
}

import prettyBytes from 'pretty-bytes';
import { counted } from '../../lib/base/phrases.js';
import { probeTopology, readTopology } from '../../lib/greengage/cluster/catalog.js';
import { replayLag } from '../../lib/greengage/mirrors/replication.js';
import { swapRoles } from '../../lib/greengage/mirrors/role-swap.js';
import { activeQueries, unloggedWarning } from '../../lib/greengage/mirrors/swap-cost.js';
import { actingPairs, isInSync } from '../../lib/topology/model/acting-pairs.js';
import { swapsOf, type Swap } from '../../lib/topology/model/plan.js';
import { contentsOf, runnableSteps, type StepProgress } from '../../lib/topology/run/progress.js';
import { withRun, type Dependencies, type RunAttempt, type RunCaller } from './attempt.js';
import { requireFreshPlan } from './drift.js';
import type { ApprovalRequest } from './messages.js';
import { firstLines } from './summary.js';

export const swapsIn = (steps: readonly StepProgress[]): Swap[] => swapsOf(steps.map(({ action }) => action));

/** Records each swap as done or not. Returns the causes. */
export async function recordSwaps(
  { ledger }: RunAttempt,
  steps: readonly StepProgress[],
  faults: ReadonlyMap<number, string>,
): Promise<Map<string, string>> {
  const faultOf = (step: StepProgress): string | undefined => faults.get(contentsOf(step)[0]!);
  await ledger.apply(steps.filter((step) => !faultOf(step)).map(({ id }) => id));
  return new Map(steps.filter(faultOf).map((step) => [step.id, faultOf(step)!]));
}

// A round can hold thousands of swaps, so these activities find it in the ledger and are not told its steps.
export const swapActivities = (dependencies: Dependencies) => ({
  describeSwaps: (run: RunCaller, round: number, announce: boolean): Promise<ApprovalRequest> =>
    withRun(dependencies, run, async ({ cluster, steps }) => {
      const topology = await readTopology(cluster.session);
      const hosts = new Map(topology.map(({ dbid, host }) => [dbid, host]));
      const swaps = swapsIn(runnableSteps(steps)).map((swap) => ({
        ...swap,
        from: hosts.get(swap.demote)!,
        to: hosts.get(swap.promote)!,
      }));
      const unloggedLoss = await unloggedWarning(cluster, topology, swaps);
      const queries = await activeQueries(cluster.session);
      if (announce) {
        const lines = swaps.map(({ content, from, to }) => `  content ${content}: primary from ${from} to ${to}`);
        cluster.log(
          'INFO',
          [`Swap round ${round} is next, and would now cancel ${counted(queries, 'query', 'queries')}:`, ...lines].join(
            '\n',
          ),
        );
        if (unloggedLoss) cluster.log('WARNING', unloggedLoss);
      }
      return {
        planId: run.planId,
        round,
        swapCount: swaps.length,
        swaps: firstLines(swaps),
        activeQueries: queries,
        unloggedLoss,
      };
    }),

  /** What holds the round back: a pair that is out of sync, or further behind than --replay-lag. */
  swapBlocker: (run: RunCaller): Promise<string | undefined> =>
    withRun(dependencies, run, async ({ cluster, steps }) => {
      const pairs = actingPairs(await probeTopology(cluster));
      const limit = run.settings.replayLag;
      // A pair that an earlier try left half swapped needs the swap itself to put it right.
      for (const { content } of swapsIn(runnableSteps(steps).filter(({ attempted }) => !attempted))) {
        const pair = pairs.get(content)!;
        if (!isInSync(pair)) return `The mirror of content ${content} is not in sync.`;
        const lag = limit === undefined ? 0 : await replayLag(cluster, pair.primary);
        if (lag > (limit ?? 0) * 1e9) {
          return `The mirror of content ${content} has ${lag < Infinity ? prettyBytes(lag) : 'an unknown amount'} of WAL to replay, over --replay-lag.`;
        }
      }
      return undefined;
    }),

  swapRoles: (run: RunCaller, round: number): Promise<void> =>
    withRun(dependencies, run, async (attempt) => {
      const { cluster, ledger } = attempt;
      const steps = runnableSteps(attempt.steps).filter(
        ({ action }) => action.kind === 'swaps' && action.round === round,
      );
      if (steps.length === 0) return;
      const ids = steps.map(({ id }) => id);
      if (!steps.some(({ attempted }) => attempted)) await requireFreshPlan(attempt);
      await ledger.start(ids);
      await ledger.begin(ids);
      await ledger.loseMirror(ids);
      cluster.log('INFO', `Executing role swaps for ${counted(steps.length, 'segment')}`);
      const causes = await recordSwaps(attempt, steps, await swapRoles(cluster, swapsIn(steps), run.settings));
      for (const [id, cause] of causes) await ledger.blame(id, cause);
      if (causes.size > 0) throw new Error([...causes.values()][0]);
    }),
});

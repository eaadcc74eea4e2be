import { StalePlan, messageOf } from '../../lib/base/errors.js';
import type { Cluster } from '../../lib/greengage/cluster/cluster.js';
import { moveMethodOf, moveMirrors, type MoveOptions, type MoveTask } from '../../lib/greengage/mirrors/mirror-move.js';
import { actingPairs } from '../../lib/topology/model/acting-pairs.js';
import { movesOf } from '../../lib/topology/model/plan.js';
import { describeStep, expectedTopology, isOpen, type StepProgress } from '../../lib/topology/run/progress.js';
import type { Settings } from '../../lib/topology/run/settings.js';
import { withRun, type Dependencies, type RunAttempt, type RunCaller } from './attempt.js';
import { requireFreshPlan } from './drift.js';
import { recordCopies } from './measuring.js';
import { bytesPerSecond } from './sequence.js';

export const moveOptions = ({ dialect }: Cluster, settings: Settings): MoveOptions => ({
  ...settings,
  moveMethod: moveMethodOf(settings, dialect),
  maxRate: bytesPerSecond(settings),
});

export function moveTask(attempt: RunAttempt, step: StepProgress): MoveTask {
  const { cluster, plan, steps, ledger } = attempt;
  const move = movesOf([step.action])[0]!;
  return {
    move,
    primary: actingPairs(expectedTopology(plan, steps)).get(move.content)!.primary,
    attempted: step.attempted,
    begin: () => ledger.begin([step.id]),
    loseMirror: () => ledger.loseMirror([step.id]),
    arrive: async () => {
      await ledger.apply([step.id]);
      cluster.log('INFO', `The mirror of content ${move.content} is in sync on ${move.to.host}`);
      await recordCopies(attempt, step.id, [{ ...move.to, content: move.content }]);
    },
  };
}

export const moveActivities = (dependencies: Dependencies) => ({
  moveMirrors: (run: RunCaller, stepIds: readonly string[]): Promise<void> =>
    withRun(dependencies, run, async (attempt) => {
      const { cluster, ledger } = attempt;
      const steps = attempt.steps.filter((step) => stepIds.includes(step.id) && isOpen(step));
      // Once a mirror has been stopped, finishing is safer than stopping for a change elsewhere.
      if (!steps.some(({ attempted }) => attempted)) await requireFreshPlan(attempt);
      await ledger.start(steps.map(({ id }) => id));
      for (const step of steps) cluster.log('INFO', `About to ${describeStep(step)}`);

      const tasks = new Map(steps.map((step) => [moveTask(attempt, step), step.id]));
      const failures = await moveMirrors(cluster, [...tasks.keys()], moveOptions(cluster, run.settings));
      for (const [task, error] of failures) await ledger.blame(tasks.get(task)!, messageOf(error));
      const errors = [...failures.values()];
      if (errors.length > 0) throw (errors.find((error) => !(error instanceof StalePlan)) ?? errors[0]) as Error;
    }),
});

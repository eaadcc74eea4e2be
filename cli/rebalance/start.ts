import { WorkflowExecutionAlreadyStartedError, WorkflowNotFoundError } from '@temporalio/client';
import { Refusal } from '../../lib/base/errors.js';
import { pollUntil } from '../../lib/base/poll.js';
import { probeTopology } from '../../lib/greengage/cluster/catalog.js';
import { asksFor, isBare, readTarget } from '../../lib/greengage/planning/input-files.js';
import { readPlan } from '../../lib/ledger/runs.js';
import { newlyDeadHosts } from '../../lib/topology/model/dead-hosts.js';
import { settingsSchema } from '../../lib/topology/run/settings.js';
import { clusterHome } from '../../workers/home.js';
import { ensureService } from '../../workers/temporal.js';
import { REBALANCE_ID, resume, rollback, type RebalanceInput } from '../../workflows/rebalance/contracts.js';
import { TASK_QUEUE } from '../../workflows/shared/queues.js';
import { lookAtCluster } from '../shared/cluster.js';
import { isRunning, type RunLink } from '../shared/run-link.js';
import { followRebalance } from './follow.js';
import { linkTo, queryStatus, readLedger } from './link.js';
import { openTerminal } from './terminal.js';

const tellsOfDeadHost = (planId: string, input: RebalanceInput): Promise<boolean> =>
  lookAtCluster(async (cluster) => {
    const topology = await probeTopology(cluster);
    const { plan } = await readPlan(cluster.session, planId);
    return newlyDeadHosts(plan, topology, await readTarget(input)).length > 0;
  });

/** Passes a command on to the run in progress. Returns false if that has ended meanwhile. */
async function rejoin(link: RunLink, input: RebalanceInput): Promise<boolean> {
  let planId: string | undefined;
  async function hasPlan(): Promise<boolean> {
    const status = await queryStatus(link);
    planId = status?.planId;
    return Boolean(planId) || !(await isRunning(link));
  }
  if (!(await pollUntil(hasPlan, { timeoutMs: 300_000 }))) {
    throw new Error('A rebalance has been started, but has made no plan. Check its worker with "ggflow doctor".');
  }
  if (!planId || !(await isRunning(link))) return false;

  const id = planId;
  if (input.removeHosts && (await tellsOfDeadHost(id, input))) {
    // A cancel would wait for steps that need the dead host. The next workflow settles them without it.
    await link.handle.terminate('A dead host is being removed.');
    return false;
  }
  if (
    input.clean ||
    !((await isBare(input)) || (await asksFor((await readLedger((session) => readPlan(session, id))).plan, input)))
  ) {
    throw new Refusal(
      `Plan ${id} is in progress. Rejoin it with a bare ggrebalance, undo it with --rollback, or end it with "ggflow cancel".`,
    );
  }
  await link.handle.signal(input.rollback ? rollback : resume, {
    ...settingsSchema.parse(input),
    duration: input.duration,
    end: input.end,
  });
  return true;
}

/** Temporal answers "not found" to a signal or a terminate for a workflow that has just ended. */
function unlessEnded(error: unknown): false {
  if (error instanceof WorkflowNotFoundError) return false;
  throw error;
}

function summaryOf({ rollback, clean }: RebalanceInput): string {
  if (rollback) return 'Roll back a rebalance';
  return clean ? 'Drop the ledger' : 'Rebalance the cluster';
}

/** Returns the exit code. */
export async function startOrRejoin(input: RebalanceInput): Promise<number> {
  const home = await clusterHome();
  const terminal = openTerminal(home, input);
  const link = await linkTo(home, await ensureService(home, true));
  for (;;) {
    try {
      await link.client.workflow.start('rebalance', {
        workflowId: REBALANCE_ID,
        taskQueue: TASK_QUEUE,
        args: [{ ...input, cluster: home.identity }],
        staticSummary: summaryOf(input),
      });
      break;
    } catch (error) {
      if (!(error instanceof WorkflowExecutionAlreadyStartedError)) throw error;
      if (await rejoin(link, input).catch(unlessEnded)) break;
    }
  }
  if (link.service.webUi && !input.clean) terminal.say('INFO', `Temporal's web UI is at ${link.service.webUi}`);
  return followRebalance(link, terminal, input);
}

// Work on tables can take days in one activity. So it asks its workflow now and then what the operator has ordered since.
import { Context } from '@temporalio/activity';
import { delaySeconds } from '../../lib/base/time.js';
import { openWatch, type RunWatch } from '../../lib/ledger/run-watch.js';
import type { Settings } from '../../lib/topology/run/settings.js';
import type { Dependencies, RunAttempt, RunCaller } from './attempt.js';
import type { StandingOrders } from './messages.js';

const ANSWER_WITHIN_MS = 5000;

export interface Operator {
  /** As of the watch's last publication. */
  settings(): Settings;
  readonly watch: RunWatch;
  /** For a wait that the activity sits out. It has the run show the blocker, unless it shows one already. */
  showBlocker(blocker: string): Promise<void>;
}

export const lockTimeoutMs = ({ lockTimeout }: Settings): number => Math.ceil(lockTimeout * 1000);

export async function consultOperator(
  { client }: Dependencies,
  run: RunCaller,
  { cluster }: RunAttempt,
): Promise<Operator> {
  const handle = client.workflow.getHandle(Context.current().info.workflowExecution!.workflowId);
  let orders: StandingOrders = { settings: run.settings, endOrders: [] };
  const soon = <Result>(call: () => Promise<Result>): Promise<Result | undefined> =>
    client.connection.withDeadline(Date.now() + ANSWER_WITHIN_MS, call).catch(() => undefined);
  async function readRules() {
    orders = (await soon(() => handle.query<StandingOrders>('standingOrders'))) ?? orders;
    if (orders.isBlocked && watch.isMoving()) await soon(() => handle.signal('heldUp'));
    const seconds = delaySeconds(String(orders.settings.endBlockersAfter));
    return { afterMs: seconds && seconds * 1000, orders: orders.endOrders };
  }
  async function showBlocker(blocker: string): Promise<void> {
    if (!orders.isBlocked) await soon(() => handle.signal('heldUp', blocker));
  }
  const watch: RunWatch = await openWatch(cluster, run.planId, lockTimeoutMs(run.settings), readRules);
  return { settings: () => orders.settings, watch, showBlocker };
}

// How a rebalance finds its plan: a new one, the one that an earlier run left, or that one's reverse.
import { uuid4 } from '@temporalio/workflow';
import { durationSeconds } from '../../lib/base/time.js';
import { activities, callerOf, runOf } from './calls.js';
import type { RebalanceInput, RebalanceResult } from './contracts.js';
import { enter, type RunState } from './state.js';
import { refusal } from '../shared/validation.js';

const newPlanId = (): string => `${new Date().toISOString().slice(0, 10).replaceAll('-', '')}-${uuid4().slice(0, 8)}`;

/** Checks a drafted plan, and only then writes it to the ledger and makes it the run's. */
async function adopt(
  state: RunState,
  planId: string,
  input: Pick<RebalanceInput, 'takeOver' | 'schedule'>,
  undoes?: string,
): Promise<void> {
  await activities(state, 'Preflight').preflight(callerOf(state), planId, input.schedule !== undefined);
  const { takeOver, schedule } = input;
  await activities(state, 'Record the plan').recordPlan(callerOf(state), {
    planId,
    undoes,
    takeOver,
    schedule,
    given: state.given,
  });
  Object.assign(state, {
    planId,
    isRollback: undoes !== undefined,
    request: undefined,
    approval: undefined,
    checked: 'plan',
    deadHosts: undefined,
    failures: [],
    decisions: [],
  });
}

/** Turns the run round. The reverse is a plan of its own, so it too can be paused and resumed. */
export async function startRollback(state: RunState): Promise<void> {
  const planId = newPlanId();
  await activities(state, 'Plan the rollback').draftRollback(runOf(state), planId);
  await adopt(state, planId, {}, state.planId);
}

/** Returns a result if there is no plan to run. */
export async function openRun(state: RunState, input: RebalanceInput): Promise<RebalanceResult | undefined> {
  const { cluster, end, earlier, deadHosts } = await activities(state, 'Read the topology and the ledger').inspect(
    callerOf(state),
    input,
  );
  Object.assign(state, { cluster, deadHosts });
  state.deadline ??= input.duration === undefined ? end : Date.now() + 1000 * durationSeconds(String(input.duration))!;
  if (input.clean) return activities(state, 'Drop the ledger').dropLedger(callerOf(state));
  if (input.rollback && !earlier) throw refusal('There is no run to roll back.');
  if (input.rollback && earlier?.isRollback && !earlier.isResumable)
    throw refusal('The last run has been rolled back already.');

  const takesUp = !input.showPlan && (input.rollback || earlier?.isResumable) ? earlier : undefined;
  const goesOn = Boolean(takesUp?.isWanted || takesUp?.isAmended);
  const resumes =
    takesUp &&
    (input.rollback
      ? takesUp.isRollback
      : takesUp.isWanted && !takesUp.isAmended && (!takesUp.isStale || takesUp.isMidResize || takesUp.isRollback));
  if (takesUp && !resumes && !input.rollback && !takesUp.isAmended && takesUp.isMidResize) {
    throw refusal(
      `Plan ${takesUp.planId} stopped in the middle of a shrink or expand. Finish it with a bare ggrebalance, or undo it with --rollback.`,
    );
  }
  if (takesUp) {
    if (input.rollback || goesOn) state.given = { ...takesUp.given, ...state.given };
    Object.assign(state, { planId: takesUp.planId, isRollback: takesUp.isRollback });
    await activities(state, 'Take up the earlier run').takeUp(runOf(state), {
      takeOver: input.takeOver,
      resumes: Boolean(resumes),
      given: state.given,
    });
    if (resumes) return undefined;
    enter(state, 'planning', 'Settling the steps that the earlier run left');
    await activities(state, 'Settle unfinished steps').settleSteps(runOf(state));
    await activities(state, 'Delete old directories').cleanUp(runOf(state));
    if (input.rollback) return void (await startRollback(state));
  }

  const planId = newPlanId();
  const summary = await activities(state, 'Plan').draftPlan(callerOf(state), planId, input, goesOn);
  if (input.showPlan) return { outcome: 'planned', summary };
  if (summary.length === 0) {
    if (takesUp) await activities(state, 'Close the earlier run').closeRun(runOf(state), 'replaced');
    return { outcome: 'unchanged', summary: ['The cluster is already in that shape.'] };
  }
  return void (await adopt(state, planId, input));
}

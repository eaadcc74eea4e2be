// How a rebalance finds its plan: a new one, the one that an earlier run left, or that one's reverse.
import { uuid4 } from '@temporalio/workflow';
import type { RebalanceResult } from '../../activities/rebalance/messages.js';
import type { EarlierRun } from '../../activities/rebalance/opening.js';
import { refusal } from '../shared/validation.js';
import { activities, callerOf, runOf } from './calls.js';
import type { RebalanceInput } from './contracts.js';
import { deadlineAfter, type RunState } from './state.js';
import { adoptPlan, changeSettings, enter, pinCluster, takeUpPlan } from './transitions.js';

const newPlanId = (): string => `${new Date().toISOString().slice(0, 10).replaceAll('-', '')}-${uuid4().slice(0, 8)}`;

/** Checks a drafted plan, and only then writes it to the ledger and makes it the run's. */
async function adoptDraft(
  state: RunState,
  planId: string,
  { takeOver, schedule }: Pick<RebalanceInput, 'takeOver' | 'schedule'>,
  undoes?: string,
): Promise<void> {
  await activities(state, 'Preflight').preflight(callerOf(state), planId, schedule !== undefined);
  const entry = { planId, undoes, takeOver, schedule, given: state.given };
  await activities(state, 'Record the plan').recordPlan(callerOf(state), entry);
  adoptPlan(state, planId, undoes !== undefined);
}

/** The reverse is a plan of its own, so it too can be paused and resumed. */
export async function adoptRollbackPlan(state: RunState): Promise<void> {
  const planId = newPlanId();
  await activities(state, 'Plan the rollback').draftRollback(runOf(state), planId);
  await adoptDraft(state, planId, {}, state.planId);
}

/** `replan` keeps the earlier run's destination, and `replace` gives it up. */
type Sequel = 'resume' | 'rollBack' | 'replan' | 'replace';

/** What the request means for the latest run in the ledger. Undefined if it has nothing to do with it. */
function sequelOf(input: RebalanceInput, earlier?: EarlierRun): Sequel | undefined {
  if (input.rollback) {
    if (!earlier) throw refusal('There is no run to roll back.');
    if (earlier.isRollback && !earlier.isResumable) throw refusal('The last run has been rolled back already.');
    return earlier.isRollback ? 'resume' : 'rollBack';
  }
  if (input.showPlan || !earlier?.isResumable) return undefined;
  if (earlier.isAmended) return 'replan';
  if (earlier.isWanted) {
    const mustKeepItsPlan = earlier.isMidResize || earlier.isRollback;
    return earlier.isStale && !mustKeepItsPlan ? 'replan' : 'resume';
  }
  if (!earlier.isMidResize) return 'replace';
  const tables = earlier.unmovedTables ? `${earlier.unmovedTables} ` : '';
  throw refusal(
    `Plan ${earlier.planId} stopped in the middle of a shrink or expand. ${tables}Finish it with a bare ggrebalance, or undo it with --rollback.`,
  );
}

/** Takes the earlier run's lease. Unless its plan is resumed, this also settles the steps that it left half done. */
async function takeUp(
  state: RunState,
  { takeOver }: RebalanceInput,
  earlier: EarlierRun,
  sequel: Sequel,
): Promise<void> {
  const resumes = sequel === 'resume';
  if (sequel !== 'replace') changeSettings(state, { ...earlier.given, ...state.given });
  takeUpPlan(state, earlier);
  await activities(state, 'Take up the earlier run').takeUp(runOf(state), { takeOver, resumes, given: state.given });
  if (resumes) return;

  enter(state, 'planning', 'Settling the steps that the earlier run left');
  await activities(state, 'Settle unfinished steps').settleSteps(runOf(state));
  await activities(state, 'Delete old directories').cleanUp(runOf(state));
}

async function makePlan(state: RunState, input: RebalanceInput, sequel?: Sequel): Promise<RebalanceResult | undefined> {
  const planId = newPlanId();
  const summary = await activities(state, 'Plan').draftPlan(callerOf(state), planId, input, sequel === 'replan');
  if (input.showPlan) return { outcome: 'planned', summary };
  if (summary.length === 0) {
    if (sequel) await activities(state, 'Close the earlier run').closeRun(runOf(state), 'replaced');
    return { outcome: 'unchanged', summary: ['The cluster is already in that shape.'] };
  }
  await adoptDraft(state, planId, input);
  return undefined;
}

/** Returns a result if there is no plan to run. */
export async function openRun(state: RunState, input: RebalanceInput): Promise<RebalanceResult | undefined> {
  enter(state, 'planning', 'Planning');
  const found = await activities(state, 'Read the topology and the ledger').inspect(callerOf(state), input);
  const deadline = input.duration === undefined ? found.end : deadlineAfter(input.duration);
  pinCluster(state, found.cluster, found.deadHosts, deadline);
  if (input.clean) return activities(state, 'Drop the ledger').dropLedger(callerOf(state));

  const sequel = sequelOf(input, found.earlier);
  if (sequel) await takeUp(state, input, found.earlier!, sequel);
  if (sequel === 'rollBack') await adoptRollbackPlan(state);
  if (sequel === 'rollBack' || sequel === 'resume') return undefined;
  return makePlan(state, input, sequel);
}

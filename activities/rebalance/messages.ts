// What the rebalance workflow and its activities tell each other, and the workflow passes on to people.
import type { TargetInput } from '../../lib/greengage/planning/input-files.js';
import type { EndOrder } from '../../lib/ledger/blocker-rules.js';
import type { Swap } from '../../lib/topology/model/plan.js';
import type { Choice } from '../../lib/topology/run/defaults.js';
import type { GivenSettings, Settings } from '../../lib/topology/run/settings.js';

/** The part of a rebalance's input that says what to plan. */
export interface PlanRequest extends TargetInput, GivenSettings {
  readonly plan?: string;
  readonly showPlan?: boolean;
  readonly takeOver?: boolean;
  readonly schedule?: string;
  readonly duration?: string | number;
  readonly end?: string;
}

export interface Decision {
  /** Unset, the choice is for every step that is parked. */
  readonly stepId?: string;
  readonly choice: Choice;
}

/** The answer to the query `standingOrders`, which activities put to their workflow. */
export interface StandingOrders {
  readonly settings: Settings;
  readonly endOrders: readonly EndOrder[];
  /** Whether the run shows that something holds it up. */
  readonly isBlocked?: boolean;
}

export interface ApprovalRequest {
  readonly planId: string;
  readonly round: number;
  readonly swapCount: number;
  /** The first hundred. The log has them all. */
  readonly swaps: readonly (Swap & { readonly from: string; readonly to: string })[];
  /** Queries and open transactions that the swap would have cancelled, when last counted. */
  readonly activeQueries: number;
  /** Set if the swap would empty unlogged tables. */
  readonly unloggedLoss?: string;
}

export interface Failure {
  readonly stepId: string;
  readonly cause: string;
  readonly choices: readonly Choice[];
}

export interface RebalanceResult {
  readonly outcome: 'done' | 'rolledBack' | 'unchanged' | 'planned' | 'cleaned' | 'incomplete' | 'cancelled';
  readonly planId?: string;
  /** The first hundred lines. The log has them all. */
  readonly summary: readonly string[];
}

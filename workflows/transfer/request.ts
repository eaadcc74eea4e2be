// What the requests have in common: how they call their steps, and how they learn their outcome.
import { ApplicationFailure, CancellationScope, setCurrentDetails, workflowInfo } from '@temporalio/workflow';
import { counted } from '../../lib/base/phrases.js';
import type { ChangedValues, Remedy } from '../../lib/transfer/types/unfit.js';
import type { InsertActivities } from '../../activities/transfer/insert.js';
import type { Settlement } from '../../lib/transfer/once/commit-once.js';
import type { TicketedJob } from '../../lib/transfer/once/ticketed-job.js';
import type { TransferCaller } from '../../activities/transfer/policy.js';
import { activitiesOf, type Patience } from '../shared/activities.js';
import { causeOf } from '../shared/validation.js';
import { REQUEST_DEFAULTS } from './defaults.js';

interface RequestStatus {
  phase: string;
  readonly requestId: string;
  readonly warnings: string[];
}

/** One run of a request. A request that is cut off may have several, each with a higher generation. */
export interface RequestRun<Status extends RequestStatus> extends Patience {
  readonly caller: TransferCaller;
  /** The answer to the query `status`. */
  readonly status: Status;
  readonly parallel: number;
  hasBegunCommit: boolean;
}

type RunInput = Partial<Patience> & { readonly cluster?: string; readonly parallel: number };

export function beginRun<Status extends RequestStatus>(input: RunInput, status: Status): RequestRun<Status> {
  const { runId, workflowId } = workflowInfo();
  return {
    caller: { runId, workflowId, cluster: input.cluster },
    status,
    parallel: input.parallel,
    retries: input.retries ?? REQUEST_DEFAULTS.retries,
    workerTimeout: input.workerTimeout ?? REQUEST_DEFAULTS.workerTimeout,
    hasBegunCommit: false,
  };
}

export function enterPhase<Status extends RequestStatus>({ status }: RequestRun<Status>, phase: Status['phase']): void {
  status.phase = phase;
  setCurrentDetails(`Request ${status.requestId} is ${phase}.`);
}

const MOST_WARNINGS = 100;

export function warn({ status }: RequestRun<RequestStatus>, warnings: readonly string[]): void {
  for (const warning of warnings)
    if (status.warnings.length < MOST_WARNINGS && !status.warnings.includes(warning)) status.warnings.push(warning);
}

const FEW_RETRIES = 4;

/** A catalog that is misnamed should be reported in seconds. */
export const forOpening = ({ retries, workerTimeout }: Patience): Patience => ({
  retries: Math.min(retries, FEW_RETRIES),
  workerTimeout,
});

/** Even a request that asks for no retries should clean up. */
export const forCleaning = ({ retries, workerTimeout }: Patience): Patience => ({
  retries: Math.max(retries, FEW_RETRIES),
  workerTimeout,
});

/** How often a merge or a delete looks for its rows, if other writers keep touching them. */
export const SEARCH_ROUNDS = 10;

/** Once the commit has begun, a cancel comes too late. */
export async function passCommitPoint<Result>(
  run: RequestRun<RequestStatus>,
  commit: () => Promise<Result>,
): Promise<Result> {
  if (CancellationScope.current().consideredCancelled) await CancellationScope.current().cancelRequested;
  enterPhase(run, 'committing');
  run.hasBegunCommit = true;
  return CancellationScope.nonCancellable(commit);
}

export const settleTicket = (run: RequestRun<RequestStatus>, job: TicketedJob): Promise<Settlement | undefined> =>
  activitiesOf<InsertActivities>(forCleaning(run), 'Remove unused files')
    .settleExport(run.caller, job)
    .catch(warnOfLeftovers(run, 'Unused files'));

export interface Stages<Receipt> {
  /** Of the run's claim on the request. */
  readonly generation: number;
  /** Everything up to and including the commit. */
  work(): Promise<Receipt>;
  /** Ends the claim, cleans up, and says what became of the request. Undefined if that could not be asked. */
  settle(): Promise<{ readonly receipt?: Receipt; readonly inDoubt?: boolean } | undefined>;
}

/** A step that failed or was cancelled may have committed all the same, so a failure is reported only on proof. */
export async function workAndSettle<Receipt>(
  run: RequestRun<RequestStatus>,
  stages: Stages<Receipt>,
): Promise<Receipt> {
  let worked: Receipt | undefined;
  let failure: unknown;
  try {
    worked = await stages.work();
  } catch (error) {
    failure = error;
  }

  enterPhase(run, 'cleaning');
  const settlement = await CancellationScope.nonCancellable(() => stages.settle());
  const receipt = settlement?.receipt ?? worked;
  if (receipt) return receipt;

  // A later generation cannot tell by itself what the earlier ones have sent.
  const isInDoubt = settlement ? settlement.inDoubt : run.hasBegunCommit || stages.generation > 1;
  if (!isInDoubt) throw failure;
  const doubt = settlement
    ? 'A commit was sent and may yet land, so its files are kept.'
    : 'A commit may have been sent and may have landed.';
  throw ApplicationFailure.nonRetryable(
    `${causeOf(failure)} ${doubt} To settle it, run the request again with --request-id ${run.status.requestId}.`,
    'CommitUnknown',
  );
}

/** For `catch`: a step that only cleans up must not hide the request's outcome. */
export function warnOfLeftovers({ status }: RequestRun<RequestStatus>, what: string): (error: unknown) => undefined {
  return (error) => {
    status.warnings.push(
      `${what} could not be removed: ${causeOf(error)} Running the request again with --request-id ${status.requestId} tries anew.`,
    );
  };
}

const DONE_BY: Record<Remedy, string> = {
  round: 'rounded',
  clamp: 'clamped',
  replace: 'given other characters',
  null: 'made null',
};

export const changeWarnings = (changes: readonly ChangedValues[] = []): string[] =>
  changes.map(
    ({ column, remedy, rows }) => `Column "${column}" had a value ${DONE_BY[remedy]} in ${counted(rows, 'row')}.`,
  );

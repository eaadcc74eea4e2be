// The steps of one table's maintenance. Each looks at the table afresh, so a run that starts over repeats no work.
import { CancellationScope, workflowInfo } from '@temporalio/workflow';
import type { CompactorActivities, MaintainActivities } from '../../activities/transfer/maintain.js';
import { counted } from '../../lib/base/phrases.js';
import type { Round } from '../../lib/transfer/maintain/compaction.js';
import type { Maintenance, MaintenanceStep, StepResult, Tally } from '../../lib/transfer/maintain/request.js';
import type { TicketedJob } from '../../lib/transfer/once/ticketed-job.js';
import { activitiesOf } from '../shared/activities.js';
import { inLanes } from '../shared/lanes.js';
import { DATA_TASK_QUEUE } from '../shared/queues.js';
import type { MaintainStatus } from './maintain-contracts.js';
import { enterPhase, forOpening, passCommitPoint, settleTicket, type RequestRun } from './request.js';

export interface Run extends RequestRun<MaintainStatus> {
  readonly deadlineMs?: number;
  readonly isDryRun: boolean;
  /** How many commits this run has planned. */
  rounds: number;
  record(result: StepResult): void;
}

/** Appends never stop, and neither may conflicts. So many rounds may find the end, or commit nothing. */
const CLOSING_ROUNDS = 3;

export const steps = activitiesOf<MaintainActivities>;
const compactors = (run: Run, summary: string) =>
  activitiesOf<CompactorActivities>(run, summary, { taskQueue: DATA_TASK_QUEUE });

export const isPastDeadline = ({ deadlineMs = Infinity }: Run): boolean => Date.now() >= deadlineMs;

export const mustPause = (run: Run): boolean => isPastDeadline(run) || workflowInfo().continueAsNewSuggested;

/** The table has the same rows whether or not the commit lands, so a failure need not wait for proof. */
async function commitAndSettle(run: Run, job: TicketedJob, work: () => Promise<Partial<Tally>>): Promise<boolean> {
  try {
    const tally = await work();
    run.record({ tally, warnings: [] });
    return Boolean(tally.addedSnapshots);
  } finally {
    enterPhase(run, 'cleaning');
    await CancellationScope.nonCancellable(() => settleTicket(run, job));
  }
}

async function rewriteAndCommit(run: Run, { job, shares }: Round): Promise<Partial<Tally>> {
  const { caller, deadlineMs } = run;
  const rewrites = await inLanes([...shares.entries()], run.parallel, ([task, share]) =>
    compactors(run, `Rewrite ${counted(share.length, 'group')} of files`).rewriteFiles(
      caller,
      job,
      share,
      task,
      deadlineMs,
    ),
  );
  return passCommitPoint(run, () => steps(run, 'Commit one snapshot').commitCompaction(caller, job, rewrites.flat()));
}

/** False if it paused. */
async function compact(run: Run, maintenance: Maintenance): Promise<boolean> {
  for (let closing = 0; ;) {
    enterPhase(run, 'compacting');
    const round = await steps(run, 'Group the files').planCompaction(
      run.caller,
      maintenance,
      ++run.rounds,
      run.parallel,
    );
    if (!round) return true;
    const hasCommitted = await commitAndSettle(run, round.job, () => rewriteAndCommit(run, round));
    if (mustPause(run)) return false;
    if (round.isLast || !hasCommitted) closing++;
    if (closing < CLOSING_ROUNDS) continue;
    const warning = `Other writers kept changing files of ${maintenance.table}, and those are left for the next run.`;
    if (!hasCommitted) run.record({ tally: {}, warnings: [warning] });
    return true;
  }
}

async function rewriteManifests(run: Run, maintenance: Maintenance): Promise<boolean> {
  const job = await steps(run, 'Look at the manifests').planManifests(run.caller, maintenance, ++run.rounds);
  if (job) {
    await commitAndSettle(run, job, () =>
      passCommitPoint(run, () => steps(run, 'Rewrite the manifests').commitManifests(run.caller, job)),
    );
  }
  return true;
}

async function expire(run: Run, maintenance: Maintenance): Promise<boolean> {
  enterPhase(run, 'expiring');
  run.record(await steps(run, 'Expire snapshots').expireSnapshots(run.caller, maintenance));
  run.record(await steps(run, 'Delete their files').deleteExpiredFiles(run.caller, maintenance));
  return true;
}

async function removeOrphans(run: Run, maintenance: Maintenance): Promise<boolean> {
  enterPhase(run, 'removing orphans');
  run.record(await steps(run, 'Remove orphans').removeOrphans(run.caller, maintenance));
  return true;
}

const STEPS: Record<MaintenanceStep, typeof compact> = { compact, rewriteManifests, expire, removeOrphans };

/** False if it paused. It always takes one step, or one round, so that every run makes progress. */
export async function maintainTable(run: Run, asked: Maintenance, sharers?: string): Promise<boolean> {
  enterPhase(run, 'checking');
  const check = await steps(forOpening(run), `Check ${asked.table}`).checkMaintained(run.caller, asked, sharers);
  run.record({ tally: {}, warnings: check.warnings });
  const maintenance = { ...asked, steps: check.steps };
  if (run.isDryRun) {
    for (const result of await steps(run, 'See what is due').previewMaintenance(run.caller, maintenance))
      run.record(result);
    return true;
  }
  for (const step of maintenance.steps) {
    if (run.rounds > 0 && isPastDeadline(run)) return false;
    if (!(await STEPS[step](run, maintenance))) return false;
  }
  return true;
}

// icebergSync: mirrors tables to a namespace, as of one moment. lib/transfer/sync/job.ts tells how.
import { ApplicationFailure, CancellationScope, setHandler, workflowInfo } from '@temporalio/workflow';
import type { SyncActivities, SyncWriterActivities } from '../../activities/transfer/sync.js';
import { range } from '../../lib/base/collections.js';
import { counted } from '../../lib/base/phrases.js';
import type { SyncReport } from '../../lib/transfer/sync/commit.js';
import type { SyncJob, SyncRun } from '../../lib/transfer/sync/job.js';
import type { Round } from '../../lib/transfer/sync/round.js';
import type { Failures } from '../../lib/transfer/sync/settle.js';
import { activitiesOf } from '../shared/activities.js';
import { inLanes } from '../shared/lanes.js';
import { announcingEnd, type Ending } from '../shared/notify.js';
import { DATA_TASK_QUEUE } from '../shared/queues.js';
import { refusal } from '../shared/validation.js';
import { REQUEST_DEFAULTS, SYNC_DEFAULTS } from './defaults.js';
import {
  SEARCH_ROUNDS,
  beginRun,
  changeWarnings,
  enterPhase,
  forCleaning,
  forOpening,
  passCommitPoint,
  warn,
  warnOfLeftovers,
  type RequestRun,
} from './request.js';
import { parseSyncInput, syncStatus, type SyncInput, type SyncResult, type SyncStatus } from './sync-contracts.js';

type Run = RequestRun<SyncStatus>;
type Report = SyncReport & Failures;

const steps = activitiesOf<SyncActivities>;
const writers = (run: Run, summary: string) =>
  activitiesOf<SyncWriterActivities>(run, summary, { taskQueue: DATA_TASK_QUEUE });

/** The history holds a copy for each activity, and few of them need the list of tables. */
const slim = ({ catalog, warehouse, database, requestId, claim, token }: SyncJob): SyncRun => ({
  catalog,
  warehouse,
  database,
  requestId,
  claim,
  token,
});

async function copyAndWrite(run: Run, job: SyncJob): Promise<Round & { round: number }> {
  const { caller, status } = run;
  for (let round = 1; ; round++) {
    enterPhase(run, 'copying');
    const taken = await steps(run, `Round ${round}: copy what has changed`).takeSyncRound(caller, job, round);
    warn(run, taken.warnings);
    status.tables = taken.tables;
    status.leavesCopied += taken.leavesCopied;
    status.rowsCopied += taken.rowsCopied;
    status.partsTotal += taken.parts;
    enterPhase(run, 'writing');
    await inLanes(range(taken.parts), run.parallel, async (part) => {
      await writers(run, `Write part ${part + 1} of ${taken.parts}`).writeSyncPart(caller, slim(job), round, part);
      status.partsDone++;
    });
    if (taken.isLast) return { ...taken, round };
  }
}

async function compareAndCommit(run: Run, job: SyncJob, last: Round & { round: number }): Promise<SyncReport> {
  const { round, time, comparisons: parts } = last;
  for (let pass = 1; pass <= SEARCH_ROUNDS; pass++) {
    enterPhase(run, 'comparing');
    await inLanes(range(parts), run.parallel, (part) =>
      writers(run, `Compare rows: part ${part + 1} of ${parts}`).compareSyncRows(
        run.caller,
        slim(job),
        { round, part, parts },
        pass,
      ),
    );
    const report = await passCommitPoint(run, () =>
      steps(run, 'Commit and tag').commitSync(run.caller, job, round, time),
    );
    if (report) return report;
  }
  throw refusal(`Other jobs rewrote the tables' files ${SEARCH_ROUNDS} times in a row. Run the sync again.`);
}

async function mirror(run: Run, job: SyncJob): Promise<Report> {
  const last = await copyAndWrite(run, job);
  const report = await compareAndCommit(run, job, last);
  if (job.verify) {
    enterPhase(run, 'verifying');
    const parts = Math.min(run.parallel, last.tables);
    await inLanes(range(parts), run.parallel, (part) =>
      writers(run, `Verify: part ${part + 1} of ${parts}`).verifySyncTables(
        run.caller,
        slim(job),
        { round: last.round, part, parts },
        report.tag!,
      ),
    );
  }
  const failures = await CancellationScope.nonCancellable(() =>
    steps(forCleaning(run), 'See which tables have stopped').readSyncFailures(run.caller, slim(job)),
  );
  return { ...report, ...failures };
}

/** Only a sync that brought every table up to date counts as done. Any other starts afresh when it is run again. */
async function mirrorAndSettle(run: Run, job: SyncJob): Promise<Report> {
  let report: Report | undefined;
  try {
    report = await mirror(run, job);
    return report;
  } finally {
    enterPhase(run, 'cleaning');
    const done = report?.tablesFailed === 0 ? report : undefined;
    const doubts = await CancellationScope.nonCancellable(() =>
      steps(forCleaning(run), 'Remove copies and unused files').settleSync(run.caller, slim(job), done),
    ).catch(warnOfLeftovers(run, 'Copies and unused files'));
    if (doubts)
      warn(run, [`A commit to ${counted(doubts, 'table')} was sent and may yet land. The next sync sets that right.`]);
  }
}

function tablesFailed(result: SyncResult): ApplicationFailure {
  const { tablesFailed, failures, tag } = result;
  const headline = `${counted(tablesFailed, 'table')} could not be synced. Any others are up to date, with the tag ${tag}.`;
  const lines = failures.map(({ table, error }) => `${table}: ${error}`);
  return ApplicationFailure.nonRetryable([headline, ...lines].join('\n'), 'TablesFailed', result);
}

async function sync(raw: unknown): Promise<SyncResult> {
  const { cluster, retries, workerTimeout, dryRun, ...input } = parseSyncInput(raw);
  const { requestId = workflowInfo().runId, parallel = REQUEST_DEFAULTS.parallel } = input;
  const progress = { tables: 0, leavesCopied: 0, rowsCopied: 0, partsTotal: 0, partsDone: 0 };
  const status: SyncStatus = { phase: 'checking', requestId, ...progress, warnings: [] };
  setHandler(syncStatus, () => status);
  const run = beginRun({ cluster, retries, workerTimeout, parallel }, status);
  const request = { ...SYNC_DEFAULTS, ...input, requestId, parallel };

  function resultOf(report: SyncReport & Partial<Failures>, repeated = false): SyncResult {
    warn(run, report.warnings);
    for (const { table, changedValues } of report.tables)
      warn(
        run,
        changeWarnings(changedValues).map((warning) => `${table}: ${warning}`),
      );
    enterPhase(run, 'finished');
    const outcome = report.tablesChanged > 0 ? 'synced' : 'unchanged';
    const about = { outcome: dryRun ? 'explained' : outcome, repeated, requestId, namespace: input.namespace } as const;
    const verified = Boolean(input.verify) && !dryRun && !repeated && !report.tablesFailed;
    return { ...about, verified, tablesFailed: 0, failures: [], ...report, warnings: status.warnings };
  }

  if (dryRun) return resultOf(await steps(forOpening(run), 'Look for changes').previewSync(run.caller, request));
  const opening = await steps(forOpening(run), 'Check the request').openSync(run.caller, request);
  if ('report' in opening) return resultOf(opening.report, true);
  const result = resultOf(await mirrorAndSettle(run, opening.job));
  if (result.tablesFailed > 0) throw tablesFailed(result);
  return result;
}

function describeEnd({
  outcome,
  namespace,
  tablesChanged,
  tablesSynced,
  tag,
  warnings,
}: SyncResult): Ending | undefined {
  if (outcome === 'explained') return undefined;
  return {
    outcome,
    details: [`${namespace}: ${tablesChanged} of ${counted(tablesSynced, 'table')} changed, tag ${tag}.`, ...warnings],
  };
}

export const icebergSync = (input: SyncInput): Promise<SyncResult> =>
  announcingEnd('An Iceberg sync', () => sync(input), describeEnd);

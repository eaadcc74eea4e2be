// icebergMaintain: one table, or every table of a namespace in turn.
import {
  ActivityFailure,
  ApplicationFailure,
  continueAsNew,
  isCancellation,
  setHandler,
  workflowInfo,
} from '@temporalio/workflow';
import { counted } from '../../lib/base/phrases.js';
import { delaySeconds } from '../../lib/base/time.js';
import type { StepResult, Tally } from '../../lib/transfer/maintain/request.js';
import { announcingEnd, type Ending } from '../shared/notify.js';
import { causeOf } from '../shared/validation.js';
import { REQUEST_DEFAULTS } from './defaults.js';
import {
  NOTHING_DONE,
  maintainStatus,
  maintenanceOf,
  parseMaintainInput,
  type MaintainInput,
  type MaintainResult,
  type MaintainStatus,
  type TableReport,
} from './maintain-contracts.js';
import { isPastDeadline, maintainTable, mustPause, steps, type Run } from './maintain-table.js';
import { beginRun, enterPhase, forOpening } from './request.js';

/** What passes from run to run when the workflow continues as new. */
interface Progress {
  readonly status: MaintainStatus;
  readonly deadlineMs?: number;
  /** The last table that is finished. */
  after?: string;
  readonly reports: TableReport[];
  failedTables: number;
  readonly failures: string[];
}

const MOST_REPORTS = 1000;
const MOST_MESSAGES = 100;

function added<Counts extends Partial<Tally>>(counts: Counts, more: Partial<Tally>): Counts {
  const entries = Object.entries(more) as [keyof Tally, number][];
  const sums = entries
    .filter(([, count]) => count > 0)
    .map(([key, count]) => [key, (counts[key] ?? 0) + count] as const);
  return { ...counts, ...Object.fromEntries(sums) };
}

function record({ status, reports }: Progress, { tally, warnings }: StepResult): void {
  for (const warning of warnings)
    if (status.warnings.length < MOST_MESSAGES && !status.warnings.includes(warning)) status.warnings.push(warning);
  if (!Object.values(tally).some(Boolean)) return;
  status.totals = added(status.totals, tally);
  const table = status.table!;
  if (reports.at(-1)?.table === table) reports.push(added(reports.pop()!, tally));
  else if (reports.length < MOST_REPORTS) reports.push(added<TableReport>({ table }, tally));
}

function begin({ requestId = workflowInfo().runId, duration }: MaintainInput): Progress {
  return {
    status: { phase: 'checking', requestId, tablesDone: 0, totals: NOTHING_DONE, warnings: [] },
    deadlineMs: duration === undefined ? undefined : Date.now() + 1000 * delaySeconds(duration)!,
    reports: [],
    failedTables: 0,
    failures: [],
  };
}

/** False if it paused. In a namespace, a table that fails does not stop the others. */
async function maintainTables(run: Run, input: MaintainInput, progress: Progress): Promise<boolean> {
  const asked = maintenanceOf(input);
  for (;;) {
    const listing = steps(forOpening(run), 'List the tables');
    const page = await listing.listMaintained(run.caller, asked, input.table, asked.steps, progress.after);
    for (const { table, sharers } of page.tables) {
      run.status.table = table;
      try {
        if (!(await maintainTable(run, { ...asked, table }, sharers))) return false;
      } catch (error) {
        if (!page.isNamespace || isCancellation(error) || !(error instanceof ActivityFailure)) throw error;
        if (progress.failedTables++ < MOST_MESSAGES) progress.failures.push(`${table}: ${causeOf(error)}`);
      }
      progress.after = table;
      run.status.tablesDone++;
      const isLast = !page.hasMore && table === page.tables.at(-1)!.table;
      if (!isLast && mustPause(run)) return false;
    }
    if (!page.hasMore) return true;
  }
}

function outcomeOf(run: Run, isFinished: boolean): MaintainResult['outcome'] {
  if (!isFinished) return 'unfinished';
  if (run.isDryRun) return 'explained';
  return Object.values(run.status.totals).some(Boolean) ? 'maintained' : 'healthy';
}

async function maintain(raw: unknown, carried?: Progress): Promise<MaintainResult> {
  const input = parseMaintainInput(raw);
  const progress = carried ?? begin(input);
  const { status, deadlineMs } = progress;
  setHandler(maintainStatus, () => status);
  const run: Run = {
    ...beginRun({ ...input, parallel: input.parallel ?? REQUEST_DEFAULTS.parallel }, status),
    deadlineMs,
    isDryRun: Boolean(input.dryRun),
    rounds: 0,
    record: (result) => record(progress, result),
  };

  const isFinished = await maintainTables(run, input, progress);
  if (!isFinished && !isPastDeadline(run)) return continueAsNew<typeof icebergMaintain>(input, progress);
  enterPhase(run, 'finished');
  const { tablesDone, totals, warnings } = status;
  if (progress.failedTables > 0) {
    const headline = `${progress.failedTables} of ${counted(tablesDone, 'table')} could not be maintained.`;
    throw ApplicationFailure.nonRetryable([headline, ...progress.failures].join('\n'), 'TablesFailed');
  }
  return {
    outcome: outcomeOf(run, isFinished),
    table: input.table,
    tablesDone,
    ...totals,
    tables: progress.reports,
    warnings,
  };
}

function describeEnd(result: MaintainResult): Ending | undefined {
  const { outcome, table, compactedFiles, expiredSnapshots, orphanFiles, warnings } = result;
  if (outcome === 'explained') return undefined;
  const done = `${counted(compactedFiles, 'file')} compacted, ${counted(expiredSnapshots, 'snapshot')} expired and ${counted(orphanFiles, 'orphan')} removed`;
  return { outcome, details: [`${table}: ${done}.`, ...warnings] };
}

export const icebergMaintain = (input: MaintainInput, carried?: Progress): Promise<MaintainResult> =>
  announcingEnd('Iceberg maintenance', () => maintain(input, carried), describeEnd);

// icebergInsert and icebergMerge: divide the source, write every segment's share at once, and commit one snapshot.
import {
  ActivityCancellationType,
  ApplicationFailure,
  CancellationScope,
  proxyActivities,
  setCurrentDetails,
  setHandler,
  workflowInfo,
} from '@temporalio/workflow';
import type { ExportActivities, ExportCaller, WriterActivities } from '../../activities/transfer/insert.js';
import type { Settlement } from '../../lib/transfer/once/commit-once.js';
import type { Receipt } from '../../lib/transfer/once/receipt.js';
import type { Work } from '../../lib/transfer/insert/commit.js';
import type { Job } from '../../lib/transfer/insert/open.js';
import type { Destination, ExportRequest } from '../../lib/transfer/insert/request.js';
import { commandLine } from '../../lib/base/shell.js';
import { range, sum } from '../../lib/base/collections.js';
import { counted } from '../../lib/topology/model/names.js';
import { DATA_TASK_QUEUE } from '../rebalance/contracts.js';
import {
  EXPORT_DEFAULTS,
  exportStatus,
  parseExportInput,
  type ExportKind,
  type ExportResult,
  type ExportStatus,
  type InsertInput,
  type MergeInput,
} from './insert-contracts.js';
import { inLanes } from '../shared/lanes.js';
import { causeOf, isFailureOf, refusal } from '../shared/validation.js';

interface Run extends Readonly<typeof EXPORT_DEFAULTS> {
  readonly request: ExportRequest;
  readonly caller: ExportCaller;
  readonly status: ExportStatus;
  hasBegunCommit?: boolean;
}

/** A catalog that is misnamed should be reported in seconds. */
export const OPENING_RETRIES = 4;
const MERGE_ROUNDS = 10;

export const steps = <Steps = ExportActivities>(run: typeof EXPORT_DEFAULTS, summary: string, taskQueue?: string) =>
  proxyActivities<Steps>({
    summary,
    taskQueue,
    // Copying terabytes has no sensible limit. A lost worker shows by its heartbeat.
    startToCloseTimeout: '30 days',
    heartbeatTimeout: 1000 * run.workerTimeout,
    cancellationType: ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
    retry: { maximumAttempts: run.retries + 1, initialInterval: '1s', maximumInterval: '30s' },
  });

const writers = (run: Run, summary: string) => steps<WriterActivities>(run, summary, DATA_TASK_QUEUE);

function enter({ status }: Run, phase: ExportStatus['phase']): void {
  status.phase = phase;
  setCurrentDetails(`Request ${status.requestId} is ${phase}.`);
}

async function writeShares(run: Run, job: Job, request: ExportRequest): Promise<Work> {
  const { caller, status } = run;
  enter(run, 'staging');
  const shares = await steps(run, 'Divide the source').stageExport(caller, request, job);
  status.rowsWritten = status.writersDone = 0;
  status.rowsTotal = sum(shares.map(({ rows }) => rows));
  status.writersTotal = shares.length;
  if (request.requireRows && status.rowsTotal === 0)
    throw refusal('The source has no rows, and --require-rows was given. The table is as it was.');
  enter(run, 'writing');
  const largestFirst = shares.toSorted((a, b) => b.bytes - a.bytes);
  // The history holds a copy for each writer, and none of them needs an overwrite's filter, which may be long.
  const slim = { ...job, overwrite: undefined };
  const written = await inLanes(largestFirst, run.parallel, async (share) => {
    const files = await writers(run, `Segment ${share.content}: ${share.rows} rows`).writeShare(caller, slim, share);
    status.writersDone++;
    status.rowsWritten += share.rows;
    return files;
  });
  return { rows: status.rowsTotal, written };
}

/** A table that is read in place may change meanwhile. A frozen copy cannot. */
const writeSource = (run: Run, job: Job): Promise<Work> =>
  writeShares(run, job, run.request).catch((error: unknown) => {
    if (!isFailureOf('SourceChanged', error)) throw error;
    run.status.warnings.push(
      'The source changed while it was read, so it was copied and read again. --freeze starts that way.',
    );
    return writeShares(run, job, { ...run.request, freeze: true });
  });

/** The commit point. Once it has begun, a cancel comes too late. */
async function commit(run: Run, job: Job, work: Work): Promise<Receipt | undefined> {
  if (CancellationScope.current().consideredCancelled) await CancellationScope.current().cancelRequested;
  enter(run, 'committing');
  run.hasBegunCommit = true;
  return CancellationScope.nonCancellable(() => steps(run, 'Commit one snapshot').commitExport(run.caller, job, work));
}

/** A merge finds the rows that it replaces, and does so again if another writer touches them before it commits. */
async function matchAndCommit(run: Run, job: Job, work: Work): Promise<Receipt> {
  for (let round = 1; round <= MERGE_ROUNDS; round++) {
    enter(run, 'matching');
    const keys = work.written.flatMap((each) => each.keys ?? []);
    const basis = await steps(run, 'Find the files that may hold the keys').planMatch(
      run.caller,
      job,
      keys,
      run.parallel,
    );
    const reports = await inLanes(range(basis.parts), run.parallel, (part) =>
      writers(run, `Match keys: part ${part + 1} of ${basis.parts}`).matchKeys(run.caller, job, basis, part),
    );
    const receipt = await commit(run, job, { ...work, matches: { basis, reports } });
    if (receipt) return receipt;
  }
  throw refusal(
    `Other writers changed the rows to be merged ${MERGE_ROUNDS} times in a row. Nothing was committed; run it again.`,
  );
}

/** Undefined if the ledger or the catalog could not be asked what became of the request. */
async function cleanUp(run: Run, job: Job): Promise<Settlement | undefined> {
  enter(run, 'cleaning');
  const patient = { ...run, retries: Math.max(run.retries, OPENING_RETRIES) };
  const warn = (what: string) => (error: unknown) => {
    run.status.warnings.push(`${what} could not be removed: ${causeOf(error)}`);
    return undefined;
  };
  await steps(patient, 'Drop the staging table').dropStaging(run.caller, job).catch(warn('The staging table'));
  return steps(patient, 'Remove unused files').settleExport(run.caller, job).catch(warn('Unused files'));
}

async function carryOut(run: Run, job: Job): Promise<Receipt> {
  let outcome: { receipt?: Receipt; error?: unknown };
  try {
    const work = await writeSource(run, job);
    const matches = job.merge && job.merge !== 'equality-deletes';
    outcome = { receipt: await (matches ? matchAndCommit(run, job, work) : commit(run, job, work)) };
  } catch (error) {
    outcome = { error };
  }
  const settlement = await CancellationScope.nonCancellable(() => cleanUp(run, job));
  const receipt = settlement?.receipt ?? outcome.receipt;
  if (receipt) return receipt;
  // A later generation cannot tell by itself what the earlier ones have sent.
  const isInDoubt = settlement ? settlement.inDoubt : run.hasBegunCommit || job.ticket.generation > 1;
  if (!isInDoubt) throw outcome.error;
  const doubt = settlement
    ? 'A commit was sent and may yet land, so its files are kept.'
    : 'A commit may have been sent and may have landed, so its files are kept.';
  throw ApplicationFailure.nonRetryable(
    `${causeOf(outcome.error)} ${doubt} To settle it, run the request again with --request-id ${run.request.requestId}.`,
    'CommitUnknown',
  );
}

/** An empty source is more often a fault in the job before than a wish for an empty table. */
function emptiedWarnings({ request }: Run, receipt: Receipt, destination?: Destination): string[] {
  const { addedRows, deletedRows, parentSnapshotId } = receipt;
  if (request.kind !== 'insert' || addedRows > 0 || deletedRows === 0 || !destination || !parentSnapshotId) return [];
  const { table, branch, catalog, warehouse } = destination;
  const undo = commandLine([
    ...['ggflow', 'iceberg', 'ref', table, 'rollback', ...(branch ? [branch] : []), '--snapshot-id', parentSnapshotId],
    ...(catalog ? ['--catalog', catalog] : []),
    ...(warehouse ? ['--warehouse', warehouse] : []),
  ]);
  return [
    `The source had no rows, so the overwrite deleted ${counted(deletedRows, 'row')} and added none. ` +
      `--require-rows refuses such a source. To undo this commit, and any made after it, run: ${undo}`,
  ];
}

async function exportRows(kind: ExportKind, raw: unknown): Promise<ExportResult> {
  const { cluster, explain, parallel, retries, workerTimeout, ...input } = parseExportInput(kind, raw);
  const { runId, workflowId } = workflowInfo();
  const requestId = input.requestId ?? runId;
  const progress = { rowsTotal: 0, rowsWritten: 0, writersTotal: 0, writersDone: 0 };
  const status: ExportStatus = { phase: 'checking', requestId, ...progress, warnings: [] };
  setHandler(exportStatus, () => status);
  const run: Run = {
    request: { ...input, kind, requestId },
    caller: { runId, workflowId, cluster },
    status,
    parallel: parallel ?? EXPORT_DEFAULTS.parallel,
    retries: retries ?? EXPORT_DEFAULTS.retries,
    workerTimeout: workerTimeout ?? EXPORT_DEFAULTS.workerTimeout,
  };

  const hasty = { ...run, retries: Math.min(run.retries, OPENING_RETRIES) };
  const opening = await steps(hasty, 'Check the request').openExport(run.caller, run.request, Boolean(explain));
  status.table = opening.table;
  status.warnings.push(...opening.warnings);
  const about = { requestId, table: opening.table, warnings: status.warnings, repeated: 'receipt' in opening };
  if ('explanation' in opening) return { outcome: 'explained', ...about, explanation: opening.explanation };
  const receipt = 'receipt' in opening ? opening.receipt : await carryOut(run, opening.job);
  status.warnings.push(...emptiedWarnings(run, receipt, ('job' in opening ? opening.job : opening).destination));
  enter(run, 'finished');
  const { snapshotId, addedRows, addedFiles, addedBytes, deletedRows, deletedFiles } = receipt;
  const counts = { addedRows, addedFiles, addedBytes, deletedRows, deletedFiles };
  return { outcome: snapshotId ? 'committed' : 'empty', ...about, snapshotId, ...counts };
}

export const icebergInsert = (input: InsertInput): Promise<ExportResult> => exportRows('insert', input);
export const icebergMerge = (input: MergeInput): Promise<ExportResult> => exportRows('merge', input);

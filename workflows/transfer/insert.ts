// icebergInsert and icebergMerge: divide the source, write every segment's share at once, and commit one snapshot.
import { setHandler, workflowInfo } from '@temporalio/workflow';
import type { InsertActivities, WriterActivities } from '../../activities/transfer/insert.js';
import { range, sum } from '../../lib/base/collections.js';
import { counted } from '../../lib/base/phrases.js';
import { commandLine } from '../../lib/base/shell.js';
import type { InsertFiles } from '../../lib/transfer/insert/commit.js';
import type { InsertJob } from '../../lib/transfer/insert/job.js';
import type { InsertRequest } from '../../lib/transfer/insert/request.js';
import type { Settlement } from '../../lib/transfer/once/commit-once.js';
import type { Receipt } from '../../lib/transfer/once/receipt.js';
import type { Destination } from '../../lib/transfer/once/ticketed-job.js';
import { activitiesOf } from '../shared/activities.js';
import { inLanes } from '../shared/lanes.js';
import { announcingEnd, type Ending } from '../shared/notify.js';
import { DATA_TASK_QUEUE } from '../shared/queues.js';
import { isFailureOf, refusal } from '../shared/validation.js';
import { REQUEST_DEFAULTS } from './defaults.js';
import {
  insertStatus,
  parseInsertInput,
  type InsertInput,
  type InsertKind,
  type InsertResult,
  type InsertStatus,
  type MergeInput,
} from './insert-contracts.js';
import {
  SEARCH_ROUNDS,
  beginRun,
  changeWarnings,
  enterPhase,
  forCleaning,
  forOpening,
  passCommitPoint,
  settleTicket,
  warnOfLeftovers,
  workAndSettle,
  type RequestRun,
} from './request.js';

interface Run extends RequestRun<InsertStatus> {
  readonly request: InsertRequest;
}

const steps = activitiesOf<InsertActivities>;
const writers = (run: Run, summary: string) =>
  activitiesOf<WriterActivities>(run, summary, { taskQueue: DATA_TASK_QUEUE });

async function writeShares(run: Run, job: InsertJob, request: InsertRequest): Promise<InsertFiles> {
  const { caller, status } = run;
  enterPhase(run, 'staging');
  const shares = await steps(run, 'Divide the source').stageExport(caller, request, job);
  status.rowsWritten = 0;
  status.writersDone = 0;
  status.rowsTotal = sum(shares.map(({ rows }) => rows));
  status.writersTotal = shares.length;
  if (request.requireRows && status.rowsTotal === 0)
    throw refusal('The source has no rows, and --require-rows was given. The table is as it was.');
  enterPhase(run, 'writing');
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
const writeSource = (run: Run, job: InsertJob): Promise<InsertFiles> =>
  writeShares(run, job, run.request).catch((error: unknown) => {
    if (!isFailureOf('SourceChanged', error)) throw error;
    run.status.warnings.push(
      'The source changed while it was read, so it was copied and read again. --freeze starts that way.',
    );
    return writeShares(run, job, { ...run.request, freeze: true });
  });

const commit = (run: Run, job: InsertJob, files: InsertFiles): Promise<Receipt | undefined> =>
  passCommitPoint(run, () => steps(run, 'Commit one snapshot').commitExport(run.caller, job, files));

/** A merge finds the rows that it replaces, and does so again if another writer touches them before it commits. */
async function matchAndCommit(run: Run, job: InsertJob, files: InsertFiles): Promise<Receipt> {
  const keys = files.written.flatMap((each) => each.keys ?? []);
  const rows = files.written.map(({ data }) => data);
  let parts = run.parallel;
  for (let round = 1; round <= SEARCH_ROUNDS; round++) {
    enterPhase(run, 'matching');
    const basis = await steps(run, 'Find the files that may hold the keys').planMatch(
      run.caller,
      job,
      keys,
      parts,
      rows,
    );
    const reports = await inLanes(range(basis.parts), run.parallel, (part) =>
      writers(run, `Match keys: part ${part + 1} of ${basis.parts}`).matchKeys(run.caller, job, basis, part),
    );
    const unchanged = reports.flatMap((report) => report.unchanged ?? []);
    const trimming =
      unchanged.length > 0
        ? await writers(run, 'Leave out the rows that are there').trimSource(run.caller, job, basis, unchanged)
        : undefined;
    if (unchanged.length > 0 && !trimming) {
      // The table has a row twice, and only a part that sees both can keep just one.
      parts = 1;
      continue;
    }
    const receipt = await commit(run, job, { ...files, matches: { basis, reports, trimming } });
    if (receipt) return receipt;
  }
  throw refusal(
    `Other writers changed the rows to be merged ${SEARCH_ROUNDS} times in a row. Nothing was committed; run it again.`,
  );
}

async function writeAndCommit(run: Run, job: InsertJob): Promise<Receipt> {
  const files = await writeSource(run, job);
  if (job.merge && job.merge !== 'equality-deletes') return matchAndCommit(run, job, files);
  // Only matched keys can go stale.
  return (await commit(run, job, files))!;
}

async function settle(run: Run, job: InsertJob): Promise<Settlement | undefined> {
  await steps(forCleaning(run), 'Drop the staging table')
    .dropStaging(run.caller, job)
    .catch(warnOfLeftovers(run, 'The staging table'));
  return settleTicket(run, job);
}

const carryOut = (run: Run, job: InsertJob): Promise<Receipt> =>
  workAndSettle(run, {
    generation: job.ticket.generation,
    work: () => writeAndCommit(run, job),
    settle: () => settle(run, job),
  });

const statusOf = (requestId: string, warnings: string[] = []): InsertStatus => ({
  phase: 'checking',
  requestId,
  ...{ rowsTotal: 0, rowsWritten: 0, writersTotal: 0, writersDone: 0 },
  warnings,
});

/** An insert as one step of another workflow, which gets its warnings. */
export async function insertWithin(
  outer: RequestRun<Pick<InsertStatus, 'requestId' | 'warnings'> & { phase: string }>,
  request: InsertRequest,
): Promise<void> {
  const run: Run = {
    ...outer,
    status: statusOf(request.requestId, outer.status.warnings),
    request,
    hasBegunCommit: false,
  };
  const opening = await steps(run, 'Check the insert').openExport(run.caller, request, false);
  if ('job' in opening) await carryOut(run, opening.job);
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

async function insertOrMerge(kind: InsertKind, raw: unknown): Promise<InsertResult> {
  const { cluster, explain, parallel, retries, workerTimeout, ...input } = parseInsertInput(kind, raw);
  const requestId = input.requestId ?? workflowInfo().runId;
  const status = statusOf(requestId);
  setHandler(insertStatus, () => status);
  const run: Run = {
    ...beginRun({ cluster, retries, workerTimeout, parallel: parallel ?? REQUEST_DEFAULTS.parallel }, status),
    request: { ...input, kind, requestId },
  };

  const opening = await steps(forOpening(run), 'Check the request').openExport(
    run.caller,
    run.request,
    Boolean(explain),
  );
  status.table = opening.table;
  status.warnings.push(...opening.warnings);
  const about = { requestId, table: opening.table, warnings: status.warnings, repeated: 'receipt' in opening };
  if ('explanation' in opening) return { outcome: 'explained', ...about, explanation: opening.explanation };
  const receipt = 'receipt' in opening ? opening.receipt : await carryOut(run, opening.job);
  status.warnings.push(...emptiedWarnings(run, receipt, ('job' in opening ? opening.job : opening).destination));
  enterPhase(run, 'finished');
  const { snapshotId, addedRows, addedFiles, addedBytes, deletedRows, deletedFiles, changedValues } = receipt;
  status.warnings.push(...changeWarnings(changedValues));
  const counts = { addedRows, addedFiles, addedBytes, deletedRows, deletedFiles, changedValues };
  return { outcome: snapshotId ? 'committed' : 'empty', ...about, snapshotId, ...counts };
}

function describeEnd({
  outcome,
  table,
  addedRows = 0,
  deletedRows = 0,
  snapshotId,
  warnings,
}: InsertResult): Ending | undefined {
  if (outcome === 'explained') return undefined;
  const rows = `${table}: ${counted(addedRows, 'row')} added and ${deletedRows} deleted${snapshotId ? `, in snapshot ${snapshotId}` : ''}.`;
  return { outcome, details: [rows, ...warnings] };
}

export const icebergInsert = (input: InsertInput): Promise<InsertResult> =>
  announcingEnd('An Iceberg insert', () => insertOrMerge('insert', input), describeEnd);
export const icebergMerge = (input: MergeInput): Promise<InsertResult> =>
  announcingEnd('An Iceberg merge', () => insertOrMerge('merge', input), describeEnd);

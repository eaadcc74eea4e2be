import { ApplicationFailure, Context } from '@temporalio/activity';
import { Refusal, codeOf, messageOf } from '../../lib/base/errors.js';
import { openCluster, type Cluster } from '../../lib/greengage/cluster/cluster.js';
import type { TableShare } from '../../lib/greengage/staging/freeze.js';
import { SourceChanged } from '../../lib/greengage/staging/horizons.js';
import { readerTag } from '../../lib/greengage/staging/staging-table.js';
import type { Report } from '../../lib/iceberg/write/staged-files.js';
import { BrokenFile } from '../../lib/iceberg/format/errors.js';
import { commitExport, settleExport, type Work } from '../../lib/transfer/insert/commit.js';
import { dropStaging, openExport, stageExport, stagingNameOf, type Job } from '../../lib/transfer/insert/open.js';
import type { ExportRequest } from '../../lib/transfer/insert/request.js';
import { writeShare } from '../../lib/transfer/insert/share.js';
import { StaleMatch, planMatch, type Basis } from '../../lib/transfer/merge/basis.js';
import { matchKeys } from '../../lib/transfer/merge/match.js';
import { endOlderAttempts, sessionTag, type Dependencies } from '../rebalance/attempt.js';
import { supervised } from '../shared/supervision.js';

export interface ExportCaller {
  readonly runId: string;
  readonly workflowId: string;
  /** The system identifier of the cluster that is meant, if the input named one. */
  readonly cluster?: string;
}

/** A data worker needs only to reach the cluster by SQL. */
export type WriterDependencies = Pick<Dependencies, 'platform'> & Partial<Pick<Dependencies, 'identity'>>;

const MAX_MESSAGE = 3000;

/** A closed connection does not stop a statement at work. */
async function endOwnSessions(cluster: Cluster): Promise<void> {
  await cluster.session.execute(
    `SELECT pg_terminate_backend(pid) FROM pg_stat_activity
      WHERE application_name = current_setting('application_name') AND pid <> pg_backend_pid()`,
  );
}

/** Bad data, a limit of the server, a missing right or a damaged page. No retry gets past these. */
const FINAL_SQLSTATE = /^(?:(?:22|54|0A)\w{3}|42501|XX00[12])$/;

const isFinal = (error: unknown): boolean =>
  error instanceof Refusal || error instanceof BrokenFile || error instanceof SourceChanged;

export interface StepOptions {
  /** Without one, the activity is the only one of its run, and cuts off those before it. */
  readonly tag?: string;
  /** Holds the work back, before it connects, until it is its turn. */
  readonly inTurn?: <Result>(work: () => Promise<Result>) => Promise<Result>;
}

export async function withExportCluster<Result>(
  { platform, identity }: WriterDependencies,
  caller: ExportCaller,
  work: (cluster: Cluster) => Promise<Result>,
  { tag, inTurn = (run) => run() }: StepOptions = {},
): Promise<Result> {
  const context = Context.current();
  const fence = context.info.currentAttemptScheduledTimestampMs;

  async function connected(signal: AbortSignal): Promise<Result> {
    const options = { log: () => undefined, workDir: '', fence, signal };
    const cluster = await openCluster(
      platform,
      { ...options, tag: tag ?? `${sessionTag(caller.runId)} ${fence}` },
      true,
    );
    const interrupt = (): void => void (tag ? cluster.close() : endOwnSessions(cluster)).catch(() => undefined);
    signal.addEventListener('abort', interrupt);
    try {
      const expected = [caller.cluster, identity].find((each) => each && each !== cluster.identity);
      if (expected) {
        throw new Refusal(
          `This request is for cluster ${expected}, but a worker is connected to cluster ${cluster.identity}. Check its PGHOST and PGPORT.`,
        );
      }
      if (!tag) await endOlderAttempts(cluster, caller);
      signal.throwIfAborted();
      return await work(cluster);
    } finally {
      signal.removeEventListener('abort', interrupt);
      await cluster.close();
    }
  }

  try {
    return await supervised((signal) => inTurn(() => connected(signal)));
  } catch (error) {
    if (context.cancellationSignal.aborted) await context.cancelled;
    const message = messageOf(error).slice(0, MAX_MESSAGE);
    if (isFinal(error)) throw ApplicationFailure.nonRetryable(message, (error as Error).name);
    throw ApplicationFailure.create({ message, type: 'Error', nonRetryable: FINAL_SQLSTATE.test(codeOf(error) ?? '') });
  }
}

export function exportActivities(dependencies: WriterDependencies) {
  const onCluster = <Result>(caller: ExportCaller, work: (cluster: Cluster) => Promise<Result>): Promise<Result> =>
    withExportCluster(dependencies, caller, work);
  return {
    openExport: (caller: ExportCaller, request: ExportRequest, explains: boolean) =>
      onCluster(caller, (cluster) => openExport(cluster, request, explains ? undefined : caller.runId)),

    stageExport: (caller: ExportCaller, request: ExportRequest, job: Job) =>
      onCluster(caller, (cluster) => stageExport(cluster, request, job, `workflow ${caller.workflowId}`)),

    planMatch: (caller: ExportCaller, job: Job, keys: readonly Report[], parts: number) =>
      onCluster(caller, (cluster) => planMatch(cluster, job, keys, parts)),

    /** Returns nothing if a merge must match its keys again. */
    commitExport: (caller: ExportCaller, job: Job, work: Work) =>
      onCluster(caller, ({ session }) =>
        commitExport(session, job, work).catch((error: unknown) => {
          if (error instanceof StaleMatch) return undefined;
          throw error;
        }),
      ),

    dropStaging: (caller: ExportCaller, job: Job) => onCluster(caller, (cluster) => dropStaging(cluster, job)),

    settleExport: (caller: ExportCaller, job: Job) => onCluster(caller, ({ session }) => settleExport(session, job)),
  };
}

/** For the data queue. */
export function writerActivities(dependencies: WriterDependencies) {
  const asWriter = <Result>(caller: ExportCaller, job: Job, work: (cluster: Cluster) => Promise<Result>) =>
    withExportCluster(dependencies, caller, work, { tag: readerTag(stagingNameOf(job.ticket)) });
  return {
    writeShare: (caller: ExportCaller, job: Job, share: TableShare) =>
      asWriter(caller, job, (cluster) => writeShare(cluster, job, share)),

    matchKeys: (caller: ExportCaller, job: Job, basis: Basis, part: number) =>
      asWriter(caller, job, (cluster) => matchKeys(cluster, job, basis, part)),
  };
}

export type ExportActivities = ReturnType<typeof exportActivities>;
export type WriterActivities = ReturnType<typeof writerActivities>;

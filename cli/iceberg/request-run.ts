// Starts the workflow of a request, or joins it, and reports its outcome.
import { createHash, randomUUID } from 'node:crypto';
import { WorkflowExecutionAlreadyStartedError, WorkflowFailedError } from '@temporalio/client';
import { ApplicationFailure, CancelledFailure, TerminatedFailure, rootCause } from '@temporalio/common';
import { Refusal, codeOf, messageOf } from '../../lib/base/errors.js';
import { fingerprintOf } from '../../lib/ledger/requests.js';
import { commandKey, firstReleaseKey } from '../../lib/ledger/unreported.js';
import type { RequestMemo } from '../../workers/cut-off.js';
import { clusterHome } from '../../workers/home.js';
import { connectClient, ensureService } from '../../workers/temporal.js';
import { TASK_QUEUE } from '../../workflows/shared/queues.js';
import type { RunLink } from '../shared/run-link.js';
import { warn } from './output.js';
import { askStatus, followRequest } from './request-follow.js';
import { chooseRequestId, type RequestId } from './request-id.js';

interface Outcome {
  readonly repeated?: boolean;
  readonly warnings: readonly string[];
}

interface Request {
  readonly workflowType: string;
  /** What the request id belongs to, as part of the workflow's id. */
  readonly target: string;
  readonly input: {
    readonly requestId?: string;
    readonly warehouse?: string;
    readonly explain?: boolean;
    readonly dryRun?: boolean;
  };
  /** Equal for two requests that would do the same in one warehouse. */
  readonly fingerprint: string;
  /** Print the workflow's id, and do not wait. */
  readonly detach?: boolean;
  readonly json?: boolean;
  /** Default: that the table is as it was. */
  readonly afterCancel?: string;
}

export interface RequestCommand<Status, Result> extends Request {
  /** Lines for standard error. Each is shown once. */
  progress(this: void, status: Status): readonly string[];
  render(result: Result): string;
  exitCode?(result: Result): number;
}

export type AnyRequest = RequestCommand<unknown, Outcome>;

export type RequestFlags<Input> = Partial<Input> & Pick<Request, 'json' | 'detach'>;

/** `place` tells tables of one name apart. */
export const targetOf = (table: string, place: Parameters<typeof fingerprintOf>[0]): string =>
  `${table.slice(0, 200)}/${fingerprintOf(place).slice(0, 8)}`;

/** Temporal refuses an id of over 1,000 bytes, and its PostgreSQL and MySQL stores one of over 255 characters. */
const LONGEST_ID = 255;

export function workflowIdOf(workflowType: string, target: string, requestId: string): string {
  const id = `${workflowType}/${target}/${requestId}`;
  if (Buffer.byteLength(id) <= LONGEST_ID) return id;
  return `${workflowType}/${createHash('sha256').update(id).digest('hex')}`;
}

const keyOf = ({ workflowType, fingerprint, input }: Request): string =>
  commandKey(workflowType, fingerprint, input.warehouse);

async function startOrJoin(link: RunLink, run: Request, { id, origin }: RequestId): Promise<void> {
  const { workflowType, input, fingerprint, detach } = run;
  const isIdGenerated = origin !== 'given';
  const memo: RequestMemo = { fingerprint, requestId: id, isIdGenerated, command: keyOf(run), isDetached: !!detach };
  let news = 'has started';
  try {
    await link.client.workflow.start(workflowType, {
      workflowId: link.handle.workflowId,
      taskQueue: TASK_QUEUE,
      args: [{ ...input, requestId: id, cluster: link.home.identity }],
      memo: { ...memo },
    });
  } catch (error) {
    if (!(error instanceof WorkflowExecutionAlreadyStartedError)) throw error;
    const running: Partial<RequestMemo> = (await link.handle.describe()).memo ?? {};
    if (running.fingerprint !== fingerprint || (running.command ?? memo.command) !== memo.command)
      throw new Refusal(`Request id "${id}" is in use with different input. Give this request an id of its own.`);
    news = 'is running already. Following it';
  }
  console.error(`Request ${id} ${origin === 'taken up' ? 'was cut off, and is taken up' : news}.`);
}

/** A reader that has closed its pipe wants no more. Any other failure means that nobody has seen the text. */
function print(text: string): Promise<void> {
  process.stdout.removeAllListeners('error').on('error', () => undefined);
  return new Promise((resolve, reject) =>
    process.stdout.write(`${text}\n`, (error) => (error && codeOf(error) !== 'EPIPE' ? reject(error) : resolve())),
  );
}

const resumption = ({ id, origin }: RequestId): string =>
  `The same command takes it up${origin === 'given' ? '' : `, as does --request-id ${id}`}.`;

/** The error to end with. Only a failure that is proven to have changed nothing ends the request. */
async function explainFailure(link: RunLink, run: Request, request: RequestId, error: unknown): Promise<unknown> {
  const cause = error instanceof WorkflowFailedError ? error.cause : undefined;
  const unknown = (what: string): Error =>
    new Error(`${what} The outcome of request ${request.id} is not known. ${resumption(request)}`);
  if (cause instanceof ApplicationFailure && cause.type === 'CommitUnknown') return error;
  if (cause instanceof TerminatedFailure) return unknown('The workflow was terminated, and has not cleaned up.');
  if (!cause) return error instanceof Refusal ? error : unknown(messageOf(error));

  const status = await askStatus<{ phase: string; warnings: readonly string[] }>(link);
  status?.warnings.forEach(warn);

  const isCancel = cause instanceof CancelledFailure || cause.cause instanceof CancelledFailure;
  // A run that ends while it checks the request has not learned what the runs before it did.
  const hasChecked = status !== undefined && status.phase !== 'checking';
  const isReused = /^Request id ".*" was used for/s.test(rootCause(cause) ?? '');
  if (request.origin === 'new' || isReused || hasChecked) await request.markReported();
  else if (request.origin === 'taken up') return unknown(isCancel ? 'This run was cancelled.' : rootCause(cause)!);
  else if (isCancel) return new Error('The request was cancelled before this run changed anything.');
  return isCancel ? new Error(`The request was cancelled. ${run.afterCancel ?? 'The table is as it was.'}`) : error;
}

export async function runRequest(run: AnyRequest): Promise<void> {
  const { workflowType, fingerprint, input } = run;
  const home = await clusterHome();
  const service = await ensureService(home, true);
  const client = await connectClient(service);
  const request: RequestId =
    input.explain || input.dryRun
      ? { id: input.requestId ?? randomUUID(), origin: 'given', markReported: () => Promise.resolve() }
      : await chooseRequestId([keyOf(run), firstReleaseKey(workflowType, fingerprint)], input.requestId);
  const leave = (signal: NodeJS.Signals): void => {
    console.error(`Request ${request.id} goes on without this command. ${resumption(request)}`);
    process.kill(process.pid, signal);
  };
  process.once('SIGTERM', leave).once('SIGHUP', leave);

  const handle = client.workflow.getHandle(workflowIdOf(workflowType, run.target, request.id));
  let link: RunLink = { home, service, client, handle };
  try {
    await startOrJoin(link, run, request);
    if (run.detach) await print(handle.workflowId);
    else {
      link = await followRequest(link, run.progress, leave);
      const result = (await link.handle.result()) as Outcome;
      result.warnings.forEach(warn);
      if (result.repeated && request.origin === 'taken up')
        warn('That request had finished unseen, so the source was not read again. For a new request, run this again.');
      await print(run.json ? JSON.stringify(result, null, 2) : run.render(result));
      process.exitCode = run.exitCode?.(result);
    }
  } catch (error) {
    throw await explainFailure(link, run, request, error);
  }
  await request.markReported();
}

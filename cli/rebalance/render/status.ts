import prettyBytes from 'pretty-bytes';
import type { ApprovalRequest, Failure } from '../../../activities/rebalance/messages.js';
import { counted, listOf } from '../../../lib/base/phrases.js';
import { formatDuration } from '../../../lib/base/time.js';
import type { LiveBlocker } from '../../../lib/ledger/run-watch.js';
import type { TableProgress } from '../../../lib/ledger/table-queue.js';
import type { Overview } from '../../../workers/overview.js';
import type { RebalanceStatus } from '../../../workflows/rebalance/contracts.js';
import type { LedgerReport } from '../ledger-view.js';

const joined = (lines: readonly (string | false | undefined)[]): string[] =>
  lines.filter((line): line is string => Boolean(line));

/** Table names and logs are quoted here, and must not steer the terminal. */
export const printable = (text: string): string => text.replace(/[^\P{Cc}\n]/gu, ' ');

export const renderApproval = ({ round, swapCount, swaps, activeQueries, unloggedLoss }: ApprovalRequest): string =>
  printable(
    joined([
      `Swap round ${round} swaps ${counted(swapCount, 'segment')}, and would cancel ${counted(activeQueries, 'running query', 'running queries')}:`,
      ...swaps.map(({ content, from, to }) => `  content ${content}: primary from ${from} to ${to}`),
      swapCount > swaps.length && `  and ${swapCount - swaps.length} more`,
      unloggedLoss,
    ]).join('\n'),
  );

export const renderFailure = ({ stepId, cause }: Failure): string => printable(`${stepId} is parked. ${cause}`);

/** What the run is doing or waiting for, and what a person can do about it. */
export const renderWaiting = (status: RebalanceStatus): string =>
  joined([
    `Plan ${status.planId ?? '(none yet)'}${status.isRollback ? ', a rollback' : ''}: ${status.phase}, ${status.stepsDone} of ${counted(status.stepsTotal, 'step')} done. ${status.detail}.`,
    status.deadline &&
      status.phase !== 'paused' &&
      `It pauses in ${formatDuration((Date.parse(status.deadline) - Date.now()) / 1000)}.`,
    status.blocker && printable(`Held up by: ${status.blocker}`),
    status.rollbackRefusal && `The rollback was refused: ${status.rollbackRefusal}`,
    status.approval && `${renderApproval(status.approval)}\nApprove it with "ggflow approve".`,
    ...status.failures.map(
      (failure) =>
        `${renderFailure(failure)}\nAnswer with "ggflow decide ${failure.choices.join('|')} --step ${failure.stepId}".`,
    ),
    status.phase === 'paused' && 'Resume it with a bare "ggrebalance".',
  ]).join('\n');

const tableFigures = ({ tablesDone, tablesLeft, bytesDone, bytesLeft, bytesPerSecond }: TableProgress): string[] =>
  joined([
    `${tablesDone} of ${counted(tablesDone + tablesLeft, 'table')}`,
    `${prettyBytes(bytesDone)} of ${prettyBytes(bytesDone + bytesLeft)}`,
    bytesPerSecond !== null && `${prettyBytes(bytesPerSecond)}/s`,
  ]);

export const renderFigures = (ledger: LedgerReport | undefined): string =>
  joined([
    ...(ledger?.tables?.tablesLeft ? tableFigures(ledger.tables) : []),
    ledger?.secondsLeft !== undefined && `about ${formatDuration(ledger.secondsLeft)} left`,
  ]).join(', ');

const NAMES_SHOWN = 16;

function renderBlocker(blocker: LiveBlocker): string {
  const { pid, user, database, application, state, ageSeconds, blockingSeconds, holdsUp, cause } = blocker;
  const who = joined([`user ${user}`, `database ${database}`, application && `application ${application}`]).join(', ');
  const session = `pid ${pid} (${who}, ${state}, ${formatDuration(ageSeconds)} old)`;
  return `  ${session} has held up ${holdsUp} for ${formatDuration(blockingSeconds)}, with ${cause}`;
}

/** The tables and leaves that are moving, and every session that is in the way. */
export function renderActivity(ledger: LedgerReport | undefined): string[] {
  const { moving = [], blockers = [] } = ledger ?? {};
  const names = moving.map(({ table, leaf }) => (leaf ? `${table} (leaf ${leaf})` : table));
  return joined([
    names.length > 0 && `Moving: ${listOf(names, NAMES_SHOWN)}`,
    blockers.length > 0 && 'Blockers, which "ggflow decide end-blockers" would end:',
    ...blockers.map(renderBlocker),
  ]).map((line) => printable(line.replaceAll('\n', ' ')));
}

export const renderInTransit = (tables: readonly string[]): string =>
  tables.length > 0 ? printable(`In transit: ${listOf(tables, NAMES_SHOWN)}`) : '';

export const renderSteps = (steps: LedgerReport['steps']): string[] =>
  steps.map(({ id, state, description, unmirroredSeconds }) =>
    printable(
      `  ${id.padEnd(12)} ${state.padEnd(8)} ${description}${unmirroredSeconds ? ` (unmirrored ${unmirroredSeconds.toFixed(1)} s)` : ''}`,
    ),
  );

export function renderProgress(status: RebalanceStatus, ledger: LedgerReport | undefined, detailed: boolean): string[] {
  const headline = `[${status.stepsDone}/${status.stepsTotal}] ${status.detail}`;
  if (!detailed) return [joined([headline, renderFigures(ledger)]).join(': ')];
  const running = ledger?.steps.filter(({ state }) => state === 'running') ?? [];
  return joined([
    headline,
    ...renderSteps(running.slice(0, 16)),
    renderFigures(ledger),
    ...renderActivity(ledger).slice(0, 8),
  ]);
}

/** Iceberg jobs, SQL inserts on their way, and schedules. */
export function renderOtherWork({ icebergJobs, cluster, schedules }: Overview): string[] {
  const jobs = icebergJobs.map(({ workflowId, state, ageSeconds }) =>
    state === 'running'
      ? `  ${workflowId} has run for ${formatDuration(ageSeconds)}`
      : `  ${workflowId} failed ${formatDuration(ageSeconds)} ago`,
  );
  const inserts = (cluster?.publications ?? []).map(
    ({ database, pending, failed, oldestSeconds }) =>
      `  ${database}: ${pending} pending and ${failed} failed, the oldest from ${formatDuration(oldestSeconds)} ago`,
  );
  const times = schedules.map(
    ({ name, paused, next }) => `  ${name}: ${paused ? 'paused' : `next at ${next ?? 'no time'}`}`,
  );
  const groups = {
    'Iceberg jobs:': jobs,
    'SQL inserts, as in the view ggflow.publications:': inserts,
    'Schedules:': times,
  };
  return Object.entries(groups).flatMap(([title, lines]) => (lines.length > 0 ? [title, ...lines.map(printable)] : []));
}

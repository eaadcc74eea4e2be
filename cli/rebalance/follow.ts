import { setTimeout as sleep } from 'node:timers/promises';
import { WorkflowFailedError } from '@temporalio/client';
import { CancelledFailure, TerminatedFailure } from '@temporalio/common';
import type { RebalanceResult } from '../../activities/rebalance/messages.js';
import { Refusal } from '../../lib/base/errors.js';
import { withoutAges } from '../../lib/greengage/resize/blockers.js';
import { readPlan } from '../../lib/ledger/runs.js';
import { ensureService, isLocalServiceDown, localProcesses, wasStopped } from '../../workers/temporal.js';
import type { RebalanceInput, RebalanceStatus } from '../../workflows/rebalance/contracts.js';
import { EXIT, printJson } from '../shared/exit.js';
import { NO_WORKER_ANSWERS, REVIVALS_ALLOWED, isRunning, keepsStopping, type RunLink } from '../shared/run-link.js';
import { linkTo, queryStatus, readLedger } from './link.js';
import { consult } from './prompts.js';
import { renderPlanText } from './render/plan-text.js';
import { renderProgress, renderWaiting } from './render/status.js';
import { readReport, type LedgerReport } from './ledger-view.js';
import type { Terminal } from './terminal.js';

const REPORT_EVERY_MS = 3000;

async function conclude(link: RunLink, terminal: Terminal, { json }: RebalanceInput): Promise<number> {
  let result: RebalanceResult;
  try {
    result = (await link.handle.result()) as RebalanceResult;
  } catch (error) {
    const cause = error instanceof WorkflowFailedError ? error.cause : undefined;
    if (cause instanceof TerminatedFailure)
      throw new Error(
        'The workflow was terminated. A bare ggrebalance takes up its plan from the state that the cluster is in.',
      );
    if (!(cause instanceof CancelledFailure)) throw error;
    result = { outcome: 'cancelled', summary: [] };
  }
  terminal.catchUp();
  terminal.print('');
  if (json) printJson(result);
  else
    console.log(
      [...result.summary, ...(result.planId ? [`Plan ${result.planId}: ${result.outcome}.`] : [])].join('\n'),
    );
  return result.outcome === 'incomplete' || result.outcome === 'cancelled' ? EXIT.failed : EXIT.done;
}

const needsPerson = ({ phase, approval, failures, rollbackRequested }: RebalanceStatus): boolean =>
  !rollbackRequested &&
  ((phase === 'awaitingApproval' && approval !== undefined) || (phase === 'parked' && failures.length > 0));

/** Tells the terminal each piece of news once: a new plan, a blocker, or the refusal of a rollback. */
function newsTeller(terminal: Terminal, input: RebalanceInput): (status: RebalanceStatus) => Promise<void> {
  let shownPlan: string | undefined;
  let last: RebalanceStatus | undefined;
  return async (status) => {
    const { planId, phase, blocker, rollbackRefusal, isRollback } = status;
    const isTheOneAskedFor = isRollback || !input.rollback;
    if (planId && planId !== shownPlan && phase !== 'planning' && isTheOneAskedFor && !input.quiet) {
      const record = await readLedger((session) => readPlan(session, planId)).catch(() => undefined);
      if (record && status.stepsDone === 0) terminal.print(`${renderPlanText(record.plan).trimEnd()}\n`);
      shownPlan = planId;
    }
    if (blocker && withoutAges(blocker) !== withoutAges(last?.blocker ?? ''))
      terminal.say('WARNING', `Held up by: ${blocker}`);
    if (rollbackRefusal && rollbackRefusal !== last?.rollbackRefusal) terminal.say('WARNING', rollbackRefusal);
    last = status;
  };
}

/** Gives the ledger's last report at once. It is out of reach during a swap, which must not hold up the log. */
function reportCache(): () => LedgerReport | undefined {
  let report: LedgerReport | undefined;
  let nextReadAt = 0;
  async function refresh(): Promise<void> {
    nextReadAt = Infinity;
    report = await readReport().catch(() => report);
    nextReadAt = Date.now() + REPORT_EVERY_MS;
  }
  return () => {
    if (Date.now() > nextReadAt) void refresh();
    return report;
  };
}

/** Starts whichever of the local server and worker has ended. */
async function revive({ home }: RunLink, terminal: Terminal): Promise<RunLink> {
  const ended = localProcesses(home).server ? 'worker' : 'Temporal server';
  terminal.say('WARNING', `The ${ended} has ended. Starting another.`);
  return linkTo(home, await ensureService(home, true));
}

/** Shows a run until it ends, pauses or needs a person who is not here. Returns the exit code. */
export async function followRebalance(firstLink: RunLink, terminal: Terminal, input: RebalanceInput): Promise<number> {
  process.once('SIGINT', () => {
    terminal.print('\nDetached. The run goes on: rejoin it with "ggrebalance", or pause it with "ggflow pause".\n');
    process.exit(EXIT.detached);
  });
  const tellNews = newsTeller(terminal, input);
  const lastReport = input.quiet || input.noProgress ? () => undefined : reportCache();
  let link = firstLink;
  let revivals = 0;
  let silences = 0;

  function leave(status: RebalanceStatus, exitCode: number): number {
    terminal.catchUp();
    terminal.print('');
    if (input.json) printJson(status);
    else console.log(renderWaiting(status));
    return exitCode;
  }

  // Each of these two returns an exit code once there is no more to follow.
  async function onSilence(): Promise<number | undefined> {
    if (wasStopped(link.home)) {
      terminal.say('WARNING', 'The worker was stopped. A bare ggrebalance starts it again and resumes the run.');
      return EXIT.waiting;
    }
    if (isLocalServiceDown(link.home)) {
      revivals++;
      if (revivals > REVIVALS_ALLOWED) throw keepsStopping(link.home);
      link = await revive(link, terminal);
    } else {
      silences++;
      if (silences === 2) terminal.say('WARNING', NO_WORKER_ANSWERS);
    }
    return undefined;
  }

  async function onStatus(status: RebalanceStatus): Promise<number | undefined> {
    revivals = 0;
    silences = 0;
    const { phase, rollbackRefusal } = status;
    if (input.rollback && rollbackRefusal && !status.isRollback) throw new Refusal(rollbackRefusal);
    terminal.catchUp();
    await tellNews(status);

    if (phase === 'planning' || phase === 'finished' || status.rollbackRequested) return undefined;
    if (input.detach) return leave(status, EXIT.done);
    if (phase === 'paused') return leave(status, EXIT.waiting);
    if (needsPerson(status)) {
      const isAnswered = terminal.canAsk && (await consult(link, terminal, status));
      return isAnswered ? undefined : leave(status, EXIT.waiting);
    }
    const report = lastReport();
    if (status.stepsTotal > 0) terminal.showProgress(renderProgress(status, report, Boolean(input.detailedProgress)));
    return undefined;
  }

  for (;;) {
    terminal.catchUp();
    if (!(await isRunning(link).catch(() => true))) return conclude(link, terminal, input);
    const status = await queryStatus(link);
    const exitCode = status ? await onStatus(status) : await onSilence();
    if (exitCode !== undefined) return exitCode;
    await sleep(500);
  }
}

import { setTimeout as sleep } from 'node:timers/promises';
import { WorkflowFailedError } from '@temporalio/client';
import { CancelledFailure, TerminatedFailure } from '@temporalio/common';
import { Refusal } from '../../lib/base/errors.js';
import { readPlan } from '../../lib/ledger/runs.js';
import { ensureService, localProcesses, wasStopped, workerLog } from '../../workers/temporal.js';
import type { RebalanceInput, RebalanceResult, RebalanceStatus } from '../../workflows/rebalance/contracts.js';
import { EXIT, printJson } from '../shared/exit.js';
import { consult } from './prompts.js';
import { renderPlanText } from './render/plan-text.js';
import { renderProgress, renderWaiting } from './render/status.js';
import { readReport, type LedgerReport } from './report.js';
import { isRunning, linkTo, queryStatus, readLedger, type RunLink } from '../shared/run-link.js';
import type { Terminal } from './terminal.js';

const REPORT_EVERY_MS = 3000;
const REVIVALS_ALLOWED = 10;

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

/** Shows a run until it ends, pauses or needs a person who is not here. Returns the exit code. */
export async function follow(firstLink: RunLink, terminal: Terminal, input: RebalanceInput): Promise<number> {
  process.once('SIGINT', () => {
    terminal.print('\nDetached. The run goes on: rejoin it with "ggrebalance", or pause it with "ggflow pause".\n');
    process.exit(EXIT.detached);
  });
  const leave = (status: RebalanceStatus, code: number): number => {
    terminal.catchUp();
    terminal.print('');
    if (input.json) printJson(status);
    else console.log(renderWaiting(status));
    return code;
  };
  let link = firstLink;
  let shown: Pick<RebalanceStatus, 'planId' | 'blocker' | 'rollbackRefusal'> = {};
  let report: { ledger?: LedgerReport; at: number } = { at: 0 };

  for (let revivals = 0, silences = 0; ; await sleep(500)) {
    terminal.catchUp();
    if (!(await isRunning(link).catch(() => true))) return conclude(link, terminal, input);
    const status = await queryStatus(link);
    if (!status) {
      if (wasStopped(link.home)) {
        terminal.say('WARNING', 'The worker was stopped. A bare ggrebalance starts it again and resumes the run.');
        return EXIT.waiting;
      }
      const { server, worker } = localProcesses(link.home);
      if (link.service.webUi && !(server && worker)) {
        if (++revivals > REVIVALS_ALLOWED) throw new Error(`The worker keeps stopping. See ${workerLog(link.home)}.`);
        terminal.say('WARNING', `The ${server ? 'worker' : 'Temporal server'} has ended. Starting another.`);
        link = await linkTo(link.home, await ensureService(link.home, true));
      } else if (++silences === 2)
        terminal.say('WARNING', 'No worker answers. One must run on the coordinator: "ggflow worker".');
      continue;
    }
    revivals = silences = 0;

    const { planId, phase, blocker, rollbackRefusal } = status;
    if (input.rollback && rollbackRefusal && !status.isRollback) throw new Refusal(rollbackRefusal);
    terminal.catchUp();
    if (
      planId &&
      planId !== shown.planId &&
      phase !== 'planning' &&
      !input.quiet &&
      Boolean(input.rollback) <= status.isRollback
    ) {
      const record = await readLedger((session) => readPlan(session, planId)).catch(() => undefined);
      if (record && status.stepsDone === 0) terminal.print(`${renderPlanText(record.plan).trimEnd()}\n`);
      shown = { ...shown, planId };
    }
    if (blocker && blocker !== shown.blocker) terminal.say('WARNING', `Held up by: ${blocker}`);
    if (rollbackRefusal && rollbackRefusal !== shown.rollbackRefusal) terminal.say('WARNING', rollbackRefusal);
    shown = { planId: shown.planId, blocker, rollbackRefusal };

    if (phase === 'planning' || phase === 'finished' || status.rollbackRequested) continue;
    if (input.detach) return leave(status, EXIT.done);
    if (phase === 'paused') return leave(status, EXIT.waiting);
    if (needsPerson(status)) {
      if (!terminal.canAsk || !(await consult(link, terminal, status))) return leave(status, EXIT.waiting);
      continue;
    }
    if (!input.quiet && !input.noProgress && Date.now() - report.at > REPORT_EVERY_MS) {
      // The ledger is out of reach during a swap, and waiting for it must not hold up the log.
      report = { ...report, at: Infinity };
      void readReport()
        .catch(() => report.ledger)
        .then((ledger) => (report = { ledger, at: Date.now() }));
    }
    if (status.stepsTotal > 0)
      terminal.showProgress(renderProgress(status, report.ledger, Boolean(input.detailedProgress)));
  }
}

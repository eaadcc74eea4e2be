import type { Command } from 'commander';
import { messageOf } from '../../lib/base/errors.js';
import { lastKnownHome } from '../../workers/home.js';
import { runningService } from '../../workers/temporal.js';
import { example, printJson } from '../shared/exit.js';
import { renderFigures, renderSteps, renderWaiting } from './render/status.js';
import { readReport } from './report.js';
import { isRunning, linkTo, queryStatus } from '../shared/run-link.js';

/** Starts nothing: a worker would resume the run. */
async function showStatus({ json }: { json?: boolean }): Promise<void> {
  const home = await lastKnownHome();
  const service = await runningService(home);
  const link = service && (await linkTo(home, service));
  const running = link !== undefined && (await isRunning(link));
  const status = running ? await queryStatus(link) : undefined;
  const ledger = await readReport().catch((error: unknown) => {
    if (!running) throw error;
    console.error(`The ledger is out of reach, as it is during a swap: ${messageOf(error)}`);
    return undefined;
  });

  const unattended = running || ledger?.state === 'open';
  const idle = {
    phase: unattended ? 'stopped' : ledger ? 'finished' : 'none',
    detail: unattended
      ? 'A run is unfinished, and no worker is at work on it. A bare "ggrebalance" resumes it.'
      : ledger
        ? `Plan ${ledger.planId}: ${ledger.state}.`
        : 'No rebalance has run on this cluster.',
  };
  const temporal = service && {
    address: service.connectionOptions.address,
    namespace: service.namespace,
    webUi: service.webUi,
  };
  if (json) return printJson({ ...ledger, ...(status ?? idle), temporal });
  const where = temporal && `Temporal: ${[temporal.address, temporal.webUi].filter(Boolean).join(', ')}`;
  const lines = [
    status ? renderWaiting(status) : idle.detail,
    ...renderSteps(ledger?.steps ?? []),
    ...(ledger?.consents ?? []).map(({ what, who, at }) => `${at.toISOString()} ${what}, by ${who}.`),
    renderFigures(ledger),
    where,
  ];
  console.log(lines.filter(Boolean).join('\n'));
}

export function addStatusCommand(program: Command): void {
  program
    .command('status')
    .description('Show the phase, each step, the time left, and what the rebalance waits for.')
    .option('--json', 'print it as JSON')
    .addHelpText('after', example('ggflow status --json'))
    .action(showStatus);
}

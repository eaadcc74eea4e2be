import { messageOf } from '../../lib/base/errors.js';
import { migrateLedger } from '../../lib/ledger/schema.js';
import { lastKnownHome } from '../../workers/home.js';
import { runningService } from '../../workers/temporal.js';
import { printJson } from '../shared/exit.js';
import { isRunning } from '../shared/run-link.js';
import { linkTo, queryStatus, readLedger } from './link.js';
import { renderActivity, renderFigures, renderInTransit, renderSteps, renderWaiting } from './render/status.js';
import { readReport, readTablesInTransit, type LedgerReport } from './report.js';

/** For when no worker answers. */
function idleStatus(hasWorkflow: boolean, ledger?: LedgerReport): { phase: string; detail: string } {
  if (hasWorkflow || ledger?.state === 'open') {
    return {
      phase: 'stopped',
      detail: 'A run is unfinished, and no worker is at work on it. A bare "ggrebalance" resumes it.',
    };
  }
  if (ledger) return { phase: 'finished', detail: `Plan ${ledger.planId}: ${ledger.state}.` };
  return { phase: 'none', detail: 'No rebalance has run on this cluster.' };
}

/** Starts nothing: a worker would resume the run. */
export async function showStatus({ json }: { json?: boolean }): Promise<void> {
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

  if (ledger)
    await readLedger(migrateLedger).catch((error: unknown) =>
      console.error(`The ledger is not migrated yet: ${messageOf(error)}`),
    );

  const inTransit = ledger ? await readTablesInTransit().catch(() => undefined) : undefined;
  const idle = idleStatus(running, ledger);
  const temporal = service && {
    address: service.connectionOptions.address,
    namespace: service.namespace,
    webUi: service.webUi,
  };
  if (json) return printJson({ ...ledger, inTransit, ...(status ?? idle), temporal });
  const where = temporal && `Temporal: ${[temporal.address, temporal.webUi].filter(Boolean).join(', ')}`;
  const lines = [
    status ? renderWaiting(status) : idle.detail,
    ...renderSteps(ledger?.steps ?? []),
    ...(ledger?.consents ?? []).map(({ what, who, at }) => `${at.toISOString()} ${what}, by ${who}.`),
    renderFigures(ledger),
    ...renderActivity(ledger),
    renderInTransit(inTransit ?? []),
    where,
  ];
  console.log(lines.filter(Boolean).join('\n'));
}

import { messageOf } from '../../lib/base/errors.js';
import { migrateLedger } from '../../lib/ledger/schema.js';
import { lastKnownHome } from '../../workers/home.js';
import { readOverview, type Overview } from '../../workers/overview.js';
import { connectClient, runningService, type TemporalService } from '../../workers/temporal.js';
import { printJson } from '../shared/exit.js';
import { VERDICTS, checkOf, renderCheck, type Check } from './check.js';
import { readLedger } from './link.js';
import {
  renderActivity,
  renderFigures,
  renderInTransit,
  renderOtherWork,
  renderSteps,
  renderWaiting,
} from './render/status.js';
import { readReport, readTablesInTransit, type LedgerReport } from './ledger-view.js';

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

async function runningOverview(): Promise<{ service?: TemporalService; overview: Overview }> {
  const service = await runningService(await lastKnownHome());
  return { service, overview: await readOverview(service && (await connectClient(service))) };
}

async function showCheck(json?: boolean): Promise<void> {
  const check = await runningOverview().then(
    ({ overview }) => checkOf(overview),
    (error: unknown): Check => ({ verdict: 'UNKNOWN', reasons: [messageOf(error)] }),
  );
  process.exitCode = VERDICTS.indexOf(check.verdict);
  if (json) printJson(check);
  else console.log(renderCheck(check));
}

/** Starts nothing: a worker would resume the run. */
export async function showStatus({ json, check }: { json?: boolean; check?: boolean }): Promise<void> {
  if (check) return showCheck(json);
  const { service, overview } = await runningOverview();
  const { rebalance: status, icebergJobs, schedules } = overview;
  const running = overview.state !== 'idle' || status !== undefined;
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
  if (json)
    return printJson({
      ...ledger,
      inTransit,
      ...(status ?? idle),
      icebergJobs,
      publications: overview.cluster?.publications,
      schedules,
      temporal,
    });
  const where = temporal && `Temporal: ${[temporal.address, temporal.webUi].filter(Boolean).join(', ')}`;
  const lines = [
    status ? renderWaiting(status) : idle.detail,
    ...renderSteps(ledger?.steps ?? []),
    ...(ledger?.consents ?? []).map(({ what, who, at }) => `${at.toISOString()} ${what}, by ${who}.`),
    renderFigures(ledger),
    ...renderActivity(ledger),
    renderInTransit(inTransit ?? []),
    ...renderOtherWork(overview),
    where,
  ];
  console.log(lines.filter(Boolean).join('\n'));
}

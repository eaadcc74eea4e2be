import { readReport } from '../../lib/ledger/report.js';
import { readRunList } from '../../lib/ledger/run-record.js';
import { migrateLedger } from '../../lib/ledger/schema.js';
import { printJson } from '../shared/exit.js';
import { readLedger } from './link.js';
import { renderReport } from './render/report.js';

export async function showReport(
  planId: string | undefined,
  { json, list }: { json?: boolean; list?: boolean },
): Promise<void> {
  await readLedger(migrateLedger);
  if (!list) {
    const report = await readLedger((session) => readReport(session, planId));
    return json ? printJson(report) : console.log(renderReport(report));
  }
  const runs = (await readLedger(readRunList)).map(({ id, state, startedAt, endedAt }) => ({
    planId: id,
    state,
    startedAt,
    endedAt,
  }));
  if (json) return printJson(runs);
  if (runs.length === 0) console.log('The ledger has no runs.');
  for (const run of runs) console.log(`${run.planId}  ${run.startedAt.toISOString()}  ${run.state}`);
}

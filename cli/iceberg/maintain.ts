import prettyBytes from 'pretty-bytes';
import { Refusal } from '../../lib/base/errors.js';
import { counted } from '../../lib/base/phrases.js';
import { formatNamespace, parseNamespace } from '../../lib/iceberg/catalog/catalog.js';
import { resolveCatalogChoice } from '../../lib/iceberg/catalog/choice.js';
import { fingerprintOf } from '../../lib/ledger/requests.js';
import {
  NOTHING_DONE,
  maintenanceOf,
  parseMaintainInput,
  type MaintainInput,
  type MaintainResult,
  type MaintainStatus,
  type TableReport,
} from '../../workflows/transfer/maintain-contracts.js';
import { EXIT } from '../shared/exit.js';
import { targetOf, type RequestCommand, type RequestFlags } from './request-run.js';

function progress({ phase, table, totals }: MaintainStatus): string[] {
  if (phase === 'compacting') return [`${table}: compacting. So far ${counted(totals.compactedFiles, 'file')}.`];
  return phase === 'expiring' || phase === 'removing orphans' ? [`${table}: ${phase}.`] : [];
}

function renderTable(report: TableReport, isDryRun: boolean): string[] {
  const tally = { ...NOTHING_DONE, ...report };
  const sized = (count: number, noun: string, bytes: number): string =>
    `${counted(count, noun)} (${prettyBytes(bytes)})`;
  const read = `${counted(tally.compactedFiles, 'data file')} and ${sized(tally.droppedDeleteFiles, 'delete file', tally.compactedBytes)}`;
  const written = isDryRun ? '' : ` into ${sized(tally.writtenFiles, 'file', tally.writtenBytes)}`;
  const refs = tally.expiredRefs > 0 ? ` and ${counted(tally.expiredRefs, 'branch or tag', 'branches or tags')}` : '';
  const lines: [count: number, due: string, done: string, what: string][] = [
    [tally.compactedFiles + tally.droppedDeleteFiles, 'compact', 'Compacted', read + written],
    [tally.rewrittenManifests, 'rewrite', 'Rewrote', counted(tally.rewrittenManifests, 'manifest')],
    [
      tally.expiredSnapshots + tally.expiredRefs,
      'expire',
      'Expired',
      counted(tally.expiredSnapshots, 'snapshot') + refs,
    ],
    [
      tally.expiredFiles,
      'delete',
      'Deleted',
      `${sized(tally.expiredFiles, 'file', tally.expiredBytes)} of expired snapshots`,
    ],
    [tally.settledRequests, 'clean up', 'Cleaned up', `after ${counted(tally.settledRequests, 'ended request')}`],
    [tally.orphanFiles, 'remove', 'Removed', sized(tally.orphanFiles, 'orphan', tally.orphanBytes)],
    [tally.abortedUploads, 'abort', 'Aborted', counted(tally.abortedUploads, 'unfinished upload')],
  ];
  const told = lines
    .filter(([count]) => count > 0)
    .map(([, due, done, what]) => `  ${isDryRun ? `Would ${due}` : done} ${what}.`);
  return [report.table, ...told];
}

function renderResult({ outcome, table, tablesDone, tables }: MaintainResult): string {
  const endings = {
    maintained: `Maintained ${counted(tablesDone, 'table')}.`,
    healthy: `${table} needs no maintenance.`,
    unfinished: '--duration has run out. What is done stays done, and the same command does the rest.',
    explained: tables.length > 0 ? 'Nothing was changed.' : `${table} needs no maintenance.`,
  };
  return [...tables.flatMap((report) => renderTable(report, outcome === 'explained')), endings[outcome]].join('\n');
}

export async function maintainRequest(
  name: string,
  { json, detach, ...flags }: RequestFlags<MaintainInput>,
): Promise<RequestCommand<MaintainStatus, MaintainResult>> {
  if (detach && flags.dryRun) throw new Refusal('--detach cannot be used with --dry-run. Drop one of them.');
  const table = formatNamespace(parseNamespace(name));
  const input = parseMaintainInput({ ...flags, table, ...(await resolveCatalogChoice(flags)) });
  const { catalog, dryRun } = input;
  return {
    workflowType: 'icebergMaintain',
    target: targetOf(table, { catalog, dryRun }),
    fingerprint: fingerprintOf({ table, dryRun, asked: JSON.stringify(maintenanceOf(input)) }),
    input,
    detach,
    json,
    progress,
    render: renderResult,
    exitCode: ({ outcome }) => (outcome === 'unfinished' ? EXIT.waiting : EXIT.done),
    afterCancel: 'What it had committed stays.',
  };
}

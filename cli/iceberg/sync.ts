import { Refusal } from '../../lib/base/errors.js';
import { counted } from '../../lib/base/phrases.js';
import { formatNamespace, parseNamespace } from '../../lib/iceberg/catalog/catalog.js';
import { resolveCatalogChoice } from '../../lib/iceberg/catalog/choice.js';
import { fingerprintOf } from '../../lib/ledger/requests.js';
import { defaultDatabase } from '../../lib/postgres/session.js';
import type { TableReport } from '../../lib/transfer/sync/commit.js';
import {
  parseSyncInput,
  type SyncInput,
  type SyncResult,
  type SyncStatus,
} from '../../workflows/transfer/sync-contracts.js';
import { EXIT } from '../shared/exit.js';
import { targetOf, type RequestCommand, type RequestFlags } from './request-run.js';

const PHASES: Partial<Record<SyncStatus['phase'], string>> = {
  copying: 'Looking for changes, and copying them.',
  comparing: 'Comparing rows.',
  committing: 'Committing.',
  verifying: 'Comparing checksums.',
};

function progress({ phase, partsDone, partsTotal, rowsCopied }: SyncStatus): string[] {
  if (phase === 'writing')
    return [`Writing ${counted(rowsCopied, 'row')}: ${partsDone} of ${counted(partsTotal, 'part')}.`];
  return PHASES[phase] ? [PHASES[phase]] : [];
}

function renderTable({ table, changes, leaves, leavesRead, rowsRead, addedRows, deletedRows }: TableReport): string {
  const part = leaves === 1 ? 'the table' : `${leavesRead} of ${counted(leaves, 'leaf', 'leaves')}`;
  const reading = rowsRead === undefined ? `would read ${part}` : `read ${counted(rowsRead, 'row')} of ${part}`;
  const writing = addedRows === undefined ? [] : [`${counted(addedRows, 'row')} added and ${deletedRows} deleted`];
  return `${table}: ${[...changes, ...(leavesRead > 0 ? [reading] : []), ...writing].join('; ')}.`;
}

function renderResult(result: SyncResult): string {
  const { outcome, repeated, namespace, tables, droppedTables, failures, tablesChanged, tablesSynced, tag } = result;
  const isDryRun = outcome === 'explained';
  const share = `${tablesChanged} of ${counted(tablesSynced, 'table')} in ${namespace}`;
  return [
    ...(repeated ? ['This request was done before, and nothing changed now.'] : []),
    ...tables.map(renderTable),
    ...droppedTables.map((table) => `${table}: ${isDryRun ? 'would be dropped' : 'dropped'}.`),
    ...failures.map(({ table, error }) => `${table}: would stop. ${error}`),
    isDryRun ? `${share} would be read or altered. Nothing was changed.` : `${share} changed. All have the tag ${tag}.`,
    ...(result.verified ? ["Their checksums agree with the source's."] : []),
  ].join('\n');
}

export async function syncRequest(
  name: string,
  { json, detach, ...flags }: RequestFlags<SyncInput>,
): Promise<RequestCommand<SyncStatus, SyncResult>> {
  if (detach && flags.dryRun) throw new Refusal('--detach cannot be used with --dry-run. Drop one of them.');
  const namespace = formatNamespace(parseNamespace(name));
  const input = parseSyncInput({
    database: defaultDatabase(),
    ...flags,
    namespace,
    ...(await resolveCatalogChoice(flags)),
  });
  const { catalog, database, fromSchema, from, include, exclude, unfit, dropColumns, dropTables, dryRun } = input;
  const lists = JSON.stringify([from, include, exclude, unfit]);
  return {
    workflowType: 'icebergSync',
    target: targetOf(namespace, { catalog, dryRun }),
    fingerprint: fingerprintOf({ catalog, namespace, database, fromSchema, lists, dropColumns, dropTables, dryRun }),
    input,
    detach,
    json,
    progress,
    render: renderResult,
    exitCode: ({ tablesFailed }) => (tablesFailed > 0 ? EXIT.failed : EXIT.done),
    afterCancel: 'No rows were committed, though tables may have been created or altered.',
  };
}

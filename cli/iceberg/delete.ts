import { counted } from '../../lib/base/phrases.js';
import { formatTableName, parseTableName } from '../../lib/iceberg/catalog/catalog.js';
import { resolveCatalogChoice } from '../../lib/iceberg/catalog/choice.js';
import { fingerprintOf } from '../../lib/ledger/requests.js';
import {
  parseDeleteInput,
  type DeleteInput,
  type DeleteResult,
  type DeleteStatus,
} from '../../workflows/transfer/delete-contracts.js';
import { targetOf, type RequestCommand, type RequestFlags } from './request-run.js';

const PHASES: Partial<Record<DeleteStatus['phase'], string>> = {
  matching: 'Finding the rows.',
  committing: 'Committing.',
};

function renderResult({ repeated, table, snapshotId, deletedRows, deletedFiles, addedFiles }: DeleteResult): string {
  const before = repeated ? 'This request was done before, and nothing changed now. ' : '';
  if (!snapshotId) return `${before}No row of ${table} matched, so it has no new snapshot.`;
  const files = `${counted(deletedFiles, 'file')} removed and ${addedFiles} added`;
  return `${before}Snapshot ${snapshotId} of ${table}: ${counted(deletedRows, 'row')} deleted, with ${files}.`;
}

export async function deleteRequest(
  name: string,
  { json, detach, ...flags }: RequestFlags<DeleteInput>,
): Promise<RequestCommand<DeleteStatus, DeleteResult>> {
  const table = formatTableName(parseTableName(name));
  const input = parseDeleteInput({ ...flags, table, ...(await resolveCatalogChoice(flags)) });
  const { catalog, where, branch } = input;
  return {
    workflowType: 'icebergDelete',
    target: targetOf(table, { catalog }),
    fingerprint: fingerprintOf({ catalog, table, where, branch }),
    input,
    detach,
    json,
    progress: ({ phase }) => (PHASES[phase] ? [PHASES[phase]] : []),
    render: renderResult,
  };
}

import Table from 'cli-table3';
import prettyBytes from 'pretty-bytes';
import { Refusal } from '../../lib/base/errors.js';
import { counted } from '../../lib/base/phrases.js';
import { commandLine } from '../../lib/base/shell.js';
import { formatTableName, parseTableName } from '../../lib/iceberg/catalog/catalog.js';
import { refuseSecretIn, resolveCatalogChoice } from '../../lib/iceberg/catalog/choice.js';
import { fingerprintOf } from '../../lib/ledger/requests.js';
import { defaultDatabase } from '../../lib/postgres/session.js';
import type { Explanation } from '../../lib/transfer/insert/explain.js';
import type { UnfitColumn } from '../../lib/transfer/insert/unfit-columns.js';
import {
  parseInsertInput,
  type InsertKind,
  type InsertOrMergeInput,
  type InsertResult,
  type InsertStatus,
} from '../../workflows/transfer/insert-contracts.js';
import { targetOf, type RequestCommand, type RequestFlags } from './request-run.js';

const WORKFLOWS = { insert: 'icebergInsert', merge: 'icebergMerge' };
const PHASES = {
  staging: 'Dividing the source among writers.',
  matching: 'Finding the rows to replace.',
  committing: 'Committing.',
};

function progress({ phase, writersDone, writersTotal, rowsWritten, rowsTotal }: InsertStatus): string[] {
  if (phase !== 'writing') return Object.hasOwn(PHASES, phase) ? [PHASES[phase as keyof typeof PHASES]] : [];
  return [
    `Written: ${writersDone} of ${counted(writersTotal, 'share')}, ${rowsWritten} of ${counted(rowsTotal, 'row')}.`,
  ];
}

function renderUnfit({ column, rows, example, remedies }: UnfitColumn): string {
  const name = /^[a-z_]\w*$/i.test(column) ? column : `"${column.replaceAll('"', '""')}"`;
  const cure = remedies ? ` To write them: ${commandLine(['--unfit', `${name}=${remedies.join(',')}`])}` : '';
  return `Column "${column}" would fail, in ${counted(rows, 'row')}. ${example}${cure}`.replace(/\p{Cc}/gu, ' ');
}

function renderExplanation(explanation: Explanation): string {
  const { grouping, segments, rows, bytes, groups, largest, unfit, changedValues = [] } = explanation;
  const table = new Table({
    head: ['Group', 'Rows', 'Size', 'Written by'],
    style: { head: [], border: [], compact: true },
  });
  for (const group of largest) {
    const writers = group.segments
      ? `segment${group.segments.length > 1 ? 's' : ''} ${group.segments.join(', ')}`
      : 'any segment';
    table.push([group.key.replace(/\p{Cc}/gu, ' ') || 'all rows', group.rows, prettyBytes(group.bytes), writers]);
  }
  return [
    grouping,
    `${counted(rows, 'row')} (${prettyBytes(bytes)}) in ${counted(groups, 'group')}, on ${counted(segments, 'segment')}.`,
    ...(largest.length > 0 ? [table.toString()] : []),
    ...(groups > largest.length ? [`These are the largest ${largest.length}.`] : []),
    ...changedValues.map((each) => `--unfit would ${each.remedy} "${each.column}" in ${counted(each.rows, 'row')}.`),
    ...(unfit.length > 0 ? unfit.map(renderUnfit) : ['No value would be refused.']),
    'Nothing was written.',
  ].join('\n');
}

function renderResult(result: InsertResult): string {
  const { table, snapshotId, addedRows = 0, addedFiles = 0, addedBytes = 0, deletedRows = 0 } = result;
  if (result.explanation) return renderExplanation(result.explanation);
  const before = result.repeated ? 'This request was done before, and nothing changed now. ' : '';
  if (!snapshotId) return `${before}There was nothing to commit to ${table}, so it has no new snapshot.`;
  const deleted = deletedRows > 0 ? `, ${counted(deletedRows, 'row')} deleted` : '';
  const files = `${counted(addedFiles, 'file')} (${prettyBytes(addedBytes)})`;
  return `${before}Snapshot ${snapshotId} of ${table}: ${counted(addedRows, 'row')} added in ${files}${deleted}.`;
}

export async function insertRequest(
  kind: InsertKind,
  name: string | undefined,
  { json, detach, ...flags }: RequestFlags<InsertOrMergeInput>,
): Promise<RequestCommand<InsertStatus, InsertResult>> {
  if (detach && flags.explain) throw new Refusal('--detach cannot be used with --explain. Drop one of them.');
  const table = name === undefined ? undefined : formatTableName(parseTableName(name));
  // A foreign table may name the catalog. Any other is settled here, so that no password reaches the workflow.
  refuseSecretIn(flags.warehouse ?? '', 'The warehouse URL');
  const place = flags.foreignTable && !flags.catalog ? {} : await resolveCatalogChoice(flags);
  const input = parseInsertInput(kind, { database: defaultDatabase(), ...flags, table, ...place });
  const { catalog, foreignTable, database, from, query, branch, overwrite, overwriteWhere, deleteWhen, explain } =
    input;
  const asked = {
    database,
    from,
    query,
    branch,
    overwrite,
    overwriteWhere,
    deleteWhen,
    key: input.key,
    explain,
    unfit: input.unfit?.join('\n'),
  };
  return {
    workflowType: WORKFLOWS[kind],
    target: targetOf(table ?? foreignTable!, { catalog, explain }),
    fingerprint: fingerprintOf({ ...asked, catalog, table, foreignTable }),
    input,
    detach,
    json,
    progress,
    render: renderResult,
  };
}

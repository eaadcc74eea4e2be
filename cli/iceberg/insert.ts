import Table from 'cli-table3';
import { Option, type Command } from 'commander';
import prettyBytes from 'pretty-bytes';
import { Refusal } from '../../lib/base/errors.js';
import { defaultDatabase } from '../../lib/postgres/types.js';
import { formatTableName, parseTableName } from '../../lib/iceberg/catalog/catalog.js';
import { refuseSecretIn, resolveCatalogChoice } from '../../lib/iceberg/catalog/open.js';
import type { Explanation } from '../../lib/transfer/insert/explain.js';
import { fingerprintOf } from '../../lib/ledger/requests.js';
import { counted } from '../../lib/topology/model/names.js';
import {
  EXPORT_DEFAULTS,
  parseExportInput,
  type ExportInput,
  type ExportKind,
  type ExportResult,
  type ExportStatus,
} from '../../workflows/transfer/insert-contracts.js';
import { example } from '../shared/exit.js';
import { parseNumber } from '../rebalance/flags.js';
import { runRequest, withRequestFlags } from './request-run.js';

type Flags = Partial<ExportInput> & { readonly json?: boolean; readonly detach?: boolean };

const WORKFLOWS = { insert: 'icebergInsert', merge: 'icebergMerge' };
const PHASES = {
  staging: 'Dividing the source among writers.',
  matching: 'Finding the rows to replace.',
  committing: 'Committing.',
};

function progress({ phase, writersDone, writersTotal, rowsWritten, rowsTotal }: ExportStatus): string[] {
  if (phase !== 'writing') return Object.hasOwn(PHASES, phase) ? [PHASES[phase as keyof typeof PHASES]] : [];
  return [
    `Written: ${writersDone} of ${counted(writersTotal, 'share')}, ${rowsWritten} of ${counted(rowsTotal, 'row')}.`,
  ];
}

function renderExplanation({ grouping, segments, rows, bytes, groups, largest }: Explanation): string {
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
    'Nothing was written.',
  ].join('\n');
}

function renderResult(result: ExportResult): string {
  const { table, snapshotId, addedRows = 0, addedFiles = 0, addedBytes = 0, deletedRows = 0 } = result;
  if (result.explanation) return renderExplanation(result.explanation);
  const before = result.repeated ? 'This request was done before, and nothing changed now. ' : '';
  if (!snapshotId) return `${before}There was nothing to commit to ${table}, so it has no new snapshot.`;
  const deleted = deletedRows > 0 ? `, ${counted(deletedRows, 'row')} deleted` : '';
  const files = `${counted(addedFiles, 'file')} (${prettyBytes(addedBytes)})`;
  return `${before}Snapshot ${snapshotId} of ${table}: ${counted(addedRows, 'row')} added in ${files}${deleted}.`;
}

async function exportRows(
  kind: ExportKind,
  name: string | undefined,
  { json, detach, ...flags }: Flags,
): Promise<void> {
  if (detach && flags.explain) throw new Refusal('--detach cannot be used with --explain. Drop one of them.');
  const table = name === undefined ? undefined : formatTableName(parseTableName(name));
  // A foreign table may name the catalog. Any other is settled here, so that no password reaches the workflow.
  refuseSecretIn(flags.warehouse ?? '', 'The warehouse URL');
  const place = flags.foreignTable && !flags.catalog ? {} : await resolveCatalogChoice(flags);
  const input = parseExportInput(kind, { database: defaultDatabase(), ...flags, table, ...place });
  const { catalog, foreignTable, database, from, query, branch, overwrite, overwriteWhere, deleteWhen, explain } =
    input;
  const asked = { database, from, query, branch, overwrite, overwriteWhere, deleteWhen, explain };
  await runRequest<ExportStatus, ExportResult>({
    workflowType: WORKFLOWS[kind],
    target: `${(table ?? foreignTable!).slice(0, 200)}/${fingerprintOf({ catalog, explain }).slice(0, 8)}`,
    fingerprint: fingerprintOf({ ...asked, catalog, table, foreignTable }),
    input,
    detach,
    json,
    progress,
    render: renderResult,
  });
}

const defineExport = (iceberg: Command, kind: ExportKind): Command =>
  withRequestFlags(iceberg.command(kind))
    .argument('[table]', 'NAMESPACE.TABLE; may be left to --foreign-table')
    .option('--from <table>', 'a table or view of the cluster')
    .option('--query <sql>', 'any query')
    .option('--database <name>', 'where the source is (default: PGDATABASE)')
    .option('--foreign-table <name>', 'take the table, catalog and distribution from its options')
    .option('--branch <name>', 'write to this branch, which starts from main if it is new')
    .option('--dist-by <columns|auto|none>', 'which rows one writer gets (default: auto, by partition)')
    .addOption(new Option('--writer <strategy>', 'default: fanout').choices(['fanout', 'clustered']))
    .option('--require-rows', 'refuse a source without rows, and leave the table as it is')
    .option('--explain', 'show how the rows would be grouped, and write nothing')
    .option('--parallel <count>', `segments read at once (default: ${EXPORT_DEFAULTS.parallel})`, parseNumber)
    .option('--force-parquet', 'write Parquet to a table whose write.format.default is another')
    .action((table: string | undefined, flags: Flags) => exportRows(kind, table, flags));

export function addExportCommands(iceberg: Command): void {
  defineExport(iceberg, 'insert')
    .description('Write rows from every segment at once, as exactly one snapshot.')
    .option('--freeze', 'copy a large table first, and do not try to read it in place')
    .option('--overwrite', "replace all of the table's rows")
    .option('--overwrite-where <filter>', 'replace only the partitions that match')
    .addHelpText(
      'after',
      example(
        'ggflow iceberg insert ggdb.events --from events --request-id first-load',
        `ggflow iceberg insert ggdb.events --from events_1_prt_today --overwrite-where "event_day = '2026-01-20'"`,
      ),
    );
  defineExport(iceberg, 'merge')
    .description("Update, insert and delete rows by the table's identifier fields, as exactly one snapshot.")
    .option('--delete-when <sql>', "delete a row's key, and do not write the row, where this is true")
    .option('--equality-deletes', 'record the keys instead of finding their rows: faster to write, slower to read')
    .addHelpText('after', example(`ggflow iceberg merge sales.orders --from order_changes --delete-when "op = 'D'"`));
}

import { Option, type Command } from 'commander';
import prettyBytes from 'pretty-bytes';
import { withDuck } from '../../lib/iceberg/duckdb/duckdb.js';
import { checkReadable } from '../../lib/iceberg/scan/file-format.js';
import { bytesOf, fragmentsOf, sharesOf } from '../../lib/iceberg/scan/fragments.js';
import { cellsLine, csvHeader, csvLine, jsonLine, readLines, type Lines } from '../../lib/iceberg/scan/lines.js';
import { planScan, type ScanPlan } from '../../lib/iceberg/scan/plan.js';
import { RowReader } from '../../lib/iceberg/scan/reader.js';
import { resolveView, type ScanRequest, type View } from '../../lib/iceberg/scan/view.js';
import { sum } from '../../lib/base/collections.js';
import { counted } from '../../lib/topology/model/names.js';
import { DEFAULT_READERS } from '../../workflows/transfer/load-contracts.js';
import { example } from '../shared/exit.js';
import { emit, emitJson, gridPrinter } from './output.js';
import { openTable, wholeNumber, withScanFlags, withTableArgument, type TableFlags } from './flags.js';

interface Flags extends TableFlags, ScanRequest {
  readonly format: 'table' | 'csv' | 'jsonl';
  readonly limit?: number;
  readonly plan?: boolean;
  readonly parallel: number;
  readonly json?: boolean;
}

function describePlan({ snapshot, columns }: View, { tasks, pruning }: ScanPlan, parallel: number) {
  return {
    snapshotId: snapshot ? String(snapshot['snapshot-id']) : null,
    columns: columns.map(({ name }) => name),
    ...pruning,
    files: tasks.length,
    rows: sum(tasks.map(({ file }) => file.recordCount)),
    bytes: sum(tasks.map(({ file }) => file.sizeInBytes)),
    deleteFiles: new Set(tasks.flatMap(({ deletes }) => deletes.map(({ path }) => path))).size,
    readers: sharesOf(tasks, parallel).map(({ bytes, fragments }) => ({
      bytes,
      fragments: fragments.map((fragment) => ({
        path: fragment.task.file.path,
        wholeFile: !fragment.range,
        offset: fragment.range?.offset ?? 0,
        length: bytesOf(fragment),
        deleteFiles: fragment.task.deletes.length,
      })),
    })),
  };
}

function planText(plan: ReturnType<typeof describePlan>): string {
  const {
    filesInSkippedManifests: unseen,
    filesSkippedByPartition: byPartition,
    filesSkippedByBounds: byBounds,
  } = plan;
  const lines = [
    `Snapshot:   ${plan.snapshotId ?? 'none, the table is empty'}`,
    `Columns:    ${plan.columns.join(', ')}`,
    `Manifests:  ${plan.manifests - plan.manifestsSkipped} of ${plan.manifests} read`,
    `Data files: ${plan.files} of ${plan.files + unseen + byPartition + byBounds} to read, with ${counted(plan.rows, 'row')} in ${prettyBytes(plan.bytes)}`,
    `Pruned:     ${unseen} with their manifests, ${byPartition} by partition, ${byBounds} by column bounds`,
    `Deletes:    ${counted(plan.deleteFiles, 'file')} to apply`,
    ...plan.readers.flatMap(({ bytes, fragments }, at) => [
      `\nReader ${at + 1}: ${counted(fragments.length, 'fragment')}, ${prettyBytes(bytes)}`,
      ...fragments.map(({ path, wholeFile, offset, length, deleteFiles }) => {
        const part = wholeFile ? '' : `, row groups in bytes ${offset}-${offset + length}`;
        return `  ${path} (${prettyBytes(length)}${part}${deleteFiles ? `, ${counted(deleteFiles, 'delete file')}` : ''})`;
      }),
    ]),
  ];
  return `${lines.join('\n')}\n`;
}

const GRID_BATCH = 1000;

async function printGrid({ columns }: View, batches: AsyncIterable<Lines>): Promise<void> {
  const isNumeric = columns.map(
    ({ type }) => typeof type === 'string' && /^(int|long|float|double|decimal)/.test(type),
  );
  const print = gridPrinter(
    columns.map(({ name }) => name),
    (at) => isNumeric[at]!,
  );
  let [pending, total] = [[] as string[][], 0];
  for await (const { bytes, count } of batches) {
    for (const line of bytes.toString().split('\n', count))
      pending.push((JSON.parse(line) as (string | null)[]).map((cell) => cell ?? 'NULL'));
    total += count;
    if (pending.length < GRID_BATCH) continue;
    await print(pending);
    pending = [];
  }
  await print(pending);
  await emit(`(${counted(total, 'row')})\n`);
}

async function scan(name: string, flags: Flags): Promise<void> {
  const table = await openTable(name, flags);
  const view = resolveView(table.metadata, flags);
  const plan = await planScan(table, view);
  const format = flags.json ? 'jsonl' : flags.format;
  if (flags.plan) {
    const described = describePlan(view, plan, flags.parallel);
    return format === 'jsonl' ? emitJson(described) : emit(planText(described));
  }
  checkReadable(plan.tasks);
  await withDuck({}, async (duck) => {
    const line = { table: cellsLine, csv: csvLine, jsonl: jsonLine }[format](view.columns);
    const batches = readLines(new RowReader(duck, table, view), fragmentsOf(plan.tasks, 1), line, flags.limit);
    if (format === 'table') return printGrid(view, batches);
    if (format === 'csv') await emit(`${csvHeader(view.columns)}\n`);
    for await (const { bytes } of batches) await emit(bytes);
  });
}

export function addScanCommand(iceberg: Command): void {
  withScanFlags(withTableArgument(iceberg.command('scan')))
    .description('Print the rows of an Iceberg table. It needs no cluster and no Temporal.')
    .addOption(new Option('--format <format>', 'how to print them').choices(['table', 'csv', 'jsonl']).default('table'))
    .option('--limit <rows>', 'stop after this many', wholeNumber(0, Number.MAX_SAFE_INTEGER))
    .option('--plan', 'show what is pruned and who would read what, and read no rows')
    .option(
      '--parallel <readers>',
      'how many readers --plan shares the work among',
      wholeNumber(1, 1024),
      DEFAULT_READERS,
    )
    .option('--json', 'print the plan as JSON, or the rows as JSON Lines')
    .addHelpText('after', example(`ggflow iceberg scan ggdb.events --where "event_ts >= '2024-03-01'" --format csv`))
    .action(scan);
}

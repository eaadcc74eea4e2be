import prettyBytes from 'pretty-bytes';
import { sum } from '../../lib/base/collections.js';
import { counted } from '../../lib/base/phrases.js';
import { withDuck } from '../../lib/iceberg/duckdb/duckdb.js';
import { checkReadable } from '../../lib/iceberg/scan/formats.js';
import { bytesOf, fragmentsOf, sharesOf } from '../../lib/iceberg/scan/fragments.js';
import { csvHeader, csvLine, gridLine, jsonLine, readLines, type Lines } from '../../lib/iceberg/scan/lines.js';
import { planScan, type ScanPlan } from '../../lib/iceberg/scan/plan.js';
import { RowReader } from '../../lib/iceberg/scan/reader.js';
import { resolveView, type ScanRequest, type View } from '../../lib/iceberg/scan/view.js';
import { emit, emitJson, gridPrinter } from './output.js';
import { openTableArgument, type TableFlags } from './table-argument.js';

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
  let pending: string[][] = [];
  let total = 0;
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

export async function printRows(name: string, flags: Flags): Promise<void> {
  const table = await openTableArgument(name, flags);
  const view = resolveView(table.metadata, flags);
  const plan = await planScan(table, view);
  const format = flags.json ? 'jsonl' : flags.format;
  if (flags.plan) {
    const described = describePlan(view, plan, flags.parallel);
    return format === 'jsonl' ? emitJson(described) : emit(planText(described));
  }
  checkReadable(plan.tasks);
  await withDuck({}, async (duck) => {
    const line = { table: gridLine, csv: csvLine, jsonl: jsonLine }[format](view.columns);
    const batches = readLines(new RowReader(duck, table, view), fragmentsOf(plan.tasks, 1), line, flags.limit);
    if (format === 'table') return printGrid(view, batches);
    if (format === 'csv') await emit(`${csvHeader(view.columns)}\n`);
    for await (const { bytes } of batches) await emit(bytes);
  });
}

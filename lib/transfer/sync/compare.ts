// For a keyed table: which old rows are to go and which new ones to come, so that those that are the same stay.
import { Refusal } from '../../base/errors.js';
import type { Cluster } from '../../greengage/cluster/cluster.js';
import { withDuck } from '../../iceberg/duckdb/duckdb.js';
import { TRUE } from '../../iceberg/expression/predicate.js';
import type { NewEntry } from '../../iceberg/format/manifest.js';
import { currentSchema, snapshotOfRef, type TableMetadata } from '../../iceberg/format/metadata.js';
import type { Field } from '../../iceberg/format/types.js';
import { checkReadable } from '../../iceberg/scan/formats.js';
import { planScan } from '../../iceberg/scan/plan.js';
import { RowReader } from '../../iceberg/scan/reader.js';
import type { Table } from '../../iceberg/table/table.js';
import type { FileReport } from '../../iceberg/write/staged-files.js';
import { readRequest } from '../../ledger/requests.js';
import { readNotes, writeNotes } from '../../ledger/sync.js';
import type { Session } from '../../postgres/session.js';
import { whyCopyOnWrite } from '../merge/mode.js';
import { CREATE_HITS, removeHits } from '../merge/removal.js';
import { basisOf, requireSameBasis, unlessStale, type Search, type SearchBasis } from '../merge/search.js';
import { spareUnchanged, takeUnchanged, tasksOf } from '../merge/unchanged.js';
import { withAttempt } from '../once/attempt.js';
import { findReceipt } from '../once/receipt.js';
import { loadJobTable } from '../once/ticketed-job.js';
import { notesOf, unlessTableStops, type SyncRun } from './job.js';
import { hasRowsOf } from './mirror.js';
import {
  emptiedBy,
  keyOfFile,
  readNewFiles,
  readPlans,
  readWritten,
  type TablePart,
  type TablePlan,
  type WrittenShares,
} from './plan.js';

export interface RowDifference {
  readonly basis: SearchBasis;
  /** What does away with the old rows that have no equal. */
  readonly removal: FileReport;
  /** What cuts the others from the new files. */
  readonly trimming: FileReport;
}

/** By table, the last of each. */
export async function readDifferences(ledger: Session, run: SyncRun): Promise<Map<string, RowDifference>> {
  const notes = await readNotes<RowDifference>(ledger, notesOf(run), 'difference/');
  return new Map(Array.from(notes, ([name, difference]) => [name.slice(name.indexOf('/') + 1), difference]));
}

export const searchOf = (plan: TablePlan): Search => ({ branch: 'main', rewrites: true, concerns: emptiedBy(plan) });

/** Those that the source has. A row keeps its value of a dropped column for as long as the others stay the same. */
export const mirroredFields = (metadata: TableMetadata, { columns }: TablePlan): Field[] =>
  currentSchema(metadata).fields.filter(({ id }) => columns.some(({ fieldId }) => fieldId === id));

export function requirePlannedRows(metadata: TableMetadata, { basis, specId }: TablePlan): void {
  if (hasRowsOf(metadata, basis) && metadata['default-spec-id'] === specId) return;
  throw new Refusal('Another writer has changed it during the sync. The next sync reads all of its source.');
}

async function compareTable(
  cluster: Cluster,
  table: Table,
  plan: TablePlan,
  shares: WrittenShares,
): Promise<RowDifference> {
  const { signal } = cluster;
  const { metadata } = table;
  requirePlannedRows(metadata, plan);
  const basis = await basisOf(table, searchOf(plan));
  const isEmptied = emptiedBy(plan);
  const scanned = await planScan(table, { snapshot: snapshotOfRef(metadata), filter: TRUE }, { signal });
  const tasks = scanned.tasks.filter(({ file }) => isEmptied(file));
  checkReadable(tasks);
  const written = tasksOf((await readNewFiles(table, plan, shares)).wanted);
  const schema = currentSchema(metadata);
  const attempt = (work: Parameters<typeof withAttempt>[4]): Promise<FileReport> =>
    withAttempt(cluster, table, plan.job!.ticket, 0, work);

  return withDuck({ signal }, async (duck) => {
    const { connection } = duck;
    await connection.run(CREATE_HITS);
    const reader = new RowReader(duck, table, { schema, columns: [], filter: TRUE }, signal);
    for (const [at, task] of tasks.entries())
      await reader.forEachQuery([{ task }], (rows) =>
        connection.run(`INSERT INTO hits SELECT ${at}, pos FROM (${rows})`),
      );
    await reader.close();
    await connection.run('CREATE TABLE live AS SELECT file, count(*) AS rows FROM hits GROUP BY 1');
    // A row may stay only in the partition that its leaf's record will name, and so not in one of an old spec.
    const columns = mirroredFields(metadata, plan);
    await spareUnchanged(duck, table, { schema, columns, tasks, written, groupOf: keyOfFile, signal });
    await connection.run(
      `DELETE FROM live WHERE (file, rows) IN (SELECT (file, count(*)) FROM hits GROUP BY file);
       DELETE FROM hits WHERE file NOT IN (SELECT file FROM live)`,
    );
    const staying = new Set((await connection.runAndReadAll('SELECT file FROM live')).getRows().flat());
    const gone = tasks.filter((_, at) => !staying.has(at)).map(({ file }): NewEntry => ({ status: 'deleted', file }));

    const rewrites = whyCopyOnWrite(metadata, 'merge') !== undefined;
    const removal = await attempt(async (store) => [
      ...gone,
      ...(await removeHits(store, duck, table, { schema, tasks, rewrites })),
    ]);
    await takeUnchanged(duck);
    const trimming = await attempt((store) =>
      removeHits(store, duck, table, { schema, tasks: written, rewrites: true }),
    );
    return { basis, removal, trimming };
  });
}

/** `pass` counts from 1. A compaction makes a table's comparison stale, and the next pass does it again. */
export async function compareRows(cluster: Cluster, run: SyncRun, part: TablePart, pass: number): Promise<void> {
  const { session: ledger } = cluster;
  const written = await readWritten(ledger, run);
  const earlier = await readDifferences(ledger, run);
  for (const plan of await readPlans(ledger, run, part, ({ comparesRows }) => comparesRows)) {
    await unlessTableStops(ledger, run, plan.table, async () => {
      const table = await loadJobTable(plan.job!);
      const last = earlier.get(plan.table);
      const isFresh = last && (await unlessStale(requireSameBasis(table, searchOf(plan), last.basis).then(() => true)));
      const { ticket } = plan.job!;
      if (isFresh || findReceipt(table.metadata, ticket.snapshotId) || (await readRequest(ledger, ticket))?.result)
        return;
      const name = `difference/${String(pass).padStart(2, '0')}/${plan.table}`;
      await writeNotes(ledger, notesOf(run), { [name]: await compareTable(cluster, table, plan, written) });
    });
  }
}

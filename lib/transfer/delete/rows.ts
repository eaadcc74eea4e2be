// A delete's work. A file that the filter matches whole is dropped at the commit, unread. The others are searched first,
// and again if another commit changes them meanwhile. So the outcome is that of the other commit followed by the delete.
import type { Cluster } from '../../greengage/cluster/cluster.js';
import { fileFilter } from '../../iceberg/commit/file-filter.js';
import { headOf, liveEntries, type FileChange } from '../../iceberg/commit/snapshot.js';
import { withDuck, type Duck } from '../../iceberg/duckdb/duckdb.js';
import type { NewEntry } from '../../iceberg/format/manifest.js';
import { schemaById } from '../../iceberg/format/metadata.js';
import { planScan } from '../../iceberg/scan/plan.js';
import { RowReader } from '../../iceberg/scan/reader.js';
import { chooseSnapshot } from '../../iceberg/scan/view.js';
import type { Table } from '../../iceberg/table/table.js';
import type { FileStore } from '../../iceberg/write/sink.js';
import { readReports, type FileReport } from '../../iceberg/write/staged-files.js';
import type { Session } from '../../postgres/session.js';
import { basisOf, requireSameBasis, type Search, type SearchBasis } from '../merge/search.js';
import { CREATE_HITS, partOf, removalChange, removeHits } from '../merge/removal.js';
import { withAttempt } from '../once/attempt.js';
import { commitOnce } from '../once/commit-once.js';
import type { Receipt } from '../once/receipt.js';
import { loadJobTable, withCommitTarget } from '../once/ticketed-job.js';
import { filterOf, type DeleteJob } from './job.js';

function searchOf({ metadata }: Table, job: DeleteJob): Search {
  const { coverage } = fileFilter(metadata, filterOf(metadata, job));
  return { branch: job.ticket.branch, rewrites: job.rewrites, concerns: (file) => coverage(file) === 'some' };
}

export async function planDelete(job: DeleteJob, parallel: number): Promise<SearchBasis> {
  const table = await loadJobTable(job);
  return basisOf(table, searchOf(table, job), parallel);
}

/** Does one of the basis's parts. */
export async function deleteRows(
  cluster: Pick<Cluster, 'session' | 'signal'>,
  job: DeleteJob,
  basis: SearchBasis,
  part: number,
): Promise<FileReport> {
  const { signal } = cluster;
  const table = await loadJobTable(job);
  const snapshot = chooseSnapshot(table.metadata, { snapshotId: basis.snapshotId });
  const schema = schemaById(table.metadata, basis.schemaId);
  // Every part must judge the files as the plan did, whatever has become of the schema.
  const metadata = { ...table.metadata, 'current-schema-id': basis.schemaId };
  const filter = filterOf(metadata, job);
  const { concerns } = searchOf({ ...table, metadata }, job);
  const { tasks: all } = await planScan(table, { snapshot, filter }, { signal, keepMetrics: true });
  const tasks = partOf(
    all.filter(({ file }) => concerns(file)),
    part,
    basis.parts,
  );

  async function search(store: FileStore, duck: Duck): Promise<NewEntry[]> {
    await duck.connection.run(CREATE_HITS);
    const reader = new RowReader(duck, table, { schema, columns: [], filter }, signal);
    for (const [at, task] of tasks.entries())
      await reader.forEachQuery([{ task }], (rows) =>
        duck.connection.run(`INSERT INTO hits SELECT ${at}, pos FROM (${rows})`),
      );
    await reader.close();
    return removeHits(store, duck, table, { schema, tasks, rewrites: job.rewrites });
  }
  return withAttempt(cluster, table, job.ticket, part, (store) => withDuck({ signal }, (duck) => search(store, duck)));
}

/** Throws StaleMatch. */
export function commitDelete(
  ledger: Session,
  job: DeleteJob,
  basis: SearchBasis,
  reports: readonly FileReport[],
): Promise<Receipt> {
  const { ticket } = job;
  async function changeTo(table: Table): Promise<FileChange> {
    await requireSameBasis(table, searchOf(table, job), basis);
    const { coverage } = fileFilter(table.metadata, filterOf(table.metadata, job));
    const entries: NewEntry[] = await readReports(table, ticket.prefix, reports);
    for await (const { file } of liveEntries(table, headOf(table.metadata, ticket.branch)))
      if (coverage(file) === 'all') entries.push({ status: 'deleted', file });
    return removalChange(entries);
  }
  const writers = reports.map(({ token }) => token);
  return withCommitTarget(ledger, job.destination, (target) => commitOnce(target, ticket, { writers, changeTo }));
}

// Finds the rows that have a source's keys, and writes the files that do away with them.
import { sum } from '../../base/collections.js';
import { Refusal } from '../../base/errors.js';
import type { Cluster } from '../../greengage/cluster/cluster.js';
import { numberFrom, withDuck, type Duck } from '../../iceberg/duckdb/duckdb.js';
import type { DataFile } from '../../iceberg/format/manifest.js';
import { schemaById, snapshotById } from '../../iceberg/format/metadata.js';
import type { Field } from '../../iceberg/format/types.js';
import { columnName, duckType } from '../../iceberg/scan/duck-sql.js';
import { openParquet } from '../../iceberg/scan/parquet.js';
import { planScan, type FileTask } from '../../iceberg/scan/plan.js';
import { RowReader } from '../../iceberg/scan/reader.js';
import type { Table } from '../../iceberg/table/table.js';
import type { FileReport } from '../../iceberg/write/staged-files.js';
import { withAttempt } from '../once/attempt.js';
import type { KeyPadding } from '../once/key-padding.js';
import { loadJobTable } from '../once/ticketed-job.js';
import { keyFields, keyRange, readStagedFiles, type MatchBasis } from './basis.js';
import type { MergeJob } from './mode.js';
import { CREATE_HITS, partOf, removeHits } from './removal.js';
import { refuseNearMiss, sameKeySql } from './same-key.js';
import { spareUnchanged, takeUnchanged, tasksOf } from './unchanged.js';

export interface MatchReport extends FileReport {
  /** Position deletes for those of the source's rows that the table has already, if it has any. */
  readonly unchanged?: FileReport;
}

const SMALLEST_BATCH = 1_000_000;

async function loadKeys(duck: Duck, { storage }: Table, key: readonly Field[], files: readonly DataFile[]) {
  const columns = key.map(({ id, type }) => `${columnName(id)} ${duckType(type)}`).join(', ');
  await duck.connection.run(`CREATE TABLE source_keys (${columns}); ${CREATE_HITS}`);
  for (const file of files) {
    const opened = await openParquet(duck, storage, file);
    const rows = await opened.select({ columns: new Set(key.keys()) });
    await duck.connection.run(`INSERT INTO source_keys SELECT * EXCLUDE (pos) FROM (${rows})`);
    await opened.close();
  }
  return columns;
}

/** Fills the table `hits`. A join reads all the source's keys, so it is given at least as many of the table's. */
async function findHits(
  duck: Duck,
  reader: RowReader,
  tasks: readonly FileTask[],
  key: readonly Field[],
  columns: string,
  padding?: KeyPadding,
) {
  const batchRows = Math.max(SMALLEST_BATCH, await numberFrom(duck, 'SELECT count(*) FROM source_keys'));
  let waiting = 0;
  for (const [at, task] of tasks.entries()) {
    await duck.connection.run(`CREATE TABLE IF NOT EXISTS table_keys (file INTEGER, pos BIGINT, ${columns})`);
    await reader.forEachQuery([{ task }], (rows) =>
      duck.connection.run(`INSERT INTO table_keys SELECT ${at}, * FROM (${rows})`),
    );
    waiting += task.file.recordCount;
    if (waiting < batchRows && at < tasks.length - 1) continue;
    if (padding) await refuseNearMiss(duck, key, padding);
    await duck.connection.run(
      `INSERT INTO hits SELECT file, pos FROM table_keys t SEMI JOIN source_keys s ON ${sameKeySql(key, padding?.ignored)} ORDER BY file;
       DROP TABLE table_keys`,
    );
    waiting = 0;
  }
}

/** Does one of the basis's parts. */
export async function matchKeys(
  cluster: Pick<Cluster, 'session' | 'signal'>,
  job: MergeJob,
  basis: MatchBasis,
  part: number,
): Promise<MatchReport> {
  const { signal } = cluster;
  const table = await loadJobTable(job);
  const { metadata } = table;
  const snapshot = snapshotById(metadata, BigInt(basis.snapshotId!));
  if (!snapshot) throw new Refusal(`Snapshot ${basis.snapshotId} expired during the merge. Run the request again.`);
  const schema = schemaById(metadata, basis.schemaId);
  const key = keyFields(metadata, job, schema);
  const keyFiles = await readStagedFiles(table, job, [basis.keys]);
  const filter = keyRange(key, keyFiles, job.keyPadding);
  const tasks = partOf((await planScan(table, { snapshot, filter }, { signal })).tasks, part, basis.parts);

  async function match(duck: Duck): Promise<MatchReport> {
    const columns = await loadKeys(duck, table, key, keyFiles);
    const loaded = await numberFrom(duck, 'SELECT count(*) FROM source_keys');
    if (loaded !== sum(keyFiles.map(({ recordCount }) => recordCount)))
      throw new Error('Some staged keys are missing.');
    const keyReader = new RowReader(duck, table, { schema, columns: key, filter }, signal);
    await findHits(duck, keyReader, tasks, key, columns, job.keyPadding);
    await keyReader.close();
    await duck.connection.run('DROP TABLE source_keys');

    const remove = (from: readonly FileTask[], rewrites: boolean): Promise<FileReport> =>
      withAttempt(cluster, table, job.ticket, part, (store) =>
        removeHits(store, duck, table, { schema, tasks: from, rewrites }),
      );
    const written = tasksOf(await readStagedFiles(table, job, basis.rows ? [basis.rows] : []));
    const comparison = { schema, columns: schema.fields, tasks, written, signal };
    const spared = written.length > 0 ? await spareUnchanged(duck, table, comparison) : 0;
    const report = await remove(tasks, job.merge === 'copy-on-write');
    if (spared === 0) return report;
    await takeUnchanged(duck);
    return { ...report, unchanged: await remove(written, false) };
  }
  return withDuck({ signal }, match);
}

// Finds the rows that have a source's keys, and writes the files that do away with them.
import { sum } from '../../base/collections.js';
import { Refusal } from '../../base/errors.js';
import type { Cluster } from '../../greengage/cluster/cluster.js';
import { withDuck, type Duck } from '../../iceberg/duckdb/duckdb.js';
import { TRUE } from '../../iceberg/expression/predicate.js';
import type { DataFile, NewEntry } from '../../iceberg/format/manifest.js';
import { schemaById, snapshotById, specById } from '../../iceberg/format/metadata.js';
import type { Field } from '../../iceberg/format/types.js';
import { FILE_PATH_ID, POSITION_ID } from '../../iceberg/scan/delete-index.js';
import { columnName, duckType, textLiteral } from '../../iceberg/scan/duck-sql.js';
import { checkReadable } from '../../iceberg/scan/formats.js';
import { openParquet } from '../../iceberg/scan/parquet.js';
import { planScan, type FileTask } from '../../iceberg/scan/plan.js';
import { RowReader } from '../../iceberg/scan/reader.js';
import type { Table } from '../../iceberg/table/table.js';
import { writeQuery } from '../../iceberg/write/query-files.js';
import type { FilePlacement, FileStore } from '../../iceberg/write/sink.js';
import type { FileReport } from '../../iceberg/write/staged-files.js';
import { withAttempt } from '../once/attempt.js';
import type { KeyPadding } from '../once/key-padding.js';
import { loadJobTable } from '../once/ticketed-job.js';
import { keyFields, keyRange, readKeyFiles, type MatchBasis } from './basis.js';
import type { MergeJob } from './mode.js';
import { refuseNearMiss, sameKeySql } from './same-key.js';

const POSITION_DELETE: readonly Field[] = [
  { id: FILE_PATH_ID, name: 'file_path', required: true, type: 'string' },
  { id: POSITION_ID, name: 'pos', required: true, type: 'long' },
];
const SMALLEST_BATCH = 1_000_000;

const namesOf = (fields: readonly Field[]): string => fields.map(({ id }) => columnName(id)).join(', ');

const numberFrom = async ({ connection }: Duck, sql: string): Promise<number> =>
  Number((await connection.runAndReadAll(sql)).getRows()[0]![0]);

async function loadKeys(duck: Duck, { storage }: Table, key: readonly Field[], files: readonly DataFile[]) {
  const columns = key.map(({ id, type }) => `${columnName(id)} ${duckType(type)}`).join(', ');
  await duck.connection.run(
    `CREATE TABLE source_keys (${columns});
     CREATE TABLE hits (file INTEGER, pos BIGINT)`,
  );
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
  const counts = await duck.connection.runAndReadAll('SELECT file, count(*)::DOUBLE FROM hits GROUP BY 1 ORDER BY 1');
  return (counts.getRows() as [number, number][]).map(([at, count]) => ({ task: tasks[at]!, at, count }));
}

type Hit = Awaited<ReturnType<typeof findHits>>[number];
type Beside = Pick<FilePlacement, 'spec' | 'partition'>;

function writePositions(
  store: FileStore,
  duck: Duck,
  { task: { file }, at, count }: Hit,
  beside: Beside,
): Promise<DataFile[]> {
  const select = `SELECT ${textLiteral(file.path)}, pos FROM hits WHERE file = ${at} ORDER BY pos`;
  return writeQuery(
    store,
    duck,
    { fields: POSITION_DELETE, select, count },
    { ...beside, content: 'position-deletes', referencedDataFile: file.path },
  );
}

/** The file's other live rows, in their partition. */
async function rewrite(
  store: FileStore,
  duck: Duck,
  reader: RowReader,
  fields: readonly Field[],
  hit: Hit,
  beside: Beside,
) {
  await duck.connection.run(
    `SET VARIABLE replaced_rows = (SELECT bitstring_agg(pos, 0, ${hit.task.file.recordCount}) FROM hits WHERE file = ${hit.at})`,
  );
  const files: DataFile[] = [];
  await reader.forEachQuery([{ task: hit.task }], async (rows) => {
    const count = (await numberFrom(duck, `SELECT count(*) FROM (${rows})`)) - hit.count;
    const select = `SELECT ${namesOf(fields)} FROM (${rows}) WHERE get_bit(getvariable('replaced_rows'), pos::INTEGER) = 0`;
    if (count > 0)
      files.push(...(await writeQuery(store, duck, { fields, select, count }, { ...beside, content: 'data' })));
  });
  return files;
}

/** Does one of the basis's parts. */
export async function matchKeys(
  cluster: Pick<Cluster, 'session' | 'signal'>,
  job: MergeJob,
  basis: MatchBasis,
  part: number,
): Promise<FileReport> {
  const { signal } = cluster;
  const table = await loadJobTable(job);
  const { metadata } = table;
  const snapshot = snapshotById(metadata, BigInt(basis.snapshotId!));
  if (!snapshot) throw new Refusal(`Snapshot ${basis.snapshotId} expired during the merge. Run the request again.`);
  const schema = schemaById(metadata, basis.schemaId);
  const key = keyFields(metadata, job, schema);
  const keyFiles = await readKeyFiles(table, job, [basis.keys]);
  const filter = keyRange(key, keyFiles, job.keyPadding);
  const tasks = (await planScan(table, { snapshot, filter }, { signal })).tasks
    .toSorted((a, b) => b.file.sizeInBytes - a.file.sizeInBytes)
    .filter((_, at) => at % basis.parts === part);
  checkReadable(tasks);

  async function match(store: FileStore, duck: Duck): Promise<NewEntry[]> {
    const columns = await loadKeys(duck, table, key, keyFiles);
    const loaded = await numberFrom(duck, 'SELECT count(*) FROM source_keys');
    if (loaded !== sum(keyFiles.map(({ recordCount }) => recordCount)))
      throw new Error('Some staged keys are missing.');
    const keyReader = new RowReader(duck, table, { schema, columns: key, filter }, signal);
    const hits = await findHits(duck, keyReader, tasks, key, columns, job.keyPadding);
    await keyReader.close();
    const rowReader = new RowReader(duck, table, { schema, columns: schema.fields, filter: TRUE }, signal);
    const entries: NewEntry[] = [];
    for (const hit of hits) {
      const { file } = hit.task;
      const beside = { spec: specById(metadata, file.specId), partition: file.partition };
      const rewrites = job.merge === 'copy-on-write';
      const added = await (rewrites
        ? rewrite(store, duck, rowReader, schema.fields, hit, beside)
        : writePositions(store, duck, hit, beside));
      entries.push(...added.map((each) => ({ status: 'added', file: each }) as const));
      if (rewrites) entries.push({ status: 'deleted', file });
    }
    return entries;
  }
  return withAttempt(cluster, table, job.ticket, part, (store) => withDuck({ signal }, (duck) => match(store, duck)));
}

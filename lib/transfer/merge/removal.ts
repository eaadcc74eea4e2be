// Does away with rows whose places are known: by position deletes, or by writing their files again without them.
import { sum } from '../../base/collections.js';
import type { FileChange } from '../../iceberg/commit/snapshot.js';
import { numberFrom, type Duck } from '../../iceberg/duckdb/duckdb.js';
import { TRUE } from '../../iceberg/expression/predicate.js';
import type { DataFile, NewEntry } from '../../iceberg/format/manifest.js';
import { specById } from '../../iceberg/format/metadata.js';
import type { Schema } from '../../iceberg/format/schema.js';
import type { Field } from '../../iceberg/format/types.js';
import { onlyDataFile } from '../../iceberg/scan/delete-index.js';
import { columnName, textLiteral } from '../../iceberg/scan/duck-sql.js';
import { checkReadable } from '../../iceberg/scan/formats.js';
import type { FileTask } from '../../iceberg/scan/plan.js';
import { POSITION_DELETE } from '../../iceberg/scan/position-deletes.js';
import { RowReader } from '../../iceberg/scan/reader.js';
import type { Table } from '../../iceberg/table/table.js';
import { writeQuery } from '../../iceberg/write/query-files.js';
import type { FilePlacement, FileStore } from '../../iceberg/write/sink.js';

/** The rows to remove. `file` is a place in the list of tasks. */
export const CREATE_HITS = 'CREATE TABLE hits (file INTEGER, pos BIGINT)';

const BYTES_PER_PART = 256 * 2 ** 20;
/** Ten rounds of so many, after 4,096 writers, stay within the 51,200 events of a workflow's history. */
const MOST_PARTS = 256;

/** How many activities should share the search of these files. */
export const countParts = (files: number, bytes: number, parallel: number): number =>
  Math.min(files, parallel, MOST_PARTS, Math.ceil(bytes / BYTES_PER_PART));

export function partOf(all: readonly FileTask[], part: number, parts: number): FileTask[] {
  const tasks = all.toSorted((a, b) => b.file.sizeInBytes - a.file.sizeInBytes).filter((_, at) => at % parts === part);
  checkReadable(tasks);
  return tasks;
}

interface Hit {
  readonly task: FileTask;
  readonly at: number;
  readonly count: number;
  readonly beside: Pick<FilePlacement, 'spec' | 'partition'>;
}

function writePositions(store: FileStore, duck: Duck, { task: { file }, at, count, beside }: Hit): Promise<DataFile[]> {
  const select = `SELECT ${textLiteral(file.path)}, pos FROM hits WHERE file = ${at} ORDER BY pos`;
  return writeQuery(
    store,
    duck,
    { fields: POSITION_DELETE, select, count },
    { ...beside, content: 'position-deletes', referencedDataFile: file.path },
  );
}

/** The file's other live rows, in their partition. */
async function rewrite(store: FileStore, duck: Duck, reader: RowReader, fields: readonly Field[], hit: Hit) {
  await duck.connection.run(
    `SET VARIABLE replaced_rows = (SELECT bitstring_agg(pos, 0, ${hit.task.file.recordCount}) FROM hits WHERE file = ${hit.at})`,
  );
  const names = fields.map(({ id }) => columnName(id)).join(', ');
  const files: DataFile[] = [];
  await reader.forEachQuery([{ task: hit.task }], async (rows) => {
    const count = (await numberFrom(duck, `SELECT count(*) FROM (${rows})`)) - hit.count;
    const select = `SELECT ${names} FROM (${rows}) WHERE get_bit(getvariable('replaced_rows'), pos::INTEGER) = 0`;
    if (count > 0)
      files.push(...(await writeQuery(store, duck, { fields, select, count }, { ...hit.beside, content: 'data' })));
  });
  return files;
}

export interface Removal {
  readonly schema: Schema;
  readonly tasks: readonly FileTask[];
  /** Copy-on-write. */
  readonly rewrites: boolean;
}

/** Reads the table `hits`. */
export async function removeHits(store: FileStore, duck: Duck, table: Table, removal: Removal): Promise<NewEntry[]> {
  const { schema, tasks, rewrites } = removal;
  const counts = await duck.connection.runAndReadAll('SELECT file, count(*)::DOUBLE FROM hits GROUP BY 1 ORDER BY 1');
  const reader = new RowReader(duck, table, { schema, columns: schema.fields, filter: TRUE }, store.signal);
  const entries: NewEntry[] = [];
  for (const [at, count] of counts.getRows() as [number, number][]) {
    const task = tasks[at]!;
    const { file } = task;
    const hit = { task, at, count, beside: { spec: specById(table.metadata, file.specId), partition: file.partition } };
    const added = await (rewrites
      ? rewrite(store, duck, reader, schema.fields, hit)
      : writePositions(store, duck, hit));
    entries.push(...added.map((each) => ({ status: 'added', file: each }) as const));
    if (rewrites) entries.push({ status: 'deleted', file });
  }
  await reader.close();
  return entries;
}

export const filesThatAre = (status: NewEntry['status'], entries: readonly NewEntry[]): DataFile[] =>
  entries.filter((entry) => entry.status === status).map(({ file }) => file);

/** The change that the entries of `removeHits` make. A removed data file takes its own position deletes along. */
export function removalChange(entries: readonly NewEntry[]): FileChange {
  const added = filesThatAre('added', entries);
  const removed = new Set(filesThatAre('deleted', entries).map(({ path }) => path));
  return {
    added,
    carriedRows: sum(added.map((file) => (file.content === 'data' ? file.recordCount : 0))),
    removes: removed.size === 0 ? undefined : ({ file }) => removed.has(onlyDataFile(file) ?? file.path),
  };
}

// Rows that would be replaced by their equals stay where they are.
//
// The new rows are in files already. Each is paired with at most one equal row among those that are to go. The old row of a
// pair is then spared, and the new one is cut from its file.
import { numberFrom, type Duck } from '../../iceberg/duckdb/duckdb.js';
import { TRUE } from '../../iceberg/expression/predicate.js';
import type { DataFile } from '../../iceberg/format/manifest.js';
import type { Field } from '../../iceberg/format/types.js';
import { columnName, textLiteral } from '../../iceberg/scan/duck-sql.js';
import type { FileTask } from '../../iceberg/scan/plan.js';
import { RowReader } from '../../iceberg/scan/reader.js';
import { objectSql } from '../../iceberg/scan/text-sql.js';
import type { View } from '../../iceberg/scan/view.js';
import type { Table } from '../../iceberg/table/table.js';

/** A row's place is one number: its file's, and below that its position. */
const POSITION_BITS = 40;

/** 128 bits of a row's exact text, in hexadecimal. SQL's own equality would take 0 and -0 for the same. */
export const digestSql = (columns: readonly Field[], group = ''): string =>
  `left(sha256(${textLiteral(group)} || ${objectSql(columns, ({ id }) => columnName(id))}), 32)`;

/** For reading files that no snapshot has yet. */
export const tasksOf = (files: readonly DataFile[]): FileTask[] =>
  files.map((file) => ({ status: 'added', sequenceNumber: 0, file, deletes: [] }));

export interface Comparison extends Pick<View, 'schema' | 'columns'> {
  /** The table's files, as `hits` numbers them. */
  readonly tasks: readonly FileTask[];
  readonly written: readonly FileTask[];
  /** Only rows whose files have the same group are paired. */
  readonly groupOf?: (file: DataFile) => string;
  readonly signal?: AbortSignal;
}

/** Moves the pairs out of the table `hits`, and returns their number. `takeUnchanged` then gives their new rows. */
export async function spareUnchanged(duck: Duck, table: Table, comparison: Comparison): Promise<number> {
  const { schema, columns, tasks, written, groupOf, signal } = comparison;
  const { connection } = duck;
  const reader = new RowReader(duck, table, { schema, columns, filter: TRUE }, signal);
  const digest = (into: string, task: FileTask, at: number, condition: string): Promise<void> =>
    reader.forEachQuery([{ task }], (rows) =>
      connection.run(
        `INSERT INTO ${into} SELECT ${digestSql(columns, groupOf?.(task.file))}::UUID, (${at}::BIGINT << ${POSITION_BITS}) + pos FROM (${rows}) WHERE ${condition}`,
      ),
    );

  await connection.run('CREATE TABLE old_rows (digest UUID, place BIGINT); CREATE TABLE new_rows AS FROM old_rows');
  const hitFiles = (await connection.runAndReadAll('SELECT DISTINCT file FROM hits ORDER BY 1')).getRows() as [
    number,
  ][];
  for (const [at] of hitFiles)
    await digest('old_rows', tasks[at]!, at, `pos IN (SELECT pos FROM hits WHERE file = ${at})`);
  if (hitFiles.length > 0) for (const [at, task] of written.entries()) await digest('new_rows', task, at, 'true');
  await reader.close();

  const firstOfEach = (rows: string): string => `(SELECT digest, min(place) AS place FROM ${rows} GROUP BY 1)`;
  const places = (column: string): string =>
    `SELECT (${column} >> ${POSITION_BITS})::INTEGER AS file, ${column} & ${2 ** POSITION_BITS - 1} AS pos FROM pairs`;
  await connection.run(
    `CREATE TABLE pairs AS SELECT o.place AS old_place, n.place AS new_place
       FROM ${firstOfEach('old_rows')} o JOIN ${firstOfEach('new_rows')} n USING (digest);
     DROP TABLE old_rows; DROP TABLE new_rows;
     CREATE TABLE unchanged AS ${places('new_place')} ORDER BY 1;
     CREATE OR REPLACE TABLE hits AS FROM hits ANTI JOIN (${places('old_place')}) USING (file, pos) ORDER BY file;
     DROP TABLE pairs`,
  );
  return numberFrom(duck, 'SELECT count(*) FROM unchanged');
}

/** From now on `hits` has the new rows that are not needed, numbered as the written files are. */
export const takeUnchanged = (duck: Duck): Promise<unknown> =>
  duck.connection.run('DROP TABLE hits; ALTER TABLE unchanged RENAME TO hits');

// Which rows of the changed files are truly gone or new.
//
// Most rows of a removed task are in an added one too: a merge copied them, or the file only gained a delete file.
// Every row of the tasks gets a number, and the rows that are on both sides cancel out in two steps:
//
// 1. Where one large data file is on both sides, its live positions are compared, which reads none of its values.
// 2. The rows that are left are compared by a digest of their values. Equal rows cancel one for one.
//
// Only numbers and digests are held, so the width of the rows does not matter. The chosen rows are then read again.
import { join } from 'node:path';
import { groupBy, sum } from '../../base/collections.js';
import { duckString, withDuck, type Duck } from '../duckdb/duckdb.js';
import type { Table } from '../table/table.js';
import { dataFileKey, type ChangedFiles } from './changed-files.js';
import { fragmentsOf, isTiny } from './fragments.js';
import { gridLine } from './lines.js';
import type { FileTask } from './plan.js';
import { RowReader, forEachOf, type RowQuery } from './reader.js';
import type { View } from './view.js';

type RowView = Omit<View, 'snapshot'>;

interface ChosenRows {
  readonly count: number;
  /** As `RowReader.queries`, in any DuckDB. The view may have fewer columns than the one that was compared. */
  readonly queries: (duck: Duck, view: RowView) => AsyncGenerator<RowQuery>;
}

export interface ChangedRows {
  readonly removed: ChosenRows;
  readonly added: ChosenRows;
}

interface Numbering {
  readonly table: Table;
  readonly signal?: AbortSignal;
  /** The number of the first row of each task, in rising order. Those of the removed tasks come first. */
  readonly firsts: ReadonlyMap<FileTask, number>;
  readonly firstAdded: number;
}

/** Some of the tasks' rows. */
interface Selection {
  readonly tasks: readonly FileTask[];
  /** A FROM item with the `number` of each. Unset means all. */
  readonly numbers?: string;
}

function numberRows(table: Table, { removed, added }: ChangedFiles, signal?: AbortSignal): Numbering {
  const firsts = new Map<FileTask, number>();
  let next = 0;
  for (const task of [...removed, ...added]) {
    firsts.set(task, next);
    next += task.file.recordCount;
  }
  return { table, signal, firsts, firstAdded: added[0] ? firsts.get(added[0])! : next };
}

/** The queries of a reader, in which `pos` is the row's number. */
async function* numberedQueries(
  duck: Duck,
  { table, signal, firsts }: Numbering,
  view: RowView,
  { tasks, numbers }: Selection,
): AsyncGenerator<RowQuery> {
  const reader = new RowReader(duck, table, view, signal);
  for await (const query of reader.queries(fragmentsOf(tasks, 1))) {
    const files = query.sources.map(({ fragment: { task }, firstPosition }) => {
      const first = firsts.get(task)!;
      return { first, end: first + task.file.recordCount, firstPosition };
    });
    const shifts = files.map(
      ({ first, firstPosition }) => `WHEN pos >= ${firstPosition} THEN ${first - firstPosition}`,
    );
    const all = `SELECT * REPLACE (pos + CASE ${shifts.reverse().join(' ')} END AS pos) FROM (${query.sql})`;
    const lowest = Math.min(...files.map(({ first }) => first));
    const end = Math.max(...files.map((file) => file.end));
    const wanted = `SELECT number FROM ${numbers} WHERE number >= ${lowest} AND number < ${end}`;
    yield { ...query, sql: numbers ? `FROM (${all}) WHERE pos IN (${wanted})` : all };
  }
  await reader.close();
}

/** How many of the numbers each task has. Tasks with none are left out. */
async function countByTask(duck: Duck, { firsts }: Numbering, numbers: string): Promise<Map<FileTask, number>> {
  const filled = [...firsts].filter(([task]) => task.file.recordCount > 0);
  if (filled.length === 0) return new Map();
  const result = await duck.connection.runAndReadAll(
    `SELECT place::INTEGER, count(*)::DOUBLE FROM ${numbers}
       ASOF JOIN (SELECT unnest(starts) AS start, generate_subscripts(starts, 1) AS place
                    FROM (SELECT string_split($1, ' ')::BIGINT[] AS starts)) ON number >= start
      GROUP BY place ORDER BY place`,
    [filled.map(([, first]) => first).join(' ')],
  );
  const counts = result.getRows() as [number, number][];
  return new Map(counts.map(([place, count]) => [filled[place - 1]![0], count]));
}

/** A removed and an added task of one data file. Tiny files are quicker to read whole, many at once. */
function pairsOf({ removed, added }: ChangedFiles): (readonly [FileTask, FileTask])[] {
  const unpaired = groupBy(added, ({ file }) => dataFileKey(file));
  return removed.flatMap((task) => {
    const partner = isTiny(task.file) ? undefined : unpaired.get(dataFileKey(task.file))?.pop();
    return partner ? [[task, partner] as const] : [];
  });
}

/** So many positions are compared at once, as the bits of a number. */
const BLOCK = 62;

/** The rows of the pairs that are live on one side only. */
async function comparePositions(
  duck: Duck,
  numbering: Numbering,
  view: RowView,
  pairs: readonly (readonly FileTask[])[],
): Promise<Selection> {
  const { connection } = duck;
  await connection.run('CREATE TABLE unpaired (number BIGINT)');
  for (const tasks of pairs) {
    const [before, after] = tasks.map((task) => numbering.firsts.get(task)!);
    await connection.run('CREATE TABLE live (is_earlier BOOLEAN, block BIGINT, bits BIGINT)');
    await forEachOf(numberedQueries(duck, numbering, { ...view, columns: [] }, { tasks }), ({ sql, sources }) => {
      const first = numbering.firsts.get(sources[0]!.fragment.task)!;
      return connection.run(
        `INSERT INTO live
         SELECT ${first === before}, (pos - ${first}) // ${BLOCK} AS block, bit_or(1::BIGINT << ((pos - ${first}) % ${BLOCK}))
           FROM (${sql}) GROUP BY block`,
      );
    });
    await connection.run(
      `INSERT INTO unpaired
       SELECT if(((earlier >> place) & 1) = 1, ${before}, ${after}) + block * ${BLOCK} + place
         FROM (SELECT block, bit_xor(bits) AS differing, bit_or(if(is_earlier, bits, 0)) AS earlier
                 FROM live GROUP BY block HAVING differing <> 0), range(${BLOCK}) places (place)
        WHERE ((differing >> place) & 1) = 1;
       DROP TABLE live`,
    );
  }
  return { tasks: [...(await countByTask(duck, numbering, 'unpaired')).keys()], numbers: 'unpaired' };
}

/** Writes a file with the numbers of the rows that no equal row of the other side cancels, and returns it as a FROM item. */
async function compareValues(
  duck: Duck,
  numbering: Numbering,
  view: RowView,
  selections: readonly Selection[],
): Promise<string> {
  const { connection } = duck;
  await connection.run('CREATE TABLE digests (number BIGINT, sign TINYINT, digest BLOB)');
  // Of the text, since DuckDB's own equality takes -0 for 0.
  const digest = `unhex(sha256(${gridLine(view.columns)}))`;
  for (const selection of selections) {
    await forEachOf(numberedQueries(duck, numbering, view, selection), ({ sql }) =>
      connection.run(
        `INSERT INTO digests SELECT pos, if(pos < ${numbering.firstAdded}, -1, 1), ${digest} FROM (${sql})`,
      ),
    );
  }
  const path = duckString(join(duck.scratch, 'changed.parquet'));
  await connection.run(
    `CREATE TABLE surpluses AS
       SELECT digest, sum(sign)::BIGINT AS surplus FROM digests GROUP BY digest HAVING surplus <> 0;
     CREATE TABLE candidates AS
       SELECT number, digest, surplus FROM digests JOIN surpluses USING (digest) WHERE sign * surplus > 0;
     DROP TABLE digests;
     DROP TABLE surpluses;
     CREATE TABLE changed AS
       SELECT number FROM candidates QUALIFY row_number() OVER (PARTITION BY digest ORDER BY number) <= abs(surplus);
     DROP TABLE candidates;
     COPY (FROM changed ORDER BY number) TO ${path} (FORMAT parquet);
     DROP TABLE changed`,
  );
  return `read_parquet(${path})`;
}

/** The rows are as the view shows them, so a change to another column is none. They can be read while `use` runs. */
export function withChangedRows<Result>(
  { table, view, signal }: { readonly table: Table; readonly view: RowView; readonly signal?: AbortSignal },
  files: ChangedFiles,
  use: (rows: ChangedRows) => Promise<Result>,
): Promise<Result> {
  return withDuck({ signal }, async (duck) => {
    const numbering = numberRows(table, files, signal);
    const pairs = pairsOf(files);
    const paired = new Set(pairs.flat());
    const whole = { tasks: [...numbering.firsts.keys()].filter((task) => !paired.has(task)) };
    const partial = await comparePositions(duck, numbering, view, pairs);
    const numbers = await compareValues(duck, numbering, view, [whole, partial]);
    const counts = await countByTask(duck, numbering, numbers);

    function chosenOf(side: readonly FileTask[]): ChosenRows {
      const tasks = side.filter((task) => counts.has(task));
      return {
        count: sum(tasks.map((task) => counts.get(task)!)),
        queries: (reading, shown) => numberedQueries(reading, numbering, shown, { tasks, numbers }),
      };
    }
    return use({ removed: chosenOf(files.removed), added: chosenOf(files.added) });
  });
}

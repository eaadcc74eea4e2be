// What manifests do not say: how long values are before compression, and how many of them differ.
import { range, sum } from '../../base/collections.js';
import { numberFrom, withDuck, type Duck } from '../../iceberg/duckdb/duckdb.js';
import { TRUE, type Predicate } from '../../iceberg/expression/predicate.js';
import { isPrimitive, kindOf, type Field } from '../../iceberg/format/types.js';
import { columnName, predicateSql } from '../../iceberg/scan/duck-sql.js';
import { bytesOf, fragmentsOf, type Fragment } from '../../iceberg/scan/fragments.js';
import type { FileTask } from '../../iceberg/scan/plan.js';
import { RowReader } from '../../iceberg/scan/reader.js';
import { textSql } from '../../iceberg/scan/text-sql.js';
import type { View } from '../../iceberg/scan/view.js';
import type { Table } from '../../iceberg/table/table.js';

interface Counts {
  /** Of those that are not null. */
  readonly values: number;
  readonly distinct: number;
  readonly seenOnce: number;
}

export interface ColumnSample extends Counts {
  /** The same, if a value counts anew in each range that has it. */
  readonly byRange: Counts;
  /** Their mean length. Zero for a type of fixed size. */
  readonly bytes: number;
}

export interface Sample {
  readonly rows: number;
  /** How many of the table's ranges they are from. */
  readonly ranges: number;
  /** The share of the files' rows that pass the view's filter. Unset if it has none. */
  readonly passing?: number;
  readonly columns: ReadonlyMap<number, ColumnSample>;
}

export const NO_SAMPLE: Sample = { rows: 0, ranges: 0, columns: new Map() };

const MOST_FRAGMENTS = 48;
const MOST_BYTES = 64 * 2 ** 20;
const MOST_ROWS = 30_000;
const MOST_CELLS = 1_000_000;

/** Evenly spaced. */
function chooseFragments(tasks: readonly FileTask[]): Fragment[] {
  const all = fragmentsOf(tasks, 1000);
  const meanBytes = sum(all.map(bytesOf)) / all.length;
  const count = Math.min(all.length, MOST_FRAGMENTS, Math.ceil(MOST_BYTES / meanBytes));
  return range(count).map((at) => all[Math.floor(((at + 0.5) * all.length) / count)]!);
}

const rowsIn = (fragment: Fragment): number =>
  (fragment.task.file.recordCount * bytesOf(fragment)) / fragment.task.file.sizeInBytes;

function lengthSql({ id, type }: Field): string {
  if (type === 'string') return `strlen(${columnName(id)})`;
  if (!isPrimitive(type)) return `strlen(${textSql(type, columnName(id))})`;
  return ['binary', 'fixed'].includes(kindOf(type)) ? `octet_length(${columnName(id)})` : '0';
}

async function summarize({ connection }: Duck): Promise<Map<number, ColumnSample>> {
  const result = await connection.runAndReadAll(
    `WITH cells AS (SELECT place, unnest(cells, recursive := true) FROM sample),
          seen AS (SELECT id, grouping(place) = 1 AS is_whole, count(*) AS times, sum(bytes) AS bytes FROM cells
                    WHERE hash IS NOT NULL GROUP BY GROUPING SETS ((id, hash), (id, hash, place)))
     SELECT id, is_whole AS "isWhole", sum(times)::DOUBLE AS values, count(*)::DOUBLE AS "distinct",
            count(*) FILTER (times = 1)::DOUBLE AS "seenOnce", (sum(bytes) / sum(times))::DOUBLE AS bytes
       FROM seen GROUP BY id, is_whole`,
  );
  const rows = result.getRowObjects() as unknown as (Counts & { id: number; isWhole: boolean; bytes: number })[];
  const byRange = new Map(rows.filter(({ isWhole }) => !isWhole).map((row) => [row.id, row]));
  return new Map(
    rows.filter(({ isWhole }) => isWhole).map((row) => [row.id, { ...row, byRange: byRange.get(row.id)! }]),
  );
}

/** Reads a few files or row groups, and keeps some of their rows. */
export async function takeSample(
  table: Table,
  view: View,
  tasks: readonly FileTask[],
  ranges: readonly Predicate[],
): Promise<Sample> {
  if (tasks.length === 0) return NO_SAMPLE;
  const fragments = chooseFragments(tasks);
  const read = sum(fragments.map(rowsIn));
  const share = Math.min(1, Math.min(MOST_ROWS, MOST_CELLS / view.columns.length) / read);
  const cells = view.columns.map((field) => {
    const value = columnName(field.id);
    return `{'id': ${field.id}, 'hash': if(${value} IS NULL, NULL, hash(${value})), 'bytes': ${lengthSql(field)}}`;
  });
  const inRanges = ranges.map((predicate) => predicateSql(predicate, ({ id }) => columnName(id)));
  const place = `list_position([${inRanges.join(', ')}]::BOOLEAN[], true)`;
  return withDuck({}, async (duck) => {
    await duck.connection.run(
      'CREATE TABLE sample (place INTEGER, cells STRUCT(id INTEGER, hash UBIGINT, bytes BIGINT)[])',
    );
    await new RowReader(duck, table, view).forEachQuery(fragments, (rows) =>
      duck.connection.run(
        `INSERT INTO sample SELECT ${place}, [${cells.join(', ')}] FROM (${rows}) WHERE hash(pos) % 1000000 < ${Math.ceil(share * 1e6)}`,
      ),
    );
    const rows = await numberFrom(duck, 'SELECT count(*) FROM sample');
    const passing = view.filter === TRUE ? undefined : Math.min(1, Math.max(rows, 0.5) / (share * read));
    const sampledRanges = await numberFrom(duck, 'SELECT count(DISTINCT place) FROM sample');
    return { rows, ranges: sampledRanges, passing, columns: await summarize(duck) };
  });
}

/** Haas and Stokes's estimator, which ANALYZE uses too. `values` is the number in the whole table. */
export function distinctAmong({ values: seen, distinct, seenOnce }: Counts, values: number): number {
  return Math.min(values, (seen * distinct) / (seen - seenOnce + (seenOnce * seen) / Math.max(values, seen)));
}

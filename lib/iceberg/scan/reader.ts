import type { DuckDBDataChunk } from '@duckdb/node-api';
import { Refusal } from '../../base/errors.js';
import type { Duck } from '../duckdb/duckdb.js';
import { TRUE, termsOf } from '../expression/predicate.js';
import { schemasNewestFirst } from '../format/metadata.js';
import { nameMappingOf } from '../format/name-mapping.js';
import { pathTo } from '../format/schema.js';
import type { Field } from '../format/types.js';
import type { Table } from '../table/table.js';
import { columnName, predicateSql } from './duck-sql.js';
import { EqualityDeletes, equalityDeletesOf } from './equality-deletes.js';
import { isTiny, type Fragment } from './fragments.js';
import { joinSources, openEach, type JoinedQuery, type NumberedSource } from './joining.js';
import { PositionDeletes, type NumberedTask } from './position-deletes.js';
import { openFileSource, type ReadContext } from './source.js';
import type { View } from './view.js';

interface OpenFragment extends NumberedSource {
  readonly fragment: Fragment;
}

/** The rows of one fragment, or of several tiny ones. */
export type RowQuery = JoinedQuery<OpenFragment>;

const MOST_FILES_IN_A_QUERY = 256;
/** So that the rows of a whole run can be numbered in 31 bits. */
const MOST_TINY_ROWS = 2 ** 20;

const isTinyParquet = ({ task: { file }, range }: Fragment): boolean =>
  !range && file.format === 'PARQUET' && isTiny(file) && file.recordCount <= MOST_TINY_ROWS;

function mayJoin(first: Fragment, next: Fragment): boolean {
  if (!isTinyParquet(first) || !isTinyParquet(next)) return false;
  const ours = equalityDeletesOf(first.task);
  const theirs = equalityDeletesOf(next.task);
  return ours.length === theirs.length && ours.every((file, at) => file.path === theirs[at]!.path);
}

/** Runs of tiny files start short, since a scan with a limit may need only the first. */
function* runsOf(fragments: readonly Fragment[]): Generator<readonly Fragment[]> {
  for (let start = 0; start < fragments.length;) {
    const most = Math.min(fragments.length, start + Math.min(3 * start + 1, MOST_FILES_IN_A_QUERY));
    let end = start + 1;
    while (end < most && mayJoin(fragments[start]!, fragments[end]!)) end++;
    yield fragments.slice(start, end);
    start = end;
  }
}

function numbered(run: readonly Fragment[]): NumberedTask[] {
  let rows = 0;
  return run.map(({ task }) => {
    const firstPosition = rows;
    rows += task.file.recordCount;
    return { task, firstPosition };
  });
}

/** An error of `use` names the file that it lies in. */
export async function forEachOf(
  queries: AsyncIterable<RowQuery>,
  use: (query: RowQuery) => Promise<unknown>,
): Promise<void> {
  for await (const query of queries) {
    try {
      await use(query);
    } catch (error) {
      throw await query.blame(error);
    }
  }
}

/**
 * Reads the live rows of fragments, with deletes and the filter applied. A fragment's rows are
 * a DuckDB query, in no set order, of `pos`, and then `c<id>` for each of the view's columns, as its `duckType`. For a
 * fragment that is read alone, `pos` is the row's position in its file.
 */
export class RowReader {
  private readonly context: ReadContext;
  private readonly positions: PositionDeletes;
  private readonly equalities: EqualityDeletes;

  constructor(
    duck: Duck,
    table: Table,
    private readonly view: Omit<View, 'snapshot'>,
    signal?: AbortSignal,
    sibling?: RowReader,
  ) {
    this.context = sibling?.context ?? { duck, table, signal, mapping: nameMappingOf(table.metadata) };
    this.positions = sibling?.positions ?? new PositionDeletes(this.context);
    this.equalities = sibling?.equalities ?? new EqualityDeletes(this.context, this.pathOf);
  }

  /** It shares the delete files that this one has loaded, so use one at a time. */
  withFilter({ filter, groupFilter }: Pick<View, 'filter' | 'groupFilter'>): RowReader {
    const { duck, table, signal } = this.context;
    return new RowReader(duck, table, { ...this.view, filter, groupFilter }, signal, this);
  }

  /** An equality delete may be by a column that has since been dropped. */
  private readonly pathOf = (id: number): Field[] => {
    for (const schema of [this.view.schema, ...schemasNewestFirst(this.context.table.metadata)]) {
      const path = pathTo(schema, id);
      if (path) return path;
    }
    throw new Refusal(`An equality delete is by field ${id}, which none of the table's schemas has.`);
  };

  private async open(fragment: Fragment, remains: string, joins: string): Promise<Omit<OpenFragment, 'firstPosition'>> {
    const { task, range } = fragment;
    const { columns, filter, groupFilter } = this.view;
    const keys = equalityDeletesOf(task).flatMap((file) => file.equalityIds ?? []);
    const ids = new Set([...[...columns, ...termsOf(filter)].map(({ id }) => id), ...keys]);
    const source = await openFileSource(this.context, task.file, {
      paths: [...ids].map(this.pathOf),
      range,
      filter: groupFilter ?? filter,
      checksBounds: groupFilter !== undefined,
    });
    // OFFSET and coalesce hide the filter from DuckDB's optimizer. It would believe whatever a file's footer says, and
    // takes quadratic time over a long chain of tests.
    const matching =
      filter === TRUE
        ? source.sql
        : `FROM (FROM (${source.sql}) OFFSET 0) WHERE coalesce(${predicateSql(filter, ({ id }) => columnName(id))}, false)`;
    const selected = ['pos', ...columns.map(({ id }) => columnName(id))].map((name) => `live.${name}`).join(', ');
    return {
      ...source,
      fragment,
      file: task.file,
      sql: `SELECT ${selected} FROM (FROM (${matching}) WHERE ${remains}) live ${joins}`,
    };
  }

  /** Each is valid until the next is asked for. */
  async *queries(fragments: readonly Fragment[]): AsyncGenerator<RowQuery> {
    for (const run of runsOf(fragments)) {
      const tasks = numbered(run);
      const remains = await this.positions.conditionFor(tasks);
      const joins = await this.equalities.joinsFor(run[0]!.task, 'live');
      const opened = await openEach(run, async (fragment, at) => ({
        ...(await this.open(fragment, remains, joins)),
        firstPosition: tasks[at]!.firstPosition,
      }));
      try {
        yield* joinSources(this.context, opened);
      } finally {
        await Promise.all(opened.map((each) => each.close()));
      }
    }
  }

  /** A query is valid while `use` runs. */
  forEachQuery(
    fragments: readonly Fragment[],
    use: (sql: string, read: readonly Fragment[]) => Promise<unknown>,
  ): Promise<void> {
    const fragmentOf = ({ fragment }: OpenFragment): Fragment => fragment;
    return forEachOf(this.queries(fragments), ({ sql, sources }) => use(sql, sources.map(fragmentOf)));
  }

  /** Streams `select`, a list of expressions over the rows' columns. */
  async *chunks(fragments: readonly Fragment[], select = '*'): AsyncGenerator<DuckDBDataChunk> {
    const { duck, signal } = this.context;
    for await (const query of this.queries(fragments)) {
      let result;
      try {
        result = await duck.connection.stream(`SELECT ${select} FROM (${query.sql})`);
        yield* result;
        // An interrupted query must not pass for a finished one.
        signal?.throwIfAborted();
      } catch (error) {
        throw await query.blame(error);
      } finally {
        result?.closeSync();
      }
    }
  }

  /** Frees what was kept of delete files. Closing the Duck does that too. */
  async close(): Promise<void> {
    await this.positions.close();
    await this.equalities.close();
  }
}

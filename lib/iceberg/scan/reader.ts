import type { DuckDBDataChunk } from '@duckdb/node-api';
import pMap from 'p-map';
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
import { PositionDeletes } from './position-deletes.js';
import { blameFile, openFileSource, type FileSource, type ReadContext } from './source.js';
import type { View } from './view.js';

/** The rows of one fragment, or of several tiny ones. */
export interface RowQuery {
  readonly sql: string;
  /** What to throw for an error of a statement that reads it. */
  blame(error: unknown): Promise<unknown>;
}

interface OpenFragment extends FileSource {
  readonly fragment: Fragment;
}

const MOST_FILES_IN_A_QUERY = 256;
const FILES_AT_ONCE = 8;

const mayJoin = ({ task, range }: Fragment): boolean =>
  !range && task.deletes.length === 0 && task.file.format === 'PARQUET' && isTiny(task.file);

/** Runs of tiny files start short, since a scan with a limit may need only the first. */
function* runsOf(fragments: readonly Fragment[]): Generator<readonly Fragment[]> {
  for (let start = 0; start < fragments.length;) {
    const most = Math.min(fragments.length, start + Math.min(3 * start + 1, MOST_FILES_IN_A_QUERY));
    let end = start + 1;
    while (end < most && mayJoin(fragments[start]!) && mayJoin(fragments[end]!)) end++;
    yield fragments.slice(start, end);
    start = end;
  }
}

/** Neighbours whose queries differ only in the path. */
function joinableGroups(opened: readonly OpenFragment[]): OpenFragment[][] {
  const groups: OpenFragment[][] = [];
  let lastKey: string | undefined;
  for (const each of opened) {
    const key = each.joinable && each.joinable.schemaKey + each.sql.replace(each.joinable.path, '');
    if (key && key === lastKey) groups.at(-1)!.push(each);
    else groups.push([each]);
    lastKey = key;
  }
  return groups;
}

/**
 * Reads the live rows of fragments, with deletes and the filter applied. A fragment's rows are
 * a DuckDB query, in no set order, of `pos`, the row's position in `fragment.task.file`, and then `c<id>` for each of
 * the view's columns, as its `duckType`.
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
  ) {
    this.context = { duck, table, signal, mapping: nameMappingOf(table.metadata) };
    this.positions = new PositionDeletes(this.context);
    this.equalities = new EqualityDeletes(this.context, this.pathOf);
  }

  /** An equality delete may be by a column that has since been dropped. */
  private readonly pathOf = (id: number): Field[] => {
    for (const schema of [this.view.schema, ...schemasNewestFirst(this.context.table.metadata)]) {
      const path = pathTo(schema, id);
      if (path) return path;
    }
    throw new Refusal(`An equality delete is by field ${id}, which none of the table's schemas has.`);
  };

  private async open(fragment: Fragment): Promise<OpenFragment> {
    const { task, range } = fragment;
    const { columns, filter } = this.view;
    const keys = equalityDeletesOf(task).flatMap((file) => file.equalityIds ?? []);
    const ids = new Set([...[...columns, ...termsOf(filter)].map(({ id }) => id), ...keys]);
    const remains = await this.positions.conditionFor(task);
    const joins = await this.equalities.joinsFor(task, 'live');
    const source = await openFileSource(this.context, task.file, { paths: [...ids].map(this.pathOf), range, filter });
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
      sql: `SELECT ${selected} FROM (FROM (${matching}) WHERE ${remains}) live ${joins}`,
    };
  }

  private queryOf(group: readonly OpenFragment[]): RowQuery {
    const { sql, joinable, fragment } = group[0]!;
    const blameFirst = (error: unknown): unknown => blameFile(fragment.task.file, error);
    if (group.length === 1) return { sql, blame: (error) => Promise.resolve(blameFirst(error)) };
    const paths = `[${group.map((each) => each.joinable!.path).join(', ')}]`;
    return {
      sql: sql.replace(joinable!.path, () => paths),
      // The error does not say in which file it lies.
      blame: async (error) => {
        for (const each of this.context.signal?.aborted ? [] : group) {
          try {
            await this.context.duck.connection.run(`SELECT max(hash(whole)) FROM (${each.sql}) whole`);
          } catch (own) {
            return blameFile(each.fragment.task.file, own);
          }
        }
        return blameFirst(error);
      },
    };
  }

  /** Each is valid until the next is asked for. */
  async *queries(fragments: readonly Fragment[]): AsyncGenerator<RowQuery> {
    for (const run of runsOf(fragments)) {
      const results = await pMap(run, (each) => Promise.allSettled([this.open(each)]), { concurrency: FILES_AT_ONCE });
      const opened = results.flatMap(([result]) => (result.status === 'fulfilled' ? result.value : []));
      try {
        for (const [result] of results) if (result.status === 'rejected') throw result.reason;
        for (const group of joinableGroups(opened)) yield this.queryOf(group);
      } finally {
        await Promise.all(opened.map((each) => each.close()));
      }
    }
  }

  /** A query is valid while `use` runs. */
  async forEachQuery(fragments: readonly Fragment[], use: (sql: string) => Promise<unknown>): Promise<void> {
    for await (const query of this.queries(fragments)) {
      try {
        await use(query.sql);
      } catch (error) {
        throw await query.blame(error);
      }
    }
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

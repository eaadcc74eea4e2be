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
import type { Fragment } from './fragments.js';
import { PositionDeletes } from './position-deletes.js';
import { blameFile, openFileSource, type FileSource, type ReadContext } from './source.js';
import type { View } from './view.js';

/**
 * Reads the live rows of fragments, one fragment at a time, with deletes and the filter applied. A fragment's rows are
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

  private async open({ task, range }: Fragment): Promise<FileSource> {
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
      sql: `SELECT ${selected} FROM (FROM (${matching}) WHERE ${remains}) live ${joins}`,
    };
  }

  /** The query is valid while `use` runs. */
  async withRows<Result>(fragment: Fragment, use: (sql: string) => Promise<Result>): Promise<Result> {
    const source = await this.open(fragment);
    try {
      return await use(source.sql);
    } catch (error) {
      throw blameFile(fragment.task.file, error);
    } finally {
      await source.close();
    }
  }

  /** Streams `select`, a list of expressions over the rows' columns. */
  async *chunks(fragment: Fragment, select = '*'): AsyncGenerator<DuckDBDataChunk> {
    const { duck, signal } = this.context;
    const source = await this.open(fragment);
    let result;
    try {
      result = await duck.connection.stream(`SELECT ${select} FROM (${source.sql})`);
      yield* result;
      // An interrupted query must not pass for a finished one.
      signal?.throwIfAborted();
    } catch (error) {
      throw blameFile(fragment.task.file, error);
    } finally {
      result?.closeSync();
      await source.close();
    }
  }

  /** Frees what was kept of delete files. Closing the Duck does that too. */
  async close(): Promise<void> {
    await this.positions.close();
    await this.equalities.close();
  }
}

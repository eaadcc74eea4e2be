import { BrokenFile } from '../format/errors.js';
import type { DataFile } from '../format/manifest.js';
import type { Field } from '../format/types.js';
import { columnName, duckType } from './duck-sql.js';
import type { FileTask } from './plan.js';
import { blameFile, openFileSource, type ReadContext } from './source.js';

/** Keys that no longer apply are forgotten once there are this many. */
const MOST_IDLE_KEYS = 1_000_000;

export const equalityDeletesOf = ({ deletes }: FileTask): DataFile[] =>
  deletes.filter((file) => file.content === 'equality-deletes');

let tables = 0;

/** Applies equality delete files. Each is read once, into a DuckDB table for its key columns that can spill to disk. */
export class EqualityDeletes {
  private readonly tableOfKey = new Map<string, string>();
  private readonly loaded = new Map<string, { table: string; number: number; keys: number }>();

  constructor(
    private readonly context: ReadContext,
    private readonly pathOf: (id: number) => readonly Field[],
  ) {}

  /** Joins that leave the rows of `alias` which remain. They are valid until the next call. */
  async joinsFor(task: FileTask, alias: string): Promise<string> {
    const files = equalityDeletesOf(task);
    if (!files.length) return '';
    const needed = new Set(files.map((file) => file.path));
    const idle = [...this.loaded].reduce((sum, [path, { keys }]) => sum + (needed.has(path) ? 0 : keys), 0);
    if (idle > MOST_IDLE_KEYS) await this.close();
    const joins = new Map<string, { ids: readonly number[]; numbers: number[] }>();
    for (const file of files) {
      const { table, number } = this.loaded.get(file.path) ?? (await this.load(file));
      if (!joins.has(table)) joins.set(table, { ids: file.equalityIds!, numbers: [] });
      joins.get(table)!.numbers.push(number);
    }
    return Array.from(joins, ([table, { ids, numbers }]) => {
      const same = ids.map(columnName).map((name) => `(${alias}.${name} IS NOT DISTINCT FROM ${table}.${name})`);
      return `ANTI JOIN (FROM ${table} WHERE number IN (${numbers.join(', ')})) ${table} ON ${same.join(' AND ')}`;
    }).join(' ');
  }

  private async load(file: DataFile): Promise<{ table: string; number: number }> {
    const { connection } = this.context.duck;
    const ids = [...new Set(file.equalityIds)].sort((left, right) => left - right);
    if (!ids.length) throw new BrokenFile(file.path, 'is an equality delete file that names no columns');
    const paths = ids.map(this.pathOf);
    let table = this.tableOfKey.get(ids.join());
    if (!table) {
      table = `deleted_keys_${tables++}`;
      const columns = paths.map((path, at) => `${columnName(ids[at]!)} ${duckType(path.at(-1)!.type)}`);
      await connection.run(`CREATE TABLE ${table} (number INTEGER, ${columns.join(', ')})`);
      this.tableOfKey.set(ids.join(), table);
    }
    const entry = { table, number: this.loaded.size, keys: file.recordCount };
    const source = await openFileSource(this.context, file, { paths });
    try {
      await connection.run(`INSERT INTO ${table} SELECT ${entry.number}, * EXCLUDE (pos) FROM (${source.sql})`);
    } catch (error) {
      throw blameFile(file, error);
    } finally {
      await source.close();
    }
    this.loaded.set(file.path, entry);
    return entry;
  }

  async close(): Promise<void> {
    for (const table of this.tableOfKey.values()) await this.context.duck.connection.run(`DROP TABLE ${table}`);
    this.tableOfKey.clear();
    this.loaded.clear();
  }
}

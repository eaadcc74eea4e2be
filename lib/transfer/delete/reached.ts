// Does away with the rows that deletes from SQL reach. A file that one of them matches whole is dropped unread.
import { fileFilter } from '../../iceberg/commit/file-filter.js';
import type { NewEntry } from '../../iceberg/format/manifest.js';
import { currentSchema } from '../../iceberg/format/metadata.js';
import { checkReadable } from '../../iceberg/scan/formats.js';
import type { FileTask } from '../../iceberg/scan/plan.js';
import { RowReader } from '../../iceberg/scan/reader.js';
import type { FileStore } from '../../iceberg/write/sink.js';
import { CREATE_HITS, removeHits } from '../merge/removal.js';
import type { ReachedRows, Searching } from './lineage.js';

export interface ReachedRemoval {
  /** With their metrics. */
  readonly tasks: readonly FileTask[];
  readonly reached: readonly ReachedRows[];
  /** Copy-on-write. */
  readonly rewrites: boolean;
}

/** Returns the files that it has written, and those that go. */
export async function removeReached(
  store: FileStore,
  { duck, table, signal }: Searching,
  { tasks: all, reached, rewrites }: ReachedRemoval,
): Promise<NewEntry[]> {
  const { connection } = duck;
  const schema = currentSchema(table.metadata);
  const judged = reached.map((rows) => ({ ...rows, coverage: fileFilter(table.metadata, rows.filter).coverage }));
  const dropped = new Set(
    all.filter(({ file }) => judged.some(({ whole, coverage }) => whole.has(file.path) && coverage(file) === 'all')),
  );
  const tasks = all.filter((task) => !dropped.has(task));

  await connection.run(CREATE_HITS);
  for (const { filter, whole, listed, coverage } of judged) {
    const reader = new RowReader(duck, table, { schema, columns: [], filter }, signal);
    for (const [at, task] of tasks.entries()) {
      const positions = listed.get(task.file.path);
      if (!(positions || whole.has(task.file.path)) || coverage(task.file) === 'none') continue;
      checkReadable([task]);
      const only = positions ? `WHERE pos IN (${positions})` : '';
      await reader.forEachQuery([{ task }], (rows) =>
        connection.run(`INSERT INTO hits SELECT ${at}, pos FROM (${rows}) ${only}`),
      );
    }
    await reader.close();
  }
  // Two deletes may reach the same row.
  if (reached.length > 1) await connection.run('CREATE OR REPLACE TABLE hits AS SELECT DISTINCT * FROM hits');
  const entries = await removeHits(store, duck, table, { schema, tasks, rewrites });
  await connection.run('DROP TABLE hits');
  return [...entries, ...Array.from(dropped, ({ file }) => ({ status: 'deleted', file }) as const)];
}

// The result of a query in DuckDB as files of a table: for rows that are sorted or rewritten, and for positions.
import { noteProgress } from '../../base/progress.js';
import { onThread } from '../../base/threads.js';
import type { Duck } from '../duckdb/duckdb.js';
import type { DataFile } from '../format/manifest.js';
import type { Field } from '../format/types.js';
import { columnName, duckType } from '../scan/duck-sql.js';
import { ColumnBatch } from './parquet/batch.js';
import type { encodeGroup } from './parquet/chunk.js';
import { fileShape } from './parquet/file.js';
import { RollingFile } from './parquet/rolling-file.js';
import type { Compression } from './settings.js';
import type { FilePlacement, FileStore } from './sink.js';
import { orderSql, sortKeysOf } from './sort-order.js';

/** A query in DuckDB with one column for each field, in order, and how many rows it must give. */
export interface QueryRows {
  readonly fields: readonly Field[];
  readonly select: string;
  readonly count: number;
}

const encodeOnThread = onThread<typeof encodeGroup>(
  import.meta.resolve('#built/iceberg/write/parquet/chunk'),
  'encodeGroup',
);

/** Takes the rows of one query after another, and gives them to `file` in whole row groups. */
export function queryFeed(file: RollingFile, fields: readonly Field[], compression: Compression) {
  let batch = new ColumnBatch(fields);

  async function flush(): Promise<void> {
    const { rows, columns, bytes } = batch;
    if (rows === 0) return;
    batch = new ColumnBatch(fields);
    const memory = columns.map((column) => column.bytes.buffer as ArrayBuffer);
    await file.add(bytes, async () => (await encodeOnThread({ rows, columns, compression }, memory)).result);
  }

  /** A query that fails midway can look as if it had ended, so its rows are counted. */
  async function add(duck: Duck, { select, count }: Omit<QueryRows, 'fields'>, order = ''): Promise<void> {
    // It loads DuckDB's native code, which an insert mostly does without.
    const { copyRows } = await import('./vectors.js');
    const typed = fields.map(({ id, type }) => `CAST(${columnName(id)} AS ${duckType(type)}) AS ${columnName(id)}`);
    const named = `(${select}) named (${fields.map(({ id }) => columnName(id)).join(', ')})`;
    const result = await duck.connection.stream(`FROM (SELECT ${typed.join(', ')} FROM ${named}) ${order}`);
    let written = 0;
    try {
      for await (const { chunk, rowCount } of result) {
        for (let start = 0; start < rowCount;) {
          // Rows may be of any size, so a batch at most doubles before it is measured again.
          const fitting = Math.ceil(((file.groupBytes - batch.bytes) * batch.rows) / (batch.bytes || 1));
          const end = Math.min(rowCount, start + Math.max(1, Math.min(batch.rows, fitting)));
          copyRows(chunk, start, end, batch);
          start = end;
          if (batch.bytes >= file.groupBytes) await flush();
        }
        written += rowCount;
        noteProgress();
      }
    } finally {
      result.closeSync();
    }
    if (written !== count) throw new Error(`${count} rows were to go into Parquet, but ${written} came.`);
  }

  return { add, finish: (): Promise<void> => flush().then(() => file.finish()) };
}

/** Data files get the table's sort order, if it has one. */
export async function writeQuery(
  store: FileStore,
  duck: Duck,
  { fields, select, count }: QueryRows,
  placement: FilePlacement,
): Promise<DataFile[]> {
  const { settings, scratch } = store;
  const keys = placement.content === 'data' ? sortKeysOf(settings.sortOrder, fields) : [];
  const sortOrderId = keys.length > 0 ? settings.sortOrder!['order-id'] : undefined;
  const files: DataFile[] = [];
  const file = new RollingFile(scratch, fileShape(fields, settings), async (local) => {
    files.push(await store.store(local, { ...placement, sortOrderId }));
  });
  try {
    const feed = queryFeed(file, fields, settings.compression);
    await feed.add(duck, { select, count }, await orderSql(duck, keys));
    await feed.finish();
    return files;
  } finally {
    await file.abandon();
  }
}

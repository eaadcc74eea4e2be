// Writes the live rows of a group of files again, in the given spec and the table's sort order.
import { sum } from '../../base/collections.js';
import { numberFrom, type Duck } from '../duckdb/duckdb.js';
import { TRUE } from '../expression/predicate.js';
import type { DataFile, ManifestEntry } from '../format/manifest.js';
import { schemaById, specById } from '../format/metadata.js';
import { indexDeletes } from '../scan/delete-index.js';
import { columnName } from '../scan/duck-sql.js';
import { RowReader } from '../scan/reader.js';
import type { Table } from '../table/table.js';
import { outletOf } from '../write/outlet.js';
import { RollingFile } from '../write/parquet/rolling-file.js';
import { queryFeed } from '../write/query-files.js';
import { partitioningOutlet } from '../write/repartition.js';
import type { FileStore } from '../write/sink.js';
import type { RewriteBasis } from './replace.js';

/** `entries` are the data files, and the delete files that apply to them. */
export async function rewriteGroup(
  store: FileStore,
  duck: Duck,
  table: Table,
  basis: RewriteBasis,
  entries: readonly ManifestEntry[],
): Promise<DataFile[]> {
  const schema = schemaById(table.metadata, basis.schemaId);
  const spec = specById(table.metadata, basis.specId);
  const { fields } = schema;
  const deletesOf = indexDeletes(
    table.metadata,
    entries.filter(({ file }) => file.content !== 'data'),
  );
  const fragments = entries
    .filter(({ file }) => file.content === 'data')
    .map((entry) => ({ task: { ...entry, deletes: deletesOf(entry) } }));

  const { specId, partition } = fragments[0]!.task.file;
  const outlet = specId === basis.specId ? outletOf(store, fields, 'data') : partitioningOutlet(store, fields);
  const written: DataFile[] = [];
  const file = new RollingFile(store.scratch, outlet.shape, async (local) => {
    written.push(...(await outlet.deliver(local, { content: 'data', spec, partition })));
  });
  const feed = queryFeed(file, fields, outlet.shape.settings.compression);
  const reader = new RowReader(duck, table, { schema, columns: fields, filter: TRUE }, store.signal);
  const names = fields.map(({ id }) => columnName(id)).join(', ');
  try {
    await reader.forEachQuery(fragments, async (rows, read) => {
      const count = read.some(({ task }) => task.deletes.length > 0)
        ? await numberFrom(duck, `SELECT count(*) FROM (${rows})`)
        : sum(read.map(({ task }) => task.file.recordCount));
      if (count > 0) await feed.add(duck, { select: `SELECT ${names} FROM (${rows})`, count });
    });
    await feed.finish();
    await reader.close();
    return written;
  } finally {
    await file.abandon();
  }
}

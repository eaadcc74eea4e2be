// Cuts the rows that the table has already from a merge's new files, once every part has looked for them.
import type { Cluster } from '../../greengage/cluster/cluster.js';
import { numberFrom, withDuck } from '../../iceberg/duckdb/duckdb.js';
import type { DataFile, NewEntry } from '../../iceberg/format/manifest.js';
import { schemaById } from '../../iceberg/format/metadata.js';
import { onlyDataFile } from '../../iceberg/scan/delete-index.js';
import { openParquet } from '../../iceberg/scan/parquet.js';
import { readReports, type FileReport } from '../../iceberg/write/staged-files.js';
import { withAttempt } from '../once/attempt.js';
import { loadJobTable } from '../once/ticketed-job.js';
import { readStagedFiles, type MatchBasis } from './basis.js';
import type { MergeJob } from './mode.js';
import { CREATE_HITS, filesThatAre, removeHits } from './removal.js';
import { tasksOf } from './unchanged.js';

/** `unchanged` are position deletes for the new files. Undefined if two parts have each spared a copy of one row. */
export async function trimSource(
  cluster: Pick<Cluster, 'session' | 'signal'>,
  job: MergeJob,
  basis: MatchBasis,
  unchanged: readonly FileReport[],
): Promise<FileReport | undefined> {
  const table = await loadJobTable(job);
  const written = await readStagedFiles(table, job, [basis.rows!]);
  const places = new Map(written.map(({ path }, at) => [path, at]));
  return withDuck({ signal: cluster.signal }, async (duck) => {
    await duck.connection.run(CREATE_HITS);
    for (const { file } of await readReports(table, job.ticket.prefix, unchanged)) {
      const opened = await openParquet(duck, table.storage, file);
      const rows = await opened.select({ columns: new Set([1]) });
      const at = places.get(onlyDataFile(file)!)!;
      await duck.connection.run(`INSERT INTO hits SELECT ${at}, * EXCLUDE (pos) FROM (${rows})`);
      await opened.close();
    }
    if (
      (await numberFrom(duck, 'SELECT count(*) FROM (SELECT 1 FROM hits GROUP BY file, pos HAVING count(*) > 1)')) > 0
    )
      return;
    const removal = { schema: schemaById(table.metadata, job.schemaId), tasks: tasksOf(written), rewrites: true };
    return withAttempt(cluster, table, job.ticket, 0, (store) => removeHits(store, duck, table, removal));
  });
}

/** The files to add once `trimming` has replaced some of those that were written, and the replaced ones. */
export function afterTrimming(written: readonly DataFile[], trimming: readonly NewEntry[]) {
  const replaced = new Set(filesThatAre('deleted', trimming).map(({ path }) => path));
  return {
    added: [...written.filter(({ path }) => !replaced.has(path)), ...filesThatAre('added', trimming)],
    unused: [...replaced],
  };
}

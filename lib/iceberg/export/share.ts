// One writer: a segment's share of the staged rows, as files.
import { Refusal, codeOf } from '../../errors.js';
import type { Cluster } from '../../greengage/cluster.js';
import type { TextRow } from '../../greengage/export/copy-text.js';
import { SORT_COLUMN, type Share } from '../../greengage/export/freeze.js';
import { connectContent, readSegmentRows } from '../../greengage/export/segment-rows.js';
import { describeSelect } from '../../greengage/export/source.js';
import { stagingTable } from '../../greengage/export/staging-table.js';
import { withSession } from '../../greengage/session.js';
import type { Report } from '../commit/staged-files.js';
import type { DataFile } from '../format/manifest.js';
import { schemaById, specById } from '../format/metadata.js';
import type { Field } from '../format/types.js';
import { identifierFields, keyFileSpec } from '../merge/keys.js';
import { leafOf } from '../write/columns.js';
import { MAX_SPOOL_BYTES, writeRows } from '../write/rows.js';
import type { FileSink } from '../write/sink.js';
import { withAttempt } from './attempt.js';
import { loadJobTable, stagingNameOf, type Job } from './job.js';
import { DELETE_COLUMN, stagedName } from './plan.js';

export interface Written {
  readonly data: Report;
  /** A merge's keys, all of them, as equality delete files. */
  readonly keys?: Report;
  /** Rows that a merge read and did not write. */
  readonly deletions?: number;
}

const NO_SUCH_TABLE = '42P01';
/** Beyond this, a fanout writer may have to close partitions early, unless each one's rows come together. */
const SORTED_FROM_BYTES = MAX_SPOOL_BYTES / 4;

const asAdded = (files: readonly DataFile[]) => files.map((file) => ({ status: 'added', file }) as const);

async function openShare(cluster: Cluster, job: Job, share: Share) {
  const name = await withSession(cluster.connect(job.database), (coordinator) =>
    cluster.staging.nameOnSegments(coordinator, stagingTable(stagingNameOf(job.ticket))),
  );
  const session = await connectContent(cluster, share.content, job.database);
  const columns = await describeSelect(session, `SELECT * FROM ${name}`).catch((error: unknown) => {
    if (codeOf(error) !== NO_SUCH_TABLE) throw error;
    throw new Refusal('The staging table was dropped. Nothing was committed; run the request again.');
  });
  const types = new Map(columns.map((column) => [column.name, leafOf(column.type).builtin]));
  const sorts = types.has(SORT_COLUMN) && (job.strategy === 'clustered' || share.bytes > SORTED_FROM_BYTES);
  return {
    inputs: (fields: readonly Field[]) => fields.map((field) => ({ field, sqlType: types.get(stagedName(field))! })),
    read: (names: readonly string[], inOrder: boolean): AsyncIterable<TextRow[]> =>
      readSegmentRows(
        session,
        `SELECT ${names.join(', ')} FROM ${name}${inOrder && sorts ? ` ORDER BY ${SORT_COLUMN} COLLATE "C"` : ''}`,
        share.rows,
      ),
  };
}

export async function writeShare(cluster: Cluster, job: Job, share: Share): Promise<Written> {
  const table = await loadJobTable(job);
  const [schema, spec] = [schemaById(table.metadata, job.schemaId), specById(table.metadata, job.specId)];
  const { inputs, read } = await openShare(cluster, job, share);
  const { signal } = cluster;
  const attempt = (write: (sink: FileSink) => Promise<DataFile[]>): Promise<Report> =>
    withAttempt(cluster, table, job.ticket, share.content, async (sink) => asAdded(await write(sink)));
  const writeData = (rows: AsyncIterable<TextRow[]>): Promise<Report> =>
    attempt((sink) => writeRows(sink, rows, { columns: inputs(schema.fields), spec, strategy: job.strategy, signal }));
  const names = schema.fields.map(stagedName);
  if (!job.merge) return { data: await writeData(read(names, true)) };

  let deletions = 0;
  async function* upserts(): AsyncGenerator<TextRow[]> {
    for await (const rows of read([...names, DELETE_COLUMN], true)) {
      const kept = rows.filter((row) => row.at(-1) === 'f');
      deletions += rows.length - kept.length;
      yield kept.map((row) => row.slice(0, -1));
    }
  }
  const data = await writeData(upserts());
  const key = identifierFields(schema);
  const options = { columns: inputs(key), spec: keyFileSpec(spec), equalityIds: key.map(({ id }) => id), signal };
  const keys = await attempt((sink) =>
    writeRows(sink, read(key.map(stagedName), false), { ...options, content: 'equality-deletes' }),
  );
  return { data, keys, deletions };
}

// One writer: a segment's share of the staged rows, as files.
import { Refusal, codeOf } from '../../errors.js';
import type { Cluster } from '../../greengage/cluster.js';
import { SORT_COLUMN, type Share } from '../../greengage/export/freeze.js';
import { connectContent, readSegmentRows } from '../../greengage/export/segment-rows.js';
import { describeSelect } from '../../greengage/export/source.js';
import { stagingTable } from '../../greengage/export/staging-table.js';
import { queryValue, withSession } from '../../greengage/session.js';
import type { Report } from '../commit/staged-files.js';
import { schemaById, specById } from '../format/metadata.js';
import type { Field } from '../format/types.js';
import { identifierFields, keyFileSpec } from '../merge/keys.js';
import { leafOf } from '../write/columns.js';
import { MAX_SPOOL_BYTES, writeTuples, type RowOptions } from '../write/rows.js';
import { wireColumn } from '../write/wire.js';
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
  return { session, name, types, order: sorts ? ` ORDER BY ${SORT_COLUMN} COLLATE "C"` : '' };
}

export async function writeShare(cluster: Cluster, job: Job, share: Share): Promise<Written> {
  const table = await loadJobTable(job);
  const [schema, spec] = [schemaById(table.metadata, job.schemaId), specById(table.metadata, job.specId)];
  const { session, name, types, order } = await openShare(cluster, job, share);

  function write(fields: readonly Field[], clauses: string, rows: number, options: Omit<RowOptions, 'columns'>) {
    const columns = fields.map((field) => wireColumn(field, stagedName(field), types.get(stagedName(field))!));
    const tuples = readSegmentRows(
      session,
      `SELECT ${columns.map(({ sql }) => sql).join(', ')} FROM ${name}${clauses}`,
      rows,
    );
    return withAttempt(cluster, table, job.ticket, share.content, async (store) => {
      const files = await writeTuples(store, tuples, { ...options, columns, signal: cluster.signal });
      return files.map((file) => ({ status: 'added', file }));
    });
  }

  const asData = { spec, strategy: job.strategy };
  if (!job.merge) return { data: await write(schema.fields, order, share.rows, asData) };
  const deletions = await queryValue<number>(session, `SELECT count(*)::float8 FROM ${name} WHERE ${DELETE_COLUMN}`);
  const data = await write(schema.fields, ` WHERE NOT ${DELETE_COLUMN}${order}`, share.rows - deletions, asData);
  const key = identifierFields(schema);
  const asKeys = {
    spec: keyFileSpec(spec),
    equalityIds: key.map(({ id }) => id),
    content: 'equality-deletes',
  } as const;
  return { data, keys: await write(key, '', share.rows, asKeys), deletions };
}

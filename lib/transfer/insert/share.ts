// One writer: its share of the rows, as files.
import { Refusal, codeOf } from '../../base/errors.js';
import type { Cluster } from '../../greengage/cluster/cluster.js';
import { blameColumn } from '../../greengage/staging/bad-column.js';
import { SORT_COLUMN, type TableShare } from '../../greengage/staging/freeze.js';
import { connectContent, readSegmentRows } from '../../greengage/staging/segment-rows.js';
import { schemaById, specById } from '../../iceberg/format/metadata.js';
import type { Field } from '../../iceberg/format/types.js';
import type { FileReport } from '../../iceberg/write/staged-files.js';
import { queryValue } from '../../postgres/session.js';
import type { Tuples } from '../../postgres/tuples.js';
import { describeSelect } from '../../postgres/types.js';
import { identifierFields, keyFileSpec } from '../merge/keys.js';
import { withAttempt } from '../once/attempt.js';
import { loadJobTable } from '../once/ticketed-job.js';
import { sentTypeOf } from '../types/padding.js';
import { totalChanges, type ChangedValues } from '../types/unfit.js';
import { wireColumn } from '../types/wire.js';
import { UNSORTED_BYTES, writeTuples, type RowOptions } from '../writer/rows.js';
import { readInPlace, type InPlaceShare } from './direct-shares.js';
import type { InsertJob } from './job.js';
import { DELETE_COLUMN, stagedName } from './plan.js';

export interface WrittenShare {
  readonly data: FileReport;
  /** A merge's keys, all of them, as equality delete files. */
  readonly keys?: FileReport;
  /** Rows that a merge read and did not write. */
  readonly deletions?: number;
  readonly changedValues?: readonly ChangedValues[];
}

type Reading = Awaited<ReturnType<typeof readInPlace>>;

const ADVICE = 'Correct it, convert it in --query, or allow a change with --unfit. --explain lists every such column.';
const NO_SUCH_TABLE = '42P01';

async function openShare(cluster: Cluster, job: InsertJob, share: TableShare) {
  const name = share.table;
  const connect = () => connectContent(cluster, share.content, job.database);
  const session = await connect();
  const columns = await describeSelect(session, `SELECT * FROM ${name}`).catch((error: unknown) => {
    if (codeOf(error) !== NO_SUCH_TABLE) throw error;
    throw new Refusal('The staging table was dropped. Nothing was committed; run the request again.');
  });
  const types = new Map(columns.map((column) => [column.name, sentTypeOf(column.type, job.ticket)]));
  const sorts = types.has(SORT_COLUMN) && (job.strategy === 'clustered' || share.bytes > UNSORTED_BYTES);
  return {
    session,
    order: sorts ? ` ORDER BY ${SORT_COLUMN} COLLATE "C"` : '',
    countDeletions: () => queryValue<number>(session, `SELECT count(*)::float8 FROM ${name} WHERE ${DELETE_COLUMN}`),
    read: (fields: readonly Field[], clauses: string, expected: number): Reading => {
      const wired = fields.map((field) => wireColumn(field, stagedName(field), types.get(stagedName(field))!));
      async function* tuples(): AsyncGenerator<Tuples> {
        try {
          const select = `SELECT ${wired.map(({ sql }) => sql).join(', ')} FROM ${name}${clauses}`;
          const count = yield* readSegmentRows(session, select);
          if (count !== expected) throw new Error(`The segment gave ${count} rows, but ${expected} were staged on it.`);
        } catch (error) {
          const suspects = fields.map((field) => ({ name: field.name, sql: stagedName(field) }));
          await blameColumn(error, { connect, from: name, columns: suspects });
        }
      }
      return { columns: wired, tuples: tuples() };
    },
  };
}

export async function writeShare(
  cluster: Cluster,
  job: InsertJob,
  share: TableShare | InPlaceShare,
): Promise<WrittenShare> {
  const table = await loadJobTable(job);
  const schema = schemaById(table.metadata, job.schemaId);
  const spec = specById(table.metadata, job.specId);
  let changedValues: ChangedValues[] | undefined;
  function onChanges(changes: readonly ChangedValues[]): void {
    changedValues = totalChanges([...(changedValues ?? []), ...changes]);
  }
  const write = ({ columns: read, tuples }: Reading, options: Omit<RowOptions, 'columns'>): Promise<FileReport> =>
    withAttempt(cluster, table, job.ticket, share.content, async (store) => {
      const columns = read.map((column) => ({
        ...column,
        remedies: job.unfit?.[column.field.id],
        advice: job.advice ?? ADVICE,
      }));
      const files = await writeTuples(store, tuples, { ...options, columns, onChanges, signal: cluster.signal });
      return files.map((file) => ({ status: 'added', file }));
    });
  const asData = { spec, strategy: job.strategy };
  if ('sightings' in share)
    return { data: await write(await readInPlace(cluster, job, schema, share), asData), changedValues };

  const { session, order, countDeletions, read } = await openShare(cluster, job, share);
  if (!job.merge) {
    // A sync writes many shares in one step.
    const data = await write(read(schema.fields, order, share.rows), asData).finally(() => session.close());
    return { data, changedValues };
  }
  const deletions = await countDeletions();
  const data = await write(read(schema.fields, ` WHERE NOT ${DELETE_COLUMN}${order}`, share.rows - deletions), asData);
  const key = identifierFields(schema, job.keyIds);
  const asKeys = {
    spec: keyFileSpec(spec),
    equalityIds: key.map(({ id }) => id),
    content: 'equality-deletes',
  } as const;
  return { data, keys: await write(read(key, '', share.rows), asKeys), deletions, changedValues };
}

// A gateway's part in an SQL insert: one segment's rows become files, which no reader sees yet.
import { Refusal } from '../../base/errors.js';
import { semaphore } from '../../base/semaphore.js';
import type { CatalogChoice } from '../../iceberg/catalog/choice.js';
import { MAIN_BRANCH, schemaById, specById } from '../../iceberg/format/metadata.js';
import type { Schema } from '../../iceberg/format/schema.js';
import type { Table } from '../../iceberg/table/table.js';
import { ensureRequestLedger, fingerprintOf } from '../../ledger/requests.js';
import { GATEWAY_HOLDER, sqlRequestId } from '../../ledger/sql-requests.js';
import type { Tuples } from '../../postgres/tuples.js';
import { withAttempt } from '../../transfer/once/attempt.js';
import { claimTicket, requireBranch, tableIdentity } from '../../transfer/once/commit-once.js';
import {
  readPublication,
  recordPublication,
  recordStream,
  type Deletion,
  type Publication,
} from '../../transfer/publication/records.js';
import type { WireColumn } from '../../transfer/types/wire.js';
import { writeTuples } from '../../transfer/writer/rows.js';
import { LEDGER_DATABASE, type Connections } from './connections.js';

export interface SqlInsert extends Pick<Publication, 'id' | 'attachment'> {
  readonly database: string;
  readonly catalog: CatalogChoice;
  readonly label: string;
  readonly table: Table;
  readonly branch?: string;
  /** Set for a delete, which has no streams. */
  readonly deletion?: Deletion;
}

export interface OpenSqlInsert extends SqlInsert, Pick<Publication, 'job'> {
  readonly schema: Schema;
}

/** Making Parquet takes most of a stream's memory, and the streams of an insert all end together. */
const finishing = semaphore(4);

const overAlready = (): Refusal =>
  new Refusal('This insert has ended already, or its segment has sent it before. Run the statement again.');

/** Safe to repeat, and from several gateways at once. */
export async function openInsert(connections: Connections, insert: SqlInsert): Promise<OpenSqlInsert> {
  const { id, attachment, database, catalog, label, table, branch = MAIN_BRANCH } = insert;
  const { metadata } = table;
  let publication = await connections.shared(database, (session) => readPublication(session, id));
  if (!publication) {
    requireBranch(metadata, branch);
    const fingerprint = fingerprintOf({ kind: 'sql', database, branch });
    const request = {
      target: tableIdentity(metadata),
      id: sqlRequestId(id),
      label,
      fingerprint,
      holder: GATEWAY_HOLDER,
    };
    const ticket = await connections.alone(LEDGER_DATABASE, async (ledger) => {
      await ensureRequestLedger(ledger);
      return claimTicket(ledger, metadata, request, branch);
    });
    const ids = { schemaId: metadata['current-schema-id'], specId: metadata['default-spec-id'] };
    const job = { ...catalog, table: label, ticket, ...ids, deletion: insert.deletion };
    publication = await connections.shared(database, (session) => recordPublication(session, { id, attachment, job }));
  }
  const { state, job, error } = publication;
  if (state === 'discarded' && error) throw new Refusal(error);
  if (state !== 'open' || job.ticket.target !== tableIdentity(metadata)) throw overAlready();
  return { ...insert, job, schema: schemaById(metadata, job.schemaId) };
}

export interface InsertStream {
  readonly segment: number;
  /** One for each value of a row. The table's other columns are null. */
  readonly columns: readonly WireColumn[];
  /** The rows, each followed by this many nulls. */
  readonly tuples: (padding: number) => AsyncIterable<Tuples>;
  readonly signal: AbortSignal;
}

/** Returns once the files and their manifests are in the warehouse, and the receipt is on record. */
export async function writeStream(
  connections: Connections,
  insert: OpenSqlInsert,
  stream: InsertStream,
): Promise<void> {
  const { id, database, table, job, schema } = insert;
  const { segment, signal } = stream;
  const absent = schema.fields.filter(({ id }) => !stream.columns.some(({ field }) => field.id === id));
  const required = absent.find((field) => field.required);
  if (required) throw new Refusal(`${insert.label} requires the column "${required.name}", which this table lacks.`);
  const columns = [...stream.columns, ...absent.map((field) => ({ field, sqlType: '' }))];
  if (!(await connections.shared(database, (session) => recordStream(session, id, segment)))) throw overAlready();

  let rows = 0;
  let endTurn: (() => void) | undefined;
  async function* batches(): AsyncGenerator<Tuples> {
    for await (const batch of stream.tuples(absent.length)) {
      rows += batch.count;
      yield batch;
    }
    endTurn = await finishing.acquire();
  }

  const spec = specById(table.metadata, job.specId);
  const report = await connections
    .shared(LEDGER_DATABASE, (session) =>
      withAttempt({ session, signal }, table, job.ticket, Math.max(segment, 0), async (store) => {
        const files = await writeTuples(store, batches(), { columns, spec, signal });
        return files.map((file) => ({ status: 'added', file }) as const);
      }),
    )
    .finally(() => endTurn?.());
  // Whatever happens from here, the files were complete before the insert was settled, which removes them if need be.
  if (!(await connections.shared(database, (session) => recordStream(session, id, segment, { ...report, rows }))))
    throw overAlready();
}

// ggflow.delete: one segment posts the filter, and the gateway records it with what the delete is to reach.
import { Refusal } from '../../base/errors.js';
import { pollUntil } from '../../base/poll.js';
import { listDatabases } from '../../greengage/cluster/catalog.js';
import { headOf } from '../../iceberg/commit/snapshot.js';
import { MAIN_BRANCH, currentSchema } from '../../iceberg/format/metadata.js';
import { fieldById, type Schema } from '../../iceberg/format/schema.js';
import type { Table } from '../../iceberg/table/table.js';
import { openSqlRequests } from '../../ledger/sql-requests.js';
import { inTransaction, type Session } from '../../postgres/session.js';
import { requireWritable } from '../../transfer/insert/writable.js';
import { whyCopyOnWrite } from '../../transfer/merge/mode.js';
import { copyTest } from '../../transfer/publication/copies.js';
import { pendingAmong, type Pending } from '../../transfer/publication/pending.js';
import { readPublications, unpublished, type Publication } from '../../transfer/publication/records.js';
import type { Attachment } from '../attached/attachment.js';
import { outdated } from '../attached/columns.js';
import { filterAsInSql } from '../attached/delete-filter.js';
import type { DeleteCall } from '../attached/deleting.js';
import { TAG_LENGTH } from '../attached/tag.js';
import { Rejection } from '../http/rejection.js';
import { pickCatalog } from '../shared/catalogs.js';
import { LEDGER_DATABASE } from '../shared/connections.js';
import type { Gateway } from '../shared/gateway.js';
import { openInsert } from '../shared/insert-stream.js';
import { loadAttached } from './table.js';

export interface Deleter {
  readonly database: string;
  readonly attachment: Attachment;
  readonly id: string;
  readonly signal: AbortSignal;
}

const OTHER_DATABASES_WAIT_MS = 120_000;

function callOf(body: Buffer): DeleteCall {
  const [, hex] = /^\t([\da-f]+)\n$/.exec(body.toString('latin1', TAG_LENGTH)) ?? [];
  if (!hex) throw new Refusal('The request is not that of ggflow.delete.');
  return JSON.parse(Buffer.from(hex, 'hex').toString()) as DeleteCall;
}

/** The table's fields under the view's names. */
function viewSchema(attachment: Attachment, { metadata }: Table): Schema {
  const schema = currentSchema(metadata);
  const fields = attachment.columns.map(({ field: { id, name } }) => {
    const field = fieldById(schema, id);
    if (!field) throw outdated(attachment, `its column "${name}" has been dropped`);
    return { ...field, name };
  });
  return { ...schema, fields };
}

/** Only the server knows its own rules for a zone, and for the hours that a change of clocks skips or repeats. */
const timesInUtc = (session: Session, timeZone: string, times: readonly string[]): Promise<string[]> =>
  inTransaction(session, async () => {
    await session.execute(`SELECT set_config('TimeZone', $1, true)`, [timeZone]);
    const rows = await session.query<{ time: string }>(
      `SELECT (($1::text[])[place]::timestamptz AT TIME ZONE 'UTC')::text AS time
         FROM generate_series(1, $2::int) place ORDER BY place`,
      [times, times.length],
    );
    return rows.map(({ time }) => time);
  });

const unreachable = ({ id, error }: Publication, database: string): Rejection =>
  new Rejection(
    503,
    `The delete would miss ${id}, which is committed and not published. See ggflow.publications in database ${database}. ` +
      (error ?? 'Check that a worker and Temporal are running.'),
  );

/** Another database's records are out of a publication's sight, so the statement itself waits for them. */
async function awaitOtherDatabases(gateway: Gateway, { database, attachment, signal }: Deleter, branch: string) {
  const { connections } = gateway;
  const target = attachment.identity;
  const openRequests = () => connections.shared(LEDGER_DATABASE, (ledger) => openSqlRequests(ledger, target));
  const ids = await openRequests();
  await connections.shared(database, async (session) => {
    const isCopy = await copyTest(session);
    for (const { id, job } of await readPublications(session, [...ids])) if (!isCopy(job)) ids.delete(id);
  });
  if (ids.size === 0) return;

  let behind: Pending[] = [];
  for (const { name, allowsConnections } of await connections.shared(LEDGER_DATABASE, listDatabases)) {
    if (allowsConnections && name !== database)
      behind.push(...(await connections.alone(name, (session) => pendingAmong(session, { target, branch }, ids))));
  }
  for (const each of behind) if (each.state !== 'failed') gateway.publish(each.database, each.id);
  async function isDecided(): Promise<boolean> {
    const open = await openRequests();
    behind = behind.filter(({ id }) => open.has(id));
    return behind.length === 0 || behind.some(({ state }) => state === 'failed');
  }
  await pollUntil(isDecided, { signal, timeoutMs: OTHER_DATABASES_WAIT_MS, intervalMs: 200 });
  const first = behind.find(({ state }) => state === 'failed') ?? behind[0];
  if (first) throw unreachable(first, first.database);
}

async function listAwaited({ connections }: Gateway, { database, attachment }: Deleter, branch: string) {
  const pending = await connections.shared(database, async (session) => {
    const ids = (await unpublished(session, attachment.identity, branch)).map(({ id }) => id);
    return readPublications(session, ids);
  });
  const failed = pending.find(({ state }) => state === 'failed');
  if (failed) throw unreachable(failed, database);
  return pending.map(({ id, job }) => ({ id, snapshotId: job.ticket.snapshotId }));
}

/** Returns once the delete is on record. */
export async function recordDelete(gateway: Gateway, deleter: Deleter, bodies: AsyncIterable<Buffer>): Promise<void> {
  const { connections } = gateway;
  const { database, attachment, id } = deleter;
  const parts: Buffer[] = [];
  for await (const body of bodies) parts.push(body);
  const { filter, follows, settings } = callOf(Buffer.concat(parts));
  const branch = attachment.ref ?? MAIN_BRANCH;
  gateway.keepSwept(database);

  await awaitOtherDatabases(gateway, deleter, branch);
  // In this order: what is published in between is then in the snapshot.
  const awaited = await listAwaited(gateway, deleter, branch);
  const table = await loadAttached(gateway, attachment);
  requireWritable(attachment.table, table.metadata, true);
  // A property that cannot be read should fail the statement, and not its publication.
  whyCopyOnWrite(table.metadata, 'delete');
  const schema = viewSchema(attachment, table);
  const where = await filterAsInSql(filter, schema, settings, (times) =>
    connections.alone(database, (session) => timesInUtc(session, settings.timeZone, times)),
  );
  const deletion = {
    where,
    columns: schema.fields.map(({ id, name }) => ({ id, name })),
    follows,
    awaited,
    baseSnapshotId: headOf(table.metadata, branch)?.['snapshot-id'].toString(),
  };
  const catalog = pickCatalog(gateway.catalogs, attachment);
  await openInsert(connections, {
    id,
    attachment: attachment.id,
    database,
    table,
    catalog,
    label: attachment.table,
    branch,
    deletion,
  });
}

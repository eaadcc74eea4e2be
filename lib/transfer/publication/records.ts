// An SQL insert on its way into Iceberg.
//
//   open ──> committed ──> published
//    │          ⇅
//    │        failed
//    ↓          │ ggflow.abandon()
//   discarded <─┘
//
// Every change of state is conditional on the one before, so any number of gateways and workers may race.
import { Refusal, codeOf } from '../../base/errors.js';
import type { CatalogChoice } from '../../iceberg/catalog/choice.js';
import type { FileReport } from '../../iceberg/write/staged-files.js';
import { FORMAT } from '../../ledger/gateway-tables.js';
import { queryValue, type Session } from '../../postgres/session.js';
import type { Ticket } from '../once/commit-once.js';

export type PublicationState = 'open' | 'committed' | 'published' | 'failed' | 'discarded';

/** Plain JSON, without secrets. */
export interface PublicationJob extends CatalogChoice {
  readonly table: string;
  readonly ticket: Ticket;
  /** The files are written for these, whatever becomes of the table meanwhile. */
  readonly schemaId: number;
  readonly specId: number;
}

export interface Publication {
  readonly id: string;
  /** Null for an insert through PXF, which has no transaction to wait for. */
  readonly attachment: string | null;
  readonly job: PublicationJob;
  readonly state: PublicationState;
  readonly error: string | null;
  readonly snapshotId: string | null;
}

/** Where a stream's manifests are, and how many rows they should hold. */
export interface StreamReceipt extends FileReport {
  readonly rows: number;
}

/** Holds the request of every SQL insert. */
export const GATEWAY_HOLDER = 'gateway';

const DUPLICATE_KEY = '23505';

/** False if the key is taken. */
export const insertNew = (session: Session, sql: string, values: readonly unknown[]): Promise<boolean> =>
  session.execute(sql, values).then(
    (rows) => rows > 0,
    (error: unknown) => {
      if (codeOf(error) === DUPLICATE_KEY) return false;
      throw error;
    },
  );

/** The advisory lock that an INSERT holds until its transaction has ended everywhere, or it is rolled back. */
export const insertLock = (id: string): string => `('x' || left(${id}, 16))::bit(64)::bigint`;

/** Those of the inserts whose fate the outbox now tells. */
export async function endedInserts(session: Session, ids: readonly string[]): Promise<string[]> {
  const rows = await session.query<{ id: string }>(
    `SELECT id FROM unnest($1::text[]) id WHERE pg_try_advisory_xact_lock(${insertLock('id')})`,
    [ids],
  );
  return rows.map(({ id }) => id);
}

export async function readPublication(session: Session, id: string): Promise<Publication | undefined> {
  const [row] = await session.query<Omit<Publication, 'job'> & { format: number; job: string }>(
    'SELECT id, format, attachment, job, state, error, snapshot_id AS "snapshotId" FROM ggflow.publication WHERE id = $1',
    [id],
  );
  if (row && row.format !== FORMAT) throw new Refusal(`Insert ${id} was recorded by a later release. Upgrade ggflow.`);
  return row && { ...row, job: JSON.parse(row.job) as PublicationJob };
}

/** Returns the first record of this id, which may be another gateway's. */
export async function recordPublication(
  session: Session,
  { id, attachment, job }: Pick<Publication, 'id' | 'attachment' | 'job'>,
): Promise<Publication> {
  await insertNew(
    session,
    `INSERT INTO ggflow.publication (id, format, attachment, label, target, branch, job, state)
     VALUES ($1, ${FORMAT}, $2, $3, $4, $5, $6, 'open')`,
    [id, attachment, job.table, job.ticket.target, job.ticket.branch, JSON.stringify(job)],
  );
  return (await readPublication(session, id))!;
}

export async function changeState(
  session: Session,
  id: string,
  from: PublicationState,
  to: PublicationState,
  { error, snapshotId }: { readonly error?: string; readonly snapshotId?: string } = {},
): Promise<void> {
  await session.execute(
    `UPDATE ggflow.publication SET state = $3, error = $4, snapshot_id = $5, updated_at = now() WHERE id = $1 AND state = $2`,
    [id, from, to, error?.replaceAll('\0', ''), snapshotId],
  );
}

export async function markSettled(session: Session, id: string): Promise<void> {
  await session.execute('UPDATE ggflow.publication SET settled = true, updated_at = now() WHERE id = $1', [id]);
}

/** Records a stream's start, or with a receipt its end. False if that is on record, or the insert is no longer open. */
export const recordStream = (session: Session, id: string, segment: number, receipt?: StreamReceipt) =>
  insertNew(
    session,
    `INSERT INTO ggflow.stream SELECT id, $2::int, $3::boolean, $4::text FROM ggflow.publication WHERE id = $1 AND state = 'open'`,
    [id, segment, Boolean(receipt), receipt && JSON.stringify(receipt)],
  );

/** The segments that have begun a stream, and the receipts of those that have ended it. */
export async function readStreams(
  session: Session,
  id: string,
): Promise<{ begun: number[]; receipts: StreamReceipt[] }> {
  const rows = await session.query<{ segment: number; report: string | null }>(
    'SELECT segment, report FROM ggflow.stream WHERE id = $1',
    [id],
  );
  return {
    begun: rows.flatMap(({ segment, report }) => (report === null ? segment : [])),
    receipts: rows.flatMap(({ report }) => (report === null ? [] : (JSON.parse(report) as StreamReceipt))),
  };
}

/** The inserts into a branch that are committed here, and not yet in Iceberg. */
export const unpublished = (session: Session, target: string, branch: string) =>
  session.query<Pick<Publication, 'id' | 'state' | 'error'>>(
    `SELECT id, state, error FROM ggflow.publication p LEFT JOIN ggflow.outbox o USING (id)
      WHERE target = $1 AND branch = $2 AND (state IN ('committed', 'failed') OR (state = 'open' AND o.txid IS NOT NULL))`,
    [target, branch],
  );

/** The inserts that users were told are committed, and that are not yet in their Iceberg tables. */
export interface Backlog {
  readonly pending: number;
  readonly failed: number;
  readonly oldestSeconds: number;
}

/** One, or none if this database has no such inserts. */
export async function readBacklog(session: Session): Promise<Backlog[]> {
  if (!(await queryValue(session, `SELECT to_regclass('ggflow.publication') IS NOT NULL`))) return [];
  return session.query(
    `SELECT count(*) FILTER (WHERE state <> 'failed')::int AS pending, count(*) FILTER (WHERE state = 'failed')::int AS failed,
            round(extract(epoch FROM now() - min(created_at)))::float8 AS "oldestSeconds"
       FROM ggflow.publication p LEFT JOIN ggflow.outbox o USING (id)
      WHERE state IN ('committed', 'failed') OR state = 'open' AND o.id IS NOT NULL HAVING count(*) > 0`,
  );
}

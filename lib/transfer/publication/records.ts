// An SQL insert or delete on its way into Iceberg.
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
import { queryValue, type Session } from '../../postgres/session.js';
import type { Ticket } from '../once/commit-once.js';

export type PublicationState = 'open' | 'committed' | 'published' | 'failed' | 'discarded';

/** What a call of ggflow.delete saw. */
export interface Deletion {
  /** It means the same in every session. */
  readonly where: string;
  /** The view's names for the table's fields. */
  readonly columns: readonly { readonly id: number; readonly name: string }[];
  /** The ids of its own transaction's earlier statements. */
  readonly follows: readonly string[];
  /** What others had committed, and was not yet published. */
  readonly awaited: readonly { readonly id: string; readonly snapshotId: string }[];
  /** The branch's snapshot after that list was made, if it had one. */
  readonly baseSnapshotId?: string;
}

/** Plain JSON, without secrets. */
export interface PublicationJob extends CatalogChoice {
  readonly table: string;
  readonly ticket: Ticket;
  /** The files are written for these, whatever becomes of the table meanwhile. */
  readonly schemaId: number;
  readonly specId: number;
  /** See copies.ts. Unset by release 0.1.0. */
  readonly origin?: string;
  /** Unset for an insert. */
  readonly deletion?: Deletion;
}

export interface Publication {
  readonly id: string;
  /** Null for an insert through PXF, which has no transaction to wait for. */
  readonly attachment: string | null;
  readonly job: PublicationJob;
  readonly state: PublicationState;
  readonly settled: boolean;
  readonly error: string | null;
  readonly snapshotId: string | null;
}

/** Where a stream's manifests are, and how many rows they should hold. */
export interface StreamReceipt extends FileReport {
  readonly rows: number;
}

/** Release 0.1.0 wrote 1. It refuses 2, which it would publish apart from a delete, or discard in a copy. */
const FORMAT = 2;

/** Names this database and its table of records. */
export const ORIGIN = `(SELECT oid FROM pg_database WHERE datname = current_database()) || ' ' || 'ggflow.publication'::regclass::oid`;

export const isDeletionSql = (record: string): string => `((${record}.job::json -> 'deletion') IS NOT NULL)`;

/** The FROM and WHERE of the records `p` that a committed transaction has for the branch of one of them. */
export const siblingsSql = (id: string): string => `
  FROM ggflow.publication p JOIN ggflow.outbox o ON o.id = p.id,
       (SELECT session, txid, target, branch FROM ggflow.publication a JOIN ggflow.outbox b ON b.id = a.id WHERE a.id = ${id}) one
 WHERE o.session = one.session AND o.txid = one.txid AND p.target = one.target AND p.branch = one.branch`;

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

/** In the order of their ids. */
export async function readPublications(session: Session, ids: readonly string[]): Promise<Publication[]> {
  const rows = await session.query<Omit<Publication, 'job'> & { format: number; job: string }>(
    `SELECT id, format, attachment, job, state, settled, error, snapshot_id AS "snapshotId"
       FROM ggflow.publication WHERE id = ANY ($1::text[]) ORDER BY id COLLATE "C"`,
    [ids],
  );
  return rows.map(({ format, job, ...row }) => {
    if (format > FORMAT) throw new Refusal(`Insert ${row.id} was recorded by a later release. Upgrade ggflow.`);
    return { ...row, job: JSON.parse(job) as PublicationJob };
  });
}

export const readPublication = async (session: Session, id: string): Promise<Publication | undefined> =>
  (await readPublications(session, [id]))[0];

/** Returns the first record of this id, which may be another gateway's. */
export async function recordPublication(
  session: Session,
  { id, attachment, job }: Pick<Publication, 'id' | 'attachment' | 'job'>,
): Promise<Publication> {
  const origin = await queryValue<string>(session, `SELECT ${ORIGIN}`);
  await insertNew(
    session,
    `INSERT INTO ggflow.publication (id, format, attachment, label, target, branch, job, state)
     VALUES ($1, ${FORMAT}, $2, $3, $4, $5, $6, 'open')`,
    [id, attachment, job.table, job.ticket.target, job.ticket.branch, JSON.stringify({ ...job, origin })],
  );
  return (await readPublication(session, id))!;
}

interface StateDetails {
  readonly error?: string;
  readonly snapshotId?: string;
}

/** In one statement, so that a batch is never seen in two states. */
export async function changeStates(
  session: Session,
  ids: readonly string[],
  from: readonly PublicationState[],
  to: PublicationState,
  { error, snapshotId }: StateDetails = {},
): Promise<void> {
  await session.execute(
    `UPDATE ggflow.publication SET state = $3, error = $4, snapshot_id = $5, updated_at = now()
      WHERE id = ANY ($1::text[]) AND state = ANY ($2::text[])`,
    [ids, from, to, error?.replaceAll('\0', ''), snapshotId],
  );
}

export const changeState = (
  session: Session,
  id: string,
  from: PublicationState,
  to: PublicationState,
  details?: StateDetails,
): Promise<void> => changeStates(session, [id], [from], to, details);

export async function markSettled(session: Session, ids: readonly string[]): Promise<void> {
  await session.execute(
    'UPDATE ggflow.publication SET settled = true, updated_at = now() WHERE id = ANY ($1::text[])',
    [ids],
  );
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

/** The inserts and deletes of a branch that are committed here, and not yet in Iceberg. */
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

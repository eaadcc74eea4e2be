// Records in a copy of a database, as a restore or a template makes one.
//
// A copy has the records of the moment of its dump, and shares their files and their requests with the original, which
// may have gone on since. A restore also fills the tables one after another, while a sweep may run. So in a copy:
//
// - An insert that is committed there is published. The ledger and the table see to it that this happens once. On
//   another cluster, the ledger first takes up its request, whose token the table has if it has landed.
// - It waits until its outbox row and its streams are there. Without them it would look like an empty or a lone one.
// - An open insert is never taken for rolled back, since the original may have committed it after the dump.
// - No file is removed until the ledger has the request as ended, which the copy can bring about only by publishing.
//
// A record names its origin by oids, which a rename keeps, and a restore does not.
import { ensureRequestLedger, fingerprintOf, readRequest, takeUpRequest } from '../../ledger/requests.js';
import { GATEWAY_HOLDER } from '../../ledger/sql-requests.js';
import { queryValue, type Session } from '../../postgres/session.js';
import type { Batch } from './batch.js';
import { ORIGIN, readStreams, type Publication, type PublicationJob } from './records.js';

/** Gives a test for the records of this database. */
export async function copyTest(session: Session): Promise<(job: PublicationJob) => boolean> {
  const origin = await queryValue<string>(session, `SELECT ${ORIGIN}`);
  const database = session.client.database;
  // Release 0.1.0 left just the database's name, in the fingerprint.
  return ({ ticket, ...job }) =>
    job.origin === undefined
      ? ticket.fingerprint !== fingerprintOf({ kind: 'sql', database, branch: ticket.branch })
      : job.origin !== origin;
}

/** Whether the insert has been published or given up, in whichever database. */
export async function hasEnded(ledger: Session, { ticket }: PublicationJob): Promise<boolean> {
  await ensureRequestLedger(ledger);
  const request = await readRequest(ledger, ticket);
  return request !== undefined && request.state !== 'open';
}

/** Returns the state of the leader's request. */
export async function takeUpRequests(ledger: Session, { leader, members }: Batch): Promise<string> {
  await ensureRequestLedger(ledger);
  for (const {
    job: { table, ticket },
  } of members)
    await takeUpRequest(ledger, { ...ticket, label: table, holder: GATEWAY_HOLDER }, ticket.snapshotId);
  return (await readRequest(ledger, leader.job.ticket))!.state;
}

export const isInOutbox = async (session: Session, { id }: Pick<Publication, 'id'>): Promise<boolean> =>
  (await session.execute('SELECT 1 FROM ggflow.outbox WHERE id = $1', [id])) > 0;

/** Whether all that a committed batch rests on has been restored. */
export async function isRestored(session: Session, { members }: Batch): Promise<boolean> {
  for (const member of members) {
    if (member.attachment !== null && !(await isInOutbox(session, member))) return false;
    if (!member.job.deletion && (await readStreams(session, member.id)).begun.length === 0) return false;
  }
  return true;
}

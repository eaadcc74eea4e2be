// Publication: an SQL INSERT into an attached table becomes one snapshot if its transaction commits, and none otherwise.
//
// Segments send their rows to a gateway before COMMIT, and never tell it how the transaction ended. So the transaction
// leaves the answer in its own database:
//
// 1. The view's rule takes an advisory lock for the insert's id, and adds that id to ggflow.outbox. Both belong to the
//    user's transaction: the row appears only if that commits, and the lock goes when it ends.
// 2. A gateway records the insert as `open`, and turns each segment's rows into files. It acknowledges the end of a
//    stream only once the files and their receipt are stored. A stream that fails fails the statement, so a transaction
//    that commits has a receipt for every stream.
// 3. A worker tries the lock. If it gets it, the transaction has ended, and a later look at the outbox is final: the
//    insert becomes `committed` or `discarded`. Looking first could miss a row that commits a moment later.
// 4. A committed insert is held against its receipts, and lands through once/commit-once.ts.
// 5. A published or discarded insert is settled, which removes the files that no snapshot has.
//
// Each change of state is conditional on the state before (records.ts), so any number of gateways and workers may race,
// and any of them may die. The gateway starts step 3 when it sees the lock go, and a sweep starts it every minute for
// whatever was missed.
//
// Once the user has been told COMMIT, the rows are theirs. An insert that cannot land becomes `failed` and keeps its
// files, until it is tried again or a person abandons it.
//
// PXF has no outbox. Its insert becomes `committed` when every segment's receipt is in: see lib/gateway/pxf/insert.ts.
import { sum } from '../../base/collections.js';
import { Refusal, messageOf } from '../../base/errors.js';
import { newlyRequiredField } from '../../iceberg/commit/revalidate.js';
import { BrokenFile, NoSuchTable } from '../../iceberg/format/errors.js';
import type { Table } from '../../iceberg/table/table.js';
import { readReports } from '../../iceberg/write/staged-files.js';
import type { Session } from '../../postgres/session.js';
import { commitOnce, settleRequest } from '../once/commit-once.js';
import type { Receipt } from '../once/receipt.js';
import { withCommitTarget } from '../once/ticketed-job.js';
import {
  changeState,
  endedInserts,
  markSettled,
  readPublication,
  readStreams,
  type Publication,
  type PublicationState,
} from './records.js';

export interface PublicationSessions {
  /** On the database that the INSERT ran in. */
  readonly session: Session;
  /** On the database that holds the request ledger. */
  readonly ledger: Session;
}

export interface PublicationOutcome {
  /** `open` means that the transaction is still running, and `unknown` that no gateway has taken rows for it. */
  readonly state: PublicationState | 'unknown';
  readonly snapshotId?: string;
}

/** In this order: only a snapshot taken after the transaction has ended can prove that its row is not there. */
async function learnFate(session: Session, id: string): Promise<void> {
  if ((await endedInserts(session, [id])).length === 0) return;
  const isCommitted = (await session.execute('SELECT 1 FROM ggflow.outbox WHERE id = $1', [id])) > 0;
  await changeState(session, id, 'open', isCommitted ? 'committed' : 'discarded');
}

async function commit({ session, ledger }: PublicationSessions, { id, job }: Publication): Promise<Receipt> {
  const { begun, receipts } = await readStreams(session, id);
  if (receipts.length !== begun.length)
    throw new Refusal(`Only ${receipts.length} of the insert's ${begun.length} streams have a receipt.`);

  async function changeTo(table: Table) {
    const added = (await readReports(table, job.ticket.prefix, receipts)).map(({ file }) => file);
    const found = sum(added.map((file) => file.recordCount));
    const rows = sum(receipts.map((each) => each.rows));
    if (found !== rows) throw new Refusal(`The insert's files hold ${found} rows in place of ${rows}.`);
    const unfilled = newlyRequiredField(table.metadata, job.schemaId, added);
    if (unfilled) throw new Refusal(`Column "${unfilled.name}" has become required. Make it optional again.`);
    return { added };
  }

  const writers = receipts.map(({ token }) => token);
  return withCommitTarget(ledger, job, (target) => commitOnce(target, job.ticket, { writers, changeTo }));
}

/** Safe to run at any time, again, and in several processes at once. A failed insert is tried anew. */
export async function publishInsert(sessions: PublicationSessions, id: string): Promise<PublicationOutcome> {
  const { session } = sessions;
  const before = await readPublication(session, id);
  if (!before) return { state: 'unknown' };
  if (before.state === 'open' && before.attachment !== null) await learnFate(session, id);
  if (before.state === 'failed') await changeState(session, id, 'failed', 'committed');
  const publication = (await readPublication(session, id))!;
  if (publication.state !== 'committed')
    return { state: publication.state, snapshotId: publication.snapshotId ?? undefined };
  try {
    const { snapshotId } = await commit(sessions, publication);
    await changeState(session, id, 'committed', 'published', { snapshotId });
    return { state: 'published', snapshotId };
  } catch (error) {
    // The rows are committed, so their files stay whatever the fault.
    const needsAPerson = error instanceof Refusal || error instanceof BrokenFile;
    await changeState(session, id, 'committed', needsAPerson ? 'failed' : 'committed', { error: messageOf(error) });
    throw error;
  }
}

/** Removes what a published or discarded insert has left in the warehouse. */
export async function settleInsert({ session, ledger }: PublicationSessions, id: string): Promise<void> {
  const { state, job } = (await readPublication(session, id)) ?? {};
  if (!job || (state !== 'published' && state !== 'discarded')) return;
  await withCommitTarget(ledger, job, (target) => settleRequest(target, job.ticket)).catch((error: unknown) => {
    if (!(error instanceof NoSuchTable)) throw error;
  });
  await markSettled(session, id);
}

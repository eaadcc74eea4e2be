// Publication: an SQL INSERT into an attached table, or a ggflow.delete, lands if its transaction commits, and only then.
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
// A delete takes the same steps, with a filter in place of files. It adds three things:
//
// - Order. An insert holds a lock on its branch shared, and a delete exclusively, until the transaction ends. So every
//   other transaction commits either before the delete's statement, or after its COMMIT. In step 2 the gateway records
//   the committed ones that are not yet published, and then the branch's snapshot. The delete is published after those,
//   and reaches just their rows and that snapshot's (delete/lineage.ts). Later inserts need not wait for it.
// - One snapshot. The outbox tells which records a transaction has for a branch. If one is a delete, they are a batch,
//   and change their state together (batch.ts). One delete's request commits them all. Its receipt then becomes that of
//   the other requests, before any is `published`, so that settling them keeps their files (landing.ts).
// - Statement order. A delete names the inserts that its transaction made before it, and their files are written again
//   without the rows that it matches (deletion.ts).
//
// A restored copy of the database has these records too: see copies.ts.
//
// PXF has no outbox. Its insert becomes `committed` when every segment's receipt is in: see lib/gateway/pxf/insert.ts.
import { Refusal, messageOf } from '../../base/errors.js';
import { BrokenFile, NoSuchTable } from '../../iceberg/format/errors.js';
import { idsOf, inBatchTurn, readBatch, type Batch } from './batch.js';
import { copyTest, hasEnded, isInOutbox, isRestored, takeUpRequests } from './copies.js';
import { commitBatch, settleBatch, type PublicationSessions } from './landing.js';
import {
  changeState,
  changeStates,
  endedInserts,
  markSettled,
  readPublication,
  type Publication,
  type PublicationState,
} from './records.js';

export interface PublicationOutcome {
  /**
   * `open` means that the transaction is still running, and `unknown` that no gateway has taken rows for it.
   * `committed` means that it waits for another publication, or that another workflow is at it.
   */
  readonly state: PublicationState | 'unknown';
  readonly snapshotId?: string;
}

const isDue = ({ state }: Publication): boolean => state === 'committed' || state === 'failed';

/** In this order: only a snapshot taken after the transaction has ended can prove that its row is not there. */
async function learnFate({ session, ledger }: PublicationSessions, publication: Publication): Promise<void> {
  const { id, job } = publication;
  if ((await endedInserts(session, [id])).length === 0) return;
  if (await isInOutbox(session, publication)) return changeState(session, id, 'open', 'committed');
  const isCopy = (await copyTest(session))(job);
  if (!isCopy || (await hasEnded(ledger, job))) await changeState(session, id, 'open', 'discarded');
}

/** Publishes what was committed before the batch's deletes. Returns the id of one that is left unpublished, if any is. */
async function publishAwaited(sessions: PublicationSessions, { deletes }: Batch): Promise<string | undefined> {
  const { session } = sessions;
  const hasFailed = async (id: string) => (await readPublication(session, id))?.state === 'failed';
  for (const id of new Set(deletes.flatMap(({ deletion }) => deletion.awaited.map((each) => each.id)))) {
    if (await hasFailed(id)) return id;
    const outcome = await publishInsert(sessions, id, true).catch(async (error: unknown) => {
      if (await hasFailed(id)) return { state: 'failed' } as const;
      throw error;
    });
    if (['open', 'committed', 'failed'].includes(outcome.state)) return id;
  }
  return undefined;
}

/** Whether a copy may commit the batch. If the original has given it up, so does the copy. */
async function mayCopyCommit({ session, ledger }: PublicationSessions, batch: Batch): Promise<boolean> {
  if (!(await isRestored(session, batch))) return false;
  if ((await takeUpRequests(ledger, batch)) !== 'abandoned') return true;
  await changeStates(session, idsOf(batch), ['committed'], 'discarded');
  return false;
}

async function publishBatch(sessions: PublicationSessions, batch: Batch): Promise<void> {
  const { session } = sessions;
  const ids = idsOf(batch);
  if (batch.members.some(({ state }) => state !== 'committed'))
    await changeStates(session, ids, ['open', 'failed'], 'committed');
  if ((await readPublication(session, batch.leader.id))?.state !== 'committed') return;
  const isCopy = (await copyTest(session))(batch.leader.job);
  if (isCopy && !(await mayCopyCommit(sessions, batch))) return;

  const blocker = await publishAwaited(sessions, batch);
  if (blocker) {
    const error = `It waits for ${blocker}, which was committed before it.`;
    return changeStates(session, ids, ['committed'], 'committed', { error });
  }
  try {
    const { snapshotId } = await commitBatch(sessions, batch);
    // A rival that was overtaken may have taken that for a failure.
    await changeStates(session, ids, ['committed', 'failed'], 'published', { snapshotId });
  } catch (error) {
    // The rows are committed, so their files stay whatever the fault.
    const needsAPerson = error instanceof Refusal || error instanceof BrokenFile;
    await changeStates(session, ids, ['committed'], needsAPerson ? 'failed' : 'committed', { error: messageOf(error) });
    throw error;
  }
}

/** Safe to run at any time, again, and in several processes at once. A failed insert is tried anew. */
export async function publishInsert(
  sessions: PublicationSessions,
  id: string,
  isAwaited = false,
): Promise<PublicationOutcome> {
  const { session } = sessions;
  let publication = await readPublication(session, id);
  if (publication?.state === 'open' && publication.attachment !== null) {
    await learnFate(sessions, publication);
    publication = await readPublication(session, id);
  }
  const batch = publication && isDue(publication) && (await readBatch(session, id));
  if (batch) {
    const publish = (): Promise<void> => publishBatch(sessions, batch);
    if (batch.deletes.length === 0) await publish();
    else await inBatchTurn(session, batch, isAwaited || batch.leader.id === id, publish);
    publication = await readPublication(session, id);
  }
  return { state: publication?.state ?? 'unknown', snapshotId: publication?.snapshotId ?? undefined };
}

/** Removes what a published or discarded insert has left in the warehouse, and the rest of its batch. */
export async function settleInsert(sessions: PublicationSessions, id: string): Promise<void> {
  const { session, ledger } = sessions;
  const batch = await readBatch(session, id);
  const isOver = ({ state, settled }: Publication) => !settled && (state === 'published' || state === 'discarded');
  if (!batch?.members.every(isOver)) return;
  const { job } = batch.leader;
  const isCopy = (await copyTest(session))(job);
  if (!isCopy || ((await hasEnded(ledger, job)) && (await isRestored(session, batch)))) {
    await settleBatch(sessions, batch).catch((error: unknown) => {
      if (!(error instanceof NoSuchTable)) throw error;
    });
  }
  await markSettled(session, idsOf(batch));
}

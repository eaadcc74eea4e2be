// The commit of a batch, and the removal of what it leaves behind.
import { sum } from '../../base/collections.js';
import { Refusal } from '../../base/errors.js';
import { newlyRequiredField } from '../../iceberg/commit/revalidate.js';
import type { DataFile } from '../../iceberg/format/manifest.js';
import type { Table } from '../../iceberg/table/table.js';
import { readReports, writeKeepList } from '../../iceberg/write/staged-files.js';
import { finishRequest } from '../../ledger/requests.js';
import type { Session } from '../../postgres/session.js';
import { commitOnce, settleRequest, type CommitTarget, type ProposedChange } from '../once/commit-once.js';
import type { Receipt } from '../once/receipt.js';
import { withCommitTarget } from '../once/ticketed-job.js';
import type { Batch } from './batch.js';
import { searchDeleted, stillHolds, type Deleted } from './deletion.js';
import { readStreams, type Publication, type StreamReceipt } from './records.js';

export interface PublicationSessions {
  /** On the database that the statement ran in. */
  readonly session: Session;
  /** On the database that holds the request ledger. */
  readonly ledger: Session;
  readonly signal: AbortSignal;
}

async function receiptsOf(session: Session, { id }: Publication): Promise<StreamReceipt[]> {
  const { begun, receipts } = await readStreams(session, id);
  if (receipts.length === begun.length) return receipts;
  throw new Refusal(`Only ${receipts.length} of the insert's ${begun.length} streams have a receipt.`);
}

async function filesOf(table: Table, { job }: Publication, receipts: readonly StreamReceipt[]): Promise<DataFile[]> {
  const added = (await readReports(table, job.ticket.prefix, receipts)).map(({ file }) => file);
  const found = sum(added.map((file) => file.recordCount));
  const rows = sum(receipts.map((each) => each.rows));
  if (found !== rows) throw new Refusal(`The insert's files hold ${found} rows in place of ${rows}.`);
  const unfilled = newlyRequiredField(table.metadata, job.schemaId, added);
  if (unfilled) throw new Refusal(`Column "${unfilled.name}" has become required. Make it optional again.`);
  return added;
}

/** Each member has a request and files of its own. From here on, settling it keeps those that the snapshot has. */
async function shareReceipt(session: Session, target: CommitTarget, batch: Batch, receipt: Receipt): Promise<void> {
  const others = batch.members.filter((member) => member !== batch.leader);
  if (others.length === 0) return;
  const { storage } = await target.catalog.loadTable(target.name);
  for (const { id, job } of others) {
    const writers = (await readStreams(session, id)).receipts.map(({ token }) => token);
    if (receipt.attempt && writers.length > 0)
      await writeKeepList(storage, job.ticket.prefix, receipt.attempt, writers);
    await finishRequest(target.ledger, job.ticket, receipt);
  }
}

export async function commitBatch({ session, ledger, signal }: PublicationSessions, batch: Batch): Promise<Receipt> {
  const { leader, members, deletes } = batch;
  const receipts = new Map<Publication, StreamReceipt[]>();
  for (const member of members) if (!member.job.deletion) receipts.set(member, await receiptsOf(session, member));
  const streams = [...receipts.values()].flat().map(({ token }) => token);
  let deleted: Deleted | undefined;

  async function changeTo(table: Table): Promise<ProposedChange> {
    const inserted = new Map<string, DataFile[]>();
    for (const [member, own] of receipts) inserted.set(member.id, await filesOf(table, member, own));
    if (deletes.length === 0) return { added: [...inserted.values()].flat() };
    if (!deleted || !(await stillHolds(table, deleted)))
      deleted = await searchDeleted({ ledger, signal, leader: leader.job, deletes }, table, inserted);
    return deleted.change;
  }

  const proposal = {
    get writers() {
      return [...streams, ...(deleted?.writers ?? [])];
    },
    changeTo,
  };
  return withCommitTarget(ledger, leader.job, async (target) => {
    const receipt = await commitOnce(target, leader.job.ticket, proposal);
    await shareReceipt(session, target, batch, receipt);
    return receipt;
  });
}

/** The leader goes first, since only its request knows whether a commit with the others' files has landed, or yet may. */
export function settleBatch({ session, ledger }: PublicationSessions, batch: Batch): Promise<void> {
  const { leader, members } = batch;
  return withCommitTarget(ledger, leader.job, async (target) => {
    const { receipt, inDoubt } = await settleRequest(target, leader.job.ticket);
    if (inDoubt) return;
    if (receipt) await shareReceipt(session, target, batch, receipt);
    for (const member of members) if (member !== leader) await settleRequest(target, member.job.ticket);
  });
}

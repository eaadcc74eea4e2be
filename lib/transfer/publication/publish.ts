// A worker's part in an SQL insert: learn the fate of its transaction, commit one snapshot, and clean up.
import { Refusal, messageOf } from '../../base/errors.js';
import type { Session } from '../../postgres/session.js';
import { parseTableName } from '../../iceberg/catalog/catalog.js';
import { withCatalog } from '../../iceberg/catalog/open.js';
import { commitOnce, settle, type Target } from '../once/commit-once.js';
import type { Receipt } from '../once/receipt.js';
import { unfilledField } from '../../iceberg/commit/revalidate.js';
import { readReports } from '../../iceberg/write/staged-files.js';
import { BrokenFile, NoSuchTable } from '../../iceberg/format/errors.js';
import type { Table } from '../../iceberg/table/table.js';
import { sum } from '../../base/collections.js';
import {
  advance,
  endedInserts,
  markSettled,
  readPublication,
  readStreams,
  type Publication,
  type PublicationJob,
  type State,
} from './records.js';

export interface Sessions {
  /** On the database that the INSERT ran in. */
  readonly session: Session;
  /** On the database that holds the request ledger. */
  readonly ledger: Session;
}

export interface Outcome {
  /** `open` means that the transaction is still running, and `unknown` that no gateway has taken rows for it. */
  readonly state: State | 'unknown';
  readonly snapshotId?: string;
}

const withTarget = <Result>(ledger: Session, job: PublicationJob, work: (target: Target) => Promise<Result>) =>
  withCatalog(job, (catalog) => work({ catalog, name: parseTableName(job.table), ledger }));

/** In this order: only a snapshot taken after the transaction has ended can prove that its row is not there. */
async function learnFate(session: Session, id: string): Promise<void> {
  if ((await endedInserts(session, [id])).length === 0) return;
  const isCommitted = (await session.execute('SELECT 1 FROM ggflow.outbox WHERE id = $1', [id])) > 0;
  await advance(session, id, 'open', isCommitted ? 'committed' : 'discarded');
}

async function commit({ session, ledger }: Sessions, { id, job }: Publication): Promise<Receipt> {
  const { begun, receipts } = await readStreams(session, id);
  if (receipts.length !== begun.length)
    throw new Refusal(`Only ${receipts.length} of the insert's ${begun.length} streams have a receipt.`);

  async function changeTo(table: Table) {
    const added = (await readReports(table, job.ticket.prefix, receipts)).map(({ file }) => file);
    const [found, rows] = [sum(added.map((file) => file.recordCount)), sum(receipts.map((each) => each.rows))];
    if (found !== rows) throw new Refusal(`The insert's files hold ${found} rows in place of ${rows}.`);
    const unfilled = unfilledField(table.metadata, job.schemaId, added);
    if (unfilled) throw new Refusal(`Column "${unfilled.name}" has become required. Make it optional again.`);
    return { added };
  }

  const writers = receipts.map(({ token }) => token);
  return withTarget(ledger, job, (target) => commitOnce(target, job.ticket, { writers, changeTo }));
}

/** Safe to run at any time, again, and in several processes at once. A failed insert is tried anew. */
export async function publishInsert(sessions: Sessions, id: string): Promise<Outcome> {
  const { session } = sessions;
  const before = await readPublication(session, id);
  if (!before) return { state: 'unknown' };
  if (before.state === 'open' && before.attachment !== null) await learnFate(session, id);
  if (before.state === 'failed') await advance(session, id, 'failed', 'committed');
  const publication = (await readPublication(session, id))!;
  if (publication.state !== 'committed')
    return { state: publication.state, snapshotId: publication.snapshotId ?? undefined };
  try {
    const { snapshotId } = await commit(sessions, publication);
    await advance(session, id, 'committed', 'published', { snapshotId });
    return { state: 'published', snapshotId };
  } catch (error) {
    // The rows are committed, so their files stay whatever the fault.
    const needsAPerson = error instanceof Refusal || error instanceof BrokenFile;
    await advance(session, id, 'committed', needsAPerson ? 'failed' : 'committed', { error: messageOf(error) });
    throw error;
  }
}

/** Removes what a published or discarded insert has left in the warehouse. */
export async function settleInsert({ session, ledger }: Sessions, id: string): Promise<void> {
  const { state, job } = (await readPublication(session, id)) ?? {};
  if (!job || (state !== 'published' && state !== 'discarded')) return;
  await withTarget(ledger, job, (target) => settle(target, job.ticket)).catch((error: unknown) => {
    if (!(error instanceof NoSuchTable)) throw error;
  });
  await markSettled(session, id);
}

// Commit once: a request adds exactly one snapshot to its table, however often and wherever it is run.
//
// The difficulty is that a commit's reply can be lost, a worker can freeze and thaw, and a person can run the request
// again while an earlier run is still alive. Two stores take part, and share no transaction: the Iceberg catalog, and
// the request ledger in the cluster (lib/ledger/requests.ts).
//
// The ledger's row for a request holds three things:
//
//   token       A random number, fixed for good. It is the id of the snapshot, in every try of every run.
//   generation  Raised by each run that claims the request. Only the latest generation may begin a commit.
//   doubts      How many commits have been begun and are not known to have been rejected.
//
// One try goes like this:
//
// 1. Load the table, and look for the token. If a snapshot has that id, the request is done. Expiry may remove the
//    snapshot, so the commit also sets a table property with its receipt, which stays until the ledger has that too.
// 2. Write the manifests, and a list of the attempts whose files this commit would keep.
// 3. Add one to `doubts`, if the claim still holds. If it does not, stop.
// 4. Send the commit, on condition that the branch is still where step 1 saw it.
// 5. If it landed, record the receipt. If it was rejected, take one from `doubts`. If there is no answer, leave both.
//
// It cannot land twice. Two tries that both missed the token in step 1 each saw the branch before either landed. The
// first to land moves the branch, and so breaks the other's condition. That one starts again, and finds the token.
//
// No committed file is deleted. Settling first ends the claim, so `doubts` can no longer rise for this generation. Then
// it reads `doubts`, and only then the table. If the token is there, the winner's list says what to keep. If it is not,
// and `doubts` was 0, no commit of this generation or an earlier one can land, and their files go. Otherwise nothing is
// deleted, and the outcome is reported as unknown. A later run settles it by committing: its snapshot, even an empty
// one, moves the branch under the commit that was in doubt.
//
// An attempt announces each file before writing it (lib/iceberg/write/staged-files.ts), which is how they are found.
import { Refusal } from '../../base/errors.js';
import { doublingPauses, retry } from '../../base/retry.js';
import { formatTableName, type Catalog, type TableName } from '../../iceberg/catalog/catalog.js';
import { writeSnapshot, type FileChange } from '../../iceberg/commit/snapshot.js';
import { CommitConflict, CommitUnknown, MissingFile } from '../../iceberg/format/errors.js';
import { MAIN_BRANCH, refByName, type TableMetadata } from '../../iceberg/format/metadata.js';
import type { Table } from '../../iceberg/table/table.js';
import {
  beginAttempt,
  discardAttempt,
  discardGenerations,
  discardLosers,
  stagingPrefix,
  writeKeepList,
  type WriteAttempt,
} from '../../iceberg/write/staged-files.js';
import {
  abandonRequest,
  beginCommit,
  claimRequest,
  ensureRequestLedger,
  findRequest,
  finishIfNoDoubt,
  finishRequest,
  finishedTokens,
  readRequest,
  retractCommit,
  reusedRequest,
  type Claim,
  type Request,
} from '../../ledger/requests.js';
import type { Session } from '../../postgres/session.js';
import { mayHoldPadding } from './key-padding.js';
import { EMPTY_RECEIPT, SUMMARY, findReceipt, receiptOf, receiptsIn, type Receipt } from './receipt.js';
import { commitOf, type Commit } from './updates.js';

/** A run's right to commit a request. Plain JSON. */
export interface Ticket extends Claim {
  readonly fingerprint: string;
  readonly snapshotId: string;
  readonly prefix: string;
  readonly branch: string;
  /** Unset in a ticket of release 0.1.0. */
  readonly trimsChars?: boolean;
}

export interface CommitTarget {
  readonly catalog: Catalog;
  readonly name: TableName;
  /** A session on the database that holds the request ledger. */
  readonly ledger: Session;
}

const CONFLICT_RETRIES = 11;

export const tableIdentity = (metadata: TableMetadata): string =>
  `iceberg ${metadata['table-uuid']?.toLowerCase() ?? metadata.location}`;

/** What the request did, if it is done. Refuses an id that was used for other input. */
export async function findEarlierReceipt(
  ledger: Session,
  metadata: TableMetadata,
  request: Omit<Request, 'holder'>,
): Promise<Receipt | undefined> {
  await ensureRequestLedger(ledger);
  const record = await findRequest<Receipt>(ledger, request);
  if (record?.result) return record.result;
  if (record) {
    // A commit whose reply was lost.
    const landed = findReceipt(metadata, record.token);
    return landed && finishRequest(ledger, request, landed);
  }
  // Another cluster, with a ledger of its own, may have done it.
  const snapshot = metadata.snapshots.find(({ summary }) => summary?.[SUMMARY.requestId] === request.id);
  if (snapshot && snapshot.summary?.[SUMMARY.fingerprint] !== request.fingerprint) throw reusedRequest(request);
  return snapshot && receiptOf(snapshot);
}

export async function claimTicket(
  ledger: Session,
  metadata: TableMetadata,
  request: Request,
  branch = MAIN_BRANCH,
): Promise<Ticket> {
  const { target, id, fingerprint, generation, token } = await claimRequest(ledger, request);
  const prefix = stagingPrefix(metadata, token);
  return { target, id, fingerprint, generation, snapshotId: token, prefix, branch, trimsChars: true };
}

export async function loadTicketedTable(
  { catalog, name }: Omit<CommitTarget, 'ledger'>,
  ticket: Ticket,
): Promise<Table> {
  const table = await catalog.loadTable(name);
  if (tableIdentity(table.metadata) === ticket.target) return table;
  throw new Refusal(`${formatTableName(name)} was dropped and created again meanwhile. Run the request again.`);
}

export function requireBranch(metadata: TableMetadata, branch: string): void {
  if (refByName(metadata, branch)?.type === 'tag') throw new Refusal(`"${branch}" is a tag. Give --branch a branch.`);
}

/** The receipt, if the request is done, which the ledger then has too. */
async function confirmLanded(ledger: Session, metadata: TableMetadata, ticket: Ticket): Promise<Receipt | undefined> {
  const landed = findReceipt(metadata, ticket.snapshotId);
  return landed ? finishRequest(ledger, ticket, landed) : (await readRequest<Receipt>(ledger, ticket))?.result;
}

export interface ProposedChange extends FileChange {
  /** Files of the proposal's writers that the snapshot does without. They go once it has landed. */
  readonly unused?: readonly string[];
  /** Makes a snapshot even if nothing changes. */
  readonly isForced?: boolean;
}

export interface Proposal {
  /** The tokens of the attempts that wrote the files. It is read after each `changeTo`. */
  readonly writers: readonly string[];
  readonly changedValues?: Receipt['changedValues'];
  /** The change to make to this version of the table. It is asked for again after each conflict, and may refuse. */
  changeTo(table: Table): Promise<ProposedChange>;
}

/** Writes a snapshot's files and tells the ledger that it is being sent. A receipt means that nothing need be. */
async function prepare(
  ledger: Session,
  table: Table,
  ticket: Ticket,
  attempt: WriteAttempt,
  proposal: Proposal,
): Promise<Receipt | Commit> {
  const { metadata, storage } = table;
  const { branch } = ticket;
  requireBranch(metadata, branch);
  const change = await proposal.changeTo(table);
  const isUnpadded = ticket.trimsChars && (change.replacesAll || !mayHoldPadding(metadata, branch));
  const summary = {
    [SUMMARY.requestId]: ticket.id,
    [SUMMARY.fingerprint]: ticket.fingerprint,
    [SUMMARY.attempt]: attempt.token,
    ...(change.carriedRows && { [SUMMARY.carriedRows]: String(change.carriedRows) }),
    ...(proposal.changedValues && { [SUMMARY.changedValues]: JSON.stringify(proposal.changedValues) }),
    ...(isUnpadded && { [SUMMARY.unpadded]: 'true' }),
  };
  const { snapshot, isEmpty } = await writeSnapshot(
    table,
    attempt,
    { snapshotId: BigInt(ticket.snapshotId), branch, summary },
    change,
  );
  // While an earlier commit may land, only a snapshot, however empty, can shut it out.
  if (isEmpty && !change.isForced && (await finishIfNoDoubt(ledger, ticket, EMPTY_RECEIPT))) return EMPTY_RECEIPT;

  await writeKeepList(storage, ticket.prefix, attempt.token, proposal.writers, change.unused);
  const spentReceipts = await finishedTokens(ledger, ticket.target, receiptsIn(metadata.properties));
  const commit = commitOf(metadata, snapshot, { branch, spentReceipts, newSpec: change.newSpec });
  if (await beginCommit(ledger, ticket)) return commit;
  const result = (await readRequest<Receipt>(ledger, ticket))?.result;
  if (result) return result;
  throw new Refusal(`Request "${ticket.id}" was given up, or taken over by a later run. This run has stopped.`);
}

/** A commit that the ledger holds in doubt. Whoever sends it, alone or with others, then calls one of the two. */
export interface BegunCommit extends Commit {
  confirm(): Promise<Receipt>;
  /** Only if it was not sent, or the catalog has turned it down. */
  retract(): Promise<void>;
}

/** Steps 1 to 3. A receipt means that the request is done. */
export async function beginTry(
  target: CommitTarget,
  ticket: Ticket,
  proposal: Proposal,
): Promise<Receipt | BegunCommit> {
  const { catalog, name, ledger } = target;
  const table = await loadTicketedTable(target, ticket);
  const landed = await confirmLanded(ledger, table.metadata, ticket);
  if (landed) return landed;

  const attempt = beginAttempt(table.storage, ticket.prefix, ticket.generation);
  // A worker that was frozen may get here after the run has cleaned up, and nobody else would remove its files.
  const discard = (): Promise<void> => discardAttempt(table.storage, ticket.prefix, attempt).catch(() => undefined);
  const commit = await prepare(ledger, table, ticket, attempt, proposal).catch(async (error: unknown) => {
    await discard();
    // The snapshot that this try builds on may have been replaced, and have expired.
    const hasMoved =
      error instanceof MissingFile && (await catalog.loadTable(name)).metadataLocation !== table.metadataLocation;
    throw hasMoved ? new CommitConflict(`Another commit to ${formatTableName(name)} came first.`) : error;
  });
  if (!('updates' in commit)) return discard().then(() => commit);
  return {
    ...commit,
    confirm: () => finishRequest(ledger, ticket, commit.receipt),
    async retract() {
      // A proxy that sends a commit twice makes a success look like a conflict, so the table has the last word.
      const winner = findReceipt((await catalog.loadTable(name)).metadata, ticket.snapshotId);
      if (!winner) await retractCommit(ledger, ticket);
      else if (winner.attempt !== attempt.token) await discard();
    },
  };
}

async function tryCommit(target: CommitTarget, ticket: Ticket, proposal: Proposal): Promise<Receipt> {
  const begun = await beginTry(target, ticket, proposal);
  if (!('updates' in begun)) return begun;
  try {
    await target.catalog.commit(target.name, begun.requirements, begun.updates);
  } catch (error) {
    if (!(error instanceof CommitUnknown)) await begun.retract();
    throw error;
  }
  return begun.confirm();
}

export function retryingConflicts<Result>(commit: () => Promise<Result>): Promise<Result> {
  // At random, so that writers who collided do not collide again.
  const pausesMs = doublingPauses(CONFLICT_RETRIES, 50, 2000).map((longest) => Math.random() * longest);
  return retry({ pausesMs, isTransient: (error) => error instanceof CommitConflict }, commit);
}

/** Safe to run again after any error, and in several processes at once. */
export const commitOnce = (target: CommitTarget, ticket: Ticket, proposal: Proposal): Promise<Receipt> =>
  retryingConflicts(() => tryCommit(target, ticket, proposal));

export interface Settlement {
  /** Set if the request is done, whoever did it. */
  readonly receipt?: Receipt;
  /** A commit was sent and may yet land, so its files were kept. */
  readonly inDoubt?: boolean;
}

/** Ends a run, successful or not, and removes the files that no snapshot has or can come to have. */
export async function settleRequest({ catalog, name, ledger }: CommitTarget, ticket: Ticket): Promise<Settlement> {
  await abandonRequest(ledger, ticket);
  // In this order: a commit that was in doubt here, and landed before the table is loaded, is found there.
  const record = await readRequest<Receipt>(ledger, ticket);
  const { metadata, storage } = await catalog.loadTable(name);
  const receipt = await confirmLanded(ledger, metadata, ticket);
  if (receipt?.attempt) await discardLosers(storage, ticket.prefix, receipt.attempt);
  else if (receipt || record?.doubts === 0) await discardGenerations(storage, ticket.prefix, ticket.generation);
  else return { inDoubt: true };
  return { receipt };
}

// Exactly one snapshot for a request.
//
// Every try, by any run, uses the same snapshot id, looks for it first, and commits only if the branch has not moved
// since it looked. The ledger counts the commits whose fate is unknown, and files are deleted only while that is none.
import { setTimeout as sleep } from 'node:timers/promises';
import { Refusal } from '../../base/errors.js';
import type { Session } from '../../postgres/session.js';
import {
  abandonRequest,
  beginCommit,
  claimRequest,
  ensureRequestLedger,
  findRequest,
  finishRequest,
  finishUntouched,
  finishedTokens,
  readRequest,
  retractCommit,
  reusedRequest,
  type Claim,
  type Request,
} from '../../ledger/requests.js';
import { formatTableName, type Catalog, type TableName } from '../../iceberg/catalog/catalog.js';
import { CommitConflict, CommitUnknown } from '../../iceberg/format/errors.js';
import { MAIN_BRANCH, refByName, type TableMetadata } from '../../iceberg/format/metadata.js';
import { mayHoldPadding } from './key-padding.js';
import type { Table } from '../../iceberg/table/table.js';
import { EMPTY_RECEIPT, SUMMARY, findReceipt, receiptOf, receiptsIn, type Receipt } from './receipt.js';
import { commitOf, type Commit } from './updates.js';
import { writeSnapshot, type Change } from '../../iceberg/commit/snapshot.js';
import {
  beginAttempt,
  discardAttempt,
  type Attempt,
  discardGenerations,
  discardLosers,
  stagingPrefix,
  writeKeepList,
} from '../../iceberg/write/staged-files.js';

/** A run's right to commit a request. Plain JSON. */
export interface Ticket extends Claim {
  readonly fingerprint: string;
  readonly snapshotId: string;
  readonly prefix: string;
  readonly branch: string;
  /** Unset in a ticket of release 0.1.0. */
  readonly trimsChars?: boolean;
}

export interface Target {
  readonly catalog: Catalog;
  readonly name: TableName;
  /** A session on the database that holds the request ledger. */
  readonly ledger: Session;
}

const TRIES = 12;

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

export async function loadTicketedTable({ catalog, name }: Omit<Target, 'ledger'>, ticket: Ticket): Promise<Table> {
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

export interface Proposal {
  /** The tokens of the attempts that wrote the files. */
  readonly writers: readonly string[];
  /** The change to make to this version of the table. It is asked for again after each conflict, and may refuse. */
  changeTo(table: Table): Promise<Change>;
}

/** Writes a snapshot's files and tells the ledger that it is being sent. A receipt means that nothing need be. */
async function prepare(
  ledger: Session,
  table: Table,
  ticket: Ticket,
  attempt: Attempt,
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
    ...(isUnpadded && { [SUMMARY.unpadded]: 'true' }),
  };
  const { snapshot, isEmpty } = await writeSnapshot(
    table,
    attempt,
    { snapshotId: BigInt(ticket.snapshotId), branch, summary },
    change,
  );
  // While an earlier commit may land, only a snapshot, however empty, can shut it out.
  if (isEmpty && (await finishUntouched(ledger, ticket, EMPTY_RECEIPT))) return EMPTY_RECEIPT;

  await writeKeepList(storage, ticket.prefix, attempt.token, proposal.writers);
  const spentReceipts = await finishedTokens(ledger, ticket.target, receiptsIn(metadata.properties));
  const commit = commitOf(metadata, snapshot, { branch, spentReceipts, newSpec: change.newSpec });
  if (await beginCommit(ledger, ticket)) return commit;
  const result = (await readRequest<Receipt>(ledger, ticket))?.result;
  if (result) return result;
  throw new Refusal(`Request "${ticket.id}" was given up, or taken over by a later run. This run has stopped.`);
}

async function tryCommit(target: Target, ticket: Ticket, proposal: Proposal): Promise<Receipt> {
  const { catalog, name, ledger } = target;
  const table = await loadTicketedTable(target, ticket);
  const landed = await confirmLanded(ledger, table.metadata, ticket);
  if (landed) return landed;

  const attempt = beginAttempt(table.storage, ticket.prefix, ticket.generation);
  // A worker that was frozen may get here after the run has cleaned up, and nobody else would remove its files.
  const discard = (): Promise<void> => discardAttempt(table.storage, ticket.prefix, attempt).catch(() => undefined);
  const commit = await prepare(ledger, table, ticket, attempt, proposal).catch(async (error: unknown) => {
    await discard();
    throw error;
  });
  if (!('updates' in commit)) return discard().then(() => commit);
  try {
    await catalog.commit(name, commit.requirements, commit.updates);
  } catch (error) {
    if (error instanceof CommitUnknown) throw error;
    // A proxy that sends a commit twice makes a success look like a conflict, so the table has the last word.
    const winner = findReceipt((await catalog.loadTable(name)).metadata, ticket.snapshotId);
    if (!winner) await retractCommit(ledger, ticket);
    else if (winner.attempt !== attempt.token) await discard();
    throw error;
  }
  return finishRequest(ledger, ticket, commit.receipt);
}

/** Safe to run again after any error, and in several processes at once. */
export async function commitOnce(target: Target, ticket: Ticket, proposal: Proposal): Promise<Receipt> {
  for (let tries = 1; ; tries++) {
    try {
      return await tryCommit(target, ticket, proposal);
    } catch (error) {
      if (!(error instanceof CommitConflict) || tries === TRIES) throw error;
      await sleep(Math.random() * Math.min(2000, 25 * 2 ** tries));
    }
  }
}

export interface Settlement {
  /** Set if the request is done, whoever did it. */
  readonly receipt?: Receipt;
  /** A commit was sent and may yet land, so its files were kept. */
  readonly inDoubt?: boolean;
}

/** Ends a run, successful or not, and removes the files that no snapshot has or can come to have. */
export async function settle({ catalog, name, ledger }: Target, ticket: Ticket): Promise<Settlement> {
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

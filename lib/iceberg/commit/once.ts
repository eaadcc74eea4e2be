// Exactly one snapshot for a request.
//
// Every try, by any run, uses the same snapshot id, looks for it first, and commits only if the branch has not moved
// since it looked. The ledger counts the commits whose fate is unknown, and files are deleted only while that is none.
import { setTimeout as sleep } from 'node:timers/promises';
import { Refusal } from '../../errors.js';
import type { Session } from '../../greengage/session.js';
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
import { formatTableName, type Catalog, type TableName } from '../catalog/catalog.js';
import { CommitConflict, CommitUnknown } from '../errors.js';
import { MAIN_BRANCH, refByName, type Snapshot, type TableMetadata } from '../format/metadata.js';
import { assertRefUnchanged, assertSameTable, type Requirement, type Update } from '../format/updates.js';
import type { Table } from '../table.js';
import {
  EMPTY_RECEIPT,
  RECEIPT_PROPERTY,
  SUMMARY,
  findReceipt,
  receiptOf,
  receiptsIn,
  type Receipt,
} from './receipt.js';
import { writeSnapshot, type Change } from './snapshot.js';
import { beginAttempt, discardGenerations, discardLosers, stagingPrefix, writeKeepList } from './staged-files.js';

/** A run's right to commit a request. Plain JSON. */
export interface Ticket extends Claim {
  readonly fingerprint: string;
  readonly snapshotId: string;
  readonly prefix: string;
  readonly branch: string;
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
  if (record) return record.result;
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
  return { target, id, fingerprint, generation, snapshotId: token, prefix: stagingPrefix(metadata, token), branch };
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
export async function confirmLanded(
  ledger: Session,
  metadata: TableMetadata,
  ticket: Ticket,
): Promise<Receipt | undefined> {
  const landed = findReceipt(metadata, ticket.snapshotId);
  return landed ? finishRequest(ledger, ticket, landed) : (await readRequest<Receipt>(ledger, ticket))?.result;
}

async function updatesFor(
  ledger: Session,
  metadata: TableMetadata,
  ticket: Ticket,
  snapshot: Snapshot,
): Promise<Update[]> {
  const spent = await finishedTokens(ledger, ticket.target, receiptsIn(metadata.properties));
  const ref = {
    ...refByName(metadata, ticket.branch),
    type: 'branch',
    'snapshot-id': snapshot['snapshot-id'],
  } as const;
  const removal = { action: 'remove-properties', removals: spent.map((id) => RECEIPT_PROPERTY + id) } as const;
  return [
    { action: 'add-snapshot', snapshot },
    { action: 'set-snapshot-ref', 'ref-name': ticket.branch, ...ref },
    {
      action: 'set-properties',
      updates: { [RECEIPT_PROPERTY + ticket.snapshotId]: JSON.stringify(receiptOf(snapshot)) },
    },
    ...(spent.length > 0 ? [removal] : []),
  ];
}

export interface Proposal {
  /** The tokens of the attempts that wrote the files. */
  readonly writers: readonly string[];
  /** The change to make to this version of the table. It is asked for again after each conflict, and may refuse. */
  changeTo(table: Table): Promise<Change>;
}

async function tryCommit(target: Target, ticket: Ticket, proposal: Proposal): Promise<Receipt> {
  const { catalog, name, ledger } = target;
  const table = await loadTicketedTable(target, ticket);
  const { metadata, storage } = table;
  const landed = await confirmLanded(ledger, metadata, ticket);
  if (landed) return landed;

  requireBranch(metadata, ticket.branch);
  const change = await proposal.changeTo(table);
  const attempt = beginAttempt(storage, ticket.prefix, ticket.generation);
  const marks = {
    [SUMMARY.requestId]: ticket.id,
    [SUMMARY.fingerprint]: ticket.fingerprint,
    [SUMMARY.attempt]: attempt.token,
    ...(change.carriedRows && { [SUMMARY.carriedRows]: String(change.carriedRows) }),
  };
  const { snapshot, isEmpty } = await writeSnapshot(
    table,
    attempt,
    { snapshotId: BigInt(ticket.snapshotId), branch: ticket.branch, summary: marks },
    change,
  );
  // While an earlier commit may land, only a snapshot, however empty, can shut it out.
  if (isEmpty && (await finishUntouched(ledger, ticket, EMPTY_RECEIPT))) return EMPTY_RECEIPT;

  await writeKeepList(storage, ticket.prefix, attempt.token, proposal.writers);
  const updates = await updatesFor(ledger, metadata, ticket, snapshot);
  const requirements: Requirement[] = [
    ...assertSameTable(metadata),
    assertRefUnchanged(metadata, ticket.branch),
    { type: 'assert-current-schema-id', 'current-schema-id': metadata['current-schema-id'] },
  ];
  if (change.newSpec) {
    // The catalog numbers the spec, and would give it another id if one had been added meanwhile.
    updates.unshift({ action: 'add-spec', spec: change.newSpec });
    requirements.push(
      { type: 'assert-default-spec-id', 'default-spec-id': metadata['default-spec-id'] },
      { type: 'assert-last-assigned-partition-id', 'last-assigned-partition-id': metadata['last-partition-id'] },
    );
  }
  if (!(await beginCommit(ledger, ticket))) {
    const result = (await readRequest<Receipt>(ledger, ticket))?.result;
    if (result) return result;
    throw new Refusal(`Request "${ticket.id}" was given up, or taken over by a later run. This run has stopped.`);
  }
  try {
    await catalog.commit(name, requirements, updates);
  } catch (error) {
    // A proxy that sends a commit twice makes a success look like a conflict, so the table has the last word.
    if (error instanceof CommitUnknown) throw error;
    if (!findReceipt((await catalog.loadTable(name)).metadata, ticket.snapshotId)) await retractCommit(ledger, ticket);
    throw error;
  }
  return finishRequest(ledger, ticket, receiptOf(snapshot));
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

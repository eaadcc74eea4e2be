// The proof, kept in the table itself, that a request's commit has landed.
import { snapshotById, type Properties, type Snapshot, type TableMetadata } from '../../iceberg/format/metadata.js';
import type { ChangedValues } from '../types/unfit.js';

/** Keys of a snapshot's summary. */
export const SUMMARY = {
  requestId: 'ggflow.request-id',
  fingerprint: 'ggflow.request-fingerprint',
  attempt: 'ggflow.attempt',
  carriedRows: 'ggflow.carried-records',
  /** The attempt whose files have the carried rows, if the snapshot's other files have none. */
  carryingAttempt: 'ggflow.carrying-attempt',
  changedValues: 'ggflow.changed-values',
  /** `true` if the snapshot has no row from a release that wrote char(n) with its padding. */
  unpadded: 'ggflow.unpadded',
} as const;

/** Followed by a snapshot id, a table property that holds the receipt until the ledger has it. Expiry leaves it be. */
export const RECEIPT_PROPERTY = 'ggflow.receipt.';

/** What a request did. Kept in the ledger, as JSON. */
export interface Receipt {
  /** Neither is set if there was nothing to commit. */
  readonly snapshotId?: string;
  readonly attempt?: string;
  /** The snapshot that the branch was at before, if any. */
  readonly parentSnapshotId?: string;
  readonly addedRows: number;
  readonly addedFiles: number;
  readonly addedBytes: number;
  /** Also those that were replaced. What an equality delete reaches is not known, and not counted. */
  readonly deletedRows: number;
  readonly deletedFiles: number;
  /** Set if `--unfit` changed any. */
  readonly changedValues?: readonly ChangedValues[];
}

export const EMPTY_RECEIPT: Receipt = { addedRows: 0, addedFiles: 0, addedBytes: 0, deletedRows: 0, deletedFiles: 0 };

export function receiptOf({ 'snapshot-id': id, 'parent-snapshot-id': parent, summary = {} }: Snapshot): Receipt {
  const count = (name: string): number => Number(summary[name] ?? 0);
  const changedValues = summary[SUMMARY.changedValues];
  const removedRows = count('deleted-records') + count('added-position-deletes');
  return {
    snapshotId: String(id),
    attempt: summary[SUMMARY.attempt],
    parentSnapshotId: parent?.toString(),
    addedRows: count('added-records') - count(SUMMARY.carriedRows),
    addedFiles: count('added-data-files') + count('added-delete-files'),
    addedBytes: count('added-files-size'),
    deletedRows: Math.max(0, removedRows - count('removed-position-deletes') - count(SUMMARY.carriedRows)),
    deletedFiles: count('deleted-data-files') + count('removed-delete-files'),
    ...(changedValues && { changedValues: JSON.parse(changedValues) as ChangedValues[] }),
  };
}

export function findReceipt(metadata: TableMetadata, snapshotId: string): Receipt | undefined {
  const snapshot = snapshotById(metadata, BigInt(snapshotId));
  if (snapshot) return receiptOf(snapshot);
  const text = metadata.properties[RECEIPT_PROPERTY + snapshotId];
  return text === undefined ? undefined : (JSON.parse(text) as Receipt);
}

export const receiptsIn = (properties: Properties): string[] =>
  Object.keys(properties).flatMap((key) =>
    key.startsWith(RECEIPT_PROPERTY) ? key.slice(RECEIPT_PROPERTY.length) : [],
  );

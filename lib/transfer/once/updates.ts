import { refByName, type Snapshot, type TableMetadata } from '../../iceberg/format/metadata.js';
import type { PartitionSpec } from '../../iceberg/format/partition.js';
import { assertRefUnchanged, assertSameTable, type Requirement, type Update } from '../../iceberg/format/updates.js';
import { RECEIPT_PROPERTY, receiptOf, type Receipt } from './receipt.js';

/** What is sent to the catalog, and what it will have done if it lands. */
export interface Commit {
  readonly requirements: readonly Requirement[];
  readonly updates: readonly Update[];
  readonly receipt: Receipt;
}

export interface CommitOptions {
  readonly branch: string;
  /** The snapshot ids of receipts that the ledger has, and the table need not keep. */
  readonly spentReceipts: readonly string[];
  readonly newSpec?: PartitionSpec;
}

export function commitOf(metadata: TableMetadata, snapshot: Snapshot, options: CommitOptions): Commit {
  const { branch, spentReceipts, newSpec } = options;
  const id = snapshot['snapshot-id'];
  const receipt = receiptOf(snapshot);
  const requirements: Requirement[] = [
    ...assertSameTable(metadata),
    assertRefUnchanged(metadata, branch),
    { type: 'assert-current-schema-id', 'current-schema-id': metadata['current-schema-id'] },
  ];
  const updates: Update[] = [
    { action: 'add-snapshot', snapshot },
    {
      action: 'set-snapshot-ref',
      'ref-name': branch,
      ...refByName(metadata, branch),
      type: 'branch',
      'snapshot-id': id,
    },
    { action: 'set-properties', updates: { [RECEIPT_PROPERTY + id]: JSON.stringify(receipt) } },
  ];
  if (spentReceipts.length > 0)
    updates.push({ action: 'remove-properties', removals: spentReceipts.map((spent) => RECEIPT_PROPERTY + spent) });
  if (newSpec) {
    // The catalog numbers the spec, and would give it another id if one had been added meanwhile.
    updates.unshift({ action: 'add-spec', spec: newSpec });
    requirements.push(
      { type: 'assert-default-spec-id', 'default-spec-id': metadata['default-spec-id'] },
      { type: 'assert-last-assigned-partition-id', 'last-assigned-partition-id': metadata['last-partition-id'] },
    );
  }
  return { requirements, updates, receipt };
}

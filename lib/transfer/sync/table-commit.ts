// What a sync sends to the catalog for one table.
import { Refusal } from '../../base/errors.js';
import { parseTableName, type Catalog, type TableCommit } from '../../iceberg/catalog/catalog.js';
import { revalidate } from '../../iceberg/commit/revalidate.js';
import { snapshotById } from '../../iceberg/format/metadata.js';
import { assertSameTable } from '../../iceberg/format/updates.js';
import type { Table } from '../../iceberg/table/table.js';
import { readReports } from '../../iceberg/write/staged-files.js';
import type { Session } from '../../postgres/session.js';
import { removalChange } from '../merge/removal.js';
import { requireSameBasis } from '../merge/search.js';
import { afterTrimming } from '../merge/trim.js';
import { beginTry, tableIdentity, type BegunCommit, type Proposal, type ProposedChange } from '../once/commit-once.js';
import { EMPTY_RECEIPT, type Receipt } from '../once/receipt.js';
import { totalChanges } from '../types/unfit.js';
import { requirePlannedRows, searchOf, type RowDifference } from './compare.js';
import { hasRowsOf, headIdOf, needsSnapshot, type Mirror } from './mirror.js';
import { emptiedBy, readNewFiles, type NewFiles, type TablePlan, type WrittenShares } from './plan.js';
import { tagUpdates, type Tagging } from './tags.js';

export interface CommitContext {
  readonly catalog: Catalog;
  readonly ledger: Session;
  readonly tagging: Tagging;
  readonly written: WrittenShares;
  readonly differences: ReadonlyMap<string, RowDifference>;
}

/** It has no updates if the table has had all of them before. */
export interface PreparedTable extends TableCommit {
  readonly plan: TablePlan;
  /** These two hold once it has landed. */
  readonly receipt: Receipt;
  readonly mirror: Mirror;
  /** Unset if it makes no snapshot. */
  readonly begun?: BegunCommit;
}

function proposalOf(plan: TablePlan, files: NewFiles, difference?: RowDifference): Proposal {
  const { ticket, schemaId } = plan.job!;
  const wanted = new Set(files.wanted);
  const unused = files.all.filter((file) => !wanted.has(file)).map(({ path }) => path);
  const isEmptied = emptiedBy(plan);

  async function changeTo(table: Table): Promise<ProposedChange> {
    requirePlannedRows(table.metadata, plan);
    revalidate(plan.table, table.metadata, schemaId, files.wanted);
    const isForced = needsSnapshot(table.metadata);
    if (!difference)
      return {
        added: files.wanted,
        removes: ({ file }) => isEmptied(file),
        replacesAll: !plan.emptied,
        unused,
        isForced,
      };
    await requireSameBasis(table, searchOf(plan), difference.basis);
    const removal = removalChange(await readReports(table, ticket.prefix, [difference.removal]));
    const trimmed = afterTrimming(files.wanted, await readReports(table, ticket.prefix, [difference.trimming]));
    return {
      ...removal,
      added: [...trimmed.added, ...removal.added],
      unused: [...unused, ...trimmed.unused],
      isForced,
    };
  }

  const reports = [
    ...files.shares.map(({ data }) => data),
    ...(difference ? [difference.removal, difference.trimming] : []),
  ];
  const changedValues = totalChanges(files.shares.flatMap((share) => share.changedValues ?? []));
  return { writers: reports.map(({ token }) => token), changedValues, changeTo };
}

/** Throws StaleMatch if the table's rows must be compared again. */
export async function prepareTable(context: CommitContext, plan: TablePlan): Promise<PreparedTable> {
  const { catalog, ledger, tagging } = context;
  const { job, basis, source, columns, specId } = plan;
  const name = parseTableName(plan.table);
  const table = await catalog.loadTable(name);
  const { metadata } = table;
  if (tableIdentity(metadata) !== plan.identity) throw new Refusal('It was dropped and created again during the sync.');
  const files = await readNewFiles(table, plan, context.written);
  const outcome = job
    ? await beginTry(
        { catalog, name, ledger },
        job.ticket,
        proposalOf(plan, files, context.differences.get(plan.table)),
      )
    : EMPTY_RECEIPT;
  const begun = 'updates' in outcome ? outcome : undefined;
  const receipt = 'updates' in outcome ? outcome.receipt : outcome;

  const snapshotId = receipt.snapshotId ?? (hasRowsOf(metadata, basis) ? headIdOf(metadata)! : basis!);
  if (!receipt.snapshotId && !snapshotById(metadata, BigInt(snapshotId)))
    throw new Refusal(`Snapshot ${snapshotId} has expired during the sync. The next sync reads all of its source.`);
  // A commit that has landed brought its tag along.
  const tags = receipt.snapshotId && !begun ? [] : tagUpdates(metadata, BigInt(snapshotId), tagging);
  return {
    name,
    requirements: begun?.requirements ?? assertSameTable(metadata),
    updates: [...(begun?.updates ?? []), ...tags],
    mirror: { table: plan.table, source, columns, specId, snapshotId, tag: tagging.tag, leaves: files.leaves },
    plan,
    receipt,
    begun,
  };
}

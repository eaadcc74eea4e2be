// The change that a transaction with deletes makes: its inserts, less the rows that its later deletes match, and less
// the table's rows that any of its deletes reaches.
import { groupBy } from '../../base/collections.js';
import { Refusal } from '../../base/errors.js';
import { fileFilter } from '../../iceberg/commit/file-filter.js';
import { headOf } from '../../iceberg/commit/snapshot.js';
import { withDuck } from '../../iceberg/duckdb/duckdb.js';
import { parseFilter } from '../../iceberg/expression/bind.js';
import { mapTests, or, type Predicate, type Term } from '../../iceberg/expression/predicate.js';
import type { DataFile, NewEntry } from '../../iceberg/format/manifest.js';
import { currentSchema, schemaById, type TableMetadata } from '../../iceberg/format/metadata.js';
import { fieldById } from '../../iceberg/format/schema.js';
import type { Value } from '../../iceberg/format/values.js';
import { planScan } from '../../iceberg/scan/plan.js';
import type { Table } from '../../iceberg/table/table.js';
import type { Session } from '../../postgres/session.js';
import { rowFollower, type Reach, type ReachedRows, type Searching } from '../delete/lineage.js';
import { removeReached, type ReachedRemoval } from '../delete/reached.js';
import { requireWritable } from '../insert/writable.js';
import { whyCopyOnWrite } from '../merge/mode.js';
import { removalChange } from '../merge/removal.js';
import { basisOf, requireSameBasis, unlessStale, type Search, type SearchBasis } from '../merge/search.js';
import { afterTrimming } from '../merge/trim.js';
import { tasksOf } from '../merge/unchanged.js';
import { withAttempt } from '../once/attempt.js';
import type { ProposedChange } from '../once/commit-once.js';
import { SUMMARY } from '../once/receipt.js';
import type { Deletion, PublicationJob } from './records.js';

export type DeletionJob = PublicationJob & { readonly deletion: Deletion };

export interface DeletingTransaction {
  readonly ledger: Session;
  readonly signal: AbortSignal;
  /** The job whose request makes the snapshot. */
  readonly leader: PublicationJob;
  readonly deletes: readonly DeletionJob[];
}

/** What was found and written for one version of the table. It holds for later ones that have the same basis. */
export interface Deleted {
  readonly search: Search;
  readonly basis: SearchBasis;
  /** The tokens of the attempts that wrote files. */
  readonly writers: readonly string[];
  readonly change: ProposedChange;
}

/** Names and values mean what they did at the statement, though a column has been renamed or widened since. */
function filterOf(metadata: TableMetadata, { table, schemaId, deletion }: DeletionJob): Predicate {
  const before = schemaById(metadata, schemaId);
  const fields = deletion.columns.map(({ id, name }) => ({ ...fieldById(before, id)!, name }));
  function present({ id }: Term): Term {
    const field = fieldById(currentSchema(metadata), id);
    if (field) return { id, type: field.type };
    throw new Refusal(
      `Column "${fieldById(before, id)!.name}" has been dropped from ${table}, and the delete's filter needs it. ` +
        'Give the transaction up with ggflow.abandon.',
    );
  }
  return mapTests(parseFilter(deletion.where, { type: 'struct', fields }), (test) => {
    const term = present(test.term);
    const widened = (value: Value): Value => (term.type === 'long' ? BigInt(value as number | bigint) : value);
    if (test.op === 'columns') return { ...test, term, other: present(test.other) };
    if ('value' in test) return { ...test, term, value: widened(test.value) };
    return 'values' in test ? { ...test, term, values: test.values.map(widened) } : { ...test, term };
  });
}

/** Deletes that saw the same table are followed as one. */
function reachesOf(metadata: TableMetadata, deletes: readonly DeletionJob[]): Reach[] {
  const alike = groupBy(deletes, ({ deletion }) => JSON.stringify([deletion.baseSnapshotId, deletion.awaited]));
  return Array.from(alike.values(), (jobs) => ({
    filter: or(...jobs.map((job) => filterOf(metadata, job))),
    baseSnapshotId: jobs[0]!.deletion.baseSnapshotId,
    earlierSnapshotIds: jobs[0]!.deletion.awaited.map(({ snapshotId }) => snapshotId),
  }));
}

async function findInTable(searching: Searching, branch: string, deletes: readonly DeletionJob[]) {
  const { table, signal } = searching;
  const { metadata } = table;
  const snapshot = headOf(metadata, branch);
  const follow = rowFollower(searching, snapshot);
  const reached: ReachedRows[] = [];
  for (const reach of reachesOf(metadata, deletes)) reached.push(await follow(reach));

  const filter = or(...reached.map((rows) => rows.filter));
  const isReached = ({ path }: DataFile): boolean =>
    reached.some(({ whole, listed }) => whole.has(path) || listed.has(path));
  const { tasks } = await planScan(table, { snapshot, filter }, { signal, keepMetrics: true });
  const { coverage } = fileFilter(metadata, filter);
  const rewrites = whyCopyOnWrite(metadata, 'delete') !== undefined;
  // Files that others add are not reached, so a busy table does not make the search start again.
  const concerns = (file: DataFile): boolean => (file.content === 'data' ? isReached(file) : coverage(file) !== 'none');
  return {
    removal: { tasks: tasks.filter(({ file }) => isReached(file)), reached, rewrites },
    search: { branch, rewrites, concerns },
  };
}

/** `inserted` has the files of each of the transaction's inserts, by its id. */
export async function searchDeleted(
  { ledger, signal, leader, deletes }: DeletingTransaction,
  table: Table,
  inserted: ReadonlyMap<string, readonly DataFile[]>,
): Promise<Deleted> {
  requireWritable(leader.table, table.metadata, true);
  const written = [...inserted.values()].flat();
  const inOwnFiles = deletes.map((job) => ({
    filter: filterOf(table.metadata, job),
    whole: new Set(job.deletion.follows.flatMap((id) => inserted.get(id) ?? []).map(({ path }) => path)),
    listed: new Map<string, string>(),
  }));

  return withDuck({ signal }, async (duck) => {
    const searching = { duck, table, signal };
    async function remove(removal: ReachedRemoval) {
      let entries: readonly NewEntry[] = [];
      const { token } = await withAttempt({ session: ledger, signal }, table, leader.ticket, 0, async (store) => {
        entries = await removeReached(store, searching, removal);
        return [];
      });
      return { token, entries };
    }

    const { removal, search } = await findInTable(searching, leader.ticket.branch, deletes);
    const old = await remove(removal);
    const own = await remove({ tasks: tasksOf(written), reached: inOwnFiles, rewrites: true });
    const removed = removalChange(old.entries);
    const { added, unused } = afterTrimming(written, own.entries);
    const summary = removed.carriedRows ? { [SUMMARY.carryingAttempt]: old.token } : undefined;
    return {
      search,
      basis: await basisOf(table, search),
      writers: [old.token, own.token],
      change: { ...removed, added: [...added, ...removed.added], unused, summary },
    };
  });
}

export async function stillHolds(table: Table, { search, basis }: Deleted): Promise<boolean> {
  return (await unlessStale(requireSameBasis(table, search, basis).then(() => true))) ?? false;
}

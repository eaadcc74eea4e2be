import { sum } from '../../base/collections.js';
import { counted } from '../../base/phrases.js';
import type { Snapshot } from '../../iceberg/format/metadata.js';
import { applyUpdates } from '../../iceberg/format/updates.js';
import {
  commitExpiry,
  deleteExpiredFiles,
  expiredFiles,
  expiredPart,
  expiryUpdates,
  sizeOf,
  type Deleted,
} from '../../iceberg/maintain/expire.js';
import { allowsDeletion } from '../../iceberg/maintain/ownership.js';
import { NOTHING_IN_USE, planExpiry, type Expiry } from '../../iceberg/maintain/retention.js';
import type { Table } from '../../iceberg/table/table.js';
import { adoptRequests, ensureRequestLedger } from '../../ledger/requests.js';
import type { Session } from '../../postgres/session.js';
import { retryingConflicts, tableIdentity } from '../once/commit-once.js';
import { SUMMARY, receiptOf } from '../once/receipt.js';
import { withCommitTarget } from '../once/ticketed-job.js';
import { loadMaintained } from './compaction.js';
import { readInUse } from './in-use.js';
import type { Maintainer, Maintenance, StepResult } from './request.js';

const isEmpty = ({ snapshots, refs }: Expiry): boolean => snapshots.length + refs.length === 0;

/** The table is loaded first, so whoever has taken up one of its old snapshots since has had time to say so. */
async function planTableExpiry(maintainer: Maintainer, maintenance: Maintenance, { metadata }: Table): Promise<Expiry> {
  const now = Date.now();
  const unheld = planExpiry(metadata, maintenance, NOTHING_IN_USE, now);
  if (!allowsDeletion(metadata)) return { ...unheld, snapshots: [], refs: [] };
  return isEmpty(unheld)
    ? unheld
    : planExpiry(metadata, maintenance, await readInUse(maintainer, tableIdentity(metadata)), now);
}

/** A snapshot may be the only proof that its request is done: another cluster made it, or its reply was lost. */
async function keepRequestIds(ledger: Session, label: string, table: Table, snapshots: readonly Snapshot[]) {
  const done = snapshots.flatMap((snapshot) => {
    const { [SUMMARY.requestId]: id, [SUMMARY.fingerprint]: fingerprint = '' } = snapshot.summary ?? {};
    return id === undefined
      ? []
      : { id, fingerprint, token: String(snapshot['snapshot-id']), result: receiptOf(snapshot) };
  });
  await ensureRequestLedger(ledger);
  await adoptRequests(ledger, { target: tableIdentity(table.metadata), label }, done);
}

const expiredResult = (label: string, { snapshots, refs, held }: Expiry): StepResult => ({
  tally: { expiredSnapshots: snapshots.length, expiredRefs: refs.length },
  warnings:
    held > 0 ? [`${label} keeps ${counted(held, 'old snapshot')} for views, queries or jobs that use them.`] : [],
});

function deletedResult(label: string, deleted: readonly Deleted[]): StepResult {
  const total = (key: keyof Deleted): number => sum(deleted.map((each) => each[key]));
  const foreign = total('foreign');
  return {
    tally: { expiredFiles: total('files'), expiredBytes: total('bytes') },
    warnings:
      foreign > 0 ? [`${label} no longer needs ${counted(foreign, 'file')} outside its folders, which it leaves.`] : [],
  };
}

export function expireSnapshots(maintainer: Maintainer, maintenance: Maintenance): Promise<StepResult> {
  return withCommitTarget(maintainer.session, maintenance, ({ catalog, name, ledger }) =>
    retryingConflicts(async () => {
      const table = await catalog.loadTable(name);
      const expiry = await planTableExpiry(maintainer, maintenance, table);
      if (!isEmpty(expiry)) {
        await keepRequestIds(ledger, maintenance.table, table, expiry.snapshots);
        await commitExpiry(catalog, name, table, expiry);
      }
      return expiredResult(maintenance.table, expiry);
    }),
  );
}

export const deleteExpired = async ({ signal }: Maintainer, maintenance: Maintenance): Promise<StepResult> =>
  deletedResult(maintenance.table, await deleteExpiredFiles(() => loadMaintained(maintenance), signal));

export async function previewExpiry(maintainer: Maintainer, maintenance: Maintenance): Promise<StepResult[]> {
  const table = await loadMaintained(maintenance);
  const expiry = await planTableExpiry(maintainer, maintenance, table);
  const expired = expiredResult(maintenance.table, expiry);
  if (isEmpty(expiry)) return [expired];
  const metadata = applyUpdates(table.metadata, await expiryUpdates(table, expiry), table.metadataLocation);
  const files = await expiredFiles({ ...table, metadata }, expiredPart(table.metadata, expiry), maintainer.signal);
  return [expired, deletedResult(maintenance.table, [sizeOf(files)])];
}

// Removes what requests that have ended left behind, and then the files that nobody has announced or committed.
import { groupBy, sum } from '../../base/collections.js';
import { counted } from '../../base/phrases.js';
import { MAIN_BRANCH, metadataFolder } from '../../iceberg/format/metadata.js';
import { findOrphans } from '../../iceberg/maintain/orphans.js';
import { removeInBatches } from '../../iceberg/maintain/removal.js';
import type { StoredFile } from '../../iceberg/storage/storage.js';
import type { Table } from '../../iceberg/table/table.js';
import { listStaged, stagedFor, stagingPrefix } from '../../iceberg/write/staged-files.js';
import { ensureRequestLedger, requestWithToken } from '../../ledger/requests.js';
import { GATEWAY_HOLDER } from '../../ledger/sql-requests.js';
import { settleRequest, tableIdentity, type Ticket } from '../once/commit-once.js';
import { withCommitTarget } from '../once/ticketed-job.js';
import { loadMaintained } from './compaction.js';
import type { Maintainer, Maintenance, StepResult } from './request.js';

interface Leftover {
  /** Undefined unless the request is known to have ended. */
  readonly ticket?: Ticket;
  readonly staged: readonly StoredFile[];
}

/** An SQL insert's request stays open until it is published or discarded, in whichever database it was made. */
async function findLeftovers(maintainer: Maintainer, { metadata, storage }: Table): Promise<Leftover[]> {
  const byToken = groupBy(await listStaged(storage, metadataFolder(metadata)), ({ location }) => stagedFor(location)!);
  if (byToken.size > 0) await ensureRequestLedger(maintainer.session);
  const leftovers: Leftover[] = [];
  for (const [token, staged] of byToken) {
    const record = await requestWithToken(maintainer.session, tableIdentity(metadata), token);
    const hasEnded =
      record &&
      (record.state !== 'open' ||
        (record.holder !== GATEWAY_HOLDER && (await maintainer.hasEnded(record.holder, record.silentMs))));
    const ticket = hasEnded
      ? { ...record, snapshotId: token, prefix: stagingPrefix(metadata, token), branch: MAIN_BRANCH }
      : undefined;
    leftovers.push({ ticket, staged });
  }
  return leftovers;
}

/** False if its commit may yet land. */
async function settleLeftover(
  { session }: Maintainer,
  maintenance: Maintenance,
  table: Table,
  { ticket, staged }: Leftover,
) {
  const { receipt, inDoubt } = await withCommitTarget(session, maintenance, (target) => settleRequest(target, ticket!));
  // A note may have come after its request was cleaned up. Without it, its file is judged like any other.
  if (receipt) await table.storage.remove(staged.map(({ location }) => location));
  return !inDoubt;
}

export async function removeOrphans(
  maintainer: Maintainer,
  maintenance: Maintenance,
  isDryRun = false,
): Promise<StepResult> {
  const { signal } = maintainer;
  const cutoffMs = Date.now() - maintenance.orphanAgeMs;
  const table = await loadMaintained(maintenance);
  let settledRequests = 0;
  let lingering = 0;
  for (const leftover of await findLeftovers(maintainer, table)) {
    if (leftover.ticket && (isDryRun || (await settleLeftover(maintainer, maintenance, table, leftover))))
      settledRequests++;
    else if (leftover.staged.some(({ modifiedMs }) => modifiedMs < cutoffMs)) lingering++;
  }

  const { files, uploads, uploadsProblem } = await findOrphans(() => loadMaintained(maintenance), cutoffMs, signal);
  if (!isDryRun) {
    await removeInBatches(table.storage, files, signal);
    for (const upload of uploads) await upload.abort();
  }
  const warning =
    `${maintenance.table} keeps old files of ${counted(lingering, 'request')} that may still commit. ` +
    'See "ggflow status" and ggflow.publications, on every cluster that writes to it.';
  return {
    tally: {
      settledRequests,
      orphanFiles: files.length,
      orphanBytes: sum(files.map(({ size }) => size)),
      abortedUploads: uploads.length,
    },
    warnings: [...(lingering > 0 ? [warning] : []), ...(uploadsProblem ? [uploadsProblem] : [])],
  };
}

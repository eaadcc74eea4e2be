// A compaction goes in rounds. Each is a request of its own (once/commit-once.ts), and commits one `replace` snapshot.
import pMap from 'p-map';
import { minBy, range, sum } from '../../base/collections.js';
import type { Cluster } from '../../greengage/cluster/cluster.js';
import { parseTableName } from '../../iceberg/catalog/catalog.js';
import { withCatalog } from '../../iceberg/catalog/open.js';
import { headOf, type FileChange } from '../../iceberg/commit/snapshot.js';
import { withDuck } from '../../iceberg/duckdb/duckdb.js';
import { TRUE } from '../../iceberg/expression/predicate.js';
import { snapshotById } from '../../iceberg/format/metadata.js';
import { bytesIn } from '../../iceberg/maintain/groups.js';
import { checkHealth } from '../../iceberg/maintain/health.js';
import { manifestsToRewrite } from '../../iceberg/maintain/manifests.js';
import { byPath, entriesOf, replaceChange, type RewriteBasis } from '../../iceberg/maintain/replace.js';
import { rewriteGroup } from '../../iceberg/maintain/rewrite.js';
import { checkReadable } from '../../iceberg/scan/formats.js';
import { planScan, type FileTask } from '../../iceberg/scan/plan.js';
import { readManifestList, type Table } from '../../iceberg/table/table.js';
import { beginAttempt, readReports, writeReport, type FileReport } from '../../iceberg/write/staged-files.js';
import { ensureRequestLedger, fingerprintOf } from '../../ledger/requests.js';
import { holdSnapshot } from '../../ledger/snapshot-holds.js';
import type { Session } from '../../postgres/session.js';
import { withAttempt } from '../once/attempt.js';
import { claimTicket, commitOnce, tableIdentity, type Proposal } from '../once/commit-once.js';
import { loadJobTable, withCommitTarget, type TicketedJob } from '../once/ticketed-job.js';
import type { Maintainer, Maintenance, Tally } from './request.js';

export interface RoundJob extends TicketedJob, RewriteBasis {}

export interface Round {
  readonly job: RoundJob;
  /** One activity takes each share. A report lists a group's data files, and their delete files. */
  readonly shares: readonly (readonly FileReport[])[];
  /** Whether the round has every group that the table had. */
  readonly isLast: boolean;
}

export interface Rewrite {
  readonly read: FileReport;
  readonly written: FileReport;
}

/** A share takes no more groups once it has this much to read. */
const SHARE_BYTES = 256 * 2 ** 20;
/** Opening a file takes about as long as reading this much. */
const OPEN_COST = 64 * 1024;
/** Each is named in the workflow's history. */
const MOST_GROUPS = 1024;
const AT_ONCE = 8;

function shareOut(groups: readonly (readonly FileTask[])[], parallel: number) {
  const shares = range(Math.min(parallel, groups.length)).map(() => ({
    groups: [] as (readonly FileTask[])[],
    load: 0,
  }));
  for (const group of groups.slice(0, MOST_GROUPS)) {
    const lightest = minBy(shares, ({ load }) => load)!;
    if (lightest.load >= SHARE_BYTES) break;
    lightest.groups.push(group);
    lightest.load += bytesIn(group) + OPEN_COST * group.length;
  }
  return shares.map((share) => share.groups);
}

export const loadMaintained = (maintenance: Maintenance): Promise<Table> =>
  withCatalog(maintenance, (catalog) => catalog.loadTable(parseTableName(maintenance.table)));

/** `round` tells it from the run's others. Safe to repeat. */
async function claimRound({ session, run }: Maintainer, maintenance: Maintenance, { metadata }: Table, round: number) {
  const { table, catalog, warehouse, branch } = maintenance;
  const id = `maintain-${run}-${round}`;
  const fingerprint = fingerprintOf({ kind: 'maintain', branch });
  await ensureRequestLedger(session);
  const request = { target: tableIdentity(metadata), id, label: table, fingerprint, holder: run };
  return {
    destination: { table, catalog, warehouse, branch },
    ticket: await claimTicket(session, metadata, request, branch),
    schemaId: metadata['current-schema-id'],
    specId: metadata['default-spec-id'],
    sequenceNumber: headOf(metadata, branch)!['sequence-number'],
  } satisfies RoundJob;
}

/** Undefined if the table needs no compaction. */
export async function planRound(
  maintainer: Maintainer,
  maintenance: Maintenance,
  round: number,
  parallel: number,
): Promise<Round | undefined> {
  const { session, run, signal } = maintainer;
  const table = await loadMaintained(maintenance);
  const { plan, groups, droppableDeletes } = await checkHealth(table, { ...maintenance, signal });
  if (groups.length === 0 && droppableDeletes.length === 0) return undefined;
  const shares = shareOut(groups, parallel);
  checkReadable(shares.flat(2));
  await holdSnapshot(session, run, String(headOf(table.metadata, maintenance.branch)!['snapshot-id']));
  const job = await claimRound(maintainer, maintenance, table, round);
  const { prefix, generation } = job.ticket;
  const deletes = byPath(plan.deletes);
  const report = (group: readonly FileTask[]): Promise<FileReport> =>
    writeReport(table, beginAttempt(table.storage, prefix, generation), entriesOf(group, deletes));
  return {
    job,
    shares: await pMap(shares, (share) => pMap(share, report, { concurrency: 1, signal }), { concurrency: AT_ONCE }),
    isLast: shares.flat().length === groups.length,
  };
}

/** Begins no group after `deadlineMs`, but for its first. */
export async function rewriteShare(
  cluster: Pick<Cluster, 'session' | 'signal'>,
  job: RoundJob,
  share: readonly FileReport[],
  task: number,
  deadlineMs = Infinity,
): Promise<Rewrite[]> {
  const table = await loadJobTable(job);
  return withDuck({ signal: cluster.signal }, async (duck) => {
    const rewrites: Rewrite[] = [];
    for (const read of share) {
      const entries = await readReports(table, job.ticket.prefix, [read]);
      const written = await withAttempt(cluster, table, job.ticket, task, async (store) =>
        (await rewriteGroup(store, duck, table, job, entries)).map((file) => ({ status: 'added', file })),
      );
      rewrites.push({ read, written });
      if (Date.now() >= deadlineMs) break;
    }
    return rewrites;
  });
}

function commitAndTally(ledger: Session, job: TicketedJob, proposal: Proposal): Promise<Partial<Tally>> {
  return withCommitTarget(ledger, job.destination, async (target) => {
    const { snapshotId } = await commitOnce(target, job.ticket, proposal);
    if (snapshotId === undefined) return {};
    const { metadata } = await target.catalog.loadTable(target.name);
    const count = (name: string): number => Number(snapshotById(metadata, BigInt(snapshotId))?.summary?.[name] ?? 0);
    const changedFiles = sum(['deleted-data-files', 'removed-delete-files'].map(count));
    return {
      addedSnapshots: 1,
      compactedFiles: count('deleted-data-files'),
      compactedBytes: count('removed-files-size'),
      writtenFiles: count('added-data-files'),
      writtenBytes: count('added-files-size'),
      droppedDeleteFiles: count('removed-delete-files'),
      rewrittenManifests: changedFiles > 0 ? 0 : count('manifests-replaced'),
    };
  });
}

/** Commits the groups that no other writer has touched. */
export function commitRound(ledger: Session, job: RoundJob, rewrites: readonly Rewrite[]): Promise<Partial<Tally>> {
  const { prefix, branch } = job.ticket;
  const proposal = { writers: [] as string[], changeTo };
  async function changeTo(table: Table): Promise<FileChange> {
    const readGroup = async ({ read, written }: Rewrite) => ({
      token: written.token,
      read: await readReports(table, prefix, [read]),
      written: (await readReports(table, prefix, [written])).map(({ file }) => file),
    });
    const groups = await pMap(rewrites, readGroup, { concurrency: AT_ONCE });
    const head = await planScan(table, { snapshot: headOf(table.metadata, branch), filter: TRUE });
    const { change, committed } = replaceChange(table.metadata, head, job, groups);
    proposal.writers = committed.map(({ token }) => token);
    return change;
  }
  return commitAndTally(ledger, job, proposal);
}

/** Undefined if the manifests are fine as they are. */
export async function planManifests(
  maintainer: Maintainer,
  maintenance: Maintenance,
  round: number,
): Promise<TicketedJob | undefined> {
  const table = await loadMaintained(maintenance);
  const manifests = await readManifestList(table, headOf(table.metadata, maintenance.branch));
  return manifestsToRewrite(manifests).length > 0 ? claimRound(maintainer, maintenance, table, round) : undefined;
}

export function commitManifests(ledger: Session, job: TicketedJob): Promise<Partial<Tally>> {
  const change = { added: [], keepsRows: true, rewrites: manifestsToRewrite };
  return commitAndTally(ledger, job, { writers: [], changeTo: () => Promise.resolve(change) });
}

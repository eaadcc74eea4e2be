import { Refusal } from '../../base/errors.js';
import { makeScratch, removeScratch } from '../../base/scratch.js';
import type { Cluster } from '../../greengage/cluster/cluster.js';
import type { NewEntry } from '../../iceberg/format/manifest.js';
import type { Table } from '../../iceberg/table/table.js';
import { fileStore, type FileStore } from '../../iceberg/write/sink.js';
import { beginAttempt, discardAttempt, writeReport, type FileReport } from '../../iceberg/write/staged-files.js';
import { readRequest } from '../../ledger/requests.js';
import type { Ticket } from './commit-once.js';

/** The ledger is out of reach during a swap, which is no reason to throw good files away. */
const hasLapsed = ({ session }: Pick<Cluster, 'session'>, ticket: Ticket): Promise<boolean> =>
  readRequest(session, ticket).then(
    (record) => record?.state !== 'open' || record.generation !== ticket.generation,
    () => false,
  );

/** Writes files under new names and reports them, or else removes them. */
export async function withAttempt(
  cluster: Pick<Cluster, 'session' | 'signal'>,
  table: Table,
  ticket: Ticket,
  task: number,
  work: (store: FileStore) => Promise<readonly NewEntry[]>,
): Promise<FileReport> {
  const { signal } = cluster;
  const attempt = beginAttempt(table.storage, ticket.prefix, ticket.generation);
  try {
    const scratch = await makeScratch();
    const entries = await work(fileStore(table, attempt, scratch, { task, signal })).finally(() =>
      removeScratch(scratch),
    );
    const report = await writeReport(table, attempt, entries);
    // A worker that was frozen may get here after the run has cleaned up, and nobody else would remove these.
    if (await hasLapsed(cluster, ticket)) throw new Refusal(`Request "${ticket.id}" has ended, or was taken over.`);
    return report;
  } catch (error) {
    await discardAttempt(table.storage, ticket.prefix, attempt).catch(() => undefined);
    throw error;
  }
}

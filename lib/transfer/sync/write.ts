// One writer's part of a round: some segments' shares of some copies, as files.
import type { Cluster } from '../../greengage/cluster/cluster.js';
import type { TableShare } from '../../greengage/staging/freeze.js';
import { readNotes, writeNotes } from '../../ledger/sync.js';
import { blamingUser } from '../../postgres/user-errors.js';
import type { InsertJob } from '../insert/job.js';
import { writeShare } from '../insert/share.js';
import { notesOf, readFailures, unlessTableStops, type SyncRun } from './job.js';
import { readWritten } from './plan.js';

export interface ShareOrder {
  readonly job: InsertJob;
  /** What its note is called. */
  readonly name: string;
  readonly share: TableShare;
}

/** A retry goes on from the first share that has no note. */
export async function writePart(cluster: Cluster, run: SyncRun, round: number, part: number): Promise<void> {
  const { session: ledger } = cluster;
  const [orders = []] = (await readNotes<ShareOrder[]>(ledger, notesOf(run), `part/${round}/${part}/`)).values();
  const written = await readWritten(ledger, run);
  const stopped = new Set((await readFailures(ledger, run)).keys());
  for (const { job, name, share } of orders) {
    const { table } = job.destination;
    if (written.has(name) || stopped.has(table)) continue;
    const files = await unlessTableStops(ledger, run, table, () =>
      blamingUser('Reading the copy failed', () => writeShare(cluster, job, share)),
    );
    if (files) await writeNotes(ledger, notesOf(run), { [`share/${name}`]: files });
    else stopped.add(table);
  }
}

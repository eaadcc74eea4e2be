// What is committed and not yet published, as those see it who are outside its database.
import { Refusal } from '../../base/errors.js';
import { pollUntil } from '../../base/poll.js';
import type { Cluster } from '../../greengage/cluster/cluster.js';
import { acrossDatabases } from '../../greengage/cluster/catalog.js';
import { openSqlRequests } from '../../ledger/sql-requests.js';
import { hasRelation } from '../../postgres/relations.js';
import type { Session } from '../../postgres/session.js';
import type { Ticket } from '../once/commit-once.js';
import { readPublications, unpublished, type Publication } from './records.js';

export interface Pending extends Publication {
  readonly database: string;
}

type Branch = Pick<Ticket, 'target' | 'branch'>;

/** Those of the ids that this database has as committed. */
export async function pendingAmong(
  session: Session,
  { target, branch }: Branch,
  ids: ReadonlySet<string>,
): Promise<Pending[]> {
  if (!(await hasRelation(session, 'ggflow.pin'))) return [];
  const found = (await unpublished(session, target, branch)).map(({ id }) => id).filter((id) => ids.has(id));
  return (await readPublications(session, found)).map((each) => ({ ...each, database: session.client.database! }));
}

/**
 * For a merge, which leaves a row in place if the table has it already. A delete that was committed earlier, and is
 * published later, would then take that row away.
 */
export async function awaitCommittedDeletes(cluster: Cluster, branch: Branch): Promise<void> {
  let awaited = await openSqlRequests(cluster.session, branch.target);
  async function arePublished(): Promise<boolean> {
    if (awaited.size === 0) return true;
    const pending = await acrossDatabases(cluster, (session) => pendingAmong(session, branch, awaited));
    // A restored copy may go on listing what its original has published.
    const open = await openSqlRequests(cluster.session, branch.target);
    const deletes = pending.filter(({ id, job }) => job.deletion && open.has(id));
    const failed = deletes.find(({ state }) => state === 'failed');
    if (failed) {
      throw new Refusal(
        `Delete ${failed.id} from ${failed.job.table} is committed, but cannot be published. Nothing was merged. ` +
          `See ggflow.publications in database ${failed.database}.`,
      );
    }
    awaited = new Set(deletes.map(({ id }) => id));
    return awaited.size === 0;
  }
  await pollUntil(arePublished, { signal: cluster.signal, waitingFor: 'a delete from SQL to be published' });
}

// The snapshots, branches and tags that this cluster's views, queries and jobs rest on.
import { acrossDatabases } from '../../greengage/cluster/catalog.js';
import type { InUse } from '../../iceberg/maintain/retention.js';
import { readKeptSnapshots } from '../../ledger/load-positions.js';
import { readHolds, releaseSnapshots, type SnapshotHold } from '../../ledger/snapshot-holds.js';
import { hasRelation } from '../../postgres/relations.js';
import type { Session } from '../../postgres/session.js';
import type { Maintainer } from './request.js';

/** What an attachment's definition, a query's pin and a load's position have in common. A foreign table's options name no identity. */
interface Use {
  readonly identity?: string;
  readonly snapshotId?: string;
  readonly ref?: string;
}

const ATTACHED = 'SELECT definition AS use FROM ggflow.attachment JOIN pg_catalog.pg_class c ON c.oid = relation::oid';

/** A query is pinned after its transaction begins, so an earlier pin than all transactions is of one that has ended. */
const OLDEST_TRANSACTION = `SELECT min(xact_start)::text AS since FROM pg_catalog.pg_stat_activity
                             WHERE datname IS NOT NULL AND pid <> pg_backend_pid()`;
const PINNED = 'SELECT choice AS use FROM ggflow.pin WHERE created_at >= $1';

const FOREIGN = `SELECT option_value AS "snapshotId"
                   FROM pg_catalog.pg_foreign_table, pg_catalog.pg_options_to_table(ftoptions) WHERE option_name = 'snapshot_id'`;

async function usesIn(session: Session): Promise<Use[]> {
  const ofTables = [...(await session.query<Use>(FOREIGN)), ...(await readKeptSnapshots(session))];
  if (!(await hasRelation(session, 'ggflow.pin'))) return ofTables;
  const [oldest] = await session.query<{ since: string | null }>(OLDEST_TRANSACTION);
  const rows = [
    ...(await session.query<{ use: string }>(ATTACHED)),
    ...(await session.query<{ use: string }>(PINNED, [oldest!.since])),
  ];
  return [...ofTables, ...rows.map(({ use }) => JSON.parse(use) as Use)];
}

/** A run that was terminated has not released its own. */
async function liveHolds(maintainer: Maintainer): Promise<SnapshotHold[]> {
  const live = [];
  for (const hold of await readHolds(maintainer.session)) {
    if (await maintainer.hasEnded(hold.run, hold.ageMs)) await releaseSnapshots(maintainer.session, hold.run);
    else live.push(hold);
  }
  return live;
}

export const readUses = (cluster: Parameters<typeof acrossDatabases>[0]): Promise<Use[]> =>
  acrossDatabases(cluster, usesIn);

export async function readInUse(maintainer: Maintainer, identity: string): Promise<InUse> {
  // Holds first, since a load records its position before it gives up its hold.
  const holds = await liveHolds(maintainer);
  const uses = (await readUses(maintainer)).filter((use) => (use.identity ?? identity) === identity);
  return {
    snapshotIds: [...uses, ...holds].flatMap(({ snapshotId }) => snapshotId ?? []),
    historyFrom: holds.filter(({ withLater }) => withLater).map(({ snapshotId }) => snapshotId),
    refs: uses.flatMap(({ ref }) => ref ?? []),
  };
}

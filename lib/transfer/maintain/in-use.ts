// The snapshots, branches and tags that this cluster's views, queries and jobs rest on.
import { acrossDatabases } from '../../greengage/cluster/catalog.js';
import type { InUse } from '../../iceberg/maintain/retention.js';
import { readKeptSnapshots } from '../../ledger/load-positions.js';
import { readHolds, releaseSnapshots, type SnapshotHold } from '../../ledger/snapshot-holds.js';
import { hasRelation } from '../../postgres/relations.js';
import type { Session } from '../../postgres/session.js';
import { copyTest, isInOutbox } from '../publication/copies.js';
import { isDeletionSql, readPublications } from '../publication/records.js';
import type { Maintainer } from './request.js';

/** What an attachment's definition, a query's pin and a load's position have in common. A foreign table's options name no identity. */
interface Use {
  readonly identity?: string;
  readonly snapshotId?: string;
  readonly ref?: string;
  /** Whether the snapshots after it are in use too. */
  readonly withLater?: boolean;
}

const ATTACHED = 'SELECT definition AS use FROM ggflow.attachment JOIN pg_catalog.pg_class c ON c.oid = relation::oid';

/** A query is pinned after its transaction begins, so an earlier pin than all transactions is of one that has ended. */
const OLDEST_TRANSACTION = `SELECT min(xact_start)::text AS since FROM pg_catalog.pg_stat_activity
                             WHERE datname IS NOT NULL AND pid <> pg_backend_pid()`;
const PINNED = 'SELECT choice AS use FROM ggflow.pin WHERE created_at >= $1';

const FOREIGN = `SELECT option_value AS "snapshotId"
                   FROM pg_catalog.pg_foreign_table, pg_catalog.pg_options_to_table(ftoptions) WHERE option_name = 'snapshot_id'`;

/** A delete that is not yet published follows its rows through every snapshot since its statement. */
async function usesOfDeletes(session: Session): Promise<Use[]> {
  const rows = await session.query<{ id: string }>(
    `SELECT id FROM ggflow.publication p WHERE state IN ('open', 'committed', 'failed') AND ${isDeletionSql('p')}`,
  );
  if (rows.length === 0) return [];
  const isCopy = await copyTest(session);
  const uses: Use[] = [];
  for (const publication of await readPublications(
    session,
    rows.map(({ id }) => id),
  )) {
    const { ticket, deletion } = publication.job;
    if (isCopy(publication.job) && !(await isInOutbox(session, publication))) continue;
    for (const snapshotId of [deletion!.baseSnapshotId, ...deletion!.awaited.map((each) => each.snapshotId)])
      uses.push({ identity: ticket.target, snapshotId, withLater: true });
  }
  return uses;
}

async function usesIn(session: Session): Promise<Use[]> {
  const ofTables = [...(await session.query<Use>(FOREIGN)), ...(await readKeptSnapshots(session))];
  if (!(await hasRelation(session, 'ggflow.pin'))) return ofTables;
  const [oldest] = await session.query<{ since: string | null }>(OLDEST_TRANSACTION);
  const rows = [
    ...(await session.query<{ use: string }>(ATTACHED)),
    ...(await session.query<{ use: string }>(PINNED, [oldest!.since])),
  ];
  return [...ofTables, ...(await usesOfDeletes(session)), ...rows.map(({ use }) => JSON.parse(use) as Use)];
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
    historyFrom: [...uses, ...holds].flatMap(({ snapshotId, withLater }) => (withLater && snapshotId) || []),
    refs: uses.flatMap(({ ref }) => ref ?? []),
  };
}

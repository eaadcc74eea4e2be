// Reading in place: writers read a table where it lies, with no copy, and yet together get what one statement saw.
//
// Each writer reads its segment in a session of its own, perhaps minutes after the others, and such sessions share no
// snapshot. So the table is not held still. It is proven not to have changed, and if that fails it is copied after all.
//
// `takeHorizons` runs once:
//
// 1. It creates an empty staging table, the marker. While that exists, a resize cannot reach its commit point.
// 2. Each segment gives its horizon: a transaction id before which all of its transactions have ended.
// 3. If anyone holds a writer's lock on the table, it gives up. Their rows may be visible on a segment, and not yet to
//    the cluster.
// 4. One statement counts the rows of each segment. What it saw is what the insert must write.
//
// Each writer then calls `openUnchangedSegment`, which takes a snapshot and requires that no row in it was written at or
// after the horizon. The same goes for the table's rows in the catalog, which DDL and TRUNCATE would have replaced.
//
// So every row that the writer sees was committed before the horizon, and was not deleted by the time of step 4, or the
// writer would not see it now. Step 4 therefore saw it too. Rows may still have been deleted since, which leaves no new
// row behind, so the writer also counts. A subset with the same count is the whole set.
//
// Any doubt throws SourceChanged. The workflow then freezes the source into a staging table, and writes it all again.
import pMap from 'p-map';
import { Refusal, codeOf } from '../../base/errors.js';
import { IS_RELATION_LOCK, findRelation, treeOf } from '../../postgres/relations.js';
import { escapeLiteral, inTransaction, queryValue, withSession, type Session } from '../../postgres/session.js';
import { actingPairs } from '../../topology/model/acting-pairs.js';
import { readTopology } from '../cluster/catalog.js';
import type { Cluster } from '../cluster/cluster.js';
import { HOSTS_AT_ONCE } from '../cluster/survey.js';
import { connectContent } from './segment-rows.js';
import type { Source } from './source.js';
import { hasStagingTable, stagingTable } from './staging-table.js';

/** What one segment held of a table. */
export interface SegmentHorizon {
  readonly content: number;
  readonly rows: number;
  /** A transaction id with its epoch. */
  readonly horizon: string;
}

export class SourceChanged extends Error {
  override readonly name = 'SourceChanged';
  override readonly message = 'The source changed while it was being read in place.';
}

const TREE = treeOf('$1::text::regclass::oid');
/** Ids are compared in 32 bits, which is sound only well within their range. */
const MOST_TRANSACTIONS = 2n ** 30n;
const GONE = /^(42P01|3F000)$/;

/** An empty staging table. It makes a resize wait, as a full one would. */
export const markerOf = (name: string): string => `${name}_in_place`;

/** A failover may hand out again any id after the last that reached the mirror. The marker's has reached it. */
async function readHorizon(segment: Session, marker: string): Promise<string | undefined> {
  const [found] = await segment.query<{ horizon: string }>(
    `SELECT least(oldest, next - ((next - c.xmin::text::bigint - 1) & 4294967295))::text AS horizon
       FROM pg_class c, (SELECT txid_snapshot_xmin(s) AS oldest, txid_snapshot_xmax(s) AS next FROM txid_current_snapshot() s) ids
      WHERE c.oid = to_regclass(${escapeLiteral(marker)})`,
  );
  return found?.horizon;
}

/** Undefined if the table is being written to now. `name` is that of the request's staging table. */
export async function takeHorizons(
  cluster: Cluster,
  session: Session,
  source: Source,
  { name, owner }: { readonly name: string; readonly owner: string },
): Promise<SegmentHorizon[] | undefined> {
  const { staging } = cluster;
  const marker = stagingTable(markerOf(name));
  if (!(await hasStagingTable(session, markerOf(name)))) {
    await inTransaction(session, async () => {
      await staging.create(session, marker, 'unused int', ['unused']);
      await session.execute(`COMMENT ON TABLE ${marker} IS ${escapeLiteral(owner)}`);
    });
  }
  const onSegments = await staging.nameOnSegments(session, marker);
  const horizons = new Map(
    await pMap(
      actingPairs(await readTopology(cluster.session)).keys(),
      (content) =>
        withSession(
          connectContent(cluster, content, session.client.database!),
          async (segment) => [content, await readHorizon(segment, onSegments)] as const,
        ),
      { concurrency: HOSTS_AT_ONCE },
    ),
  );
  // A writer that has ended on a segment may not have on the coordinator, where it then still holds its lock.
  const isBusy = await queryValue<boolean>(
    session,
    `${TREE} SELECT count(*) > 0 FROM pg_catalog.pg_locks
      WHERE relation IN (SELECT oid FROM tree) AND mode NOT IN ('AccessShareLock', 'ShareUpdateExclusiveLock')
        AND ${IS_RELATION_LOCK}`,
    [source.sql],
  );
  if (isBusy) return undefined;
  return inTransaction(session, async () => {
    await session.execute(`LOCK TABLE ${source.sql} IN ACCESS SHARE MODE`);
    const { oid } = await findRelation(session, source.sql);
    if (oid !== source.oid || !(await staging.layoutOf(session, oid)).isReadableInPlace) return undefined;
    const counts = await session.query<Omit<SegmentHorizon, 'horizon'>>(
      `SELECT ${staging.contentOfRow} AS content, count(*)::float8 AS rows FROM ${source.sql} GROUP BY 1 ORDER BY 1`,
    );
    const sightings = counts.map((count) => ({ ...count, horizon: horizons.get(count.content)! }));
    return sightings.every(({ horizon }) => horizon) ? sightings : undefined;
  });
}

/** Whether a transaction since the horizon has left a row in the table, or in the catalog's entries for it. */
async function isWrittenSince({ staging }: Cluster, segment: Session, table: string, horizon: bigint) {
  const next = BigInt(await queryValue<string>(segment, 'SELECT txid_snapshot_xmax(txid_current_snapshot())'));
  if (next === horizon) return false;
  if (next < horizon || next - horizon > MOST_TRANSACTIONS) return true;
  const isNew = `age(xmin) <= (SELECT age('${BigInt.asUintN(32, horizon)}'::xid))`;
  const entries = [
    'pg_class WHERE oid IN (SELECT oid FROM tree)',
    'pg_attribute WHERE attrelid IN (SELECT oid FROM tree)',
    'pg_inherits WHERE inhrelid IN (SELECT oid FROM tree)',
    'pg_namespace WHERE oid = (SELECT relnamespace FROM pg_class WHERE oid = $1::text::regclass)',
  ].map((rows) => `EXISTS (SELECT 1 FROM ${rows} AND ${isNew})`);
  if (await queryValue(segment, `${TREE} SELECT ${entries.join(' OR ')}`, [table])) return true;
  const heaps = await segment.query<{ name: string }>(
    `${TREE} SELECT ${staging.heapOfWrites}::regclass::text AS name
 FROM tree JOIN pg_class c ON c.oid = tree.oid WHERE relkind <> 'p'`,
    [table],
  );
  for (const { name } of heaps)
    if ((await segment.execute(`SELECT 1 FROM ONLY ${name} WHERE ${isNew} LIMIT 1`)) > 0) return true;
  return false;
}

/** A session in whose transaction `table` has no row that the sighting lacked. The caller must still count them. */
export async function openUnchangedSegment(
  cluster: Cluster,
  database: string,
  table: string,
  sighting: SegmentHorizon,
): Promise<Session> {
  try {
    const segment = await connectContent(cluster, sighting.content, database);
    // The lock comes before the snapshot, to which a table that was rewritten meanwhile would look empty.
    await segment.execute(`BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; LOCK TABLE ${table} IN ACCESS SHARE MODE`);
    if (!(await isWrittenSince(cluster, segment, table, BigInt(sighting.horizon)))) return segment;
  } catch (error) {
    if (!(error instanceof Refusal) && !GONE.test(codeOf(error) ?? '')) throw error;
  }
  throw new SourceChanged();
}

// When an insert does without a staging table, and how its writers then read.
import { sum } from '../../base/collections.js';
import type { Cluster } from '../../greengage/cluster/cluster.js';
import { sqlLogin } from '../../greengage/cluster/login.js';
import { blameColumn } from '../../greengage/staging/bad-column.js';
import { plannedSize, projection, type TableShare } from '../../greengage/staging/freeze.js';
import {
  SourceChanged,
  openUnchangedSegment,
  takeHorizons,
  type SegmentHorizon,
} from '../../greengage/staging/horizons.js';
import { connectContent, readSegmentRows } from '../../greengage/staging/segment-rows.js';
import type { Schema } from '../../iceberg/format/schema.js';
import { escapeIdentifier, type Session } from '../../postgres/session.js';
import type { Tuples } from '../../postgres/tuples.js';
import { describeSelect } from '../../postgres/types.js';
import { matchColumns } from '../types/columns.js';
import { sentTypeOf } from '../types/padding.js';
import { wireColumn, type WireColumn } from '../types/wire.js';
import { UNSORTED_BYTES } from '../writer/rows.js';
import type { InsertJob } from './job.js';
import type { InsertPlan } from './plan.js';
import type { InsertRequest } from './request.js';

/** The part of a table that one writer reads. */
export interface InPlaceShare extends TableShare {
  readonly sightings: readonly SegmentHorizon[];
}

/** A smaller table is copied in a moment, and a copy can never have to be read again. */
const LEAST_BYTES = 32 * 2 ** 20;

/** Undefined if the source is to be frozen. */
export async function sharesInPlace(
  cluster: Cluster,
  session: Session,
  request: InsertRequest,
  plan: InsertPlan,
  staging: { readonly name: string; readonly owner: string },
): Promise<InPlaceShare[] | undefined> {
  const { source, grouping, inPlace } = plan;
  // Another login may not read what proves a table unchanged.
  if (request.kind !== 'insert' || !inPlace || !source.isReadableInPlace || sqlLogin()) return undefined;
  // One writer that gets every row makes one file for each partition, with no need to group them first.
  const mostBytes = grouping.kind === 'grouped' ? Math.min(grouping.splitBytes, UNSORTED_BYTES) : Infinity;
  const { rows, width } = await plannedSize(session, projection(plan));
  if (rows * width < LEAST_BYTES || rows * width > mostBytes) return undefined;
  const sightings = await takeHorizons(cluster, session, source, staging);
  if (!sightings?.length) return undefined;
  const table = await cluster.staging.nameOnSegments(session, source.sql);
  const shares = (grouping.kind === 'grouped' ? [sightings] : sightings.map((each) => [each])).map((some) => {
    const count = sum(some.map((each) => each.rows));
    return { content: some[0]!.content, rows: count, bytes: count * width, table, sightings: some };
  });
  return shares.every(({ bytes }) => bytes <= mostBytes) ? shares : undefined;
}

/** The rows of a share, from one segment after another. */
export async function readInPlace(
  cluster: Cluster,
  { database, ticket }: InsertJob,
  schema: Schema,
  { table, sightings }: InPlaceShare,
): Promise<{ columns: WireColumn[]; tuples: AsyncIterable<Tuples> }> {
  const first = await openUnchangedSegment(cluster, database, table, sightings[0]!);
  const columns = matchColumns(table, schema, await describeSelect(first, `SELECT * FROM ${table}`)).map(
    ({ field, source }) => wireColumn(field, escapeIdentifier(source.name), sentTypeOf(source.type, ticket)),
  );
  const select = `SELECT ${columns.map(({ sql }) => sql).join(', ')} FROM ${table}`;
  async function* tuples(): AsyncGenerator<Tuples> {
    for (const [at, sighting] of sightings.entries()) {
      const segment = at === 0 ? first : await openUnchangedSegment(cluster, database, table, sighting);
      try {
        if ((yield* readSegmentRows(segment, select)) !== sighting.rows) throw new SourceChanged();
      } catch (error) {
        await blameColumn(error, {
          connect: () => connectContent(cluster, sighting.content, database),
          from: table,
          columns: columns.map(({ field, sql }) => ({ name: field.name, sql })),
        });
      }
      await segment.close();
    }
  }
  return { columns, tuples: tuples() };
}

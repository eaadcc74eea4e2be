// Which rows of a leaf a move takes, and the policy under which their copies go to the right place.
import { range, sum } from '../../base/collections.js';
import type { Session } from '../../postgres/session.js';
import { columnNamed, type Member } from './members.js';
import { listingOf, type Listing } from './policies.js';
import type { Move } from './protocol.js';
import { segmentOfRow } from './routing.js';
import type { Table } from './tables.js';
import { ownHashFunction } from './transit-classes.js';

export interface RowChoice {
  /** SQL. It holds for no copy that has reached its place. */
  readonly condition: string;
  /** For a policy over the move's segments. */
  readonly listing: Listing;
}

/** A random table with fewer rows than this on each segment has no shape to speak of. */
const LEAST_ROWS_TO_DEAL = 20;

function departingRows({ width }: Table, segments: number): string {
  // Given a list, unlike a range, a plain statement runs only on those segments.
  const contents = range(width - segments).map((index) => segments + index);
  // The subquery makes this a test that each segment does once, so the remaining ones skip their scan in any statement.
  const isDeparting = `current_setting((SELECT 'gp_contentid'::text))::int NOT BETWEEN 0 AND ${segments - 1}`;
  return `gp_segment_id IN (${contents.join(', ')}) AND ${isDeparting}`;
}

function misplacedRows(table: Table, { to }: Move, member: Member): string {
  const hashes = table.key.map(({ name, own }) => {
    // The server hashes a key under the default collation, whatever the column's.
    const collation = columnNamed(member, name).isCollatable ? ' COLLATE pg_catalog."default"' : '';
    return `${ownHashFunction(own)}(${name}::${own.type}${collation})`;
  });
  // Under the legacy hash a null has another place at rest than in transit, and stays where it is.
  const hasKey = table.hashing === 'modulo' ? ` AND ${table.key[0]!.name} IS NOT NULL` : '';
  return `gp_segment_id < ${table.width} AND gp_segment_id <> ${segmentOfRow(table.hashing, to, hashes)}${hasKey}`;
}

/** The first of the last segments that all have less than half their share of the rows. */
export function firstSparseSegment(rowsBySegment: readonly number[]): number | undefined {
  const share = sum(rowsBySegment) / rowsBySegment.length;
  const first = rowsBySegment.findLastIndex((rows) => rows >= share / 2) + 1;
  return share >= LEAST_ROWS_TO_DEAL && first < rowsBySegment.length ? first : undefined;
}

export async function countBySegment(session: Session, { name, width }: Member): Promise<number[]> {
  const counts = await session.query<{ segment: number; rows: number }>(
    `SELECT gp_segment_id AS segment, count(*)::float8 AS rows FROM ONLY ${name} GROUP BY 1`,
  );
  return range(width).map((content) => counts.find(({ segment }) => segment === content)?.rows ?? 0);
}

/** No row of a random table is misplaced, but new segments should have their share. */
async function shareOfNewSegments(session: Session, table: Table, member: Member): Promise<RowChoice | undefined> {
  const first = firstSparseSegment(await countBySegment(session, member));
  if (first === undefined) return undefined;
  const { name, own } = table.key[0]!;
  const isDrawn = `(hashtext(ctid::text) & 2147483647) % ${table.width} >= ${first}`;
  return {
    condition: `gp_segment_id < ${first} AND ${isDrawn} AND ${name} IS NOT NULL`,
    listing: new Map([[name, { dealer: own.type, first, segments: table.width }]]),
  };
}

/** Undefined if it takes none. */
export async function chooseRows(
  session: Session,
  table: Table,
  move: Move,
  member: Member,
): Promise<RowChoice | undefined> {
  const { segments, column } = move.to;
  const atRest = listingOf(table, { width: segments });
  const listing = column === undefined ? atRest : new Map([[...atRest][column]!]);
  const isRandom = table.hashing === 'random';
  if (move.rows === 'misplaced' && !isRandom) return { condition: misplacedRows(table, move, member), listing };
  if (segments < table.width) return { condition: departingRows(table, segments), listing };
  return isRandom ? shareOfNewSegments(session, table, member) : undefined;
}

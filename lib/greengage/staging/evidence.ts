// Proof that a leaf has the rows that it had at an earlier time. No row leaves its segment for it.
//
// A heap row carries the id of the transaction that wrote it, and an update writes a new row. A transaction's rows become
// visible all at once, so a new row always brings an id that was not to be seen before, and a delete lowers the count of an
// old one. Two snapshots that see the same ids as often therefore see the same rows, however late a transaction commits.
//
// An append-optimised table's rows are decided by two small heap tables, its list of files and its visibility map, and the
// same holds for those. A leaf that has neither kind of witness is known by a checksum of its rows.
//
// Statistics counters prove nothing: they lag, they count what was rolled back, and a crash resets them.
import { escapeIdentifier, escapeLiteral, queryValue, type Session } from '../../postgres/session.js';
import type { Leaf } from '../cluster/staging.js';

/** Each segment has its own transaction ids. */
export const HEAP_VERSION = `gp_segment_id || ' ' || xmin::text`;
const CONTENTS = 'md5(record_send(ROW(ggflow_leaf.*)))';

/** A query for the number of texts, and 64 bits that do not depend on their order. */
const tallySql = (texts: string): string =>
  `SELECT concat_ws(' ', count(*), sum(hashtext(v)), sum(hashtext(v || '.'))) FROM (${texts}) texts (v)`;

const versionsSql = ({ from, rowVersion = CONTENTS }: Leaf, condition = 'true'): string =>
  `SELECT ${rowVersion} FROM ${from} ggflow_leaf WHERE ${condition}`;

/** Equal in two snapshots only if they see the same rows. Transaction ids mean nothing across a failover or a resize. */
export async function readEvidence(session: Session, leaf: Leaf): Promise<string> {
  const witnessed = leaf.witnesses.map((from, at) => `SELECT '${at} ' || ${HEAP_VERSION} FROM ${from}`);
  const texts = witnessed.length > 0 ? witnessed.join(' UNION ALL ') : versionsSql(leaf);
  return `${leaf.storage} ${await queryValue<string>(session, tallySql(texts))}`;
}

/** Of the values of a table's or a subquery's rows, in any order. */
export const readChecksum = (session: Session, from: string): Promise<string> =>
  queryValue(session, tallySql(`SELECT ${CONTENTS} FROM ${from} ggflow_leaf`));

export const rowsIn = (checksum: string): number => Number.parseInt(checksum);

export interface Watermark {
  readonly column: string;
  /** The greatest that the leaf had. */
  readonly value: string;
}

export const isPastSql = ({ column, value }: Watermark): string =>
  `${escapeIdentifier(column)} > ${escapeLiteral(value)}`;

/** As `readEvidence`, but from the rows themselves, so that it can leave out those past a watermark. */
export async function readRowEvidence(session: Session, leaf: Leaf, upTo?: Watermark): Promise<string> {
  const texts = versionsSql(leaf, upTo && `(${isPastSql(upTo)}) IS NOT TRUE`);
  return `${leaf.storage} ${await queryValue<string>(session, tallySql(texts))}`;
}

/** Undefined if the column has no value. */
export async function readWatermark(session: Session, leaf: Leaf, column: string): Promise<Watermark | undefined> {
  const value = await queryValue<string | null>(
    session,
    `SELECT max(${escapeIdentifier(column)})::text FROM ${leaf.from}`,
  );
  return value === null ? undefined : { column, value };
}

// --verify. Each transaction that moves rows holds its tables' writers up. So it can read a table before and after, and need
// not commit if the two differ.
import type { Log } from '../../base/log.js';
import type { Session } from '../../postgres/session.js';
import type { ResizeOptions } from '../cluster/redistribution.js';

export interface Checksum {
  readonly rows: number;
  /** Of a hash of each row's text, so order does not count, and a row that is there twice does. */
  readonly sum: string;
}

export interface VerifyingJob extends Pick<ResizeOptions, 'verify' | 'tally'> {
  readonly session: Session;
  readonly log: Log;
}

/** A table or a leaf. */
export interface Verified {
  /** The whole table's. */
  readonly oid: number;
  readonly name: string;
  /** What follows FROM, before the move and after it. */
  readonly sources: readonly [before: string, after: string];
}

/** Call in a transaction. With fewer digits, two floats could have one text. */
export async function checksumOf(session: Session, source: string): Promise<Checksum> {
  const [checksum] = await session.query<Checksum>(
    `SET LOCAL extra_float_digits = 3;
     SELECT count(*)::float8 AS rows, coalesce(sum(('x' || left(md5(ROW(t.*)::text), 15))::bit(60)::bigint), 0)::text AS sum
       FROM (SELECT * FROM ${source}) t`,
  );
  return checksum!;
}

export function requireSame(
  job: VerifyingJob,
  { oid, name }: Omit<Verified, 'sources'>,
  before: Checksum,
  after: Checksum,
): void {
  if (before.rows === after.rows && before.sum === after.sum) return;
  const message =
    `The move of ${name} failed verification, and was undone: it had ${before.rows} rows with the checksum ${before.sum}, ` +
    `and would have had ${after.rows} with ${after.sum}.`;
  job.log('ERROR', message);
  job.tally?.(oid, { mismatches: 1 });
  throw new Error(message);
}

/** Runs `move` within the caller's transaction. Call what it returns once that has committed. */
export async function verifying(
  job: VerifyingJob,
  tables: readonly Verified[],
  move: () => Promise<unknown>,
): Promise<() => void> {
  const checked = job.verify ? tables : [];
  const before: Checksum[] = [];
  for (const { sources } of checked) before.push(await checksumOf(job.session, sources[0]));
  await move();
  for (const [at, table] of checked.entries())
    requireSame(job, table, before[at]!, await checksumOf(job.session, table.sources[1]));
  return () => checked.forEach(({ oid }, at) => job.tally?.(oid, { rowsVerified: before[at]!.rows }));
}

export const whole = (oid: number, name: string): Verified => ({
  oid,
  name,
  sources: [`ONLY ${name}`, `ONLY ${name}`],
});

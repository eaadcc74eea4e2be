// How a session tells the gateway which version of a table it wants.
//
// A read carries no parameters, and a row would be invisible until COMMIT and refused in a read-only transaction.
// Advisory locks have neither fault, and end with their session or transaction. A choice is four of them, whose upper
// halves are the view's oid. The lower half is, from the top: 11 bits of serial number, 1 that is set for a
// transaction's choice, 2 of kind, 2 that number the lock, and 16 of the 64-bit value.
import { createHash } from 'node:crypto';
import { Refusal } from '../../base/errors.js';
import { MAIN_BRANCH, type TableMetadata } from '../../iceberg/format/metadata.js';
import type { TimeTravel } from '../../iceberg/scan/view.js';
import { SESSION_ID } from '../../ledger/gateway-tables.js';
import type { Session } from '../../postgres/session.js';
import type { Attachment } from './attachment.js';

const KINDS = ['latest', 'snapshot', 'time', 'ref'] as const;
const heldOn = (view: string): string => `locktype = 'advisory' AND objsubid = 1 AND classid = ${view}`;

export const READ_AT = `
CREATE OR REPLACE FUNCTION ggflow.read_at(
  relation regclass, snapshot_id bigint DEFAULT NULL, as_of timestamptz DEFAULT NULL, ref text DEFAULT NULL,
  local boolean DEFAULT false
) RETURNS boolean LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  upper_half bigint := relation::oid::bigint << 32;
  kind bigint := CASE WHEN snapshot_id IS NOT NULL THEN 1 WHEN as_of IS NOT NULL THEN 2 WHEN ref IS NOT NULL THEN 3 ELSE 0 END;
  value bigint;
  held bigint[] := (SELECT array_agg(objid::bigint) FROM pg_locks WHERE ${heldOn('read_at.relation')} AND pid = pg_backend_pid());
  serial bigint := (SELECT coalesce(max(k >> 21) + 1, 0) FROM unnest(held) k WHERE local OR k & (1 << 20) <> 0);
  key bigint;
BEGIN
  IF NOT EXISTS (SELECT 1 FROM ggflow.attachment a WHERE a.relation = read_at.relation) THEN
    RAISE '% is not an attached Iceberg table.', relation;
  ELSIF (snapshot_id IS NOT NULL)::int + (as_of IS NOT NULL)::int + (ref IS NOT NULL)::int > 1 THEN
    RAISE 'Give only one of snapshot_id, as_of and ref.';
  ELSIF as_of NOT BETWEEN '0001-01-02' AND '9999-12-30' THEN
    RAISE 'as_of must lie in the years 1 to 9999.';
  ELSIF serial > 2047 THEN
    RAISE 'A transaction can choose 2047 versions of one table. COMMIT, and go on in another.';
  ELSIF EXISTS (SELECT 1 FROM pg_cursors, pg_class c WHERE c.oid = relation AND NOT is_holdable
                   AND statement <> current_query() AND strpos(lower(statement), lower(relname)) > 0) THEN
    RAISE 'An open cursor may be reading %. Close it first.', relation;
  END IF;
  value := coalesce(snapshot_id, floor(extract(epoch FROM date_trunc('milliseconds', as_of)) * 1000 + 0.5)::bigint,
                    ('x' || left(md5(convert_to(ref, 'UTF8')), 16))::bit(64)::bigint, 0);
  IF local IS NOT TRUE THEN
    PERFORM pg_advisory_unlock_shared(upper_half | k) FROM unnest(held) k WHERE k & (1 << 20) = 0;
  END IF;
  FOR part IN 0 .. 3 LOOP
    key := upper_half | (serial << 21) | (kind << 18) | (part << 16) | ((value >> (16 * part)) & 65535);
    IF local THEN PERFORM pg_advisory_xact_lock_shared(key | (1 << 20)); ELSE PERFORM pg_advisory_lock_shared(key); END IF;
  END LOOP;
  RETURN true;
END $$`;

export interface ReadAtChoice {
  readonly kind: Exclude<(typeof KINDS)[number], 'latest'>;
  readonly value: bigint;
}

/** The session's last choice for the view, unless that is the latest version. */
export async function readAtChoiceOf(
  session: Session,
  sessionId: string,
  { oid, formerOids = [] }: Pick<Attachment, 'oid' | 'formerOids'>,
): Promise<ReadAtChoice | undefined> {
  // After a restore, a former oid may be another view's.
  const rows = await session.query<{ view: number; key: string }>(
    `SELECT classid AS view, objid::bigint AS key FROM pg_locks l JOIN pg_stat_activity a USING (pid)
      WHERE ${heldOn('ANY ($3::oid[])')} AND ${SESSION_ID} = $1
        AND (classid = $2 OR NOT EXISTS (SELECT 1 FROM pg_class WHERE oid = classid)) ORDER BY 2 DESC`,
    [sessionId, oid, [oid, ...formerOids]],
  );
  const newest = [oid, ...formerOids].find((each) => rows.some(({ view }) => view === each));
  const keys = rows.flatMap(({ view, key }) => (view === newest ? BigInt(key) : [])).slice(0, 4);
  const kind = KINDS[Number(((keys[0] ?? 0n) >> 18n) & 3n)]!;
  if (kind === 'latest') return undefined;
  if (keys.length < 4 || keys.some((key, at) => key >> 16n !== (keys[0]! >> 16n) - BigInt(at)))
    throw new Refusal("The session's choice of a version is damaged. Call ggflow.read_at again.");
  return { kind, value: keys.reduce((value, key) => (value << 16n) | (key & 0xffffn), 0n) };
}

export function timeTravelOf({ kind, value }: ReadAtChoice, metadata: TableMetadata): TimeTravel {
  if (kind === 'snapshot') return { snapshotId: String(BigInt.asIntN(64, value)) };
  if (kind === 'time') return { asOf: new Date(Number(BigInt.asIntN(64, value))).toISOString() };
  const names = [...new Set([MAIN_BRANCH, ...Object.keys(metadata.refs)])];
  const ref = names.find((name) => createHash('md5').update(name).digest().readBigUInt64BE() === value);
  if (ref !== undefined) return { ref };
  throw new Refusal(`The table has no branch or tag of the name given to ggflow.read_at. It has: ${names.join(', ')}.`);
}

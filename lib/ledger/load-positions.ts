// Which Iceberg snapshot each loaded table holds. It is kept in the table's own database, and changes with its rows.
import { Refusal } from '../base/errors.js';
import { ensureOwnSchema } from '../postgres/own-schema.js';
import { hasRelation } from '../postgres/relations.js';
import type { Session } from '../postgres/session.js';

const FORMAT = 1;

// Plain PostgreSQL 9.4.
const DEFINITION = `(
  relation oid PRIMARY KEY, name text NOT NULL, format int NOT NULL, identity text NOT NULL, snapshot_id text,
  row_count bigint NOT NULL, keeps_snapshot boolean NOT NULL, token bigint NOT NULL, scope text NOT NULL,
  loaded_at timestamptz NOT NULL DEFAULT now())`;

/** Both must match. A new table may take an old one's name, and after a restore its oid. */
export interface LoadedTable {
  readonly oid: number;
  readonly name: string;
}

export interface LoadPosition<Scope> {
  /** Of the Iceberg table. */
  readonly identity: string;
  /** Unset if that had no snapshot. */
  readonly snapshotId?: string;
  /** How many rows the load left in the table. */
  readonly rows: number;
  /** Whether expiry must leave the snapshot. */
  readonly keepsSnapshot: boolean;
  /** That of the request which recorded it, so no two positions have the same. */
  readonly token: string;
  readonly scope: Scope;
}

/** Call outside a transaction, before the functions that take a table. */
export const ensurePositionLedger = (session: Session): Promise<void> =>
  ensureOwnSchema(session, 'ggflow', { name: 'load_position', definition: DEFINITION });

export async function readPosition<Scope>(
  session: Session,
  { oid, name }: LoadedTable,
): Promise<LoadPosition<Scope> | undefined> {
  const [row] = await session.query<LoadPosition<string> & { format: number }>(
    `SELECT format, identity, snapshot_id AS "snapshotId", row_count::float8 AS rows,
            keeps_snapshot AS "keepsSnapshot", token, scope
       FROM ggflow.load_position WHERE relation = $1 AND name = $2`,
    [oid, name],
  );
  if (!row) return undefined;
  if (row.format !== FORMAT) throw new Refusal(`${name} was last loaded by a later release. Upgrade ggflow.`);
  return { ...row, snapshotId: row.snapshotId ?? undefined, scope: JSON.parse(row.scope) as Scope };
}

export async function forgetPosition(session: Session, { oid, name }: LoadedTable): Promise<void> {
  await session.execute('DELETE FROM ggflow.load_position WHERE relation = $1 OR name = $2', [oid, name]);
}

/** Call in the transaction that changes the rows, which must keep other writers out of the table. */
export async function recordPosition(
  session: Session,
  table: LoadedTable,
  position: LoadPosition<object>,
): Promise<void> {
  const { identity, snapshotId, rows, keepsSnapshot, token, scope } = position;
  await forgetPosition(session, table);
  await session.execute(
    `INSERT INTO ggflow.load_position (relation, name, format, identity, snapshot_id, row_count, keeps_snapshot, token, scope)
     VALUES ($1, $2, ${FORMAT}, $3, $4, $5, $6, $7, $8)`,
    [table.oid, table.name, identity, snapshotId, rows, keepsSnapshot, token, JSON.stringify(scope)],
  );
}

/** The snapshots that the next incremental loads into this database will start from. */
export async function readKeptSnapshots(session: Session): Promise<{ identity: string; snapshotId: string }[]> {
  if (!(await hasRelation(session, 'ggflow.load_position'))) return [];
  return session.query(
    `SELECT identity, snapshot_id AS "snapshotId" FROM ggflow.load_position JOIN pg_catalog.pg_class c ON c.oid = relation
      WHERE keeps_snapshot AND snapshot_id IS NOT NULL`,
  );
}

// The Iceberg snapshots that running jobs read, and that expiry must leave.
import { ensureOwnSchema } from '../postgres/own-schema.js';
import { hasRelation } from '../postgres/relations.js';
import type { Session } from '../postgres/session.js';

// Plain PostgreSQL 9.4. A snapshot's id is random, so it needs no table beside it.
const DEFINITION = `(
  run text NOT NULL, snapshot_id text NOT NULL, with_later boolean NOT NULL, created_at timestamptz NOT NULL DEFAULT now())`;

export interface SnapshotHold {
  /** The id of the workflow's run. The hold ends with it. */
  readonly run: string;
  readonly snapshotId: string;
  /** Whether the snapshots after it are held too. */
  readonly withLater: boolean;
  readonly ageMs: number;
}

/** Call outside a transaction. An empty table has no snapshot, and nothing to hold. */
export async function holdSnapshot(
  ledger: Session,
  run: string,
  snapshotId?: string,
  withLater = false,
): Promise<void> {
  if (snapshotId === undefined) return;
  await ensureOwnSchema(ledger, 'ggflow', { name: 'snapshot_hold', definition: DEFINITION });
  await ledger.execute('INSERT INTO ggflow.snapshot_hold VALUES ($1, $2, $3)', [run, snapshotId, withLater]);
}

export async function releaseSnapshots(ledger: Session, run: string): Promise<void> {
  if (await hasRelation(ledger, 'ggflow.snapshot_hold'))
    await ledger.execute('DELETE FROM ggflow.snapshot_hold WHERE run = $1', [run]);
}

export async function readHolds(ledger: Session): Promise<SnapshotHold[]> {
  if (!(await hasRelation(ledger, 'ggflow.snapshot_hold'))) return [];
  return ledger.query(
    `SELECT run, snapshot_id AS "snapshotId", with_later AS "withLater",
            1000 * extract(epoch FROM now() - created_at)::float8 AS "ageMs"
       FROM ggflow.snapshot_hold`,
  );
}

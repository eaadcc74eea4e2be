// One snapshot for a whole query, or one reader for a share, whichever gateways the segments ask, and however late they do.
import { createHash, randomUUID } from 'node:crypto';
import { Refusal } from '../../base/errors.js';
import { packageVersion } from '../../base/programs.js';
import { trustInStatistics } from '../../iceberg/expression/statistics.js';
import { schemaById, type Snapshot, type TableMetadata } from '../../iceberg/format/metadata.js';
import type { Schema } from '../../iceberg/format/schema.js';
import { chooseSnapshot, schemaFor, type TimeTravel } from '../../iceberg/scan/view.js';
import type { Table } from '../../iceberg/table/table.js';
import { COORDINATOR_START } from '../../ledger/gateway-tables.js';
import type { Session } from '../../postgres/session.js';
import { tableIdentity } from '../../transfer/once/commit-once.js';
import { insertNew } from '../../transfer/publication/records.js';
import type { Connections } from './connections.js';

interface Pin {
  readonly identity: string;
  readonly snapshotId?: string;
  readonly schemaId: number;
  /** Another release may divide the files differently. */
  readonly release: string;
  /** So may a gateway that trusts other statistics. */
  readonly trust: string;
  readonly token: string;
}

export interface PinnedVersion {
  readonly table: Table;
  /** Undefined for a table that has none yet. */
  readonly snapshot: Snapshot | undefined;
  readonly schema: Schema;
  /** Names the query for good. */
  readonly token: string;
}

export interface PinRequest {
  readonly database: string;
  /** Tells this query's reading of this table from all others since the coordinator started. */
  readonly query: readonly string[];
  load(): Promise<Table>;
  /** Asked only if no gateway has pinned the query yet. It may give a later version of the table. */
  choose(table: Table): Promise<{ table: Table; travel: TimeTravel }>;
}

const KEY = `$1::text || ' ' || ${COORDINATOR_START}`;

const keyOf = (query: readonly string[]): string => createHash('sha256').update(JSON.stringify(query)).digest('base64');

async function readPin<Choice>(session: Session, query: string): Promise<Choice | undefined> {
  const [row] = await session.query<{ choice: string }>(`SELECT choice FROM ggflow.pin WHERE query = (SELECT ${KEY})`, [
    query,
  ]);
  return row && (JSON.parse(row.choice) as Choice);
}

/** False if another came first. */
const writePin = (session: Session, query: string, choice: object): Promise<boolean> =>
  insertNew(session, `INSERT INTO ggflow.pin (query, choice) VALUES ((SELECT ${KEY}), $2)`, [
    query,
    JSON.stringify(choice),
  ]);

function requireOwnRelease(release: string): void {
  if (release !== packageVersion()) throw new Refusal('Run the same release of ggflow on all gateways of a cluster.');
}

function pinOf(metadata: TableMetadata, travel: TimeTravel): Pin {
  const snapshot = chooseSnapshot(metadata, travel);
  return {
    identity: tableIdentity(metadata),
    snapshotId: snapshot && String(snapshot['snapshot-id']),
    schemaId: schemaFor(metadata, travel, snapshot)['schema-id'],
    release: packageVersion(),
    trust: trustInStatistics(metadata),
    token: randomUUID(),
  };
}

function versionOf(table: Table, { identity, snapshotId, schemaId, release, trust, token }: Pin): PinnedVersion {
  requireOwnRelease(release);
  if (identity !== tableIdentity(table.metadata))
    throw new Refusal('The Iceberg table was dropped and created again meanwhile. Run the query again.');
  if (trust !== trustInStatistics(table.metadata))
    throw new Refusal("The Iceberg table's name mapping or use of metrics was changed meanwhile. Run the query again.");
  const snapshot = snapshotId === undefined ? undefined : chooseSnapshot(table.metadata, { snapshotId });
  return { table, snapshot, schema: schemaById(table.metadata, schemaId), token };
}

export async function pinVersion(connections: Connections, request: PinRequest): Promise<PinnedVersion> {
  const query = keyOf(request.query);
  const read = (): Promise<Pin | undefined> =>
    connections.shared(request.database, (session) => readPin<Pin>(session, query));
  const earlier = await read();
  if (earlier) return versionOf(await request.load(), earlier);

  const { table, travel } = await request.choose(await request.load());
  const pin = pinOf(table.metadata, travel);
  const isFirst = await connections.shared(request.database, (session) => writePin(session, query, pin));
  if (isFirst) return versionOf(table, pin);
  const winner = (await read())!;
  return versionOf(await request.load(), winner);
}

/** Claims one share after another for a segment, and gives those that are its own. A rescan gets the same ones. */
export async function* claimedShares(
  connections: Connections,
  { database, query }: Pick<PinRequest, 'database' | 'query'>,
  shares: number,
  segment: number,
): AsyncGenerator<number> {
  const own = { segment, release: packageVersion() };
  for (let turn = 0; turn < shares; turn++) {
    // Each segment starts at another share.
    const share = (segment + turn) % shares;
    const key = keyOf([...query, String(share)]);
    const claim = await connections.shared(database, async (session) => {
      const read = () => readPin<typeof own>(session, key);
      return (await read()) ?? ((await writePin(session, key, own)) ? own : (await read())!);
    });
    requireOwnRelease(claim.release);
    if (claim.segment === segment) yield share;
  }
}

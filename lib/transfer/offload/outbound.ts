// The steps of one leaf's offload, around the insert that writes it.
import { Refusal, messageOf } from '../../base/errors.js';
import type { Cluster } from '../../greengage/cluster/cluster.js';
import { NOW } from '../../greengage/resize/older-transactions.js';
import { readChecksum, readEvidence, rowsIn } from '../../greengage/staging/evidence.js';
import { alterGently, createLike, lockWholly, replaceLeaf, type Waiting } from '../../greengage/tiering/exchange.js';
import type { RangedLeaf } from '../../greengage/tiering/partitions.js';
import { columnList, describeTables, readColumns, readLayout } from '../../greengage/tiering/tables.js';
import { schemaById, snapshotOfRef } from '../../iceberg/format/metadata.js';
import { makePrivate } from '../../ledger/gateway-tables.js';
import { beginOffloadRecord, changeOffload, takenOver } from '../../ledger/offloads.js';
import { fingerprintOf } from '../../ledger/requests.js';
import { escapeLiteral, inTransaction, queryValue, type Session } from '../../postgres/session.js';
import { describeSelect } from '../../postgres/types.js';
import type { InsertRequest } from '../insert/request.js';
import { oidOf } from '../load/destination.js';
import { matchColumns } from '../types/columns.js';
import { pinRows, refuseStrayRows } from './archive.js';
import { obstacleRefusal, obstaclesOf, type OffloadJob } from './open.js';
import {
  coldPath,
  describeRoot,
  externalOf,
  heldPiece,
  insertRequestOf,
  originOf,
  tagOf,
  type Piece,
} from './piece.js';
import { defineView } from './view.js';

/** One try at offloading a leaf. */
export interface Departure extends RangedLeaf {
  readonly id: string;
  readonly holder: string;
}

/** The leaf's rows are in the external table, for as long as its evidence is this. */
export interface Proof {
  readonly evidence: string;
  readonly checksum: string;
  readonly rows: number;
  /** The server's time just afterwards. */
  readonly since: string;
}

/** Also of the table's columns. Undefined if the leaf is gone. */
async function evidenceOf(
  { staging }: Cluster,
  session: Session,
  job: OffloadJob,
  oid: number,
): Promise<string | undefined> {
  const [leaf] = await staging.leavesOf(session, oid);
  const columns = (await readColumns(session, job.root)).map(({ number, name, declared }) => [number, name, declared]);
  return leaf && fingerprintOf({ columns: JSON.stringify(columns), rows: await readEvidence(session, leaf) });
}

/** Returns nothing if the leaf has been dropped or emptied since it was listed. */
export async function beginDeparture(cluster: Cluster, job: OffloadJob, { id, holder, oid, range }: Departure) {
  const { catalog, warehouse, table, database, root } = job;
  const session = await cluster.connect(database);
  const [leaf] = await describeTables(session, cluster.dialect, [oid]);
  if (!leaf || !(await session.execute(`SELECT 1 FROM ONLY ${leaf.sql} LIMIT 1`))) return undefined;
  const definition = { catalog, warehouse, table, leaf: leaf.sql, range, origin: originOf(cluster, job) };
  await refuseStrayRows(definition, cluster.signal);
  await beginOffloadRecord(session, { id, root, holder, definition });
  const insert: InsertRequest = {
    ...{ kind: 'insert', catalog, warehouse, table, database, from: leaf.sql },
    ...{ requestId: insertRequestOf(id), branch: tagOf(id), isOffload: true },
  };
  return { insert, evidence: (await evidenceOf(cluster, session, job, oid)) ?? '' };
}

/** Returns nothing if the insert found no rows. */
async function createExternal(
  cluster: Cluster,
  session: Session,
  job: OffloadJob,
  piece: Piece,
  leaf: number,
): Promise<Piece | undefined> {
  if (piece.definition.written) return piece;
  const { metadata } = await pinRows(piece);
  const snapshot = snapshotOfRef(metadata, tagOf(piece.id));
  if (!snapshot) return undefined;
  const root = await describeRoot(cluster, session, job);
  const name = externalOf(piece.id);
  const urls = job.gateways.map((gateway) => escapeLiteral(gateway + coldPath(job.database, piece.id)));
  return inTransaction(session, async () => {
    await createLike(
      session,
      cluster.dialect,
      { root, leaf },
      {
        create: (model) =>
          `CREATE EXTERNAL TABLE ${name} (LIKE ${model}) LOCATION (${urls.join(', ')}) FORMAT 'text' ENCODING 'UTF8'`,
        alter: `ALTER EXTERNAL TABLE ${name}`,
      },
    );
    await makePrivate(session, [name]);
    const external = (await oidOf(session, name))!;
    const schemaId = snapshot['schema-id']!;
    const described = await describeSelect(session, `SELECT * FROM ${name}`);
    const matched = matchColumns(job.table, schemaById(metadata, schemaId), described);
    const columns = (await readColumns(session, external)).map(({ number, declared }, at) => ({
      number,
      ...described[at]!,
      declared,
      fieldId: matched.find(({ source }) => source === described[at])!.field.id,
    }));
    const written = { snapshotId: String(snapshot['snapshot-id']), schemaId, columns, firstOid: external };
    return changeOffload(session, piece, { external, definition: { ...piece.definition, written } });
  });
}

/** Reads the rows as queries will, through the gateway. Returns nothing if the leaf has changed since it had `earlier`. */
export async function readBack(
  cluster: Cluster,
  job: OffloadJob,
  departure: Departure,
  earlier: string,
): Promise<Proof | undefined> {
  const session = await cluster.connect(job.database);
  const piece = await createExternal(
    cluster,
    session,
    job,
    await heldPiece(session, departure.id, departure.holder),
    departure.oid,
  );
  const isUnchanged = async (): Promise<boolean> =>
    (await evidenceOf(cluster, session, job, departure.oid)) === earlier;
  if (!piece || !(await isUnchanged())) return undefined;
  const { leaf, written } = piece.definition;
  const checksumOf = (table: string): Promise<string> =>
    readChecksum(session, `(SELECT ${columnList(written!.columns)} FROM ${table})`);
  const checksum = await checksumOf(`ONLY ${leaf}`);
  const found = await checksumOf(externalOf(piece.id)).catch((error: unknown) => {
    throw new Error(
      `The rows of ${leaf} cannot be read back. Check that the segments reach --gateway: ${messageOf(error)}`,
    );
  });
  if (!(await isUnchanged())) return undefined;
  if (found === checksum)
    return { evidence: earlier, checksum, rows: rowsIn(checksum), since: await queryValue(session, NOW) };
  throw new Refusal(
    `${leaf} has ${rowsIn(checksum)} rows, and ${rowsIn(found)} came back from ${job.table} with another checksum, so it stays. ` +
      "The types of that table's columns do not keep its values exactly. Offload to a new table, which gets types that do.",
  );
}

/** The result is false if the leaf has changed. */
export async function exchangeLeaf(
  cluster: Cluster,
  job: OffloadJob,
  { id, holder, oid }: Departure,
  { evidence, checksum, since }: Proof,
): Promise<{ readonly result: boolean } | Waiting> {
  const { dialect } = cluster;
  const session = await cluster.connect(job.database);
  const piece = await heldPiece(session, id, holder);
  if (piece.state === 'exchanged') return { result: true };
  if (piece.state !== 'writing') throw takenOver();
  const root = await describeRoot(cluster, session, job);
  const isUnchanged = async (): Promise<boolean> => (await evidenceOf(cluster, session, job, oid)) === evidence;
  const record = (more: Partial<Piece>, details: Partial<Piece['definition']>): Promise<Piece> =>
    changeOffload(session, piece, {
      state: 'exchanged',
      definition: { ...piece.definition, checksum, ...details },
      ...more,
    });

  async function exchange(): Promise<boolean> {
    await lockWholly(session, root.sql, job.lockWaitMs);
    if (!(await isUnchanged())) return false;
    const obstacles = await obstaclesOf(cluster, session, oid);
    if (obstacles.length > 0) throw obstacleRefusal(piece.definition.leaf, obstacles);
    await record({}, { layout: await readLayout(session, dialect, oid) });
    await replaceLeaf(session, dialect, root, oid, piece.external!);
    return true;
  }

  async function moveBehind(view: string): Promise<boolean> {
    // Queries lock the view before the table, and so must this.
    await defineView(cluster, session, root, view, { fills: job.fills });
    await lockWholly(session, root.sql, job.lockWaitMs);
    if (!(await isUnchanged())) return false;
    const tableColumns = (await readColumns(session, root.oid)).map(({ number, name }) => ({
      root: root.oid,
      number,
      name,
    }));
    await record({ view: await oidOf(session, view) }, { tableColumns });
    await defineView(cluster, session, root, view, { fills: job.fills, takesNewColumns: true });
    await session.execute(`TRUNCATE ONLY ${(await describeTables(session, dialect, [oid]))[0]!.sql}`);
    return true;
  }

  return alterGently(cluster, session, { ...job, table: root.sql, since }, () =>
    job.view ? moveBehind(job.view) : exchange(),
  );
}

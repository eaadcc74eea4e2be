// Offload and recall. A piece is the rows that one leaf had when it was offloaded. Its record in the ledger goes through these states:
//
//   writing    An insert writes the rows as a snapshot that has no others. That gets a tag, and an external table that reads it
//              through the gateway. Its count and checksum must be the leaf's (outbound.ts).
//   exchanged  In one transaction, and only if the leaf is still as it was, the external table has taken the leaf's place. With a
//              view, the leaf has been emptied, and the view has gained a branch.
//   cold       The files have also been added to the main branch, for other engines. The cluster goes on reading the tag, so
//              nothing that happens to the main branch reaches it.
//   recalling  The rows are being copied to a new table (inbound.ts).
//   recalled   In one transaction, that table has taken the external table's place. With a view, its rows have been inserted.
//   discarded  The writing was given up.
//
// Whoever finds a piece in a state other than cold, with no run at work on it, takes it on to cold or removes it (settle.ts).
import { Refusal } from '../../base/errors.js';
import type { Cluster } from '../../greengage/cluster/cluster.js';
import type { Range } from '../../greengage/tiering/partitions.js';
import {
  describeTables,
  type DeclaredColumn,
  type LeafLayout,
  type TableFacts,
} from '../../greengage/tiering/tables.js';
import type { CatalogChoice } from '../../iceberg/catalog/choice.js';
import { TRUE } from '../../iceberg/expression/predicate.js';
import { schemaById, snapshotById } from '../../iceberg/format/metadata.js';
import { fieldById } from '../../iceberg/format/schema.js';
import { COLD_TAG_PREFIX } from '../../iceberg/maintain/cold-tags.js';
import type { View } from '../../iceberg/scan/view.js';
import type { Table } from '../../iceberg/table/table.js';
import { readOffloads, takenOver, type OffloadRecord } from '../../ledger/offloads.js';
import type { Session } from '../../postgres/session.js';
import type { SqlColumn } from '../../postgres/types.js';

export interface ColdColumn extends SqlColumn, Pick<DeclaredColumn, 'number' | 'declared'> {
  readonly fieldId: number;
}

/** Known once the rows are written. */
export interface ColdRows {
  readonly snapshotId: string;
  readonly schemaId: number;
  /** In the order of the external table's. */
  readonly columns: readonly ColdColumn[];
  /** That of the external table. After a dump and restore it has another, and so have users' types. */
  readonly firstOid: number;
}

/** A column of the table, as it was when this was recorded. */
export interface KnownColumn extends Pick<DeclaredColumn, 'number' | 'name'> {
  /** The table's oid. */
  readonly root: number;
}

/** The value of a column in the cold rows that are older than it: see fills.ts. */
export interface Fill extends KnownColumn {
  readonly value: string | null;
}

/** Plain JSON, without secrets. */
export interface PieceDefinition extends CatalogChoice {
  readonly table: string;
  /** Its name when it was offloaded. */
  readonly leaf: string;
  readonly range: Range;
  /** See `originOf`. */
  readonly origin: string;
  readonly written?: ColdRows;
  /** These are known once it has been exchanged. */
  readonly checksum?: string;
  readonly layout?: LeafLayout;
  /** Behind a view, the table's column for each written one, and the values that the view shows for later ones. */
  readonly tableColumns?: readonly KnownColumn[];
  readonly fills?: readonly Fill[];
}

export type Piece = OffloadRecord<PieceDefinition>;

/** What every step of an offload or a recall knows. */
export interface TierJob extends CatalogChoice {
  readonly table: string;
  readonly database: string;
  readonly root: number;
  readonly lockWaitMs: number;
  readonly fills?: readonly Fill[];
}

/** A restored copy of a database has its records too, and must not take away what the original reads. */
export const originOf = ({ identity }: Cluster, { database }: TierJob): string => `${identity} ${database}`;

export const tagOf = (id: string): string => COLD_TAG_PREFIX + id;
export const externalOf = (id: string): string => `ggflow.cold_${id}`;
export const recallSchemaOf = (id: string): string => `ggflow_recall_${id}`;
export const insertRequestOf = (id: string): string => `offload-${id}`;

/** The path of an external table's URLs. It is no secret: every role can read it. */
export const coldPath = (database: string, id: string): string =>
  `/ggflow/cold/${Buffer.from(database).toString('hex')}/${id}`;

export const readPiece = async (session: Session, id: string): Promise<Piece | undefined> =>
  (await readOffloads<PieceDefinition>(session, { id }))[0];

export async function heldPiece(session: Session, id: string, holder: string): Promise<Piece> {
  const piece = await readPiece(session, id);
  if (piece?.holder !== holder) throw takenOver();
  return piece;
}

export async function describeRoot({ dialect }: Cluster, session: Session, { root }: TierJob): Promise<TableFacts> {
  const [facts] = await describeTables(session, dialect, [root]);
  if (!facts) throw new Refusal('The table has been dropped meanwhile.');
  return facts;
}

/** For each column that the external table has now, the one that was written, if any was. */
export function writtenColumns(
  { external, definition }: Piece,
  present: readonly DeclaredColumn[],
): (ColdColumn | undefined)[] {
  const { columns, firstOid } = definition.written!;
  // A number follows a rename, and tells a new column from a dropped one of its name. A restore gives new numbers.
  return present.map(({ number, name }) =>
    columns.find((column) => (external === firstOid ? column.number === number : column.name === name)),
  );
}

/** Those columns of the piece's rows, under the schema that they were written with. */
export function coldView({ metadata }: Table, { id, definition }: Piece, columns: readonly ColdColumn[]): View {
  const { snapshotId, schemaId } = definition.written!;
  const snapshot = snapshotById(metadata, BigInt(snapshotId));
  if (!snapshot)
    throw new Refusal(
      `${definition.table} no longer has snapshot ${snapshotId}, with the rows of ${definition.leaf}. ` +
        `Its tag ${tagOf(id)} has been dropped, or the table replaced.`,
    );
  const schema = schemaById(metadata, schemaId);
  return { snapshot, schema, columns: columns.map(({ fieldId }) => fieldById(schema, fieldId)!), filter: TRUE };
}

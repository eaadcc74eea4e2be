import type { Session } from '../../postgres/session.js';

export const STAGING_SCHEMA = 'ggflow_staging';

export interface TableLayout {
  /** Whether each of its rows is stored on exactly one segment. A replicated or an external table's are not. */
  readonly isStored: boolean;
  /** Whether a session on a segment can read its rows, and tell if they have changed. */
  readonly isReadableInPlace?: boolean;
  /** The columns that it is hashed by, if it is. */
  readonly key: readonly string[];
}

/** A table that holds rows of its own: a partition at the lowest level, or a table that has none. */
export interface Leaf {
  readonly oid: number;
  readonly name: string;
  /** A FROM item for its own rows. */
  readonly from: string;
  /** Differs after a TRUNCATE or a rewrite, also of a single column. */
  readonly storage: string;
  /** SQL for a text that no other row of this file has had, unless the same transaction wrote both. Unset if there is none. */
  readonly rowVersion?: string;
  /** What follows FROM, for rows that have transaction ids and decide what rows the leaf has. None if we may not read them. */
  readonly witnesses: readonly string[];
}

/** The operations of an export that differ between servers. Names are SQL, qualified and quoted. */
export interface Staging {
  layoutOf(session: Session, oid: number): Promise<TableLayout>;
  leavesOf(session: Session, oid: number): Promise<Leaf[]>;
  /** Refuses a FROM item whose rows the server would stage wrongly. Call in the transaction that described it. */
  requireStageable?(session: Session, from: string): Promise<void>;
  /** A logged table, spread at random if there is no key. An unlogged one would come back empty from a failover. */
  create(session: Session, name: string, columns: string, key: readonly string[]): Promise<void>;
  /** A temporary table that goes with the transaction. */
  createScratch(session: Session, name: string, columns: string): Promise<void>;
  /** A user's table, stored as the server's defaults say. Without a key, its rows are spread evenly. */
  createDestination(session: Session, name: string, columns: string, key: readonly string[]): Promise<void>;
  /** A table with the rows of `staged` that a DELETE from `table` can safely join. Call once in a transaction. */
  joinableInDelete?(session: Session, table: string, staged: string): Promise<string>;
  /** For each content, an `int` key that sends a row there. Call once in a transaction. */
  routes(session: Session): Promise<number[]>;
  /** SQL for the content that holds a row of the one table in FROM. */
  readonly contentOfRow: string;
  /** SQL for the heap table in which each insert into the table `tree.oid` leaves a new row. */
  readonly heapOfWrites: string;
  /** The table's name in a session on a segment. */
  nameOnSegments(session: Session, name: string): Promise<string>;
  /** Does nothing if there is no such table. */
  drop(session: Session, name: string): Promise<void>;
}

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

/** The operations of an export that differ between servers. Names are SQL, qualified and quoted. */
export interface Staging {
  layoutOf(session: Session, oid: number): Promise<TableLayout>;
  /** Refuses a FROM item whose rows the server would stage wrongly. Call in the transaction that described it. */
  requireStageable?(session: Session, from: string): Promise<void>;
  /** A logged table, spread at random if there is no key. An unlogged one would come back empty from a failover. */
  create(session: Session, name: string, columns: string, key: readonly string[]): Promise<void>;
  /** A temporary table that goes with the transaction. */
  createScratch(session: Session, name: string, columns: string): Promise<void>;
  /** A user's table, stored as the server's defaults say. Without a key, its rows are spread evenly. */
  createDestination(session: Session, name: string, columns: string, key: readonly string[]): Promise<void>;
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

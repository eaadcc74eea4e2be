// A sync: afterwards each Iceberg table of a namespace has the rows that its source had at one moment.
//
// 1. One transaction looks at every table (round.ts). It compares each leaf's evidence with what the last sync recorded, and
//    copies the leaves that differ to staging tables. Its plan for each table goes into the ledger.
// 2. Writers turn the copies into files (write.ts), as they do for an insert. No reader sees these yet.
// 3. If there was too much for one transaction, steps 1 and 2 are repeated. Files are kept for as long as their leaf's evidence
//    stays the same, so the last round copies only what has changed since, and its moment is that of the whole sync.
// 4. For a keyed table, the new rows are compared with those that they would replace (compare.ts).
// 5. Each table gets one snapshot, or none, and the common tag (commit.ts). Then its evidence is recorded, with that snapshot.
//
// The record counts only while the table still has that snapshot's rows. So a record that was lost, or another writer's commit,
// costs a full reading and never a wrong row. Each table's commit is a request of its own, as in once/commit-once.ts. A run
// that takes over a sync that was cut off starts afresh, from a new moment.
import { Refusal, messageOf } from '../../base/errors.js';
import type { TableChoice } from '../../greengage/staging/moment.js';
import type { CatalogChoice } from '../../iceberg/catalog/choice.js';
import { BrokenFile } from '../../iceberg/format/errors.js';
import type { Properties } from '../../iceberg/format/metadata.js';
import type { Claim } from '../../ledger/requests.js';
import { readNotes, writeNotes } from '../../ledger/sync.js';
import type { Session } from '../../postgres/session.js';

export interface SyncRequest extends CatalogChoice {
  readonly namespace: string;
  readonly database: string;
  readonly requestId: string;
  readonly fromSchema?: string;
  readonly from?: readonly string[];
  readonly include?: readonly string[];
  readonly exclude?: readonly string[];
  readonly watermark?: string;
  readonly unfit?: readonly string[];
  readonly dropColumns?: boolean;
  readonly dropTables?: boolean;
  readonly verify?: boolean;
  readonly formatVersion?: 1 | 2;
  readonly property?: Properties;
  readonly keepTags: number;
  readonly copyAtOnce: number;
  readonly parallel: number;
  readonly skipDiskCheck?: boolean;
}

/** A request whose names have been looked up. */
export interface SyncScope extends Omit<SyncRequest, 'from' | 'fromSchema'> {
  readonly choice: TableChoice;
}

/** What the steps know that need no list of tables, and so can be many. */
export interface SyncRun extends CatalogChoice, Pick<SyncRequest, 'database' | 'requestId'> {
  readonly claim: Claim;
  readonly token: string;
}

export interface SyncJob extends SyncScope, SyncRun {}

/** What a run's notes are filed under. */
export const notesOf = ({ token, claim }: SyncRun, generation = claim.generation): string => `${token}-${generation}`;

/** The tables' own requests have ids that begin so, and end with the generation. */
export const tableRequestsOf = ({ requestId, token }: SyncRun): string => `${requestId}/sync-${token}-`;

/** Staging tables have names that begin so, and go on with the generation. */
export const stagingPrefixOf = ({ token }: SyncRun): string => `sync_${token}_`;

/** Whether an error is about one table, and the same on every try. The others can then go on. */
export const stopsTable = (error: unknown): boolean => error instanceof Refusal || error instanceof BrokenFile;

/** Why each table that has stopped did so. */
export const readFailures = (ledger: Session, run: SyncRun): Promise<Map<string, string>> =>
  readNotes(ledger, notesOf(run), 'failure/');

/** Undefined if the table has stopped. */
export async function unlessTableStops<Result>(
  ledger: Session,
  run: SyncRun,
  table: string,
  work: () => Promise<Result>,
): Promise<Result | undefined> {
  try {
    return await work();
  } catch (error) {
    if (!stopsTable(error)) throw error;
    await writeNotes(ledger, notesOf(run), { [`failure/${table}`]: messageOf(error).slice(0, 1000) });
    return undefined;
  }
}

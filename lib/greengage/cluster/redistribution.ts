import type { Session } from '../../postgres/session.js';
import type { ClusterSessions } from './sessions.js';

export interface Resize {
  readonly direction: 'shrink' | 'expand';
  readonly segmentCount: number;
}

/** A table by itself, or a partitioned table with all its partitions. */
export interface Relation {
  readonly oid: number;
  /** Qualified and quoted, for people to read. It may be out of date: only the OID is relied on. */
  readonly name: string;
  /** Size on all segments. An estimate for a table that was locked. */
  readonly bytes: number;
  readonly kind?: 'partitioned' | 'replicated';
  /** The size of its largest leaf, if it can move leaf by leaf. */
  readonly leafBytes?: number;
  readonly isInTransit?: boolean;
}

/** A session that is in the way. */
export interface Blocker {
  readonly pid: number;
  /** When its transaction began, or else the session. A pid alone may have passed to another. */
  readonly began: string;
  readonly description: string;
}

/** Why work must wait. */
export interface Holdup {
  /** For people. It has no query text. */
  readonly blocker: string;
  readonly sessions: readonly (Pick<Blocker, 'pid' | 'began'> & { readonly cause: string })[];
}

/** A table, or one leaf of it, whose rows are about to move. */
export interface MovingPart {
  /** The table's. */
  readonly oid: number;
  /** Absent for the table itself. */
  readonly leaf?: string;
  /** How much of the table it stands for, from 0 to 1. */
  readonly share: number;
}

/** Each transaction that moves rows passes through it, and may be made to wait. `move` calls `onLocked` when it begins. */
export type MoveGate = <Result>(
  parts: readonly MovingPart[],
  move: (onLocked: () => void) => Promise<Result>,
) => Promise<Result>;

export const OPEN_GATE: MoveGate = (_parts, move) => move(() => undefined);

/** What one transaction adds to a table's record. */
export interface Tally {
  readonly rowsMoved?: number;
  readonly rowsVerified?: number;
  readonly mismatches?: number;
  readonly lockSeconds?: number;
}

export interface ResizeOptions {
  /** How long to wait for a table's lock before giving way. */
  readonly lockTimeoutMs: number;
  readonly analyze: boolean;
  readonly verify?: boolean;
  readonly gate?: MoveGate;
  readonly tally?: (oid: number, tally: Tally) => void;
}

export type ResizeOutcome =
  /** Also when it had the right size already. */
  | { readonly state: 'done'; readonly warning?: string }
  | { readonly state: 'dropped' }
  /** Call again later. */
  | ({ readonly state: 'busy' } & Holdup);

/** Flushes open sessions' caches when the number of segments changes, even if this process has died by then. */
export interface Flusher {
  /** Any change has been made by now. */
  dismiss(): void;
}

/** The table operations that differ between servers. Each session is connected to the relation's database. */
export interface Redistribution {
  /** Whether tables can move by lib/greengage/online. */
  readonly hasOnlineMethod: boolean;
  /** Throws a Refusal if this server cannot do it, or only by a method that was never run on its version. */
  check(cluster: ClusterSessions, resize: Resize, allowUntested: boolean): Promise<void>;
  /** Describes the relations in one database that this server could not move. */
  unmovable(session: Session, resize: Resize): Promise<string[]>;
  /** Relations that span more segments (shrink) or fewer (expand), or are in transit. Waits for no lock. No temp tables. */
  pending(cluster: ClusterSessions, session: Session, resize: Resize): Promise<Relation[]>;
  /** The locked method. It redistributes one relation that is not in transit. Safe to repeat, and to kill. */
  resize(
    cluster: ClusterSessions,
    session: Session,
    oid: number,
    resize: Resize,
    options: ResizeOptions,
  ): Promise<ResizeOutcome>;
  /** Makes the database's other sessions drop their plans, and whatever else depends on the number of segments. */
  invalidateCaches(session: Session): Promise<unknown>;
  /** The sum of the primaries' positions in their WAL. Undefined if that is not known. */
  walPosition(session: Session): Promise<number | undefined>;
  /** Call before the number of segments changes. */
  startFlusher(workDir: string): Promise<Flusher>;
  /** The sessions whose temp tables span more than `segmentCount` segments. One that has ended has the pid 0. */
  temporaryTableOwners(session: Session, segmentCount: number): Promise<Blocker[]>;
  /** Drops those of sessions that have ended, and returns the names of their schemas. */
  dropAbandonedTempTables(session: Session, segmentCount: number): Promise<string[]>;
}

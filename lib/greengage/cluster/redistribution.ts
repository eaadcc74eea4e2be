import type { Session } from '../../postgres/session.js';
import type { ClusterSessions } from './sessions.js';

export interface Resize {
  readonly direction: 'shrink' | 'expand';
  readonly segmentCount: number;
}

/** What one transaction redistributes: a table, or a whole partition tree. */
export interface Relation {
  readonly oid: number;
  /** Qualified and quoted, for people to read. It may be out of date: only the OID is relied on. */
  readonly name: string;
  /** Size on all segments. An estimate for a table that was locked. */
  readonly bytes: number;
}

export interface ResizeOptions {
  /** How long to wait for a table's lock before giving way. */
  readonly lockTimeoutMs: number;
  readonly analyze: boolean;
}

export type ResizeOutcome =
  /** Also when it had the right size already. */
  | { readonly state: 'done'; readonly warning?: string }
  | { readonly state: 'dropped' }
  /** Nothing changed. `blocker` describes the sessions in the way, without their query text. */
  | { readonly state: 'busy'; readonly blocker: string };

/** The table operations that differ between servers. Each session is connected to the relation's database. */
export interface Redistribution {
  /** Throws a Refusal if this server cannot do it, or only by a method that was never run on its version. */
  check(cluster: ClusterSessions, resize: Resize, allowUntested: boolean): Promise<void>;
  /** Describes the relations in one database that this server could not move. */
  unmovable(session: Session, resize: Resize): Promise<string[]>;
  /** Relations that still span more segments (shrink) or fewer (expand). Waits for no lock on them. No temp tables. */
  pending(cluster: ClusterSessions, session: Session, resize: Resize): Promise<Relation[]>;
  /** Redistributes one relation in one transaction, or throws having changed nothing. Safe to repeat. */
  resize(
    cluster: ClusterSessions,
    session: Session,
    oid: number,
    resize: Resize,
    options: ResizeOptions,
  ): Promise<ResizeOutcome>;
  /** Makes the database's other sessions drop their plans, and whatever else depends on the number of segments. */
  invalidateCaches(session: Session): Promise<unknown>;
  /** Describes each session whose temp tables span more than `segmentCount` segments. */
  temporaryTableOwners(session: Session, segmentCount: number): Promise<string[]>;
}

import type { Log } from '../../base/log.js';
import type { Session } from '../../postgres/session.js';
import type { Location } from '../../topology/model/topology.js';
import type { Dialect } from '../cluster/dialect.js';

/** The transactions that one step waits for. */
export interface Barrier {
  /** Names the step and the state that it was raised for. */
  readonly purpose: string;
  /** The server's time when it was raised. */
  readonly since: string;
  /** Virtual transaction ids. */
  readonly plans: readonly string[];
  readonly snapshots: readonly string[];
  /** The xmin of each of those snapshots. */
  readonly horizons: readonly string[];
}

/** What the catalog does not say of a table in transit. To lose it costs only time. */
export interface Progress {
  /** The `version` of each member that has been moved. */
  readonly moved: readonly string[];
  readonly barrier?: Barrier;
  /** The OIDs of the members whose rows have been packed together after an expand. */
  readonly packed?: readonly number[];
}

/** Work in one database. */
export interface OnlineJob {
  /** An ordinary session. */
  readonly session: Session;
  /** A session in utility mode, with the same application name. */
  readonly coordinator: Session;
  /** Another ordinary session, or one in utility mode on a segment. */
  connect(segment?: Location): Promise<Session>;
  readonly dialect: Dialect;
  readonly segmentCount: number;
  /** How long to queue behind a table's writers before giving way. */
  readonly lockTimeoutMs: number;
  /** In its place, while several tables are being locked. */
  readonly togetherTimeoutMs?: number;
  readonly signal: AbortSignal;
  readonly log: Log;
  readonly progress: {
    read(oid: number): Promise<Progress | undefined>;
    write(oid: number, progress: Progress): Promise<void>;
  };
}

/** Another session has changed a table since it was read. Nothing was done. */
export class TableChanged extends Error {
  override readonly name = 'TableChanged';
}

/** This method cannot move a table after all. Nothing was done. */
export class TableUnsuited extends Error {
  override readonly name = 'TableUnsuited';
}

/** Sessions are in the way of some of the tables that a step was for. Nothing was done for any. */
export class TablesBusy extends Error {
  override readonly name = 'TablesBusy';

  constructor(
    blocker: string,
    readonly oids: readonly number[],
  ) {
    super(blocker);
  }
}

export type OnlineOutcome =
  | { readonly state: 'done'; readonly warning?: string }
  | { readonly state: 'dropped' }
  /** It needs another method. */
  | { readonly state: 'unsuited'; readonly reason: string }
  /** Call again later. `blocker` describes the sessions in the way, without their query text. */
  | { readonly state: 'busy'; readonly blocker: string }
  | { readonly state: 'failed'; readonly error: unknown };

import type { Log } from '../../base/log.js';
import type { Session } from '../../postgres/session.js';
import type { Location } from '../../topology/model/topology.js';
import type { Dialect } from '../cluster/dialect.js';
import type { Holdup, MoveGate, Resize, ResizeOptions, ResizeOutcome } from '../cluster/redistribution.js';
import { Busy } from '../resize/blockers.js';
import type { Patience } from './patience.js';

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
  readonly patience?: Patience;
  /** Columns of a random table that have proved to have nulls. */
  readonly withNulls?: readonly string[];
  /** The OIDs of the members whose rows have been packed together after an expand. */
  readonly packed?: readonly number[];
}

export interface CatalogReader {
  readonly coordinator: Session;
  readonly dialect: Dialect;
  readonly progress?: { read(oid: number): Promise<Progress | undefined> };
}

/** Work in one database. */
export interface OnlineJob extends CatalogReader, Pick<ResizeOptions, 'verify' | 'tally'> {
  /** An ordinary session. */
  readonly session: Session;
  /** A session in utility mode, with the same application name. */
  readonly coordinator: Session;
  /** Another ordinary session, or one in utility mode on a segment. */
  connect(segment?: Location): Promise<Session>;
  readonly segmentCount: number;
  /** How long to queue behind a table's writers before giving way. */
  readonly lockTimeoutMs: number;
  /** In its place for one step: shorter while several tables are being locked, and longer as patience.ts says. */
  readonly writersTimeoutMs?: number;
  /** Takes only the steps that move no row, and wait for no lock for long. */
  readonly stopsAtMoves?: boolean;
  readonly gate: MoveGate;
  /** Told of the sessions that a step is staying for. */
  readonly onWait?: (holdup: Holdup) => void;
  readonly signal: AbortSignal;
  readonly log: Log;
  readonly progress: {
    read(oid: number): Promise<Progress | undefined>;
    write(oid: number, progress: Progress): Promise<void>;
    /** Stores each table's DISTRIBUTED clause for people to read. It is called before their policies change. */
    recordKeys(keys: ReadonlyMap<number, string>): Promise<void>;
  };
}

/** What a run asks of its tables. */
export interface TableTask extends ResizeOptions {
  readonly resize: Resize;
  readonly method: 'online' | 'locked';
  /** Set if this run has added segments: when, by the server's clock, and to how many. */
  readonly growth?: { readonly at: string; readonly from: number };
  /** The run is ending. Tables in transit get their keys back at the size that their writes go to, and no other moves. */
  readonly onlyRestoresKeys?: boolean;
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
export class TablesBusy extends Busy {
  constructor(
    holdup: Holdup,
    readonly oids: readonly number[],
  ) {
    super(holdup);
  }
}

export type OnlineOutcome =
  | ResizeOutcome
  /** Its next step moves rows, and the job stops at those. */
  | { readonly state: 'ready' }
  /** It needs another method. */
  | { readonly state: 'unsuited'; readonly reason: string }
  | { readonly state: 'failed'; readonly error: unknown };

export const RESTLESS: OnlineOutcome = { state: 'busy', blocker: 'sessions that keep altering it', sessions: [] };

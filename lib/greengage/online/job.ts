import type { Session } from '../../postgres/session.js';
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
}

/** Work in one database. */
export interface OnlineJob {
  /** An ordinary session. */
  readonly session: Session;
  /** A session in utility mode, with the same application name. */
  readonly coordinator: Session;
  readonly dialect: Dialect;
  readonly segmentCount: number;
  /** How long to queue behind a table's writers before giving way. */
  readonly lockTimeoutMs: number;
  readonly signal: AbortSignal;
  readonly progress: {
    read(oid: number): Promise<Progress | undefined>;
    write(oid: number, progress: Progress): Promise<void>;
  };
}

/** Another session has changed a table since it was read. Nothing was done. */
export class TableChanged extends Error {
  override readonly name = 'TableChanged';
}

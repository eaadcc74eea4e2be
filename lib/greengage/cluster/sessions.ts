import type { Log } from '../../base/log.js';
import type { Session } from '../../postgres/session.js';
import type { Location } from '../../topology/model/topology.js';

/** The part of a cluster that SQL reaches. */
export interface ClusterSessions {
  /** A session on the `postgres` database for single statements. Open another for a transaction. */
  readonly session: Session;
  readonly signal: AbortSignal;
  readonly log: Log;
  connect(database?: string, user?: string): Promise<Session>;
  /** A session on the coordinator that reaches no segment. */
  connectInUtilityMode(database: string): Promise<Session>;
  /** A utility-mode session on one primary, or on the coordinator. */
  connectSegment(location: Location, database?: string, user?: string): Promise<Session>;
  /** Throws if the work was cancelled, or a newer attempt has ended this one's sessions. Call before each change. */
  guard(): Promise<void>;
}

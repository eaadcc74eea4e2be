// What each query has read and skipped, for the view ggflow.reads.
import { entryOf, sum } from '../../base/collections.js';
import type { Division, RangeWork } from '../pruning/division.js';
import type { Connections } from '../shared/connections.js';

export interface LoggedQuery {
  readonly token: string;
  readonly database: string;
  readonly login: string;
  readonly sessionId: string;
  readonly view: string;
  readonly snapshotId?: string;
}

interface Progress {
  readonly keys: Set<string | undefined>;
  written: Promise<void>;
  timer?: NodeJS.Timeout;
}

/** A write is a commit, which takes longer than a small range. So the later ranges of a query are written together. */
const WRITTEN_AT_ONCE = 3;
const GATHERING_MS = 500;
const REMEMBERED_QUERIES = 5000;

/** The function returns when the answer may end. It never fails, since no query should for the sake of its record. */
export function readLog(
  connections: Connections,
): (query: LoggedQuery, division: Division, range: RangeWork) => Promise<void> {
  const queries = new Map<string, Progress>();

  async function write(query: LoggedQuery, { ranges, files }: Division, { keys }: Progress): Promise<void> {
    const { token, database, login, sessionId, view, snapshotId } = query;
    const read = [...new Set(ranges.flatMap((range) => (keys.has(range.key) ? range.files : [])))];
    const bytes = sum(read.map(({ sizeInBytes }) => sizeInBytes));
    const values = [token, login, sessionId, view, snapshotId, keys.size, ranges.length, read.length, files, bytes];
    await connections
      .shared(database, (session) =>
        session.execute('INSERT INTO ggflow.scan VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)', values),
      )
      .catch(() => undefined);
  }

  return (query, division, { key }) => {
    const progress = entryOf(queries, query.token, (): Progress => ({ keys: new Set(), written: Promise.resolve() }));
    if (queries.size > REMEMBERED_QUERIES) queries.delete(queries.keys().next().value!);
    if (progress.keys.has(key)) return progress.written;
    progress.keys.add(key);
    if (progress.keys.size <= WRITTEN_AT_ONCE) progress.written = write(query, division, progress);
    else {
      progress.timer ??= setTimeout(() => {
        progress.timer = undefined;
        void write(query, division, progress);
      }, GATHERING_MS);
    }
    return progress.written;
  };
}

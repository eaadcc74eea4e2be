import { setTimeout as sleep } from 'node:timers/promises';
import { entryOf } from '../../base/collections.js';
import { Refusal } from '../../base/errors.js';
import { endedInserts } from '../../transfer/publication/records.js';
import type { Connections } from './connections.js';

const POLL_MS = 100;
const RETRY_MS = 2000;

/** Gives a signal that fires when an insert's transaction has ended. Segments say nothing of that, nor of an abort. */
export type TransactionWatch = (database: string, id: string) => AbortSignal;

export function transactionWatch(
  connections: Connections,
  onEnd: (database: string, id: string) => void,
): TransactionWatch {
  const watched = new Map<string, Map<string, AbortController>>();

  async function poll(database: string, inserts: Map<string, AbortController>): Promise<void> {
    do {
      await sleep(POLL_MS);
      const ids = [...inserts.keys()];
      let isGone = false;
      const ended = await connections
        .shared(database, (session) => endedInserts(session, ids))
        .catch((error: unknown) => {
          // A database is dropped or renamed only once its transactions have ended.
          isGone = error instanceof Refusal;
          return isGone ? ids : sleep(RETRY_MS, []);
        });
      for (const id of ended) {
        inserts.get(id)!.abort(new Refusal("The insert's transaction has ended."));
        inserts.delete(id);
        if (!isGone) onEnd(database, id);
      }
    } while (inserts.size > 0);
    watched.delete(database);
  }

  return (database, id) => {
    const isNew = !watched.has(database);
    const inserts = entryOf(watched, database, () => new Map<string, AbortController>());
    if (isNew) void poll(database, inserts);
    return entryOf(inserts, id, () => new AbortController()).signal;
  };
}

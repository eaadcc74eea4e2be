// Leaves the cause of a refused insert or delete where its login can read it.
import { singleFlight } from '../../base/single-flight.js';
import { findInserter, recordRefusal } from '../attached/last-error.js';
import { Rejection, explanationOf } from '../http/rejection.js';
import { LEDGER_DATABASE, type Connections } from '../shared/connections.js';
import type { AttachmentAddress } from './table.js';

/** Gives a function that records an insert's error if it can, and returns the error to answer with. */
export function refusalRecorder(connections: Connections) {
  // All segments are refused at about the same time.
  const recording = singleFlight<unknown>(1000);

  async function record(address: AttachmentAddress, id: string, error: unknown): Promise<unknown> {
    const inserter = await connections.shared(LEDGER_DATABASE, (session) => findInserter(session, id));
    if (!inserter) return undefined;
    const moved =
      inserter.database === address.database
        ? undefined
        : new Rejection(403, 'This table was attached in a database of another name. Attach it again, with --replace.');
    const refused = { id, attachment: address.id, message: explanationOf(moved ?? error) };
    await connections.shared(inserter.database, (session) => recordRefusal(session, inserter, refused));
    return moved;
  }

  return async (address: AttachmentAddress, id: string, error: unknown): Promise<unknown> =>
    (await recording(id, () => record(address, id, error)).catch(() => undefined)) ?? error;
}

import type { Session } from '../../postgres/session.js';
import { takeTurn } from './locks.js';

/** Keeps event triggers from firing in this transaction. Returns what to call before COMMIT. */
export async function silenceEventTriggers(session: Session): Promise<() => Promise<void>> {
  const read = () =>
    session.query<{ name: string; mode: string }>(
      `SELECT quote_ident(evtname) AS name, CASE evtenabled WHEN 'A' THEN 'ALWAYS' ELSE 'REPLICA' END AS mode
         FROM pg_event_trigger WHERE evtenabled IN ('A', 'R')`,
    );
  await session.execute('SET LOCAL session_replication_role = replica');
  let triggers = await read();
  if (triggers.length > 0) {
    // Two transactions cannot alter one trigger at a time.
    await takeTurn(session);
    triggers = await read();
  }
  for (const { name } of triggers) await session.execute(`ALTER EVENT TRIGGER ${name} DISABLE`);
  return async () => {
    for (const { name, mode } of triggers) await session.execute(`ALTER EVENT TRIGGER ${name} ENABLE ${mode}`);
  };
}

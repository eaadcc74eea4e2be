// Requests whose id a command made up, and whose outcome nobody has been told. The same command takes one up.
import { ensureOwnSchema } from '../postgres/own-schema.js';
import { queryValue, type Session } from '../postgres/session.js';
import { fingerprintOf } from './requests.js';

const FORMAT = 1;

const DEFINITION = `(command text, id text, format int NOT NULL, created_at timestamptz NOT NULL DEFAULT now(),
  PRIMARY KEY (command, id))`;

export interface Unreported {
  /** See `commandKey`. */
  readonly command: string;
  readonly id: string;
}

/** Equal for two commands that ask for the same. */
export const commandKey = (workflowType: string, fingerprint: string, warehouse?: string): string =>
  fingerprintOf({ workflowType, fingerprint, warehouse });

/** For a request that 0.1.0 started, whose memo does not tell its warehouse. */
export const firstReleaseKey = (workflowType: string, fingerprint: string): string =>
  fingerprintOf({ workflowType, fingerprint, release: '0.1.0' });

/** Call outside a transaction, before the other functions. */
export const ensureUnreported = (session: Session): Promise<void> =>
  ensureOwnSchema(session, 'ggflow', { name: 'unreported', definition: DEFINITION });

export async function recordUnreported(session: Session, { command, id }: Unreported): Promise<void> {
  if (await isUnreported(session, { command, id })) return;
  await session.execute(`INSERT INTO ggflow.unreported (command, id, format) VALUES ($1, $2, ${FORMAT})`, [
    command,
    id,
  ]);
}

export async function forgetUnreported(session: Session, commands: readonly string[], id: string): Promise<void> {
  await session.execute('DELETE FROM ggflow.unreported WHERE command = ANY ($1::text[]) AND id = $2', [commands, id]);
}

/** Oldest first. */
export const listUnreported = (session: Session, commands: readonly string[]): Promise<Unreported[]> =>
  session.query('SELECT command, id FROM ggflow.unreported WHERE command = ANY ($1::text[]) ORDER BY created_at, id', [
    commands,
  ]);

const isUnreported = async (session: Session, { command, id }: Unreported): Promise<boolean> =>
  (await session.execute('SELECT 1 FROM ggflow.unreported WHERE command = $1 AND id = $2', [command, id])) > 0;

/** Shows, until the session ends, that a live command waits for this request. False if another already does. */
export const lockAsAwaited = (session: Session, id: string): Promise<boolean> =>
  queryValue(session, `SELECT pg_try_advisory_lock(hashtext('ggflow unreported'), hashtext($1))`, [id]);

/** Attends the first of the requests that no live command does. */
export async function adoptOrphan(session: Session, requests: readonly Unreported[]): Promise<Unreported | undefined> {
  // Its command may have reported it and ended since the list was read.
  for (const request of requests)
    if ((await lockAsAwaited(session, request.id)) && (await isUnreported(session, request))) return request;
  return undefined;
}

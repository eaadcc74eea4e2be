import { setTimeout as sleep } from 'node:timers/promises';
import { codeOf } from '../../../base/errors.js';
import { openLightSession } from '../../../postgres/own-settings.js';
import { queryValue, withSession, type Session } from '../../../postgres/session.js';
import { dialectOf } from '../../cluster/dialect.js';
import { GUARD } from '../blockers.js';

export const dialect = dialectOf(
  await withSession(openLightSession({ database: 'postgres' }), (session) => queryValue(session, 'SELECT version()')),
);

/** A flush need not survive a crash, and the gate's many statements would fill the server's log. */
const SETTINGS = `SET synchronous_commit = off; SET log_statement = none; SET log_min_messages = fatal;
  SET log_min_duration_statement = -1; SET log_duration = off`;

const TOO_MANY_CONNECTIONS = '53300';
const RETRY_AFTER_MS = 20;

async function awaitConnection(database: string): Promise<Session> {
  for (; ; await sleep(RETRY_AFTER_MS)) {
    try {
      return await openLightSession({ database, application_name: GUARD, options: dialect.utilityMode });
    } catch (error) {
      if (codeOf(error) !== TOO_MANY_CONNECTIONS) throw error;
    }
  }
}

/** Utility mode, since the gate stops every other session. */
export async function connect(database = 'postgres'): Promise<Session> {
  const session = await awaitConnection(database);
  await session.execute(SETTINGS);
  return session;
}

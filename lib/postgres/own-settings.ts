// ggflow's own sessions work under its own settings, whatever a database, a role or postgresql.conf has chosen.
import type pg from 'pg';
import { escapeLiteral, openSession, type Session } from './session.js';

export type Settings = Readonly<Record<string, string>>;

/** Other values would cut work short, refuse it, lose it in a crash, or change what our SQL means. */
const FIXED: Settings = {
  statement_timeout: '0',
  lock_timeout: '0',
  default_transaction_isolation: 'read committed',
  default_transaction_read_only: 'off',
  synchronous_commit: 'on',
  role: 'none',
  exit_on_error: 'off',
  array_nulls: 'on',
  quote_all_identifiers: 'off',
  transform_null_equals: 'off',
};

/** Users' SQL relies on their own values of these: see `restoreUsersSettings`. */
const CONVENTIONS: Settings = { DateStyle: 'ISO', IntervalStyle: 'postgres', standard_conforming_strings: 'on' };

/** ORCA, on servers that have it, takes far longer to plan our small statements than they take to run. */
const SESSION_CONVENTIONS: Settings = { ...CONVENTIONS, optimizer: 'off' };

const PLAIN_STORAGE: Settings = {
  gp_default_storage_options: '',
  default_table_access_method: 'heap',
};

const asOptions = (settings: Settings): string =>
  Object.entries(settings)
    .map(([name, value]) => `-c ${name}=${value.replaceAll(' ', '\\ ')}`)
    .join(' ');

/** SQL that makes those of the settings that this server has. */
function setWhereKnown(settings: Settings, scope: 'session' | 'transaction'): string {
  const rows = Object.entries(settings).map((pair) => `(${pair.map(escapeLiteral).join(', ')})`);
  return `SELECT pg_catalog.set_config(name, wanted, ${scope === 'transaction'})
            FROM (VALUES ${rows.join(', ')}) own (name, wanted) JOIN pg_catalog.pg_settings USING (name)
           WHERE setting <> wanted`;
}

/** As PGOPTIONS spells them, for programs that connect on our behalf. `more` are those of one version of the server. */
export const ownOptions = (more: Settings = {}): string => asOptions({ ...FIXED, ...CONVENTIONS, ...more });

export const setStatements = (settings: Settings): string =>
  Object.entries(settings)
    .map(([name, value]) => `SET ${name} = '${value}';`)
    .join(' ');

const openWith = (config: pg.ClientConfig, options: string): Promise<Session> =>
  openSession({ ...config, options: `${config.options ?? process.env.PGOPTIONS ?? ''} ${options}` });

/**
 * For single statements of our own. It gets its settings as it connects, since a SET on the coordinator starts a process
 * on every segment, and fails if one is gone.
 */
export const openLightSession = (config: pg.ClientConfig): Promise<Session> =>
  openWith(config, `${ownOptions()} -c search_path=pg_catalog`);

export async function openOwnSession(config: pg.ClientConfig, more: Settings = {}): Promise<Session> {
  // A short timeout would cancel a SET, so the fixed settings come with the connection. Only a SET takes them to the segments.
  const fixed = { ...FIXED, ...more };
  const session = await openWith(config, asOptions(fixed));
  try {
    await session.execute(
      `SET search_path = pg_catalog; ${setStatements(fixed)} ${setWhereKnown(SESSION_CONVENTIONS, 'session')}`,
    );
    return session;
  } catch (error) {
    await session.close();
    throw error;
  }
}

/** Makes names, dates and strings mean what they would in the user's own session, and leaves the optimizer to them. */
export async function restoreUsersSettings(session: Session): Promise<void> {
  await session.execute(
    'SELECT set_config(name, reset_val, false) FROM pg_settings WHERE name = ANY ($1) AND setting <> reset_val',
    [Object.keys(SESSION_CONVENTIONS)],
  );
  await session.execute('RESET search_path');
}

/** For the rest of the transaction, a new table is a plain heap unless its definition says otherwise. */
export const USE_PLAIN_STORAGE = setWhereKnown(PLAIN_STORAGE, 'transaction');

/** Undoes `restoreUsersSettings`, for a session that goes on with our own SQL alone. */
export const USE_OWN_CONVENTIONS = `SET search_path = pg_catalog; ${setWhereKnown(SESSION_CONVENTIONS, 'session')}`;

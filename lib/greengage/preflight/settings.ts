import { queryValue, type Session } from '../../postgres/session.js';

/** Empty if this server has no such setting. */
export const settingOf = (session: Session, name: string): Promise<string> =>
  queryValue(session, `SELECT coalesce(max(setting), '') FROM pg_settings WHERE name = $1`, [name]);

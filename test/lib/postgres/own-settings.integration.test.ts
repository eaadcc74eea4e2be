import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { openLightSession, openOwnSession, restoreUsersSettings } from '../../../lib/postgres/own-settings.js';
import { queryValue, withSession } from '../../../lib/postgres/session.js';
import { startPostgres } from '../../support/iceberg/services.js';

const SITE_DEFAULTS = [
  "default_transaction_isolation = 'serializable'",
  'default_transaction_read_only = on',
  "statement_timeout = '50ms'",
  "DateStyle = 'SQL, DMY'",
  'search_path = mine, pg_catalog',
];
let postgres;
let config;

beforeAll(async () => {
  postgres = await startPostgres();
  config = { host: '127.0.0.1', port: postgres.port, user: 'tester', database: 'postgres' };
  await withSession(postgres.connect(), async (session) => {
    await session.execute(`CREATE SCHEMA mine; CREATE VIEW mine.pg_database AS SELECT 'a shadow'::name AS datname`);
    for (const setting of SITE_DEFAULTS) await session.execute(`ALTER DATABASE postgres SET ${setting}`);
  });
});
afterAll(() => postgres.stop());

test.each([
  ['a working session', openOwnSession],
  ['a light session', openLightSession],
])("%s is deaf to the database's defaults", (_, open) =>
  withSession(open(config), async (session) => {
    await session.execute('CREATE TEMPORARY TABLE written AS SELECT 1 FROM pg_sleep(0.2)');
    expect(await queryValue(session, 'SHOW transaction_isolation')).toBe('read committed');
    expect(await queryValue(session, 'SELECT make_date(2024, 2, 1)::text')).toBe('2024-02-01');
    expect(await session.query('SELECT datname FROM pg_database')).toContainEqual({ datname: 'postgres' });
  }),
);

test("users' SQL gets their names and dates back, but not their timeout", () =>
  withSession(openOwnSession(config), async (session) => {
    await restoreUsersSettings(session);
    expect(await queryValue(session, "SELECT extract(month FROM '01/02/2024'::date)::int FROM pg_sleep(0.2)")).toBe(2);
    expect(await session.query('SELECT datname FROM pg_database')).toEqual([{ datname: 'a shadow' }]);
  }));

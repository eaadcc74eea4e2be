// Maintenance beside attached views, running queries and SQL inserts that are not yet published.
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { withSession } from '../../../lib/postgres/session.js';
import { eventually } from '../../support/rig.js';
import { eventRows, openSqlLake } from '../support/analysts.js';

const OTHER = 'ggflow_test_maintain';
let lake;
beforeAll(async () => {
  lake = await openSqlLake();
  await lake.sql(`DROP DATABASE IF EXISTS ${OTHER}`);
  await lake.sql(`CREATE DATABASE ${OTHER}`);
});
afterAll(async () => {
  await lake.close();
  await lake.sql(`DROP DATABASE ${OTHER}`);
});

const AT_ONCE = [
  '--min-input-files',
  '2',
  '--older-than',
  '0s',
  '--orphans-older-than',
  '0s',
  '--sole-writer',
  '--json',
];
const maintain = async (name) => JSON.parse(await lake.succeed('iceberg', 'maintain', `ns.${name}`, ...AT_ONCE));
const attachElsewhere = (name, ...flags) =>
  lake.succeed(
    'iceberg',
    'attach',
    `ns.${name}`,
    '--as',
    name,
    '--database',
    OTHER,
    '--gateway',
    lake.gateway.address,
    ...flags,
  );

test('a view that is attached at a snapshot keeps it, from any database, until it is detached', async () => {
  await lake.events('frozen');
  const { snapshotId } = await lake.insert('frozen', {
    query: 'SELECT 1 AS event_id, now() AS event_ts, NULL::text AS event_details, 1 AS subsystem_id',
  });
  await attachElsewhere('frozen', '--snapshot-id', snapshotId);
  await lake.psql(`INSERT INTO lake.frozen ${eventRows(2, 100)}; SELECT ggflow.wait()`);
  await maintain('frozen');
  expect(await lake.psql('SELECT count(*) FROM frozen', { database: OTHER })).toEqual(['1']);
  await lake.succeed('iceberg', 'detach', 'frozen', '--database', OTHER);
  expect(await maintain('frozen')).toMatchObject({ expiredSnapshots: 1 });
  expect(await lake.psql('SELECT count(*) FROM lake.frozen')).toEqual(['100']);
});

test('a query that is running keeps its snapshot, and one that has ended does not', async () => {
  await lake.events('read');
  for (const first of [1, 1001])
    await lake.psql(`INSERT INTO lake.read ${eventRows(first, first + 999)}; SELECT ggflow.wait()`);
  const read = (await lake.snapshots('read')).at(-1);
  await withSession(lake.connect(), async (session) => {
    await session.execute('BEGIN; DECLARE slow CURSOR FOR TABLE lake.read; FETCH 1 FROM slow');
    expect(await maintain('read')).toMatchObject({ compactedFiles: 8 });
    expect(await lake.snapshots('read')).toContainEqual(read);
    expect(await session.query('FETCH ALL FROM slow')).toHaveLength(1999);
    await session.execute('COMMIT');
  });
  expect(await maintain('read')).toMatchObject({ expiredSnapshots: 1 });
  await lake.expectSettled('read');
});

test('the files of an open and of a failed SQL insert in another database stay, and are published later', async () => {
  await lake.create('owed', 'lake.shape');
  await attachElsewhere('owed');
  await withSession(lake.connect({ database: OTHER }), async (session) => {
    await session.execute('BEGIN; INSERT INTO owed VALUES (1, now(), NULL, 1)');
    expect(await maintain('owed')).toMatchObject({ orphanFiles: 0, settledRequests: 0 });
    await lake.succeed('iceberg', 'alter', 'ns.owed', '--key', 'event_details');
    await session.execute('COMMIT');
  });
  const states = () => lake.psql('SELECT state FROM ggflow.publication', { database: OTHER });
  await eventually('it has failed', async () => (await states()).includes('failed'));
  expect(await maintain('owed')).toMatchObject({
    orphanFiles: 0,
    settledRequests: 0,
    warnings: [expect.stringContaining('may still commit')],
  });
  await lake.succeed('iceberg', 'alter', 'ns.owed', '--no-key', '--optional', 'event_details');
  await lake.psql("UPDATE ggflow.publication SET updated_at = now() - interval '1 hour'", { database: OTHER });
  await lake.client.schedule.getHandle(`iceberg-outbox/${OTHER}`).trigger();
  await eventually('it is published', async () => (await states()).includes('published'));
  expect(await lake.totals('owed')).toEqual({ rows: 1, distinct: 1 });
});

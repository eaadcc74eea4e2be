import { rm } from 'node:fs/promises';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { withSession } from '../../../lib/postgres/session.js';
import { startGateway } from '../../support/gateway/gateway.js';
import { nameOf } from '../../support/lake/lake.js';
import { eventRows, openSqlLake } from '../support/analysts.js';

let lake, first, between;
const COUNT = 'SELECT count(*) FROM lake.events;';

beforeAll(async () => {
  lake = await openSqlLake();
  await lake.events('events', { partitionBy: 'bucket(24, event_id)' });
  await lake.psql(`INSERT INTO lake.events ${eventRows(1, 1000)}; SELECT ggflow.wait()`);
  first = String((await lake.snapshots('events'))[0]['snapshot-id']);
  between = new Date().toISOString();
  await lake.succeed('iceberg', 'ref', 'ns.events', 'create-tag', 'première');
  await lake.succeed('iceberg', 'ref', 'ns.events', 'create-branch', 'audit');
  await lake.psql(`INSERT INTO lake.events ${eventRows(1001, 3000)}; SELECT ggflow.wait()`);
});
afterAll(() => lake.close());

test('every segment reads a share, even where the session would leave some out', async () => {
  const shares = `SELECT count(DISTINCT reader), count(*), count(DISTINCT event_id)
                    FROM (SELECT gp_execution_segment() AS reader, event_id FROM lake.events) rows;`;
  expect(await lake.psql(`${shares} SET gp_external_max_segs = 2; ${shares} SHOW gp_external_max_segs`)).toEqual([
    '6|3000|3000',
    '6|3000|3000',
    '2',
  ]);
  expect(await lake.psql('BEGIN READ ONLY; SELECT count(*) FROM (TABLE lake.events LIMIT 3) few')).toEqual(['3']);
});

test('a session, a transaction and one query can each pick a version', async () => {
  const at = (what) => `SELECT 1 WHERE NOT ggflow.read_at('lake.events'${what ? `, ${what}` : ''});`;
  const counts = await lake.psql(`
    ${at(`snapshot_id := ${first}`)} ${COUNT} ${at('')} ${COUNT} ${at(`as_of := '${between}'`)} ${COUNT}
    BEGIN READ ONLY; ${at(`ref := 'main', local := true`)} ${COUNT} ${at(`ref := 'première', local := true`)} ${COUNT}
    ${at('local := true')} ${COUNT} COMMIT; ${COUNT} DISCARD ALL; ${COUNT}
    SELECT count(*) FROM lake.events WHERE (SELECT ggflow.read_at('lake.events', ref := 'audit', local := true)); ${COUNT}`);
  expect(counts.map(Number)).toEqual([1000, 3000, 1000, 3000, 1000, 3000, 1000, 3000, 1000, 3000]);

  expect(await lake.errorOf(at(`ref := 'none'`) + COUNT)).toMatch(/no branch or tag .* It has: main, .*première/);
  expect(await lake.errorOf(at('snapshot_id := -7') + COUNT)).toMatch(/no snapshot -7/);
  expect(await lake.errorOf(at(`as_of := '1960-01-01'`) + COUNT)).toMatch(/no snapshot as of 19/);
  expect(await lake.errorOf(at(`ref := 'a', snapshot_id := 1`))).toMatch(/only one of/);
  expect(await lake.errorOf(`SELECT ggflow.read_at('lake.shape')`)).toMatch(/not an attached/);
  expect(await lake.errorOf(`BEGIN; DECLARE c CURSOR FOR TABLE lake.events; ${at('')}`)).toMatch(/open cursor/);
});

test('attach can pin a snapshot, a tag, a branch or a filter', async () => {
  await lake.attach('events', 'old', '--snapshot-id', first);
  await lake.attach('events', 'tagged', '--ref', 'première');
  await lake.attach('events', 'few', '--where', `event_details = 'it''s' OR event_id <= 10`);
  await lake.attach('events', 'branch', '--ref', 'audit');
  await lake.psql(`INSERT INTO lake.branch ${eventRows(1, 5)}`);
  const views = ['old', 'tagged', 'few', 'branch', 'events'];
  const counts = await lake.psql(views.map((view) => `SELECT count(*) FROM lake.${view};`).join(''));
  expect(counts.map(Number)).toEqual([1000, 1000, 10, 1005, 3000]);
  for (const view of ['old', 'tagged', 'few'])
    expect(await lake.errorOf(`INSERT INTO lake.${view} ${eventRows(1, 1)}`)).toMatch(/cannot insert into view/);
  expect(await lake.errorOf('DELETE FROM lake.events')).toMatch(/cannot delete from view/);
  expect(await lake.errorOf(`SELECT ggflow.read_at('lake.old', ref := 'main'); TABLE lake.old`)).toMatch(
    /fixed snapshot/,
  );
});

test('a query keeps its snapshot across two gateways, rescans, a commit and a restart', async () => {
  const other = await startGateway(lake);
  await lake.create('moving', 'lake.shape', { partitionBy: 'bucket(24, event_id)' });
  await lake.attach('moving', 'moving', '--gateway', other.address);
  await lake.psql(`INSERT INTO lake.moving ${eventRows(1, 600)}; SELECT ggflow.wait();
    CREATE TABLE lake.late AS SELECT i FROM generate_series(1, 60) i DISTRIBUTED BY (i)`);
  expect(await lake.snapshots('moving')).toHaveLength(1);
  await withSession(lake.connect(), async (session) => {
    // Each segment scans once, sleeps, and then scans again.
    const query = `SELECT count(*)::int AS rows, count(DISTINCT event_id)::int AS ids FROM (
      SELECT event_id FROM lake.moving UNION ALL SELECT i FROM lake.late WHERE i <= 30 AND pg_sleep(CASE WHEN i <= 30 THEN 4 ELSE 0 END)::text <> ''
      UNION ALL SELECT event_id FROM lake.moving) twice`;
    const pins = () => lake.value('SELECT count(*)::int FROM ggflow.pin');
    const before = await pins();
    const running = session.query(query);
    while ((await pins()) === before);
    await lake.insert('moving', {
      query: `SELECT * FROM (${eventRows(601, 1200)}) t (event_id, event_ts, event_details, subsystem_id)`,
    });
    await lake.restartGateway();
    expect(await running).toEqual([{ rows: 1200, ids: 600 }]);
  });
  const nested = `SET enable_hashjoin = off; SET enable_nestloop = on; SET enable_material = off;
    SELECT count(*) FROM lake.moving m JOIN generate_series(1, 5) g ON m.event_id > g * 0`;
  expect(await lake.psql(nested)).toEqual(['6000']);
  await other.kill();
  expect(await lake.errorOf('SELECT count(*) FROM lake.moving')).toMatch(/connection with gpfdist failed/);
});

test('a missing file fails the query, and never shortens its result', async () => {
  await lake.events('holed', { partitionBy: 'bucket(24, event_id)' });
  await lake.psql(`INSERT INTO lake.holed ${eventRows(1, 500)}; SELECT ggflow.wait()`);
  const files = await lake.files('holed');
  for (const { path } of [files.at(-1), files[0]]) {
    await rm(path.replace(/^file:/, ''));
    expect(await lake.errorOf('SELECT count(*) FROM lake.holed')).toMatch(/\.parquet is missing/);
  }
});

test('the view follows renames and new columns, and --replace keeps its dependents', async () => {
  await lake.events('evolving');
  await lake.psql(
    `INSERT INTO lake.evolving ${eventRows(1, 2)}; CREATE VIEW lake.above AS SELECT event_id FROM lake.evolving`,
  );
  await lake.succeed('iceberg', 'alter', 'ns.evolving', '--add-column', 'region string', '--partition-by', 'region');
  await lake.psql(`INSERT INTO lake.evolving ${eventRows(3, 3)}`);
  await lake.attach('evolving', 'evolving', '--replace');
  await lake.succeed(
    'iceberg',
    'alter',
    'ns.evolving',
    '--rename-column',
    'region=area',
    '--widen-column',
    'event_id long',
  );
  expect(
    await lake.psql(`INSERT INTO lake.evolving (event_id, region) VALUES (4, 'north');
      SELECT event_id, region FROM lake.evolving ORDER BY 1; SELECT count(*) FROM lake.above`),
  ).toEqual(['1|', '2|', '3|', '4|north', '4']);

  await lake.succeed('iceberg', 'alter', 'ns.evolving', '--drop-column', 'event_details');
  for (const error of [
    await lake.errorOf('TABLE lake.evolving'),
    await lake.causeOf('INSERT INTO lake.evolving VALUES (5)'),
  ])
    expect(error).toMatch(/"event_details" has been dropped. Attach it again/);
  const refused = async (...args) => {
    const { exitCode, stderr } = await lake.iceberg(...args);
    return exitCode === 2 && stderr;
  };
  await lake.attach('evolving', 'evolving', '--replace');
  expect(await lake.psql('SELECT count(*) FROM lake.above; SELECT max(area) FROM lake.evolving')).toEqual([
    '4',
    'north',
  ]);
  expect(await refused('attach', 'ns.evolving', '--as', 'lake.shape', '--replace')).toMatch(/exists/);
  expect(await refused('detach', 'lake.shape')).toMatch(/not an attached table/);
  expect(await refused('detach', 'lake.evolving')).toMatch(/in use: view lake.above/);
  const id = await lake.value(`SELECT id FROM ggflow.attachment WHERE relation = 'lake.evolving'::regclass`);
  const objects = () => lake.value(`SELECT count(*)::int FROM pg_class WHERE strpos(relname, $1) > 0`, [id]);
  expect(await objects()).toBeGreaterThan(0);
  await lake.psql('DROP VIEW lake.above');
  await lake.succeed('iceberg', 'detach', 'lake.evolving');
  expect([await objects(), (await lake.totals('evolving')).rows]).toEqual([0, 4]);
});

test('odd names, and a database in another encoding, stay what they are', async () => {
  const database = `it's "ö" /x`;
  const quoted = `"${database.replaceAll('"', '""')}"`;
  await lake.sql(`CREATE DATABASE ${quoted} TEMPLATE template0 ENCODING 'LATIN1' LC_COLLATE 'C' LC_CTYPE 'C'`);
  const fields = [`it's "ä" $$`, 'select'].map((name, at) => ({ id: at + 1, name, type: 'string', required: false }));
  await lake.create('plain', 'lake.shape');
  const { metadata } = await lake.table('plain');
  await lake.catalog.createTable(nameOf('odd'), {
    schema: { type: 'struct', 'schema-id': 0, fields },
    spec: { 'spec-id': 0, fields: [] },
    formatVersion: metadata['format-version'],
    properties: {},
  });
  try {
    await lake.succeed(
      'iceberg',
      'attach',
      'ns.odd',
      '--as',
      `"O'd"`,
      '--database',
      database,
      '--gateway',
      lake.gateway.address,
    );
    const script = `SET client_encoding = 'UTF8'; INSERT INTO "O'd" VALUES ('größe', E'\\\\.'); TABLE "O'd"`;
    expect(await lake.psql(script, { database })).toEqual(['größe|\\.']);
    expect(await lake.rows('odd')).toEqual([['größe', '\\.']]);
  } finally {
    await lake.sql(`SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $1`, [database]);
    await lake.sql(`DROP DATABASE ${quoted}`);
  }
});

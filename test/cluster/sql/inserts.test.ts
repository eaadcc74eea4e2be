import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { range } from '../../../lib/base/collections.js';
import { withSession } from '../../../lib/postgres/session.js';
import { definitionOf } from '../../support/iceberg/tables.js';
import { nameOf } from '../../support/lake/lake.js';
import { EXPECTED, createEveryType } from '../../support/lake/every-type.js';
import { eventually } from '../../support/rig.js';
import { eventRows, openSqlLake } from '../support/analysts.js';

let lake;
beforeAll(async () => void (lake = await openSqlLake()));
afterAll(() => lake.close());

// ANALYZE on 6 rounds the largest double up, and then fails to read it.
const NO_ANALYZE = 'SET gp_autostats_mode = none;';
const idsIn = async (name) => (await lake.rows(name)).map(([id]) => Number(id));

test("the article's million rows become one snapshot, with one file for each partition", async () => {
  await lake.psql(`CREATE TABLE lake.local (LIKE lake.shape); INSERT INTO lake.local ${eventRows(1, 1e6)}`);
  await lake.events('grouped');
  await lake.events('scattered', undefined, '--dist-by', 'none');
  expect((await lake.psql('EXPLAIN INSERT INTO lake.grouped TABLE lake.local')).join()).toMatch(
    /Redistribute Motion 6:6/,
  );
  const seen = new Set();
  let ended = false;
  const polling = (async () => {
    for (; !ended; await sleep(300)) seen.add((await lake.totals('scattered')).rows);
  })();
  await lake
    .psql(
      'INSERT INTO lake.grouped TABLE lake.local; INSERT INTO lake.scattered TABLE lake.local; SELECT ggflow.wait()',
    )
    .finally(() => (ended = true));
  await polling;
  expect([...seen.add(1e6)]).toEqual([0, 1e6]);
  expect((await lake.files('grouped')).map(({ partition }) => partition[0]).sort()).toEqual([1, 2, 3, 4]);
  expect(await lake.files('scattered')).toHaveLength(24);
  for (const name of ['grouped', 'scattered']) {
    expect(await lake.snapshots(name)).toHaveLength(1);
    expect(await lake.totals(name)).toEqual({ rows: 1e6, distinct: 1e6 });
    await lake.expectSettled(name);
  }
  const digest = (table) => `SELECT count(*), sum(hashtext(t::text)) FROM lake.${table} t;`;
  const [back, source] = await lake.psql(digest('scattered') + digest('local'));
  expect(back).toBe(source);
});

test('of 20 sessions at once, just the 10 that commit are published', async () => {
  await lake.events('busy');
  await Promise.all(
    range(20).map((at) =>
      lake.psql(`BEGIN; INSERT INTO lake.busy ${eventRows(at * 5000, at * 5000 + 4999)};
                 ${at % 2 ? 'ROLLBACK' : 'COMMIT'}; SELECT ggflow.wait()`),
    ),
  );
  expect(await lake.totals('busy')).toEqual({ rows: 50_000, distinct: 50_000 });
  expect(await lake.psql('SELECT count(*) FROM lake.busy WHERE event_id / 5000 % 2 = 0')).toEqual(['50000']);
  expect(await lake.snapshots('busy')).toHaveLength(10);
  await lake.expectSettled('busy');
});

test('each INSERT is a snapshot, unless it or its savepoint is rolled back', async () => {
  await lake.events('nested');
  const one = (id) => `INSERT INTO lake.nested VALUES (${id}, now(), 'x', 1);`;
  const seen = await lake.psql(`
    BEGIN; ${one(1)} SAVEPOINT a; ${one(2)} ROLLBACK TO a; ${one(3)} SAVEPOINT b; ${one(4)} RELEASE b; COMMIT;
    BEGIN; ${one(5)} ROLLBACK;
    DO $$ BEGIN FOR i IN 6..8 LOOP BEGIN ${one('i')} PERFORM 1 / (i - 7); EXCEPTION WHEN division_by_zero THEN END; END LOOP; END $$;
    PREPARE p(int) AS ${one('$1')} EXECUTE p(9); EXECUTE p(10);
    INSERT INTO lake.nested TABLE lake.shape;
    SELECT string_agg(event_id::text, ' ' ORDER BY event_id) FROM lake.nested`);
  expect(seen).toEqual(['1 3 4 6 8 9 10']);
  expect(await idsIn('nested')).toEqual([1, 3, 4, 6, 8, 9, 10]);
  expect(await lake.snapshots('nested')).toHaveLength(7);
  await lake.expectSettled('nested');
});

test('an error on one segment, a cancel and a killed segment process publish nothing', async () => {
  await lake.events('broken');
  await lake.psql(`CREATE TABLE lake.source (LIKE lake.shape); INSERT INTO lake.source ${eventRows(1, 60_000)}`);
  const insert = (test) => `INSERT INTO lake.broken SELECT * FROM lake.source WHERE ${test}`;
  expect(await lake.errorOf(insert('1 / (event_id - 59000) IS NOT NULL'))).toMatch(/division by zero/);

  const slow = insert(`CASE WHEN event_id = 59000 THEN pg_sleep(600)::text = '' ELSE true END`);
  const mine = `FROM pg_stat_activity WHERE query LIKE 'INSERT INTO lake.broken%'`;
  const stops = [
    () => lake.sql(`SELECT pg_cancel_backend(pid) ${mine}`),
    async () => {
      const segment = await lake.value('SELECT gp_segment_id FROM lake.source WHERE event_id = 59000');
      const primary = (await lake.topology()).find(({ content, role }) => content === segment && role === 'p');
      await withSession(lake.connectSegment(primary), (session) =>
        session.query(`SELECT pg_terminate_backend(pid) ${mine}`),
      );
    },
  ];
  for (const stop of stops) {
    await lake.expectSettled('broken');
    const running = lake.errorOf(slow);
    await eventually('rows have arrived', () =>
      lake.value(`SELECT count(*) > 0 FROM ggflow.publication WHERE label = 'ns.broken' AND state = 'open'`),
    );
    await stop();
    expect(await running).toMatch(/ERROR/);
  }
  await lake.expectSettled('broken');
  expect(await lake.snapshots('broken')).toEqual([]);
});

test('every type goes in and comes out the same, whatever the settings of the session', async () => {
  await createEveryType(lake);
  await lake.create('every', 'lake.every', {
    partitionBy: 'bucket(3, words), year(instant), truncate(2, price), single',
  });
  await lake.attach('every', 'every_ice');
  const columns = (await lake.sql('SELECT * FROM lake.every LIMIT 1')).flatMap(Object.keys).map((name) => {
    return ['vast', 'doc', 'tree', 'span'].includes(name) ? `${name}::text` : name === 'host' ? 'host(host)' : name;
  });
  await lake.psql(`${NO_ANALYZE} CREATE TABLE lake.typed (LIKE lake.every_ice) DISTRIBUTED BY (id);
    INSERT INTO lake.typed SELECT ${columns} FROM lake.every`);
  const odd = `SET DateStyle = 'SQL, DMY'; SET TimeZone = 'Asia/Kathmandu'; SET extra_float_digits = -9; SET bytea_output = escape;`;
  await lake.psql(`${odd} INSERT INTO lake.every_ice TABLE lake.typed; SELECT ggflow.wait()`);
  expect(await lake.rows('every')).toEqual(EXPECTED);
  expect(await lake.ask('misplaced', 'every')).toEqual([]);

  await lake.psql(`${odd} ${NO_ANALYZE} CREATE TABLE lake.back AS TABLE lake.every_ice DISTRIBUTED BY (id)`);
  const exact = (table) => lake.psql(`SELECT md5(record_send(t)) FROM lake.${table} t ORDER BY id`);
  const text = (table) => lake.psql(`SET extra_float_digits = 3; SELECT * FROM lake.${table} ORDER BY id`);
  expect(await text('back')).toEqual(await text('typed'));
  expect(await exact('back')).toEqual(await exact('typed'));
});

test('a value that Iceberg cannot hold fails the INSERT itself', async () => {
  await lake.sql(
    'CREATE TABLE lake.strict (id int NOT NULL, at timestamp, price numeric(5,2), days date[]) DISTRIBUTED BY (id)',
  );
  await lake.create('strict', 'lake.strict', { partitionBy: 'month(at), bucket(4, price)' });
  await lake.attach('strict', 'strict_ice');
  for (const [values, message] of [
    [`NULL, now(), 1, NULL`, /Column "id" has NULL/],
    [`1, 'infinity', 1, NULL`, /Column "at" has the value infinity/],
    [`1, now(), 'NaN', NULL`, /Column "price" has the value NaN/],
    [`1, now(), 1, '{-infinity}'`, /Column "days"/],
    [`1, now(), 1, '[0:0]={2024-01-01}'`, /Column "days"/],
  ]) {
    const cause = await lake.causeOf(`INSERT INTO lake.strict_ice VALUES (2, now(), 2, NULL), (${values})`);
    expect(cause).toMatch(message);
    expect(cause).not.toContain('--query');
  }
  await lake.expectSettled('strict');
  expect(await lake.snapshots('strict')).toEqual([]);
});

test('rows of a replicated table go in once, and each bucket is one file', async () => {
  await lake.events('copies', { partitionBy: 'bucket(5, event_details), day(event_ts)' });
  await lake.psql(`CREATE TABLE lake.everywhere (LIKE lake.shape) DISTRIBUTED REPLICATED;
    INSERT INTO lake.everywhere ${eventRows(1, 20_000)}; INSERT INTO lake.copies TABLE lake.everywhere; SELECT ggflow.wait()`);
  expect(await lake.totals('copies')).toEqual({ rows: 20_000, distinct: 20_000 });
  expect(await lake.files('copies')).toHaveLength(10);
});

test('wait() refuses uncommitted inserts, and the view shows one until it is published', async () => {
  await lake.events('slow');
  const insert = `INSERT INTO lake.slow VALUES (1, now(), 'x', 1);`;
  expect(await lake.errorOf(`BEGIN; ${insert} SELECT ggflow.wait()`)).toMatch(/not committed. COMMIT first/);
  await lake.expectSettled('slow');
  const listed = () => lake.psql(`SELECT iceberg_table, state FROM ggflow.publications`);
  const hold = await lake.hold('before.publishInsert');
  const error = await lake.errorOf(`${insert} SET statement_timeout = '2s'; SELECT ggflow.wait()`);
  expect([error, await listed(), await idsIn('slow')]).toEqual([
    expect.stringMatching(/timeout/),
    ['ns.slow|pending'],
    [],
  ]);
  const reading = lake.psql('SELECT event_id FROM lake.slow');
  await sleep(1000);
  await hold.release();
  expect([await reading, await listed()]).toEqual([['1'], []]);
});

test('a committed insert that cannot be published keeps its files, and says so until it is abandoned', async () => {
  await lake.events('spoilt');
  const stderr = await withSession(lake.connect(), async (session) => {
    await session.execute(`BEGIN; INSERT INTO lake.spoilt ${eventRows(1, 10)}`);
    const { storage, metadata } = await lake.table('spoilt');
    for await (const { location } of storage.list(`${metadata.location}/metadata/ggflow-staged-`))
      if (location.endsWith('.avro')) await storage.remove([location]);
    await session.execute('COMMIT');
    return session.execute('SELECT ggflow.wait()').catch(({ message }) => message);
  });
  expect(stderr).toMatch(/is committed, but cannot be published: .* is missing/);
  const [{ id }] = await lake.sql(`SELECT id FROM ggflow.publications WHERE state = 'failed'`);
  expect(await lake.errorOf('TABLE lake.spoilt')).toContain(`would lack committed insert ${id}`);
  await lake.psql(`SELECT ggflow.abandon('${id}')`);
  expect(await lake.psql('TABLE lake.spoilt')).toEqual([]);
  await lake.sweep();
  await lake.expectSettled('spoilt');
});

test('a gateway that has lost a stream fails the statement', async () => {
  await lake.events('lost', {});
  const running = lake.errorOf(`INSERT INTO lake.lost SELECT * FROM (${eventRows(1, 40_000)}) rows
      WHERE CASE WHEN i = 30000 THEN pg_sleep(15)::text = '' ELSE true END`);
  await eventually('rows have arrived', () =>
    lake.value(`SELECT count(*) > 0 FROM ggflow.publication WHERE label = 'ns.lost'`),
  );
  await lake.restartGateway();
  expect(await running).toMatch(/code 409 .* 409:? the gateway has lost (its stream|the start of this insert)/i);
  await lake.expectSettled('lost');
  expect(await lake.snapshots('lost')).toEqual([]);
});

test('a committed insert is published though the gateway, the worker and Temporal are all killed', async () => {
  await lake.events('crash');
  await withSession(lake.connect(), async (session) => {
    await session.execute(`BEGIN; INSERT INTO lake.crash ${eventRows(1, 5000)}`);
    // Before COMMIT, so that nothing can have begun to publish.
    await lake.gateway.kill();
    for (const name of ['worker', 'temporal']) process.kill(await lake.pidOf(name), 'SIGKILL');
    await session.execute('COMMIT');
    expect(await lake.snapshots('crash')).toEqual([]);
    await lake.restartGateway();
    await session.execute('SELECT ggflow.wait()');
  });
  expect(await lake.totals('crash')).toEqual({ rows: 5000, distinct: 5000 });
  await lake.expectSettled('crash');
  await lake.sweep();
  await eventually('the outbox is pruned', async () => (await lake.sql('TABLE ggflow.outbox')).length === 0);
});

test('a table with structs and maps takes JSON, and sorts its rows', async () => {
  const definition = definitionOf('id int, s struct<n long, m map<string, date>>', {
    partitionBy: 's.n',
    sortBy: 'id desc',
  });
  await lake.catalog.createTable(nameOf('documents'), definition);
  await lake.attach('documents');
  const insert = (json) =>
    lake.psql(`INSERT INTO lake.documents SELECT i, '${json}' FROM generate_series(100, 299) i; SELECT ggflow.wait()`);
  await insert('{"n": 9007199254740993, "m": {"k\\t": "1970-01-02"}}');
  await expect(insert('{"other": 1}')).rejects.toThrow();
  await lake.psql('INSERT INTO lake.documents SELECT id + 200, s FROM lake.documents; SELECT ggflow.wait()');
  expect(await lake.rows('documents')).toEqual(
    range(400).map((at) => [String(at + 100), ['9007199254740993', [['k\t', '1']]]]),
  );
  // Each segment has files of its own, and the ids may rise only where the next file begins.
  const ids = (await lake.ask('rows', 'documents')).map(([id]) => Number(id));
  const rises = ids.filter((id, at) => id > ids[at - 1]);
  const files = await lake.files('documents');
  expect(files.length).toBeLessThan(50);
  expect(rises.length).toBeLessThan(files.length);
});

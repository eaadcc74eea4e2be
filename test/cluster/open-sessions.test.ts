// Sessions that stay open through a resize, with plans and table descriptions from before it.
import { execFile } from 'node:child_process';
import { readFile, writeFile } from 'node:fs/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { afterAll, afterEach, beforeAll, expect, test } from '@jest/globals';
import { range } from '../../lib/base/collections.js';
import { GUARD, IS_CATALOG_LOCKED } from '../../lib/greengage/resize/blockers.js';
import { queryValue, withSession } from '../../lib/postgres/session.js';
import { segmentCount } from '../../lib/topology/model/topology.js';
import { expectCatalogClean } from '../support/checks.js';
import { DATADIRS, eventually, openRig } from '../support/rig.js';
import { SERVER, testIf } from '../support/server.js';

const DATABASE = 'ggflow_test_sessions';
const EXPAND = ['-x', '8', '--skip-rebalance', '--target-hosts', 'sdw1,sdw2,sdw3', ...DATADIRS];
const SHRINK = ['-x', '6', '--skip-rebalance'];
const HAS_GUARDS = `SELECT count(*) > 0 FROM pg_stat_activity WHERE application_name = '${GUARD}'`;
const ROWS_A_ROUND = 24;
const INSIST = `SET optimizer = ${SERVER.usesOrca}`;

const TUNED = SERVER.usesOrca
  ? `${INSIST}; SET optimizer_enable_motions = on; SET optimizer_enable_dml = on`
  : 'SELECT';

const WAYS = {
  plain: (table, id) => [`INSERT INTO ${table} VALUES (${id})`, `SELECT count(*)::int FROM ${table} WHERE id = ${id}`],
  prepared: (_table, id) => [`SET shop.id = ${id}; EXECUTE put`, 'EXECUTE find'],
  function: (table, id) => [`SET shop.id = ${id}; SELECT put_${table}()`, 'EXECUTE find'],
};

const run = promisify(execFile);
const withOrca = testIf(SERVER.usesOrca, 'this server has no ORCA');
let rig, config;
const sessions = [];

const connect = async () => sessions[sessions.push(await rig.connect({ database: DATABASE })) - 1];
const readConfig = async () => readFile(await rig.value('SHOW config_file'), 'utf8');
const isOrcaOn = async () => (await rig.value('SHOW optimizer')) === 'on';

/** A session with a table of its own. Statements without parameters keep their plans. */
async function openClient(way, table, setUp = 'SELECT') {
  const session = await connect();
  const id = `current_setting('shop.id')::int`;
  await session.execute(
    `CREATE TABLE ${table} (id int) DISTRIBUTED BY (id); ${setUp}; SET shop.id = 0;
     CREATE FUNCTION put_${table}() RETURNS void LANGUAGE plpgsql AS $$ BEGIN INSERT INTO ${table} VALUES (${id}); END $$;
     PREPARE put AS INSERT INTO ${table} VALUES (${id});
     PREPARE find AS SELECT count(*)::int FROM ${table} WHERE id = ${id}`,
  );
  let rows = 0;
  const findEach = (ids) => Promise.all(ids.map((id) => queryValue(session, WAYS.plain(table, id)[1])));
  return {
    session,
    table,
    async write() {
      for (let count = 0; count < ROWS_A_ROUND; count++) {
        const [insert, find] = WAYS[way](table, rows++);
        await session.execute(insert);
        expect({ table, found: await queryValue(session, find) }).toEqual({ table, found: 1 });
      }
    },
    /** Leaves no pause between the end of a transaction that has written and the writes of the next ones. */
    async commitAndWrite() {
      const inserts = range(ROWS_A_ROUND).map(() => WAYS[way](table, rows++)[0]);
      await session.execute(inserts.join('; COMMIT; BEGIN; ') + '; COMMIT');
    },
    async expectWhole() {
      const stored = await withSession(rig.connect({ database: DATABASE }), (other) =>
        queryValue(other, `SELECT count(*)::int FROM ${table}`),
      );
      expect({ table, stored }).toEqual({ table, stored: rows });
      expect({ table, found: await findEach(range(rows)) }).toEqual({ table, found: range(rows).map(() => 1) });
    },
  };
}

async function writeAndCheck(clients) {
  for (const client of clients) await client.write();
  for (const client of clients) await client.expectWhole();
}

async function expectEachSegmentRead(readers, count) {
  for (const { session, query } of readers) expect(await queryValue(session, query)).toEqual(range(count));
}

/** Sessions that have read an external table, of which each segment reads its own share, as with PXF. */
async function openReaders(table) {
  const select = `SELECT array_agg(segment ORDER BY segment) FROM ${table}`;
  await (
    await connect()
  ).execute(`CREATE EXTERNAL WEB TABLE ${table} (segment int) EXECUTE 'echo $GP_SEGMENT_ID' FORMAT 'text'`);
  const readers = [];
  for (const setUp of ['SET optimizer = off', 'RESET optimizer']) {
    for (const query of [select, 'EXECUTE shares']) {
      const session = await connect();
      await session.execute(`${setUp}; PREPARE shares AS ${select}`);
      readers.push({ session, query });
    }
  }
  await expectEachSegmentRead(readers, segmentCount(await rig.topology()));
  return readers;
}

/** Reads an external table without a pause during `work`. Each segment says how many shares there are. */
async function whileReading(table, work) {
  await (
    await connect()
  ).execute(`CREATE EXTERNAL WEB TABLE ${table} (shares int) EXECUTE 'echo $GP_SEGMENT_COUNT' FORMAT 'text'`);
  const select = `SELECT count(*) || ' of ' || max(shares) FROM ${table}`;
  const answers = new Set();
  let isWorking = true;
  async function read(query) {
    const session = await connect();
    await session.execute(`SET optimizer = off; PREPARE shares AS ${select}`);
    while (isWorking) answers.add(await queryValue(session, query));
  }
  await Promise.all([read(select), read('EXECUTE shares'), work().finally(() => (isWorking = false))]);
  return [...answers].toSorted();
}

beforeAll(async () => {
  rig = await openRig();
  await rig.sql(`CREATE DATABASE ${DATABASE}`);
  config = await readConfig();
});

afterEach(() => Promise.all(sessions.splice(0).map((session) => session.close())));

afterAll(async () => {
  try {
    await rig.sql(`DROP DATABASE ${DATABASE}`);
    if (segmentCount(await rig.topology()) !== 6) await rig.complete(...SHRINK);
  } finally {
    await rig.close();
  }
});

withOrca(
  'a statement from before the suspension holds an expand up and is named, and a cancel brings ORCA back',
  async () => {
    const [locker, waiter] = [await connect(), await connect()];
    const pid = await queryValue(waiter, 'SELECT pg_backend_pid()');
    await locker.execute('SELECT pg_advisory_lock(1)');
    const waiting = waiter.execute('SELECT pg_advisory_lock(1); SELECT pg_advisory_unlock(1)');
    await rig.complete(...EXPAND, '--detach');
    const { blocker } = await eventually('the expand waits', () => rig.query().then((now) => now.blocker && now));
    expect(blocker).toMatch(new RegExp(`^pid ${pid} .*before ORCA was suspended`));
    expect(await isOrcaOn()).toBe(false);

    await rig.succeed('cancel');
    await eventually('ORCA is back', isOrcaOn);
    await locker.close();
    await waiting;
    await rig.untilPhase('finished');
    expect(await readConfig()).toBe(config);
  },
);

withOrca('transactions that have yet to read a table keep their snapshots over both reloads', async () => {
  const [writer, locker, waiter] = [await connect(), await connect(), await connect()];
  await writer.execute('CREATE TABLE arrivals (id int) DISTRIBUTED BY (id)');
  async function begin() {
    const session = await connect();
    await session.execute('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
    await writer.execute('INSERT INTO arrivals SELECT generate_series(1, 100)');
    return () => queryValue(session, 'SELECT count(*)::int FROM arrivals').finally(() => session.execute('COMMIT'));
  }
  await locker.execute('SELECT pg_advisory_lock(1)');
  const waiting = waiter.execute('SELECT pg_advisory_lock(1); SELECT pg_advisory_unlock(1)');
  const [countEarly, countLate] = [await begin(), await begin()];
  await rig.complete(...EXPAND, '--detach');
  await eventually('the expand waits', async () => (await rig.query()).blocker);
  expect(await countEarly()).toBe(0);

  // A server that starts meanwhile must not meet the settings that are held.
  const check = 'cd / && postgres -D "$(dirname "$1")" -C DateStyle';
  const afterRestart = `${await rig.value('SHOW config_file')}.test`;
  await writeFile(afterRestart, (await readConfig()).replace(/\/proc\/\d+/, `/proc/${process.pid}`));
  const { stdout } = await run('sh', ['-c', `${check} --config_file="$1"; rm "$1"`, 'sh', afterRestart]);
  expect(stdout).toMatch(/^iso, mdy/i);

  const countBetween = await begin();
  await rig.succeed('cancel');
  await eventually('ORCA is back', isOrcaOn);
  expect([await countLate(), await countBetween()]).toEqual([100, 200]);
  await locker.close();
  await waiting;
  await rig.untilPhase('finished');
  expect(await readConfig()).toBe(config);
});

test('open sessions lose and miss no row in an expand, before their tables move or after', async () => {
  const readers = await openReaders('before_expand');
  const clients = [];
  for (const way of Object.keys(WAYS)) {
    clients.push(await openClient(way, `by_${way}`));
    clients.push(await openClient(way, `insisting_${way}`, INSIST));
  }
  clients.push(await openClient('plain', 'tuned', TUNED));
  const late = await openClient('prepared', 'late', INSIST);
  const hasty = await openClient('prepared', 'hasty', TUNED);
  const everyone = [...clients, late, hasty];
  await writeAndCheck(everyone);

  // This transaction outlasts the set-up. It also keeps every table from moving, as the next one does.
  const lockAll = `BEGIN; LOCK ${everyone.map(({ table }) => table).join(', ')} IN ACCESS SHARE MODE`;
  await late.session.execute(lockAll);
  await hasty.session.execute('BEGIN');
  const hastyReaders = await openReaders('in_haste');
  for (const { session } of hastyReaders) await session.execute('BEGIN');
  const expanding = rig.complete(...EXPAND, '--lock-timeout', '0.05');
  await eventually('the tables are in use', async () => /idle in transaction/.test((await rig.query()).blocker));
  await expectEachSegmentRead(readers, 8);
  await writeAndCheck(clients);
  await late.write();
  await hasty.commitAndWrite();
  for (const { session, query } of hastyReaders) {
    expect(await queryValue(session, `${query}; COMMIT; ${query}`)).toEqual(range(8));
  }
  expect(await isOrcaOn()).toBe(false);

  const holder = await connect();
  await holder.execute(lockAll);
  await late.session.execute('COMMIT');
  await writeAndCheck(everyone);
  await eventually('ORCA is as it was', async () => (await isOrcaOn()) === SERVER.usesOrca);
  await writeAndCheck(everyone);

  await holder.execute('COMMIT');
  expect(await expanding).toMatchObject({ outcome: 'done' });
  await writeAndCheck(everyone);
  await expectEachSegmentRead(readers, 8);
  expect(await readConfig()).toBe(config);
  const { address, datadir } = (await rig.topology()).find(({ content }) => content === 7);
  expect(await rig.hosts.run(address, 'grep -c ggflow "$1/postgresql.conf" || true', [datadir])).toBe('0');
});

test('open sessions read each share of an external table once after a shrink', async () => {
  const readers = await openReaders('before_shrink');
  const withTempTables = await openReaders('beside_temp_tables');
  for (const { session } of withTempTables) await session.execute('CREATE TEMP TABLE notes (id int); DROP TABLE notes');
  const shrink = async () => expect(await rig.complete(...SHRINK)).toMatchObject({ outcome: 'done' });
  expect(await whileReading('during_shrink', shrink)).toEqual(['6 of 6', '8 of 8']);
  await expectEachSegmentRead(readers, 6);

  // These learn the new size only as they lose their temp tables, by an error.
  for (const { session, query } of withTempTables) await expect(session.execute(query)).rejects.toThrow();
  await expectEachSegmentRead(withTempTables, 6);
  await eventually('the flusher has left', async () => !(await rig.value(HAS_GUARDS)));
  await expectCatalogClean(rig, DATABASE);
});

test('sessions read each share of an external table once though the worker dies while gpexpand runs', async () => {
  const answers = await whileReading('during_expand', async () => {
    await rig.complete(...EXPAND, '--detach', '--worker-timeout', '4');
    await eventually('gpexpand has locked the catalog', () => rig.value(`SELECT ${IS_CATALOG_LOCKED}`));
    process.kill(await rig.pidOf('worker'), 'SIGKILL');
    await eventually('the segments are there', async () => segmentCount(await rig.topology()) === 8);
    await eventually('the catalog is free', () => rig.value(`SELECT NOT ${IS_CATALOG_LOCKED}`));
    await sleep(1000);
  });
  expect(answers).toEqual(['6 of 6', '8 of 8']);
  expect(await rig.complete()).toMatchObject({ outcome: 'done' });
});

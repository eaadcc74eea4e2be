// The real gateway, worker and Temporal, called with what a real cluster's segments sent.
import { readFileSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { Readable } from 'node:stream';
import { gunzipSync } from 'node:zlib';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { parse } from 'csv-parse/sync';
import fc from 'fast-check';
import { range } from '../../../lib/base/collections.js';
import { ANCHOR } from '../../../lib/gateway/attached/reading.js';
import { TAG_LENGTH } from '../../../lib/gateway/attached/tag.js';
import { rangesOf } from '../../../lib/gateway/pruning/ranges.js';
import { ensureAnalystTables } from '../../../lib/ledger/analyst-tables.js';
import { ensureGatewayTables } from '../../../lib/ledger/gateway-tables.js';
import { withSession } from '../../../lib/postgres/session.js';
import { expectSettled, startGateway } from '../../support/gateway/gateway.js';
import { RECORDING, WAREHOUSE, attachOnSandbox, call, gpHeaders, unframe } from '../../support/gateway/segments.js';
import { recordHistory, recordLatestHistory } from '../../support/histories.js';
import { openLake, unmirrored } from '../../support/lake/lake.js';
import { built } from '../../support/rig.js';

const { columns, steps } = JSON.parse(gunzipSync(readFileSync(RECORDING)));
let lake, gateway;
let commands = 0;

beforeAll(async () => {
  lake = await openLake(unmirrored(1));
  await lake.sql('CREATE TABLE lake.shape (event_id int, event_ts timestamptz, event_details text, subsystem_id int)');
  gateway = await startGateway(lake);
});
afterAll(() => lake.close());

async function attached(name) {
  await lake.create(name, 'lake.shape', { partitionBy: 'subsystem_id' });
  return attachOnSandbox(lake, name, columns);
}

const idsIn = async (name) => (await lake.rows(name)).map(([id]) => Number(id));
const sortedIds = (rows) => rows.map(([id]) => id).sort((a, b) => a - b);

const TRUSTING = { 'OPTIONS-TRUST_FILTER': 'true' };

/** A recorded PXF request, with some headers changed. */
function pxf({ headers, ...request }, changes = {}) {
  const kept = headers.filter((_, at) => !(headers[at - (at % 2)].slice(5) in changes));
  const located = kept.map((value) => (value === WAREHOUSE ? encodeURIComponent(lake.choice.catalog) : value));
  return { ...request, headers: [...located, ...gpHeaders(changes)] };
}

test('the recorded statements do what they did on the cluster', async () => {
  const { path, inserting } = await attached('events');
  for (const { sql, requests, rows } of steps) {
    const expectOk = async (request) => {
      const answer = await call(gateway, request);
      expect([sql, answer.status === 200 || answer.reason]).toEqual([sql, true]);
      return answer;
    };
    const [{ method, path: recordedPath }] = requests;
    if (recordedPath.startsWith('/pxf/')) {
      const answers = await Promise.all(requests.map((request) => expectOk(pxf(request, TRUSTING))));
      expect([sql, sortedIds(answers.flatMap(({ bytes }) => parse(bytes)))]).toEqual([sql, rows]);
    } else if (method === 'GET') {
      const answers = await Promise.all(requests.map((request) => expectOk({ ...request, path })));
      expect(answers.every(({ raw }) => raw.includes('X-GP-PROTO'))).toBe(true);
      const lines = answers.flatMap(({ bytes }) => unframe(bytes).split('\n').slice(0, -1));
      expect(sortedIds(lines.map((line) => line.split('\t')))).toEqual(rows);
    } else {
      await inserting(sql.includes('ROLLBACK') ? 'ROLLBACK' : 'COMMIT', async (tag) => {
        for (const { body, ...request } of requests)
          await expectOk({ ...request, path, body: body && body.replaceAll(body.slice(0, TAG_LENGTH), tag) });
      });
    }
  }
  expect(await lake.snapshots('events')).toHaveLength(2);
  const rows = await lake.rows('events');
  expect([rows.length, rows[0], rows[1]]).toEqual([
    4201,
    ['0', null, 'a,"b"\né', '1'],
    ['1', `${Date.parse('2025-09-01T00:00:07Z')}000`, 'event 1', '2'],
  ]);
  await expectSettled(lake, 'events');
  const id = await lake.value(`SELECT id FROM ggflow.publication WHERE state = 'published' LIMIT 1`);
  await recordHistory(lake, 'iceberg-publish', `icebergPublish/postgres/${id}`);
});

const line = (tag, id) => `${tag}\t0\t${id}\t\\N\tx\t1\n`;

/** One segment's posts for a new statement. */
function poster(path, segment = 0) {
  const statement = { PROTO: 0, XID: '1-1', CID: ++commands, 'SEGMENT-ID': segment, 'SEGMENT-COUNT': 2 };
  const post = async (SEQ, body = '', DONE = undefined, length = Buffer.byteLength(body)) => {
    const headers = [...gpHeaders({ ...statement, SEQ, DONE }), 'Content-Length', String(length)];
    const { status, reason } = await call(gateway, { method: 'POST', path, headers, body });
    return `${status} ${status === 200 ? 'OK' : reason}`;
  };
  return { post, send: async (body) => [await post(1), await post(2, body), await post(2, '', 1)] };
}

function reader(path, session = 1) {
  const query = { PROTO: 1, DATABASE: 'postgres', USER: 'ann', 'SESSION-ID': session, CID: ++commands };
  return async (changes = {}) => {
    const headers = gpHeaders({ ...query, 'SEGMENT-ID': 0, 'SEGMENT-COUNT': 1, ...changes });
    const { status, reason, bytes } = await call(gateway, { path, headers });
    return status === 200 ? unframe(bytes).split('\n').length - 1 : `${status} ${reason}`;
  };
}

describe('an attached table', () => {
  test("sends each range its rows, all from the query's first snapshot, and records what was read", async () => {
    await withSession(lake.connect(), ensureAnalystTables);
    await lake.create('ranged', 'lake.shape', { partitionBy: 'subsystem_id' });
    const query = `SELECT i AS event_id, now() AS event_ts, ''::text AS event_details, nullif(i % 4, 0) AS subsystem_id FROM generate_series(1, 10) i`;
    await lake.insert('ranged', { query });
    const split = { fieldId: 4, cuts: ['2', '3'] };
    const { path } = await attachOnSandbox(lake, 'ranged', columns, { split });
    const CID = ++commands;
    const read = (key) => reader(`${path}/${key}`)({ CID });
    const [first, ...others] = rangesOf(split).map(({ key }) => key);
    expect(await read(first)).toBe(3);
    expect(
      await lake.sql(
        `SELECT ranges_read, ranges_skipped, files_read::int, files_skipped::int FROM ggflow.reads WHERE relation = 'lake.ranged'`,
      ),
    ).toEqual([{ ranges_read: 1, ranges_skipped: 3, files_read: 1, files_skipped: 3 }]);
    await lake.insert('ranged', { query });
    expect(await Promise.all([...others, ANCHOR].map(read))).toEqual([3, 2, 2, 0]);
    expect(await reader(`${path}/${first}`)()).toBe(6);
    expect(await read('f'.repeat(16))).toMatch(/^409 .*have been changed/);
  });

  test('counts a repeated post once, and refuses one out of order', async () => {
    const { path, inserting } = await attached('repeats');
    await inserting('COMMIT', async (tag) => {
      const { post } = poster(path);
      expect(await post(2, line(tag, 1))).toMatch(/^409 .*lost the start/);
      const answers = [
        await post(1),
        await post(1),
        ...(await Promise.all([2, 2].map((at) => post(at, line(tag, 1))))),
      ];
      expect(await post(4, line(tag, 4))).toMatch(/^409 .*out of order: 3 was due/);
      expect(await post(3, '', 1)).toMatch(/^409 /);
      answers.push(await post(3, line(tag, 2)), await post(3, '', 1), await post(3, '', 1));
      expect(new Set(answers)).toEqual(new Set(['200 OK']));
      expect(await post(4, line(tag, 4))).toMatch(/^409 .*the stream has ended/);
      expect((await poster(path).send(line(tag, 1)))[1]).toMatch(/sent it before/);
    });
    expect(await idsIn('repeats')).toEqual([1, 2]);
  });

  test('refuses forged, spent, malformed and oversized rows, and publishes none of them', async () => {
    const { path, inserting } = await attached('refusals');
    let [spent, segment] = ['', 0];
    await inserting('COMMIT', async (tag) => void (spent = tag));
    for (const [bodyOf, answer] of [
      [() => line(spent, 1), /^403 permission denied/],
      [(tag) => line(tag.slice(0, 32) + spent.slice(32), 1), /^403 permission denied/],
      [(tag) => line(tag, 1) + line(spent, 2), /^400 A row belongs to another insert/],
      [(tag) => line(tag, 1).slice(0, -1), /^400 .*middle of a row/],
      [(tag) => line(tag, 2 ** 31), /^400 Column "event_id" has the value 2147483648/],
      [(tag) => line(tag, 1).replace('\\N', 'zz'), /^400 A row is not in the form/],
    ]) {
      await inserting('ROLLBACK', async (tag) => {
        expect((await poster(path, segment++ % 2).send(bodyOf(tag))).at(-1)).toMatch(answer);
      });
    }
    expect(await poster(path).post(2, '', undefined, 2 ** 30)).toMatch(/^413 /);
    expect(await poster(path, 2).post(1)).toMatch(/^400 There is no segment 2/);
    expect(await poster(path.replace(/.$/, 'x')).post(1)).toMatch(/^404 /);
    await expectSettled(lake, 'refusals');
    expect(await lake.snapshots('refusals')).toEqual([]);
  });

  test('gives a query one snapshot on every gateway, and a session the version that it chose', async () => {
    const { path, inserting } = await attached('pinned');
    const insert = (id) => inserting('COMMIT', (tag) => poster(path).send(line(tag, id)));
    await insert(1);
    const early = reader(path);
    expect(await early()).toBe(1);
    await insert(2);
    await gateway.kill();
    gateway = await startGateway(lake);
    expect([await early(), await reader(path)()]).toEqual([1, 2]);
    expect(await reader(path)({ DATABASE: 'other' })).toMatch(/^403 /);

    const [{ 'snapshot-id': first }] = await lake.snapshots('pinned');
    await withSession(lake.connect(), async (session) => {
      const [{ pid }] = await session.query('SELECT pg_backend_pid() AS pid');
      const after = async (sql) => (await session.execute(sql), reader(path, pid)());
      expect(await after(`SELECT ggflow.read_at('lake.pinned', ${first})`)).toBe(1);
      expect(await after(`BEGIN; SELECT ggflow.read_at('lake.pinned', ref := 'main', local := true)`)).toBe(2);
      expect(await after('COMMIT')).toBe(1);
      expect(await after(`SELECT ggflow.read_at('lake.pinned', as_of := now())`)).toBe(2);
    });
    await rm((await lake.files('pinned'))[0].path.replace(/^file:/, ''));
    expect(await reader(path)().catch(({ message }) => message)).toMatch(/\.parquet is missing/);
  });

  test('has a committed insert published by the sweep, after all three processes were killed', async () => {
    const { path, inserting } = await attached('crash');
    let restarted;
    await inserting('COMMIT', async (tag) => {
      await poster(path).send(line(tag, 1));
      await gateway.kill();
      for (const name of ['worker', 'temporal']) process.kill(await lake.pidOf(name), 'SIGKILL');
      restarted = startGateway(lake).then(async (started) => {
        gateway = started;
        await lake.temporal('schedule', 'trigger', '--schedule-id', 'iceberg-outbox/postgres');
      });
    });
    await restarted;
    expect(await idsIn('crash')).toEqual([1]);
    await expectSettled(lake, 'crash');
    const { workflowId } = (
      await lake.client.schedule.getHandle('iceberg-outbox/postgres').describe()
    ).info.recentActions.at(-1).action.workflow;
    await recordHistory(lake, 'iceberg-sweep', workflowId);
    await recordLatestHistory(lake, 'iceberg-refresh', 'icebergRefresh');
  });
});

describe('a foreign table', () => {
  const [writes, [read]] = ['POST', 'GET'].map(
    (method) =>
      steps.find(({ requests: [first] }) => first.method === method && first.path.startsWith('/pxf')).requests,
  );
  const messageOf = async (request) => JSON.parse((await call(gateway, request)).bytes).message;
  const statement = () => ({ 'SESSION-ID': 1, XID: `1-${++commands}`, 'DATA-DIR': 'ns.sink' });

  test('is told what is wrong with its request', async () => {
    for (const [request, changes, message] of [
      [read, { 'OPTIONS-WAREHOUSE_LOCATION': lake.folder }, /does not serve this catalog/],
      [read, { 'OPTIONS-CATALOG_IMPL': undefined, 'OPTIONS-URI': 'http://127.0.0.1:1' }, /does not serve this catalog/],
      [read, { 'DATA-DIR': '%2Fetc.x' }, /holds a slash/],
      [read, { 'DATA-DIR': '%ff' }, /not percent-encoded/],
      [read, { ...TRUSTING, FILTER: 'a0c23s9d1o5' }, /filter is malformed/],
      [read, { 'ATTR-NAME0': 'other' }, /no column "other"/],
      [read, { 'ATTR-TYPENAME0': 'date' }, /is int in ns.events and date here/],
      [read, { ATTRS: 5 }, /does not describe column 5/],
      [read, { PROTO: 1 }, /for pxf_fdw alone/],
      [writes[0], { 'OPTIONS-AUTOCOMMIT_INSERT': undefined }, /cannot be rolled back/],
      [writes[0], { XID: '1798197916-0000000014' }, /does not tell a transaction's statements apart/],
      [writes[0], {}, /has ended already/],
    ])
      expect(await messageOf(pxf(request, changes))).toMatch(message);
  });

  test("gives every row, whatever the wrapper's filter, unless it has trust_filter", async () => {
    const { requests, rows } = steps.find(({ sql }) => sql.includes('event_id < 1000'));
    const countWith = async (changes) =>
      (await Promise.all(requests.map((request) => call(gateway, pxf(request, changes))))).flatMap(({ bytes }) =>
        parse(bytes),
      ).length;
    expect([await countWith({}), await countWith(TRUSTING)]).toEqual([4201, rows.length]);
  });

  test('gets no snapshot if a segment fails or never calls', async () => {
    await lake.create('sink', 'lake.shape');
    const [failing, absent] = [statement(), statement()];
    const answers = await Promise.all([
      ...writes.map((write, at) => call(gateway, pxf(at ? write : { ...write, body: 'x,,,\n' }, failing))),
      ...writes.slice(1).map((write) => call(gateway, pxf(write, absent))),
    ]);
    expect(answers[0].reason).toMatch(/Column "event_id" has the value x/);
    for (const { reason } of answers.slice(writes.length)) expect(reason).toMatch(/takes no part in this insert/);
    await expectSettled(lake, 'sink');
    expect(await lake.snapshots('sink')).toEqual([]);
  });
});

test('each share of a cold leaf goes to one segment, whichever segments ask, and a rescan gets the same', async () => {
  // Only the built code finds the package's version.
  const { claimedShares } = await import(built('lib/gateway/shared/pins.js'));
  await withSession(lake.connect(), ensureGatewayTables);
  const connections = { shared: (_, work) => withSession(lake.connect(), work) };
  const askers = fc.uniqueArray(fc.nat(99), { minLength: 1, maxLength: 4 });
  for (const [scan, [shares, segments]] of fc.sample(fc.tuple(fc.nat(6), askers), { seed: 1, numRuns: 8 }).entries()) {
    const request = { database: 'postgres', query: [String(scan)] };
    const ask = () =>
      Promise.all(
        segments.map((segment) => Readable.from(claimedShares(connections, request, shares, segment)).toArray()),
      );
    const taken = await ask();
    expect([taken.flat().sort(), await ask()]).toEqual([range(shares), taken]);
  }
});

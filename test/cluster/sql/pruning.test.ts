// A filter skips files, and never changes the answer. FILTERS and SEED lengthen and vary the random part.
import { open } from 'node:fs/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { range } from '../../../lib/base/collections.js';
import { seededRandom } from '../../../lib/base/random.js';
import { withSession } from '../../../lib/postgres/session.js';
import { startGateway } from '../../support/gateway/gateway.js';
import { openSqlLake } from '../support/analysts.js';
import { COLUMNS, FUNCTIONS, randomFilter, rowsOf } from '../support/filters.js';
import { OPTIMIZERS, plan, rangesIn, use, withOnlyFiles } from '../support/reads.js';

const UTC = `SET TimeZone = 'UTC';`;
const MARCH = `ts >= '2020-03-01' AND ts < '2020-04-01'`;
const isMarch = ({ partition }) => partition[0] === (2020 - 1970) * 12 + 2;
let lake, inMarch;

async function fill(name, source, options, ...flags) {
  await lake.create(name, source, options);
  await lake.insert(name, { from: source });
  return JSON.parse(await lake.attach(name, name, '--json', ...flags));
}

beforeAll(async () => {
  lake = await openSqlLake();
  await lake.psql(`${FUNCTIONS};
    CREATE TABLE lake.decade_copy (${COLUMNS}) DISTRIBUTED BY (id);
    INSERT INTO lake.decade_copy SELECT * FROM (${rowsOf(-96, 23)}) r (id, ts) WHERE (ts >= '2016-01-01Z') IS NOT FALSE`);
  expect(await fill('decade', 'lake.decade_copy', { partitionBy: 'month(ts)' })).toMatchObject({
    pruneBy: 'ts',
    ranges: 125,
  });
  await lake.psql(
    `CREATE TABLE lake.spring_copy AS SELECT * FROM lake.decade_copy WHERE ts >= '2020-01-01Z' AND ts < '2020-08-01Z'`,
  );
  expect(await fill('spring', 'lake.spring_copy', { partitionBy: 'month(ts)' }, '--max-ranges', '12')).toMatchObject({
    ranges: 12,
    needsPlanner: false,
  });
  [inMarch] = await lake.psql(`${UTC} SELECT count(*) FROM lake.decade_copy WHERE ${MARCH}`);
  await lake.psql(`
    CREATE FUNCTION lake.count_from(timestamptz) RETURNS bigint LANGUAGE plpgsql AS
      $$ BEGIN RETURN (SELECT count(*) FROM lake.decade WHERE ts >= $1 AND ts < $1 + interval '1 month'); END $$;
    CREATE FUNCTION lake.rows_in(timestamptz, timestamptz) RETURNS SETOF lake.decade LANGUAGE sql STABLE AS
      'SELECT * FROM lake.decade WHERE ts >= $1 AND ts < $2';
    CREATE FUNCTION lake.count_march() RETURNS bigint LANGUAGE sql AS $$ SELECT count(*) FROM lake.decade WHERE ${MARCH} $$`);
});
afterAll(() => lake.close());

describe.each(OPTIMIZERS)('a table of 120 months, with the %s', (optimizer) => {
  const settings = use(optimizer) + UTC;
  const count = `SELECT count(*) FROM lake.decade WHERE ${MARCH}`;
  // After five runs, the server considers a plan that does not know the values.
  const RUNS = 8;

  test.each([
    ['a plain statement', `${count};`, 1],
    [
      'a prepared statement',
      `PREPARE q (timestamptz, timestamptz) AS SELECT count(*) FROM lake.decade WHERE ts >= $1 AND ts < $2;
       ${`EXECUTE q ('2020-03-01', '2020-04-01');`.repeat(RUNS)}`,
      RUNS,
    ],
    ['a PL/pgSQL function', `SELECT lake.count_from('2020-03-01');`.repeat(RUNS), RUNS],
    // ORCA does not inline it, so its query is planned without the values.
    ...(optimizer === 'orca'
      ? []
      : [['an SQL function of rows', `SELECT count(*) FROM lake.rows_in('2020-03-01', '2020-04-01');`, 1]]),
    ['an SQL function with constants', 'SELECT lake.count_march();', 1],
    [
      'a statement of 10 kB',
      `SELECT count(*) FROM lake.decade WHERE id NOT IN (${range(1500).map((at) => 100_000 + at)}) AND ${MARCH};`,
      1,
    ],
    ['a cursor', `BEGIN; DECLARE c CURSOR FOR ${count}; FETCH c; COMMIT;`, 1],
  ])("%s reads only its month's files", async (_, script, times) => {
    const counts = await withOnlyFiles(lake, 'decade', isMarch, () => lake.psql(settings + script));
    expect(counts).toEqual(Array(times).fill(inMarch));
  });

  test("so does a driver's statement with parameters", () =>
    withSession(lake.connect(), async (session) => {
      await session.execute(settings);
      const text = 'SELECT count(*) FROM lake.decade WHERE ts >= $1 AND ts < $2';
      await withOnlyFiles(lake, 'decade', isMarch, async () => {
        for (const name of [undefined, ...Array(RUNS).fill('named')])
          expect((await session.client.query({ name, text, values: ['2020-03-01', '2020-04-01'] })).rows).toEqual([
            { count: inMarch },
          ]);
      });
    }));

  test('a plan that is kept does not go on pruning for a time zone that has changed', async () => {
    const script = (table) => `${settings}
      PREPARE q AS SELECT count(*) FROM ${table} WHERE ts >= date '2020-03-01' AND ts < timestamp '2020-04-01';
      EXECUTE q; SET TimeZone = 'Asia/Tokyo'; EXECUTE q; SET TimeZone = 'America/Lima'; EXECUTE q`;
    const wanted = await lake.psql(script('lake.decade_copy'));
    expect([await lake.psql(script('lake.decade')), await lake.psql(script('lake.spring'))]).toEqual([wanted, wanted]);
  });

  test('ggflow.reads shows what was read and skipped', async () => {
    const last = `SELECT relation, files_read, files_skipped, ranges_read, ranges_skipped, bytes_read FROM ggflow.reads
                   WHERE session_id = current_setting('gp_session_id')::int ORDER BY began DESC LIMIT 1;`;
    const files = await lake.files('decade');
    const bytes = files.reduce((total, file) => total + file.sizeInBytes, 0);
    const lines = await lake.psql(
      `${settings} ${count}; ${last} SELECT count(*) FROM lake.decade; SELECT pg_sleep(2); ${last}`,
    );
    expect(lines[1]).toBe(`lake.decade|1|${files.length - 1}|1|124|${files.find(isMarch).sizeInBytes}`);
    expect(lines[3]).toBe(`lake.decade|${files.length}|0|125|0|${bytes}`);
  });

  test('ORCA plans over a few ranges if asked to, also for parameters, and leaves other views to the planner', async () => {
    const isByPlanner = async (table) => /Postgres/.test(await plan(lake, `SELECT id FROM lake.${table}`, settings));
    expect([await isByPlanner('spring'), await isByPlanner('decade')]).toEqual([optimizer === 'planner', true]);
    const script = `PREPARE q (timestamptz, timestamptz) AS SELECT count(*) FROM lake.spring WHERE ts >= $1 AND ts < $2;
      ${`EXECUTE q ('2020-03-01', '2020-04-01');`.repeat(RUNS)}`;
    expect(await withOnlyFiles(lake, 'spring', isMarch, () => lake.psql(settings + script))).toEqual(
      Array(RUNS).fill(inMarch),
    );
  });

  test('these forms of filter prune, as the manual says', async () => {
    const FORMS = {
      [`ts BETWEEN '2020-03-01' AND '2020-03-20'`]: ['orca', 'planner'],
      [`ts = '2020-03-02' OR ts = '2020-05-02'`]: ['orca', 'planner'],
      [`NOT (ts < '2020-03-01' OR ts >= '2020-04-01')`]: ['orca', 'planner'],
      ['ts IS NULL']: ['orca', 'planner'],
      [`ts > now() - interval '1 day'`]: ['orca', 'planner'],
      [`ts IN ('2020-03-02', '2020-05-02')`]: ['planner'],
      [`ts >= date '2020-03-01' AND ts < date '2020-04-01'`]: ['orca'],
      [`ts >= timestamp '2020-03-01' AND ts < timestamp '2020-04-01'`]: ['orca'],
      [`ts::date = '2020-03-02'`]: [],
      [`date_trunc('month', ts) = '2020-03-01'`]: [],
      [`ts = (SELECT max(ts) FROM lake.decade_copy)`]: [],
      [`ts IN (SELECT ts FROM lake.decade_copy WHERE id = 1)`]: [],
      [`ts = '2020-03-02' OR id = 1`]: [],
    };
    const found = {};
    for (const form of Object.keys(FORMS))
      found[form] = rangesIn(await plan(lake, `SELECT id FROM lake.spring WHERE ${form}`, settings)) <= 2;
    expect(found).toEqual(
      Object.fromEntries(Object.entries(FORMS).map(([form, by]) => [form, by.includes(optimizer)])),
    );
  });
});

describe('random filters', () => {
  const LAYOUTS = {
    ts: { partitionBy: 'month(ts)' },
    wall: { partitionBy: 'month(wall), bucket(2, id)' },
    day: { partitionBy: 'month(day)' },
    k: { partitionBy: 'k' },
    amount: { partitionBy: 'truncate(1000, amount)' },
    region: { partitionBy: 'region' },
  };
  const ZONES = ['UTC', 'Asia/Kolkata', 'America/Los_Angeles'];
  const FILTERS = Number(process.env.FILTERS || 30);
  const SEED = Number(process.env.SEED || 1);

  beforeAll(async () => {
    await lake.psql(`CREATE TABLE lake.year (${COLUMNS}) DISTRIBUTED BY (id); INSERT INTO lake.year ${rowsOf(0, 9)}`);
    for (const [column, layout] of Object.entries(LAYOUTS))
      expect(
        await fill(
          `by_${column}`,
          'lake.year',
          layout,
          '--max-ranges',
          '12',
          ...(column === 'amount' ? ['--prune-by', column] : []),
        ),
      ).toMatchObject({ pruneBy: column, needsPlanner: false });
  });

  // While this transaction holds them, the views keep their ranges, and rows arrive on both sides of those.
  let holder;
  beforeAll(async () => {
    holder = await lake.connect();
    await holder.execute('BEGIN');
    const late = `(${rowsOf(-3, -1)}) UNION ALL (${rowsOf(10, 14)}) UNION ALL SELECT 1, NULL, NULL, NULL, 15, NULL, 'new'`;
    await lake.psql(
      `CREATE TABLE lake.late (LIKE lake.year); INSERT INTO lake.late ${late}; INSERT INTO lake.year TABLE lake.late`,
    );
    for (const column of Object.keys(LAYOUTS)) {
      await holder.execute(`SELECT FROM lake.by_${column} WHERE false`);
      await lake.insert(`by_${column}`, { from: 'lake.late' });
    }
  });
  afterAll(() => holder.close());

  async function expectSame(view, copy, filters, optimizer) {
    const script = (table) =>
      filters
        .map(
          ([zone, where]) =>
            `SET TimeZone = '${zone}'; SELECT count(*), sum(hashtext(t::text)) FROM ${table} t WHERE ${where};`,
        )
        .join('\n');
    // The planner's answer for a plain table is the one that counts.
    const [got, wanted] = await Promise.all([
      lake.psql(use(optimizer) + script(view)),
      lake.psql(use('planner') + script(copy)),
    ]);
    expect(filters.flatMap((filter, at) => (got[at] === wanted[at] ? [] : [[...filter, got[at], wanted[at]]]))).toEqual(
      [],
    );
    expect(new Set(wanted).size).toBeGreaterThan(filters.length / 4);
  }

  const filtersOf = (column, count) => {
    const random = seededRandom(100 * SEED + Object.keys(LAYOUTS).indexOf(column));
    return [['UTC', 'true'], ...range(count).map(() => [ZONES[random(ZONES.length)], randomFilter(random, column)])];
  };

  describe.each(OPTIMIZERS)('with the %s', (optimizer) => {
    test.each(Object.keys(LAYOUTS))('give what a native copy gives, over stale ranges of %s', (column) =>
      expectSame(`lake.by_${column}`, 'lake.year', filtersOf(column, FILTERS), optimizer),
    );
    test('give what a native copy gives, over 120 months', () =>
      expectSame('lake.decade', 'lake.decade_copy', filtersOf('ts', Math.ceil(FILTERS / 3)), optimizer));
  });
});

test('all ranges of a statement read one snapshot, through two gateways, however late they are asked for', async () => {
  const second = await startGateway(lake);
  try {
    await lake.psql(`CREATE TABLE lake.before (${COLUMNS}) DISTRIBUTED BY (id); INSERT INTO lake.before ${rowsOf(0, 23)};
      CREATE FUNCTION lake.dawdle(int) RETURNS boolean LANGUAGE plpgsql VOLATILE AS
        'BEGIN IF $1 IN (0, 100) THEN PERFORM pg_sleep(15); END IF; RETURN true; END'`);
    await fill('moving', 'lake.before', { partitionBy: 'month(ts)' }, '--gateway', second.address);
    let hasEnded = false;
    const reading = lake
      .psql('SELECT count(*), sum(id) FROM lake.moving WHERE lake.dawdle(id)')
      .finally(() => (hasEnded = true));
    await sleep(2000);
    await lake.insert('moving', { query: 'SELECT * FROM lake.before WHERE id % 2 = 1', overwrite: true });
    expect(hasEnded).toBe(false);
    expect(await reading).toEqual(await lake.psql('SELECT count(*), sum(id) FROM lake.before'));
    expect(await lake.psql('SELECT count(*) FROM lake.moving')).toEqual(['480']);
  } finally {
    await second.kill();
  }
});

test('--prune-by skips the row groups of a sorted file, and says so if the files are not sorted', async () => {
  await lake.psql(
    `CREATE TABLE lake.numbers AS SELECT i AS id, md5(i::text) AS note, hashint4(i) AS scattered FROM generate_series(1, 600000) i DISTRIBUTED BY (id)`,
  );
  const properties = { 'write.parquet.row-group-size-bytes': String(2 ** 20) };
  const { ranges } = await fill('sorted', 'lake.numbers', { sortBy: 'id', properties }, '--prune-by', 'id');
  expect(ranges).toBeGreaterThan(5);
  const totals = (table, where) => `SELECT count(*), sum(hashtext(note)) FROM lake.${table} WHERE ${where}`;
  expect(await lake.psql(totals('sorted', 'true'))).toEqual(await lake.psql(totals('numbers', 'true')));

  // Spoils the first row group of each file.
  for (const { path } of await lake.files('sorted')) {
    const file = await open(path.replace(/^file:/, ''), 'r+');
    await file.write(Buffer.alloc(20_000, 0xff), 0, 20_000, 4);
    await file.close();
  }
  expect(await lake.psql(totals('sorted', 'id > 590000'))).toEqual(await lake.psql(totals('numbers', 'id > 590000')));
  expect(await lake.errorOf(totals('sorted', 'id < 10'))).toMatch(/\.parquet/);

  const flags = ['attach', 'ns.sorted', '--as', 'lake.unsorted', '--gateway', lake.gateway.address, '--prune-by'];
  expect(await lake.iceberg(...flags, 'absent')).toMatchObject({
    exitCode: 2,
    stderr: expect.stringContaining('no column "absent"'),
  });
  expect(await lake.iceberg(...flags, 'scattered')).toMatchObject({
    exitCode: 0,
    stderr: expect.stringContaining('Sort the table by it'),
  });
});

test('inserts, time travel and grants work through ranges', async () => {
  await lake.psql(`CREATE TABLE lake.first (${COLUMNS}) DISTRIBUTED BY (id); INSERT INTO lake.first ${rowsOf(0, 2)}`);
  await fill('history', 'lake.first', { partitionBy: 'month(ts)' });
  const [{ 'snapshot-id': first }] = await lake.snapshots('history');
  await lake.sql(
    'CREATE ROLE analyst; GRANT USAGE ON SCHEMA lake TO analyst; GRANT SELECT, INSERT ON lake.history TO analyst',
  );
  try {
    const count = 'SELECT count(*) FROM lake.history;';
    const script = `SET ROLE analyst; INSERT INTO lake.history ${rowsOf(20, 20)}; ${count}
      SELECT ggflow.read_at('lake.history', snapshot_id := ${first}); ${count}`;
    expect(await lake.psql(script)).toEqual(['160', 't', '120']);
    const behind = await lake.sql(
      `SELECT relname FROM pg_class WHERE relname ~ '^(read|rows)_' AND has_table_privilege('analyst', oid, 'SELECT')`,
    );
    expect(behind).toEqual([]);
  } finally {
    await lake.sql('DROP OWNED BY analyst; DROP ROLE analyst');
  }
});

test.each(OPTIMIZERS)("a driver's statements with parameters insert and read, with the %s", async (optimizer) => {
  await lake.create(optimizer, 'lake.shape', { partitionBy: 'bucket(4, event_id), day(event_ts)' });
  await lake.attach(optimizer);
  await withSession(lake.connect(), async (session) => {
    await session.execute(`${use(optimizer)} SET gp_external_max_segs = 2`);
    const insert = (id) =>
      session.execute(`INSERT INTO lake.${optimizer} VALUES ($1, $2, $3, 1)`, [id, '2024-01-01Z', 'x']);
    const count = () => session.query(`SELECT count(*)::int FROM lake.${optimizer} WHERE event_id > $1`, [0]);
    await insert(1);
    await session.execute('BEGIN');
    await insert(2);
    expect([await count(), await count()]).toEqual([[{ count: 1 }], [{ count: 1 }]]);
    await session.execute('COMMIT');
    expect([await count(), await count()]).toEqual([[{ count: 2 }], [{ count: 2 }]]);
  });
});

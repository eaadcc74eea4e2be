// What the planner is told, and how that and the ranges are kept fresh. Needs the extension pxf_fdw on every host.
import { readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { withSession } from '../../../lib/postgres/session.js';
import { eventually } from '../../support/rig.js';
import { SERVER } from '../../support/server.js';
import { openSqlLake } from '../support/analysts.js';
import { COLUMNS, rowsOf } from '../support/filters.js';
import { createIcebergServer } from '../support/pxf-server.js';
import { OPTIMIZERS, estimatedRows, plan, rangesIn, use } from '../support/reads.js';

const FOLDER = fileURLToPath(new URL('../../../.tools/tpch', import.meta.url));
const { tables, queries } = JSON.parse(readFileSync(`${FOLDER}/tpch.json`, 'utf8'));
const PARTITIONS = { lineitem: 'month(l_shipdate)', orders: 'year(o_orderdate)', customer: 'c_mktsegment' };
let lake;

const refresh = async (...args) => JSON.parse(await lake.succeed('iceberg', 'attach', ...args, '--refresh', '--json'));

function expectWithinTwice(pairs) {
  expect(pairs.filter(([, estimate, actual]) => estimate > 2 * actual || estimate < actual / 2)).toEqual([]);
  expect(pairs.length).toBeGreaterThan(0);
}

async function joinedAndGrouped(orders, lines, optimizer) {
  const pairs = [];
  for (const query of [
    `SELECT * FROM ${orders} JOIN ${lines} ON l_orderkey = o_orderkey`,
    `SELECT l_orderkey FROM ${lines} GROUP BY 1`,
    `SELECT l_partkey FROM ${lines} GROUP BY 1`,
  ]) {
    const actual = await lake.value(`SELECT count(*)::int FROM (${query}) q`);
    pairs.push([query, await estimatedRows(lake, query, use(optimizer)), actual]);
  }
  return pairs;
}

beforeAll(async () => {
  lake = await openSqlLake();
  await createIcebergServer(lake, lake.gateway);
  await lake.psql('DROP SCHEMA IF EXISTS cold CASCADE; CREATE SCHEMA cold');
  for (const [name, columns] of Object.entries(tables)) {
    await lake.psql(`CREATE TABLE lake.${name} (${columns.map((each) => each.join(' '))}) DISTRIBUTED BY (${columns[0][0]});
      \\copy lake.${name} FROM '${FOLDER}/${name}.csv' CSV
      ${name === 'orders' ? 'UPDATE lake.orders SET o_clerk = NULL WHERE o_custkey % 5 = 0;' : ''} ANALYZE lake.${name}`);
    await lake.create(name, `lake.${name}`, { partitionBy: PARTITIONS[name] });
    await lake.insert(name, { from: `lake.${name}` });
  }
  await lake.succeed('iceberg', 'attach', 'ns', '--schema', 'cold', '--gateway', lake.gateway.address);
  await lake.attach('orders', 'urgent', '--where', `o_orderpriority = '1-URGENT'`, '--select', 'o_orderkey');
  await lake.attach('orders', 'few_orders', '--max-ranges', '12');
  await lake.attach('lineitem', 'few_lineitem', '--max-ranges', '12');
  await lake.attach('orders', 'whole_orders', '--prune-by', 'none');
});
afterAll(() => lake.sql('DROP SCHEMA cold CASCADE; DROP EXTENSION pxf_fdw CASCADE').finally(lake.close));

describe.each(OPTIMIZERS)('the %s', (optimizer) => {
  test("estimates TPC-H's rows within a factor of two", async () => {
    const pairs = [];
    for (const query of [
      ...Object.keys(tables).map((name) => `SELECT * FROM cold.${name}`),
      `SELECT * FROM cold.lineitem WHERE l_shipdate >= '1994-01-01' AND l_shipdate < '1995-01-01'`,
      `SELECT * FROM cold.lineitem WHERE l_shipdate BETWEEN '1995-09-01' AND '1995-09-30'`,
      `SELECT * FROM cold.lineitem WHERE l_quantity < 24 AND l_shipmode = 'AIR'`,
      `SELECT * FROM cold.orders WHERE o_orderdate < '1993-01-01'`,
      'SELECT * FROM cold.orders WHERE o_clerk IS NULL',
      `SELECT * FROM cold.customer WHERE c_mktsegment = 'BUILDING'`,
      'SELECT * FROM cold.part WHERE p_size = 15',
      'SELECT * FROM cold.supplier WHERE s_acctbal < 1000',
      'SELECT * FROM cold.part JOIN cold.lineitem ON l_partkey = p_partkey',
      'SELECT * FROM cold.part JOIN cold.partsupp ON ps_partkey = p_partkey',
      'SELECT * FROM cold.supplier JOIN cold.nation ON s_nationkey = n_nationkey',
      'SELECT * FROM lake.urgent',
      'SELECT * FROM lake.few_orders',
      `SELECT * FROM lake.few_orders WHERE o_orderdate < '1993-01-01'`,
      'SELECT * FROM lake.whole_orders JOIN cold.lineitem ON l_orderkey = o_orderkey',
      'SELECT * FROM lake.whole_orders JOIN lake.few_lineitem ON l_orderkey = o_orderkey',
    ]) {
      const actual = await lake.value(`SELECT count(*)::int FROM (${query.replaceAll('cold.', 'lake.')}) q`);
      pairs.push([query, await estimatedRows(lake, query, use(optimizer)), actual]);
    }
    expectWithinTwice(pairs);
  });

  if (optimizer === 'orca')
    test('estimates a join and groupings of views with few ranges within a factor of two', async () =>
      expectWithinTwice(await joinedAndGrouped('lake.few_orders', 'lake.few_lineitem', optimizer)));

  // A target that is missed: the Postgres planner looks up no column's statistics through a union. See docs/sql-speed.md.
  test.failing('is known to misjudge a join and groupings of views with many ranges', async () =>
    expectWithinTwice(await joinedAndGrouped('cold.orders', 'cold.lineitem', optimizer)),
  );

  // Each Motion takes a process on every segment.
  test('plans TPC-H with no Motion for each of many ranges, and a plain query with none for each of a few', async () => {
    const grouped = tables.lineitem.map(
      ([name]) => `SELECT ${name}, count(DISTINCT l_comment) FROM lineitem WHERE l_shipdate > '1993-01-01' GROUP BY 1`,
    );
    const joined = ['l_linenumber = s_nationkey', 'l_tax = s_acctbal', 'l_linestatus = s_name'].map(
      (on) => `SELECT count(*) FROM lineitem FULL JOIN supplier ON ${on}`,
    );
    const copied = `INSERT INTO lake.lineitem SELECT * FROM lineitem WHERE l_shipdate > '1993-01-01'`;
    const many = [];
    for (const query of [...queries, ...grouped, ...joined, copied]) {
      const motions = (
        await plan(lake, query, `${use(optimizer)} SET search_path = cold; SET statement_timeout = '60s';`)
      ).match(/ Motion /g).length;
      if (motions > 20) many.push([query, motions]);
    }
    for (const query of [
      "SELECT count(*) FROM lake.few_orders WHERE o_orderdate > '1994-01-01'",
      'SELECT count(*) FROM lake.few_orders JOIN partsupp ON ps_partkey = o_custkey',
    ]) {
      const motions = (await plan(lake, query, `${use(optimizer)} SET search_path = cold;`)).match(/ Motion /g).length;
      if (motions > 3) many.push([query, motions]);
    }
    expect(many).toEqual([]);
  });

  test("estimates a row's width within a factor of two of a native table's", async () => {
    const width = async (table) =>
      Number(/width=(\d+)/.exec(await plan(lake, `SELECT * FROM ${table}`, use(optimizer)))[1]);
    const pairs = [];
    for (const name of Object.keys(tables))
      pairs.push([name, await width(`cold.${name}`), await width(`lake.${name}`)]);
    expectWithinTwice(pairs);
  });
});

test('the printed DDL makes a foreign table, which gets statistics, and later ones from our jobs', async () => {
  await lake.psql(
    await lake.succeed('iceberg', 'attach', 'ns.part', '--as', 'lake."Part ft"', '--print-foreign', 'iceberg_server'),
  );
  const digest = (table) => lake.psql(`SELECT count(*), sum(hashtext(t::text)) FROM ${table} t`);
  expect(await digest('lake."Part ft"')).toEqual(await digest('lake.part'));
  const stated = () => lake.value(`SELECT reltuples::int FROM pg_class WHERE relname = 'Part ft'`);
  const rows = await lake.value('SELECT count(*)::int FROM lake.part');
  expect((await refresh('ns.part')).tables.map(({ view }) => view)).toEqual(['cold.part', 'lake."Part ft"']);
  expect(await stated()).toBe(rows);
  const [size] = await lake.sql(
    `SELECT n_distinct, histogram_bounds::text AS bounds FROM pg_stats WHERE tablename = 'Part ft' AND attname = 'p_size'`,
  );
  expect(size).toEqual({ n_distinct: 50, bounds: expect.stringMatching(/^\{1,.*,50\}$/) });
  // The wrapper's own figure, as the manual says.
  expect(await plan(lake, 'TABLE lake."Part ft"', use('planner'))).toMatch(
    SERVER.isVersion6 ? /^Gather.* rows=1000 / : /Foreign Scan.* rows=1000 /,
  );
  await lake.insert('part', { from: 'lake.part' });
  expect(await stated()).toBe(2 * rows);
});

describe('as a table grows', () => {
  const ranges = async () => rangesIn(await plan(lake, 'TABLE lake.growing'));
  const estimate = () => estimatedRows(lake, 'TABLE lake.growing');
  const addMonths = (first, last) =>
    lake.insert('growing', {
      query: `SELECT * FROM lake.months WHERE ts >= '2024-01-01Z'::timestamptz + interval '${first} months' AND ts < '2024-01-01Z'::timestamptz + interval '${last + 1} months'`,
    });

  beforeAll(async () => {
    await lake.psql(
      `CREATE TABLE lake.months (${COLUMNS}) DISTRIBUTED BY (id); INSERT INTO lake.months ${rowsOf(0, 60)}`,
    );
    await lake.create('growing', 'lake.months', { partitionBy: 'month(ts)' });
    await lake.attach('growing');
  });

  test('an insert job brings ranges and statistics along, also for a small new partition', async () => {
    expect([await ranges(), await estimate()]).toEqual([1, expect.any(Number)]);
    await addMonths(0, 11);
    expect(await ranges()).toBe(17);
    expectWithinTwice([['a year', await estimate(), 12 * 39]]);
    await addMonths(12, 12);
    expect(await ranges()).toBe(18);
  });

  test('a refresh holds up no query, gives the old ranges new statistics, and leaves the rest to the sweep', async () => {
    await withSession(lake.connect(), async (holder) => {
      await holder.execute('BEGIN; SELECT count(*) FROM lake.growing');
      await addMonths(13, 47);
      let isRefreshing = true;
      const refreshing = lake
        .iceberg('attach', '--as', 'lake.growing', '--refresh')
        .finally(() => (isRefreshing = false));
      while (isRefreshing) await lake.psql(`SET lock_timeout = '1ms'; SELECT 1 FROM lake.growing WHERE ts IS NULL`);
      expect(await refreshing).toMatchObject({
        exitCode: 0,
        stderr: expect.stringContaining('is in use, so only its statistics are new'),
      });
      expect(await ranges()).toBe(18);
      expectWithinTwice([['four years', await estimate(), 48 * 39]]);
      expect(await holder.query('SELECT count(*)::int FROM lake.growing')).toEqual([{ count: 48 * 39 }]);
    });
    await lake.sweep();
    await eventually('the sweep has changed the ranges', async () => (await ranges()) === 53);
    const left = await lake.value(
      `SELECT count(*)::int FROM pg_class WHERE relname LIKE 'read\\_' || (SELECT id FROM ggflow.attachment WHERE relation = 'lake.growing'::regclass) || '%'`,
    );
    expect(left).toBe(54);
  });

  test('an SQL insert is followed by a refresh, and ANALYZE and VACUUM leave the statistics be', async () => {
    await lake.psql(
      `INSERT INTO lake.growing SELECT m.* FROM lake.months m, generate_series(1, 9) WHERE ts < '2025-01-01Z' AND ts >= '2024-01-01Z'; SELECT ggflow.wait()`,
    );
    await lake.sweep();
    await eventually('the estimate has grown', async () => (await estimate()) > 5000);
    await lake.psql('ANALYZE; VACUUM');
    expectWithinTwice([['all', await estimate(), (48 + 9 * 12) * 39]]);
  });

  test('--refresh takes another column, and refuses what is not attached', async () => {
    expect((await refresh('ns.growing', '--prune-by', 'day')).tables).toMatchObject([
      { view: 'lake.growing', pruneBy: 'day' },
    ]);
    expect(rangesIn(await plan(lake, `SELECT id FROM lake.growing WHERE day = '2025-06-09'`))).toBe(1);
    expect((await refresh('--as', 'lake.growing', '--prune-by', 'none')).tables[0].ranges).toBeUndefined();
    expect(await ranges()).toBe(1);
    expect(await lake.iceberg('attach', '--as', 'lake.months', '--refresh')).toMatchObject({ exitCode: 2 });
  });
});

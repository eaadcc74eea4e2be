import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { alterTable } from '../../../lib/iceberg/evolve/alter.js';
import { commitChange } from '../../../lib/iceberg/evolve/change.js';
import { currentSchema } from '../../../lib/iceberg/format/metadata.js';
import { withSession } from '../../../lib/postgres/session.js';
import { segmentCount } from '../../../lib/topology/model/topology.js';
import { recordHistory } from '../../support/histories.js';
import { nameOf, openLake, spreadBy } from '../../support/lake/lake.js';
import { eventually } from '../../support/rig.js';
import { refusal } from '../../support/runs.js';

const SALES = { from: 'lake.sales' };
const SECOND_DAY = `sold >= '2026-01-02' AND sold < '2026-01-03'`;
let lake, segments;

const count = async (name) => (await lake.ask('totals', name, 'id')).rows;
const alter = (name, alteration) =>
  commitChange(lake.catalog, nameOf(name), (metadata) => alterTable(metadata, alteration));
const writersOf = (files) => new Set(files.map(({ path }) => path.split('/').at(-1).slice(0, 5))).size;

/** Does `meanwhile` when an insert has written its files and not yet committed. */
async function beforeCommit(name, input, meanwhile) {
  const hold = await lake.hold('after.writeShare');
  const handle = await lake.start('icebergInsert', name, input);
  await hold.reached();
  try {
    await meanwhile(handle);
  } finally {
    await hold.release();
  }
  return lake.resultOf(handle);
}

beforeAll(async () => {
  lake = await openLake();
  segments = segmentCount(await lake.topology());
  await lake.sql(`CREATE TABLE lake.sales (id int NOT NULL, sold timestamp, shop int, doc json) ${spreadBy('id')}`);
  await lake.sql(`INSERT INTO lake.sales SELECT i, timestamp '2026-01-01' + i % 72 * interval '1 hour', i / 5 % 2, '{}'
                    FROM generate_series(1, 720) i`);
});
afterAll(() => lake.close());

test('create takes the primary key as the identifier where its types allow', async () => {
  await lake.sql(
    'CREATE TABLE lake.keyed (a int, b text, c int, PRIMARY KEY (b, a)); CREATE TABLE lake.floaty (a float8 PRIMARY KEY)',
  );
  const { metadata } = await lake.create('keyed', 'lake.keyed');
  expect(currentSchema(metadata)).toMatchObject({
    'identifier-field-ids': [1, 2],
    fields: [{ required: true }, { required: true }, { required: false }],
  });
  expect(await lake.iceberg('create', 'ns.floaty', '--like', 'lake.floaty')).toMatchObject({
    exitCode: 0,
    stderr: expect.stringContaining('The primary key is left out'),
  });
  await expect(lake.create('bad', 'lake.sales', { partitionBy: 'month(shop)' })).rejects.toThrow(
    'month does not apply',
  );
});

test('a request id is done once, belongs to its table, and is refused with other input', async () => {
  await Promise.all(['once', 'other'].map((name) => lake.create(name, 'lake.sales')));
  const handle = await lake.start('icebergInsert', 'once', { ...SALES, requestId: "it's monday" });
  const first = await lake.resultOf(handle);
  await recordHistory(lake.rig, 'iceberg-insert', handle.workflowId);
  const again = await lake.succeed(
    'iceberg',
    'insert',
    'ns.once',
    '--from',
    'lake.sales',
    '--request-id',
    "it's monday",
    '--json',
  );
  expect(JSON.parse(again)).toEqual({ ...first, repeated: true });
  expect(
    await refusal(lake.iceberg('insert', 'ns.once', '--query', 'TABLE lake.sales', '--request-id', "it's monday")),
  ).toContain('different input');
  expect(await lake.insert('other', { ...SALES, requestId: "it's monday" })).toMatchObject({ repeated: false });
  expect([await count('once'), await count('other')]).toEqual([720, 720]);
});

test('what cannot work is refused, with nothing written', async () => {
  await lake.create('picky', 'lake.sales', { partitionBy: 'day(sold)' });
  await lake.create('orc', 'lake.sales', { properties: { 'write.format.default': 'orc' } });
  const cases = [
    [{ query: 'SELECT id, sold, shop AS store, doc FROM lake.sales' }, /source lacks "shop".*table lacks "store"/],
    [{ query: 'SELECT id::text, sold, shop, doc FROM lake.sales' }, /"id" is text in the source and int/],
    [{ query: 'SELECT *, id FROM lake.sales' }, /two columns named "id"/],
    [{ query: 'TABLE lake.sales) s; DELETE FROM lake.sales; SELECT * FROM (TABLE lake.sales' }, /multiple commands/],
    [{ query: 'SELECT 1 / (id - 7) AS id, sold, shop, doc FROM lake.sales' }, /division by zero/],
    [{ query: 'SELECT nullif(id, 7) AS id, sold, shop, doc FROM lake.sales' }, /"id" has NULL, but is required/],
    [
      { query: 'SELECT id * 1000000000::bigint AS id, sold, shop, doc FROM lake.sales' },
      /"id" has the value \d+000000000/,
    ],
    [
      {
        query:
          'SELECT s.* FROM lake.sales s, generate_series(1, 999) a, generate_series(1, 999) b, generate_series(1, 999) c, generate_series(1, 999) d',
      },
      /Staging the source needs about/,
    ],
    [{ from: 'lake.absent' }, /does not exist/],
    [{ ...SALES, database: 'absent' }, /database "absent" does not exist/],
    [{ ...SALES, query: 'SELECT 1' }, /either --from or --query/],
    [{ ...SALES, distBy: 'colour' }, /no column "colour"/],
    [{ ...SALES, overwriteWhere: 'shop = 1' }, /not partitioned by "shop"/],
    [{ ...SALES, distBy: 'none', writer: 'clustered' }, /not grouped by partition/],
    [{ ...SALES, table: 'ns.orc' }, /write.format.default=orc/],
  ];
  for (const [input, message] of cases) await expect(lake.insert('picky', input)).rejects.toThrow(message);
  expect(await lake.insert('picky', { query: 'SELECT * FROM lake.sales WHERE false' })).toMatchObject({
    outcome: 'empty',
  });
  const { explanation } = await lake.insert('picky', { ...SALES, explain: true });
  expect(explanation).toMatchObject({
    rows: 720,
    groups: 3,
    largest: [{ key: 'sold_day=2026-01-01', rows: 240 }, {}, {}],
  });
  expect(await lake.snapshots('picky')).toEqual([]);
  await lake.expectTidy('picky');
  expect(await lake.insert('orc', { ...SALES, forceParquet: true })).toMatchObject({ addedRows: 720 });
});

test('transforms group rows into one file for each partition of the current spec', async () => {
  await lake.create('evolved', 'lake.sales', { partitionBy: 'month(sold), shop' });
  expect(await lake.insert('evolved', SALES)).toMatchObject({ addedFiles: 2 });
  await alter('evolved', { partitionBy: 'day(sold), bucket(4, id)' });
  expect(await lake.insert('evolved', { ...SALES, writer: 'clustered' })).toMatchObject({ addedFiles: 12 });
  const paths = (await lake.files('evolved')).filter(({ specId }) => specId === 1).map(({ path }) => path);
  expect(paths).toEqual(Array(12).fill(expect.stringMatching(/\/data\/sold_day=2026-01-0\d\/id_bucket\w*=\d\/\d{5}-/)));
  expect(await lake.ask('misplaced', 'evolved')).toEqual([]);
  expect(await count('evolved')).toBe(1440);
});

test('a partition far above the target size goes to every writer, and a small one to one', async () => {
  await lake.create('skewed', 'lake.sales', {
    partitionBy: 'shop',
    properties: { 'write.target-file-size-bytes': '20000' },
  });
  const query = `SELECT i AS id, NULL::timestamp AS sold, (i > 50)::int AS shop, md5(i::text) AS doc FROM generate_series(1, 12000) i`;
  await lake.insert('skewed', { query });
  const files = await lake.files('skewed');
  expect([0, 1].map((shop) => writersOf(files.filter(({ partition }) => partition[0] === shop)))).toEqual([
    1,
    segments,
  ]);
  expect(await lake.ask('totals', 'skewed', 'id')).toEqual({ rows: 12_000, distinct: 12_000 });
});

test("a foreign table's options name the target and its distribution", async () => {
  await lake.create('foreign', 'lake.sales', { partitionBy: 'shop' });
  await lake.sql(`DROP FOREIGN DATA WRAPPER IF EXISTS lake_fdw CASCADE; CREATE FOREIGN DATA WRAPPER lake_fdw;
    CREATE SERVER lake_server FOREIGN DATA WRAPPER lake_fdw;
    CREATE FOREIGN TABLE lake.ft (id int, sold timestamp, shop int OPTIONS (insert_dist_by_key 'true'), doc json) SERVER lake_server
      OPTIONS (catalog_impl 'org.apache.iceberg.hadoop.HadoopCatalog', warehouse_location '${lake.choice.catalog}', resource 'ns.foreign')`);
  const after = async (change) => {
    if (change) await lake.sql(`ALTER FOREIGN TABLE lake.ft ${change}`);
    const { warnings } = await lake.insert(undefined, { ...SALES, foreignTable: 'lake.ft', overwrite: true });
    const files = await lake.files('foreign');
    return [files.length, writersOf(files), ...warnings];
  };
  expect(await after()).toEqual([2, 1, expect.stringContaining('insert_dist_by_key is not considered')]);
  expect(await after(`OPTIONS (ADD mpp_execute 'all segments')`)).toEqual([2, 2]);
  expect(await after(`ALTER doc OPTIONS (ADD insert_dist_by_key 'true')`)).toEqual([
    2 * segments,
    segments,
    expect.stringMatching(/"doc" is json.*at random/),
  ]);
  await lake.sql('DROP FOREIGN DATA WRAPPER lake_fdw CASCADE');
});

test('a branch gets the rows, and main does not', async () => {
  await lake.create('branched', 'lake.sales');
  await lake.insert('branched', SALES);
  await lake.insert('branched', { ...SALES, branch: 'audit' });
  expect([await count('branched'), (await lake.rows('branched', 'audit')).length]).toEqual([720, 1440]);
});

describe.each([1, 2])('overwriting in format version %i', (formatVersion) => {
  const name = `daily${formatVersion}`;
  const corrected = { query: `SELECT * FROM lake.sales WHERE ${SECOND_DAY} AND shop = 0`, overwriteWhere: SECOND_DAY };

  test('replaces the matching partitions, or everything, in one snapshot', async () => {
    await lake.create(name, 'lake.sales', { partitionBy: 'day(sold)', formatVersion });
    await lake.insert(name, SALES);
    const { addedRows, deletedRows } = await lake.insert(name, corrected);
    expect([deletedRows, await count(name)]).toEqual([240, 480 + addedRows]);
    await lake.insert(name, { ...SALES, overwrite: true });
    expect(await lake.ask('totals', name, 'id')).toEqual({ rows: 720, distinct: 720 });
    const operations = (await lake.snapshots(name)).map(
      ({ summary }) => `${summary.operation} ${summary['total-data-files']}`,
    );
    expect(operations).toEqual(['append 3', 'overwrite 3', 'overwrite 3']);
  });

  if (formatVersion === 1) return;

  test('refuses rows outside the filter, and a filter that cuts a partition', async () => {
    await expect(lake.insert(name, { ...SALES, overwriteWhere: SECOND_DAY })).rejects.toThrow(
      /outside.*sold_day=2026-01-0[13]/,
    );
    await expect(lake.insert(name, { ...SALES, overwriteWhere: `sold >= '2026-01-02 12:00'` })).rejects.toThrow(
      'only part of the partition sold_day=2026-01-02',
    );
    expect(await lake.snapshots(name)).toHaveLength(3);
  });

  test('fails on a commit to its partitions meanwhile, and not on one to others', async () => {
    const raced = async (day) => {
      const hold = await lake.hold('after.stageExport');
      const handle = await lake.start('icebergInsert', name, corrected);
      await hold.reached();
      await hold.overtake(() =>
        lake.insert(name, { query: `SELECT 0 AS id, timestamp '${day}' AS sold, 0 AS shop, '' AS doc` }),
      );
      return lake.resultOf(handle);
    };
    await expect(raced('2026-01-02')).rejects.toThrow('Another commit changed the partitions');
    expect(await count(name)).toBe(721);
    const { addedRows } = await raced('2026-01-03');
    expect(await count(name)).toBe(481 + addedRows);
    await lake.expectTidy(name);
  });
});

test('the source is read at one point, and a schema change meanwhile is checked', async () => {
  await lake.create('changing', 'lake.sales', { partitionBy: 'shop' });
  await lake.sql(`CREATE TABLE lake.busy (LIKE lake.sales) ${spreadBy('id')}`);
  await lake.sql('INSERT INTO lake.busy SELECT * FROM lake.sales');
  await beforeCommit('changing', { from: 'lake.busy', parallel: 1 }, async () => {
    await lake.sql('DELETE FROM lake.busy');
    await alter('changing', { renameColumn: ['doc=notes'], partitionBy: 'day(sold)' });
  });
  expect(await count('changing')).toBe(720);
  const input = { query: 'SELECT id, sold, shop, doc AS notes FROM lake.sales' };
  await expect(beforeCommit('changing', input, () => alter('changing', { dropColumn: ['notes'] }))).rejects.toThrow(
    '"notes" was dropped',
  );
  await lake.expectTidy('changing');
});

test('a cancel leaves the table untouched, and no file or staging table', async () => {
  await lake.create('cancelled', 'lake.sales');
  const cancel = async (handle) => {
    expect(await lake.stagingTables()).toHaveLength(1);
    await handle.cancel();
    await handle.result().catch(() => undefined);
    expect((await handle.describe()).status.name).toBe('CANCELLED');
    await recordHistory(lake.rig, 'iceberg-cancelled', handle.workflowId);
  };
  await expect(beforeCommit('cancelled', SALES, cancel)).rejects.toThrow(/cancel/i);
  expect(await lake.snapshots('cancelled')).toEqual([]);
  await lake.expectTidy('cancelled');
});

test('Ctrl-C ends a source query that is still running', async () => {
  const query = `SELECT s.* FROM lake.sales s WHERE (SELECT pg_sleep(600)::text) = ''`;
  const command = lake.iceberg('insert', 'ns.cancelled', '--query', query);
  await withSession(lake.connect(), async (session) => {
    const running = async () =>
      (await session.query(`SELECT 1 FROM pg_stat_activity WHERE query ~ '^INSERT.*pg_sleep'`)).length;
    await eventually('the query runs', running);
    command.kill('SIGINT');
    expect(await command).toMatchObject({ exitCode: 1, stderr: expect.stringContaining('The table is as it was') });
    await eventually('the query has ended', async () => !(await running()), 20_000);
  });
  await lake.expectTidy('cancelled');
});

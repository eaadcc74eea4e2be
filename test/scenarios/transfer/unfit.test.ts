// Values that Iceberg cannot hold: found by --explain, avoided by --type, or changed by --unfit.
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { openLake, spreadBy } from '../../support/lake/lake.js';

const UNFIT = ['ratio=round,clamp,null', 'until=clamp', '*=null'];
const CHANGED = [
  { column: 'days', remedy: 'null', rows: 1 },
  { column: 'ratio', remedy: 'clamp', rows: 1 },
  { column: 'ratio', remedy: 'null', rows: 1 },
  { column: 'ratio', remedy: 'round', rows: 2000 },
  { column: 'until', remedy: 'clamp', rows: 2 },
];
let lake;

beforeAll(async () => {
  lake = await openLake();
  await lake.sql(`
    CREATE TABLE lake.odd (id int, ratio numeric, until timestamptz, days date[], fine date) ${spreadBy('id')};
    INSERT INTO lake.odd VALUES (1, 'NaN', 'infinity', '{1970-01-02,infinity}', '0044-03-15 BC'), (2, 1e30, '-infinity', NULL, NULL);
    INSERT INTO lake.odd SELECT i, i % 3 / 3.0, '1970-01-01 00:00Z' FROM generate_series(3, 3002) i`);
  await lake.create('odd', 'lake.odd', { key: 'id', partitionBy: 'year(until)' });
});
afterAll(() => lake.close());

const insert = (...flags) => lake.succeed('iceberg', 'insert', 'ns.odd', '--from', 'lake.odd', ...flags);

test('--explain lists every column that would fail, with the flags that would write it', async () => {
  const lines = (await insert('--explain')).split('\n').filter((line) => line.includes('would fail'));
  expect(lines).toEqual([
    expect.stringMatching(
      /^Column "ratio" would fail, in 2002 rows\. It has the value .* --unfit '?ratio=round,clamp,null'?$/,
    ),
    expect.stringMatching(/^Column "until" would fail, in 2 rows\. .*infinity.* --unfit '?until=clamp'?$/),
    expect.stringMatching(/^Column "days" would fail, in 1 row\. .* --unfit '?days=clamp'?$/),
  ]);
  const { explanation } = await lake.insert('odd', { from: 'lake.odd', unfit: UNFIT, explain: true });
  expect(explanation).toMatchObject({ unfit: [], changedValues: CHANGED });
  await expect(lake.insert('odd', { from: 'lake.odd' })).rejects.toThrow('allow a change with --unfit');
  expect(await lake.snapshots('odd')).toEqual([]);
});

test('--explain also finds a null in a required column, and a partition that would overflow', async () => {
  await lake.sql(`CREATE TABLE lake.strict (a int NOT NULL, b int) ${spreadBy('a')}`);
  await lake.create('strict', 'lake.strict', { partitionBy: 'truncate(10, b)' });
  const { explanation } = await lake.insert('strict', {
    query: `SELECT NULL::int AS a, '-2147483648'::int AS b`,
    explain: true,
  });
  expect(explanation.unfit).toEqual([
    { column: 'a', rows: 1, example: 'It has NULL, but is required in the Iceberg table.' },
    { column: 'b', rows: 1, example: expect.stringContaining('whose partition under truncate[10] does not fit') },
  ]);
});

test('--unfit changes just the values that do not fit, and counts them, also for a request that is repeated', async () => {
  const flags = [...UNFIT.flatMap((text) => ['--unfit', text]), '--request-id', 'once', '--json'];
  for (const repeated of [false, true]) {
    const result = JSON.parse(await insert(...flags));
    expect(result).toMatchObject({ repeated, addedRows: 3002, changedValues: CHANGED });
    expect(result.warnings).toContain('Column "ratio" had a value rounded in 2000 rows.');
  }
  expect((await lake.rows('odd')).slice(0, 5).map((row) => row.slice(1, 4))).toEqual([
    [null, '253402300799999999', ['1', null]],
    [`${'9'.repeat(20)}.${'9'.repeat(18)}`, '-62135596800000000', null],
    ['0.000000000000000000', '0', null],
    ['0.333333333333333333', '0', null],
    ['0.666666666666666667', '0', null],
  ]);
  expect(await lake.ask('misplaced', 'odd')).toEqual([]);
  await expect(lake.insert('odd', { from: 'lake.odd', requestId: 'once', unfit: ['*=null'] })).rejects.toThrow(
    '"once"',
  );
  await expect(lake.merge('odd', { from: 'lake.odd', unfit: ['id=clamp'] })).rejects.toThrow('identifier field');
});

test('create --type gives a column a type that holds its values', async () => {
  const create = (...types) =>
    lake.iceberg('create', 'ns.typed', '--like', 'lake.odd', ...types.flatMap((each) => ['--type', each]));
  expect((await create('until=long')).stderr).toContain(
    '"until" is timestamp with time zone, which cannot be written as long',
  );
  expect((await create('ratio=string', 'until=text', 'days=list<string>', 'id=decimal(10)')).exitCode).toBe(0);
  expect(await lake.insert('typed', { from: 'lake.odd' })).not.toHaveProperty('changedValues');
  expect((await lake.rows('typed'))[0].slice(0, 4)).toEqual(['1', 'NaN', 'infinity', ['1970-01-02', 'infinity']]);

  await lake.sql(`CREATE TABLE lake.back (LIKE lake.odd) ${spreadBy('id')}`);
  await lake.load('typed', { into: 'lake.back' });
  expect(await lake.sql('TABLE lake.odd EXCEPT TABLE lake.back')).toEqual([]);
  await lake.insert('typed', {
    query: `SELECT id, ratio, 'today'::text AS until, days, fine FROM lake.odd WHERE id = 3`,
  });
  await expect(lake.load('typed', { into: 'lake.back' })).rejects.toThrow('Column "until" has the value "today"');
});

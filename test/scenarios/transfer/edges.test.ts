// Databases, types and sizes at the edge of what a cluster holds.
import { open } from 'node:fs/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { range } from '../../../lib/base/collections.js';
import { openDuck } from '../../../lib/iceberg/duckdb/duckdb.js';
import { withSession } from '../../../lib/postgres/session.js';
import { buildTable, scanRows } from '../../support/iceberg/tables.js';
import { openLake, spreadBy } from '../../support/lake/lake.js';

let lake, duck;
const build = (name, columns, options) => buildTable(duck, lake.catalog, columns, { name, ...options });
/** With so many retries, an error that is retried would outlast the test. */
const PATIENT = { retries: 100 };

beforeAll(async () => ([lake, duck] = await Promise.all([openLake(), openDuck()])));
afterAll(() => Promise.all([lake.close(), duck.close()]));

const MODIFIERS = [
  ['interval day', '3 days', '3 days 04:00:00'],
  ['interval year', '2 years', '2 years 1 mon'],
  ['interval month', '1 year 2 mons', '1 mon 1 day'],
  ['interval hour', '1 day 04:00:00', '04:30:00'],
  ['interval day to minute', '-1 days +04:30:00', '04:30:01'],
  ['interval second(2)', '00:00:01.25', '00:00:01.255'],
  ['interval', '00:00:01.000001', '00:00:01.0000001'],
  ['time(1) with time zone', '01:02:03.5+02', '01:02:03.55+02'],
  ['char(3)', 'abc', 'abcd'],
  ['varchar(3)', 'ab ', 'abc '],
  ['bit(3)', '101', '1011'],
  ['bit varying(3)', '10', '1011'],
  ['numeric(4,1)', '1.5', '1.55'],
  ['money', '$1,234.50', '1.005'],
  ['name', 'n'.repeat(63), 'n'.repeat(64)],
  ['"char"', 'a', 'ab'],
];

test('a load takes a value that its column holds, and refuses one that a type modifier would cut', async () => {
  const t = await build('modified', `id int, ${MODIFIERS.map((_, at) => `c${at} string`)}`);
  await t.append([1, 2].map((id) => [id, ...MODIFIERS.map((values) => values[id])]));
  await lake.sql(
    `CREATE TABLE lake.modified (id int, ${MODIFIERS.map(([type], at) => `c${at} ${type}`)}) ${spreadBy('id')}`,
  );
  const into = { into: 'lake.modified', skipDiskCheck: true };
  await lake.load('modified', { ...into, where: 'id = 1' });
  const outcomes = await Promise.all(
    MODIFIERS.map((_, at) => lake.load('modified', { ...into, select: `id, c${at}` }).then(() => 'loaded', String)),
  );
  expect(outcomes).toEqual(MODIFIERS.map((_, at) => expect.stringMatching(new RegExp(`olumn "?c${at}\\b`))));
  const loaded = await lake.sql(`SELECT ${MODIFIERS.map((_, at) => `c${at}::text`)} FROM lake.modified`);
  expect(loaded.map(Object.values)).toEqual([MODIFIERS.map(([, fits]) => fits)]);
});

test('a damaged page fails a load at once, every time, and names the file', async () => {
  const t = await build('damaged', 'id long, note string');
  const [file] = await t.append(range(200_000).map((id) => [id, `note ${id * 7919}`]));
  const handle = await open(t.table.storage.localPath(file.path), 'r+');
  await handle.write(Buffer.alloc(4096, 0xff), 0, 4096, file.sizeInBytes >> 1).finally(() => handle.close());
  for (const parallel of [1, 2, 1, 2, 1, 2])
    await expect(lake.load('damaged', { into: 'lake.damaged', parallel, ...PATIENT })).rejects.toThrow(file.path);
  expect(await lake.value(`SELECT to_regclass('lake.damaged')`)).toBeNull();
});

test('a value of 80 MiB comes back whole, and a row past 256 MiB is refused', async () => {
  const text = (mib) => `repeat(E'0123456789\\\\"\\n\\té', ${mib * 2 ** 16})`;
  const t = await build('long', 'id int, s string');
  await lake.insert('long', { query: `SELECT 1 AS id, ${text(80)} AS s`, ...PATIENT });
  await lake.load('long', { into: 'lake.long', ...PATIENT });
  expect(await lake.value(`SELECT s = ${text(80)} FROM lake.long`)).toBe(true);
  const [{ s }] = await scanRows(duck, await lake.table(t.name.name));
  expect(s === '0123456789\\"\n\té'.repeat(80 * 2 ** 16)).toBe(true);
  await expect(lake.insert('long', { query: `SELECT 2 AS id, ${text(257)} AS s`, ...PATIENT })).rejects.toThrow(
    'MiB, and may have 256',
  );
});

test('a table of 1,597 columns is inserted, merged and loaded, and a wider one is refused', async () => {
  const columns = (count) => range(count).map((at) => `c${at} int`);
  await lake.sql(`CREATE TABLE lake.wide (${columns(1597)}) ${spreadBy('c0')}`);
  await lake.sql(`CREATE TABLE lake.wider (${columns(1598)}) ${spreadBy('c0')}`);
  await lake.sql('INSERT INTO lake.wide (c0, c1, c1596) SELECT i, i % 2, -i FROM generate_series(1, 4) i');
  await expect(lake.create('wider', 'lake.wider')).rejects.toThrow('1598 columns, and at most 1597');
  await lake.create('wide', 'lake.wide', { key: 'c0', partitionBy: 'c1' });
  await lake.insert('wide', { from: 'lake.wide' });
  await lake.merge('wide', { from: 'lake.wide' });
  await lake.load('wide', { into: 'lake.wide_back' });
  expect(await lake.sql('SELECT count(*)::int, sum(c1596)::int FROM lake.wide_back')).toEqual([{ count: 4, sum: -10 }]);

  await build('widest', String(columns(1600)));
  await expect(lake.insert('widest', { from: 'lake.wide' })).rejects.toThrow('at most 1597 can be written');
  await expect(lake.load('widest', { into: 'lake.widest' })).rejects.toThrow('at most 1599 columns');
});

test('an insert and a load with no retries outlast the catalog lock of a resize, and leave nothing behind', async () => {
  await lake.sql(`CREATE TABLE lake.locked (id int) ${spreadBy('id')}`);
  await lake.sql('INSERT INTO lake.locked SELECT generate_series(1, 50)');
  await lake.create('locked', 'lake.locked');
  async function meetLockAt(steps, start) {
    const holds = await Promise.all(steps.map((step) => lake.hold(`before.${step}`)));
    const result = start();
    for (const hold of holds) {
      await Promise.race([hold.reached(), result]);
      await withSession(lake.connect(), async (resizer) => {
        await resizer.execute('BEGIN; SELECT gp_expand_lock_catalog()');
        await hold.release();
        await Promise.race([sleep(2000), result]);
      });
    }
    return result;
  }
  const insert = () => lake.insert('locked', { from: 'lake.locked', freeze: true, retries: 0 });
  expect(await meetLockAt(['stageExport', 'dropStaging'], insert)).toMatchObject({ addedRows: 50 });
  const load = () => lake.load('locked', { into: 'lake.locked_back', retries: 0 });
  expect(await meetLockAt(['loadPart', 'publishLoad', 'settleLoad'], load)).toMatchObject({ rows: 50 });
  expect(await lake.value('SELECT count(*)::int FROM lake.locked_back')).toBe(50);
  await lake.expectTidy('locked');
});

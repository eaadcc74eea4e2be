// Tables that Apache Iceberg's Java library writes, and ours as it reads them.
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { range } from '../../lib/base/collections.js';
import { hadoopCatalog } from '../../lib/iceberg/catalog/hadoop.js';
import { openDuck } from '../../lib/iceberg/duckdb/duckdb.js';
import { planScan } from '../../lib/iceberg/scan/plan.js';
import { resolveView } from '../../lib/iceberg/scan/view.js';
import { removeFolder, temporaryFolder } from '../support/iceberg/services.js';
import { buildTable, scanRows } from '../support/iceberg/tables.js';
import { java } from './java.js';

let folder, duck, catalog;
beforeAll(async () => {
  [folder, duck] = await Promise.all([temporaryFolder(), openDuck()]);
  catalog = hadoopCatalog('test', `file://${folder}`, {});
  await java('Tables', 'write', `file://${folder}`);
});
afterAll(() => Promise.all([removeFolder(folder), duck.close()]));

const load = (name) => catalog.loadTable({ namespace: ['ns'], name });
const scan = async (name, request) => scanRows(duck, await load(name), request);

test('deletion vectors apply, beside an equality delete and over an older position delete', async () => {
  const isDeleted = (id) =>
    id < 65_536 ? id % 1000 === 1 : id < 131_072 ? id % 3 === 0 : id >= 140_000 && id < 299_999;
  const expected = [...range(300_000).filter((id) => id !== 2 && !isDeleted(id)), 300_001, 300_003];
  expect(
    (await scan('deletes'))
      .map(({ id }) => id)
      .sort((a, b) => a - b)
      .join(),
  ).toBe(expected.join());
});

test('a damaged deletion vector is an error that names its file', async () => {
  const table = await load('deletes');
  const { tasks } = await planScan(table, resolveView(table.metadata, {}));
  const { path, contentOffset } = tasks[0].deletes.find(({ format }) => format === 'PUFFIN');
  const sound = await table.storage.read(path);
  await table.storage.write(path, Buffer.from(sound).fill(7, contentOffset + 40, contentOffset + 41));
  await expect(scan('deletes')).rejects.toThrow(`${path} has a corrupt deletion vector`);
  await table.storage.write(path, sound.subarray(0, contentOffset + 10));
  await expect(scan('deletes')).rejects.toThrow(`${path} is truncated`);
  await table.storage.write(path, sound);
});

test('defaults and nanoseconds of version 3 read exactly', async () => {
  const at = '1969-12-31T23:59:59.123456789';
  const rows = [
    { id: 1, price: '1.50', at: null, zoned: null },
    { id: 2, price: '9.99', at, zoned: `${at}+00:00` },
  ];
  expect(await scan('defaults')).toEqual(rows);
  expect(await scan('defaults', { where: `at = '${at}' AND zoned > '${at.slice(0, -1)}8'` })).toEqual([rows[1]]);
});

test.each(['gzipped', 'snappy', 'zstandard', 'bzip2'])('%s metadata reads', async (name) =>
  expect(await scan(name)).toEqual([{ id: 1 }]),
);

test('two-level lists read', async () =>
  expect(await scan('old_lists')).toEqual([{ numbers: [1, 2], items: [{ x: 3 }], id: 4 }]));

test.each(['avro', 'orc'])('%s files of the types that Spark lacks read, with equality deletes', async (name) => {
  const token = 'f79c3e09-677c-4bbd-a479-3f349cb785e7';
  const at = '1969-12-31T23:59:58.123456789';
  expect(await scan(name)).toEqual([{ id: 1, time: '23:59:58.000001', token, digest: '00ff', at }]);
});

test("ORC timestamps read as the writer's clock showed them, whatever its zone", async () =>
  expect((await scan('zoned_orc')).map(({ at }) => at)).toEqual([
    '2025-03-09T01:59:59.000000',
    '2025-03-09T03:00:00.500000',
    '1960-07-01T12:00:00.250000',
  ]));

test('Java reads our tables through changes of spec and schema, and deletes', async () => {
  const tables = [];
  for (const formatVersion of [1, 2]) {
    const columns = 'id long, "odd name" string, d decimal(20,2), at timestamptz, n int, spare int';
    const t = await buildTable(duck, catalog, columns, {
      formatVersion,
      partitionBy: '"odd name",d,hour(at),truncate(10,n)',
    });
    const rows = (...ids) => ids.map((id) => [id, 'x y/é', '-1.28', '1969-12-31 23:59:59+00', -1, 0]);
    const [first] = await t.append(rows(1, 2, 3));
    await t.alter({ renameColumn: ['at=since'], widenColumn: ['n long'], partitionBy: 'bucket(2,id),month(since)' });
    await t.append(rows(4, 5));
    await t.alter({ partitionBy: '', addColumn: ['extra list<int>'], dropColumn: ['spare'] });
    if (formatVersion > 1)
      await t.commit([await t.positionDeletes([first, [1]]), ...(await t.write([[5]], { key: ['id'] }))]);
    tables.push(t);
  }
  const { stdout } = await java('Tables', 'read', ...tables.map(({ table }) => table.metadata.location));
  expect(stdout.split('\n').map((line) => JSON.parse(line))).toEqual([
    [1, 2, 3, 4, 5],
    [1, 3, 4],
  ]);
});

// Tiny files are read many to a query, and every page's checksum is verified.
import { readFile, writeFile } from 'node:fs/promises';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { execa } from 'execa';
import { range } from '../../../../lib/base/collections.js';
import { openCatalog } from '../../../../lib/iceberg/catalog/open.js';
import { openDuck } from '../../../../lib/iceberg/duckdb/duckdb.js';
import { removeFolder, temporaryFolder } from '../../../support/iceberg/services.js';
import { buildTable } from '../../../support/iceberg/tables.js';

let folder, catalog, duck;
beforeAll(async () => {
  folder = await temporaryFolder();
  [catalog, duck] = await Promise.all([openCatalog({ catalog: folder }), openDuck()]);
});
afterAll(() => Promise.all([duck.close(), removeFolder(folder)]));

test('tiny files that differ in their ids, their partitions or their deletes are each read as they are', async () => {
  const t = await buildTable(duck, catalog, 'id int, a int, b int, p int', { partitionBy: 'p' });
  const files = [];
  for (const id of range(40)) {
    const ids = id % 8 < 4 ? '{id: 1, x: 2, y: 3}' : '{id: 1, x: 3, y: 2}';
    files.push(await t.writeSql(`SELECT ${id} AS id, 1 AS x, 2 AS y`, ids, { partition: [Math.floor(id / 10)] }));
  }
  await t.commit(files);
  await t.commit([await t.positionDeletes([files[17], [0]])]);
  const expected = range(40).map((id) => ({
    id,
    a: id % 8 < 4 ? 1 : 2,
    b: id % 8 < 4 ? 2 : 1,
    p: Math.floor(id / 10),
  }));
  expect((await t.scan()).sort((a, b) => a.id - b.id)).toEqual(expected.toSpliced(17, 1));
});

test.each(['id', 'file_index'])(
  'tiny files with the column %s lose just the rows that their own deletes name',
  async (column) => {
    const t = await buildTable(duck, catalog, `${column} int`);
    const files = [];
    for (const at of range(30)) files.push(...(await t.write(range(1 + (at % 11)).map((row) => [100 * at + row]))));
    // It is older than its data file, and so deletes nothing.
    await t.commit([await t.positionDeletes([files[20], [1]], [files[21], [1]])]);
    await t.commit(files);
    const own = files.slice(3, 19).map((file, at) => [file, [at % 4, 50]]);
    for (const pair of own) await t.commit([await t.positionDeletes(pair)]);
    await t.commit([await t.positionDeletes([files[8], [8]], [files[29], [0, 7]])]);
    await t.commit(await t.write([[1000], [2500]], { key: [column] }));
    const gone = [...own.map(([, [row]], at) => 100 * (at + 3) + row), 808, 2900, 2907, 1000, 2500];
    const all = files.flatMap(({ recordCount }, at) => range(recordCount).map((row) => 100 * at + row));
    expect(await t.ids()).toEqual(all.filter((id) => !gone.includes(id)));
  },
);

test('of many tiny files, the one that cannot be read is named', async () => {
  const t = await buildTable(duck, catalog, 'id int');
  const files = [];
  for (const id of range(12)) files.push(await t.writeSql(`SELECT ${id} AS id`, '{id: 1}'));
  const path = t.table.storage.localPath(files[9].path);
  await writeFile(path, (await readFile(path)).fill(0xff, 4, 20));
  await t.commit(files);
  await expect(t.scan()).rejects.toThrow(files[9].path);
});

test('no flipped bit in the body of a page is read as a value, and Arrow agrees with the checksums', async () => {
  const properties = { 'write.parquet.compression-codec': 'uncompressed' };
  const t = await buildTable(duck, catalog, 'id long, word string', { properties });
  const [file] = await t.append(range(50_000).map((id) => [id, id % 2 ? 'first word' : 'second word']));
  const path = t.table.storage.localPath(file.path);
  const script = 'import sys, pyarrow.parquet as p; p.read_table(sys.argv[1], page_checksum_verification=True)';
  const readInArrow = () => execa('.tools/pyiceberg/bin/python', ['-c', script, path]);
  await readInArrow();
  const whole = await readFile(path);
  const inDictionary = whole.indexOf('first word');
  for (const at of [100, 399_000, inDictionary, inDictionary + 1000]) {
    await writeFile(path, whole.with(at, whole[at] ^ 1));
    await expect(t.scan()).rejects.toThrow(/is corrupt: the page at byte \d+ does not match its checksum/);
  }
  await expect(readInArrow()).rejects.toThrow('CRC checksum verification failed');
  expect(await t.ids({ select: 'id' })).toHaveLength(50_000);
});

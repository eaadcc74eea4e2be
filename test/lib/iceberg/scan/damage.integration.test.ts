// Files that are valid as files, and wrong.
import { readFile, writeFile } from 'node:fs/promises';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { parquetMetadata } from 'hyparquet';
import { ByteWriter } from 'hyparquet-writer';
import { writeMetadata } from 'hyparquet-writer/src/metadata.js';
import { range } from '../../../../lib/base/collections.js';
import { openCatalog } from '../../../../lib/iceberg/catalog/open.js';
import { openDuck } from '../../../../lib/iceberg/duckdb/duckdb.js';
import { encodeManifestList } from '../../../../lib/iceberg/format/manifest-list.js';
import { snapshotOfRef } from '../../../../lib/iceberg/format/metadata.js';
import { readManifestList } from '../../../../lib/iceberg/table/table.js';
import { removeFolder, temporaryFolder } from '../../../support/iceberg/services.js';
import { buildTable } from '../../../support/iceberg/tables.js';

let folder, catalog, duck;
beforeAll(async () => {
  folder = await temporaryFolder();
  [catalog, duck] = await Promise.all([openCatalog({ catalog: folder }), openDuck()]);
});
afterAll(() => Promise.all([duck.close(), removeFolder(folder)]));

test.each([1, 2])(
  'a manifest list of version %i that lost its last entries is neither read nor built on',
  async (formatVersion) => {
    const t = await buildTable(duck, catalog, 'id int', { formatVersion });
    for (const id of range(6)) await t.append([[id]]);
    const snapshot = snapshotOfRef(t.table.metadata);
    const [path, manifests] = [snapshot['manifest-list'], await readManifestList(t.table, snapshot)];
    await t.table.storage.write(path, await encodeManifestList(formatVersion, snapshot, manifests.slice(0, 4)));
    const message = `${path} is truncated: it lists 4 of the snapshot's 6 files`;
    await expect(t.scan()).rejects.toThrow(message);
    await expect(t.append([[9]])).rejects.toThrow(message);

    await t.alter({ setProperties: { 'ggflow.read.miscounted-snapshot': t.snapshotId() } });
    expect(await t.ids()).toHaveLength(4);
  },
);

test("a writer's wrong total is no fault if the list follows from its parent's", async () => {
  const t = await buildTable(duck, catalog, 'id int');
  for (const id of range(3)) await t.append([[id]]);
  snapshotOfRef(t.table.metadata).summary['total-data-files'] = '9';
  expect(await t.ids()).toEqual([0, 1, 2]);
});

/** A table of one file without metrics, whose footer gives `statistics` for the column `v`. */
async function withFooter(type, values, statistics) {
  const t = await buildTable(duck, catalog, `id int, v ${type}`);
  const rows = values.map((value, id) => `(${id}, ${value})`);
  const file = await t.writeSql(`FROM (VALUES ${rows}) t (id, v)`, '{id: 1, v: 2}');
  const path = t.table.storage.localPath(file.path);
  const bytes = await readFile(path);
  const footer = parquetMetadata(new Uint8Array(bytes).buffer);
  footer.row_groups[0].columns[1].meta_data.statistics = statistics;
  const writer = new ByteWriter();
  writeMetadata(writer, footer);
  const whole = Buffer.concat([bytes.subarray(0, -8 - footer.metadata_length), writer.getBytes(), Buffer.from('PAR1')]);
  await writeFile(path, whole);
  await t.commit([{ ...file, sizeInBytes: whole.length }]);
  return t;
}

test.each([
  ['text in signed order', 'string', ["'a'", "'z'", "'é'"], { min: 'é', max: 'z' }, "v = 'a'", [0]],
  ['text in signed order', 'string', ["'a'", "'aé'", "'ab'"], { min: 'a', max: 'ab' }, "v > 'ab'", [1]],
  ['no nulls counted', 'int', [1, 'NULL'], { min_value: 1, max_value: 1, null_count: 0n }, 'v IS NULL', [1]],
  ['bounds the wrong way round', 'int', [1, 5, 9], { min_value: 9, max_value: 1 }, 'v = 5', [1]],
  [
    'decimals in the order of signed bytes',
    'decimal(20, 0)',
    [1, 100, 200].map((value) => `${value}::DECIMAL(20, 0)`),
    { min_value: 1n, max_value: 100n },
    'v > 150',
    [2],
  ],
])('a Parquet footer with %s hides no row', async (_, type, values, statistics, where, ids) => {
  expect(await (await withFooter(type, values, statistics)).ids({ where })).toEqual(ids);
});

test("without metrics, not even a footer's integers are believed", async () => {
  const t = await withFooter('int', [1, 5], { min_value: 1, max_value: 2 });
  await t.alter({ setProperties: { 'ggflow.read.use-metrics': 'false' } });
  expect(await t.ids({ where: 'v = 5' })).toEqual([1]);
});

// We read what Spark writes. With RECORD_TABLES=1, the small tables that `make test` reads are written again.
import { mkdir, rm, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { hadoopCatalog } from '../../lib/iceberg/catalog/hadoop.js';
import { openDuck } from '../../lib/iceberg/duckdb/duckdb.js';
import { snapshotOfRef } from '../../lib/iceberg/format/metadata.js';
import { fragmentsOf } from '../../lib/iceberg/scan/fragments.js';
import { planScan } from '../../lib/iceberg/scan/plan.js';
import { resolveView } from '../../lib/iceberg/scan/view.js';
import { readManifestList } from '../../lib/iceberg/table/table.js';
import { freshName } from '../support/iceberg/catalog-suite.js';
import { jsonLines, runIceberg, scanRows } from '../support/iceberg/tables.js';
import { filesOf } from '../support/lake/lake.js';
import { startLakehouse } from './lakehouse.js';
import { FORMATS, KEPT, MERGE_ON_READ, createSql, everyType, writingAs } from './spark-samples.js';

const { namespace } = freshName();
let house, duck;
beforeAll(async () => {
  [house, duck] = await Promise.all([startLakehouse(), openDuck()]);
  await house.addCatalog('hadoop', { type: 'hadoop', warehouse: 'hdfs://lake/warehouse' });
  await house.spark(`CREATE NAMESPACE hive.${namespace}`);
});
afterAll(() => Promise.all([house?.stop(), duck?.close()]));

const inHive = (name) => house.hive().loadTable({ namespace, name });
const inHadoop = (name) =>
  hadoopCatalog('hadoop', 'hdfs://lake/warehouse', house.properties).loadTable({ namespace, name });
const rowsOf = async (table, request) => (await scanRows(duck, table, request)).sort((a, b) => a.id - b.id);

/** Copies the current snapshot, with no user's name in it. */
async function record(name, table) {
  const folder = fileURLToPath(new URL(`../lib/iceberg/scan/fixtures/${name}`, import.meta.url));
  const snapshot = snapshotOfRef(table.metadata);
  const files = [...(await readManifestList(table, snapshot)), ...(await filesOf(table))].map(({ path }) => path);
  await rm(folder, { recursive: true, force: true });
  for (const location of [table.metadataLocation, snapshot['manifest-list'], ...files]) {
    const [path, bytes] = [
      join(folder, location.slice(table.metadata.location.length)),
      await table.storage.read(location),
    ];
    await mkdir(dirname(path), { recursive: true });
    await writeFile(
      path,
      path.endsWith('.json') ? String(bytes).replace(/"owner" ?: ?"[^"]*"/, '"owner":"spark"') : bytes,
    );
  }
}

test.each(Object.keys(KEPT))('the sample %s reads from a Hadoop catalog on HDFS', async (name) => {
  await house.spark(...KEPT[name].statements(`hadoop.${namespace}.${name}`));
  const table = await inHadoop(name);
  expect(await rowsOf(table)).toEqual(KEPT[name].rows);
  if (process.env.RECORD_TABLES) await record(name, table);
});

test('a folder is scanned through WebHDFS, though its metadata says hdfs://', async () => {
  const servers = house.nameNodes.map((url) => url.replace('http:', 'webhdfs:'));
  const scans = servers.map((url) => runIceberg(['scan', `${url}/warehouse/${namespace}/mixed`, '--format', 'jsonl']));
  const [active, standby] = (await Promise.all(scans)).sort((a, b) => a.exitCode - b.exitCode);
  expect(jsonLines(active.stdout).sort((a, b) => a.id - b.id)).toEqual(KEPT.mixed.rows);
  expect(active.stderr).toBe('');
  expect(standby.stderr).toMatch(/state standby.*each name node/);
});

test.each([
  ['parquet', 'zstd'],
  ...['uncompressed', 'snappy', 'zstd'].map((codec) => ['avro', codec]),
  ...['none', 'snappy', 'lz4', 'zstd'].map((codec) => ['orc', codec]),
])('every type reads from %s with the codec %s', async (format, codec) => {
  const { statements, rows } = everyType({ ...writingAs(format), [`write.${format}.compression-codec`]: codec });
  await house.spark(...statements(`hive.${namespace}.${format}_${codec}`));
  expect(await rowsOf(await inHive(`${format}_${codec}`))).toEqual(rows);
});

describe.each(FORMATS)('%s', (format) => {
  test.each([
    [1, 'copy-on-write', {}],
    [2, 'merge-on-read', MERGE_ON_READ],
    [3, 'deletion vectors', MERGE_ON_READ],
  ])('version %i reads after MERGE with %s, compaction and expiry', async (version, _mode, modes) => {
    const name = `merged_${format}_${version}`;
    const [short, table] = [`${namespace}.${name}`, `hive.${namespace}.${name}`];
    const properties = { ...writingAs(format), ...modes, 'format-version': version };
    async function expectSameAsSpark(count, where = 'true') {
      const rows = await rowsOf(await inHive(name), { select: 'id,note', where });
      expect(rows).toEqual(await house.spark(`SELECT id, note FROM ${table} WHERE ${where} ORDER BY id`));
      expect(rows).toHaveLength(count);
    }
    await house.spark(
      createSql(table, 'id bigint, at timestamp, note string', properties, 'months(at), bucket(2, id)'),
      `INSERT INTO ${table} SELECT id, timestamp_seconds(id * 3600 - 360000), 'old' FROM range(200)`,
      `MERGE INTO ${table} t USING (SELECT id * 3 AS id FROM range(80)) s ON t.id = s.id
         WHEN MATCHED AND s.id % 2 = 0 THEN DELETE WHEN MATCHED THEN UPDATE SET note = 'changed'
         WHEN NOT MATCHED THEN INSERT (id, at, note) VALUES (s.id, NULL, 'new')`,
    );
    const deletes = (await filesOf(await inHive(name))).filter(({ content }) => content !== 'data');
    expect([...new Set(deletes.map((file) => file.format))]).toEqual(
      [[], [format.toUpperCase()], ['PUFFIN']][version - 1],
    );
    await expectSameAsSpark(179);
    await expectSameAsSpark(17, "at < '1970-01-01' AND note = 'changed'");
    await house.spark(
      `CALL hive.system.rewrite_data_files(table => '${short}', options => map('rewrite-all', 'true'), where => 'id < 50')`,
      `CALL hive.system.rewrite_manifests('${short}')`,
      `CALL hive.system.expire_snapshots('${short}', TIMESTAMP '2999-01-01')`,
    );
    expect((await inHive(name)).metadata.snapshots).toHaveLength(1);
    await expectSameAsSpark(179);
  });
});

test.each(['avro', 'orc'])('a large %s file reads in shares, with its deletes', async (format) => {
  const [name, count] = [`large_${format}`, 300_000];
  const table = `hive.${namespace}.${name}`;
  await house.spark(
    createSql(table, 'id bigint, note string', {
      ...writingAs(format),
      ...MERGE_ON_READ,
      'orc.stripe.row.count': 40_000,
    }),
    `INSERT INTO ${table} SELECT id, sha2(string(id), 256) FROM range(0, ${count}, 1, 1)`,
    `DELETE FROM ${table} WHERE id % 1000 = 7`,
  );
  const loaded = await inHive(name);
  const { tasks } = await planScan(loaded, resolveView(loaded.metadata, {}));
  expect(fragmentsOf(tasks, 4).length > 1).toBe(format === 'orc');
  const where = "note < '01'";
  const expected = await house.spark(`SELECT * FROM ${table} WHERE ${where} ORDER BY id`);
  expect(await rowsOf(loaded, { where, readers: 4 })).toEqual(expected);
  const ids = (await rowsOf(loaded, { select: 'id', readers: 4 })).map(({ id }) => id);
  expect(ids.join()).toBe([...Array(count).keys()].filter((id) => id % 1000 !== 7).join());
});

test("ORC files that Spark wrote outside Iceberg read through the table's name mapping", async () => {
  const [folder, table] = [`hdfs://lake/plain/${namespace}`, `hive.${namespace}.adopted`];
  await house.spark(
    `INSERT OVERWRITE DIRECTORY '${folder}' USING orc
       SELECT 1 AS id, -3Y AS tiny, array(named_struct('x', 2S)) AS items, 1.50 AS price`,
    `CREATE TABLE ${table} (id int, tiny int, items array<struct<x:int>>, price decimal(3,2)) USING iceberg`,
    `CALL hive.system.add_files('${namespace}.adopted', '\`orc\`.\`${folder}\`')`,
  );
  expect(await rowsOf(await inHive('adopted'))).toEqual([{ id: 1, tiny: -3, items: [{ x: 2 }], price: '1.50' }]);
});

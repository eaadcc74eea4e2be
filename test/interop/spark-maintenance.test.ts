// Spark and ggflow maintain and read each other's tables.
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { range } from '../../lib/base/collections.js';
import { openLake, straysOf } from '../support/lake/lake.js';
import { scanRows } from '../support/lake/model.js';
import { startLakehouse } from './lakehouse.js';

let house, lake;
beforeAll(async () => {
  [house, lake] = await Promise.all([startLakehouse(), openLake()]);
  await house.addCatalog('folder', { type: 'hadoop', warehouse: lake.choice.catalog });
});
afterAll(() => Promise.all([house?.stop(), lake?.close()]));

const inSpark = (name) => `folder.\`ns.db\`.${name}`;
const sparkRows = async (name, version = '') =>
  (await house.spark(`SELECT * FROM ${inSpark(name)} ${version} ORDER BY id`)).map((row) =>
    Object.values(row).map(String),
  );
const maintain = async (name, ...flags) =>
  JSON.parse(await lake.succeed('iceberg', 'maintain', `ns.${name}`, '--min-input-files', '2', '--json', ...flags));

async function sparkTable(name, properties) {
  const settings = Object.entries(properties).map(([key, value]) => `'${key}' = '${value}'`);
  await house.spark(
    `CREATE TABLE ${inSpark(name)} (id int, grp int, note string) USING iceberg PARTITIONED BY (grp) TBLPROPERTIES (${settings})`,
    ...range(3).map(
      (at) => `INSERT INTO ${inSpark(name)} SELECT id, id % 2, 'first' FROM range(${10 * at}, ${10 * at + 10})`,
    ),
  );
}

const ON_WRITE = { 'write.delete.mode': 'copy-on-write' };
const ON_READ = { 'write.delete.mode': 'merge-on-read', 'write.update.mode': 'merge-on-read' };

test.each([
  ['version_1', { 'format-version': 1 }],
  ['by_file', ON_READ],
  ['by_partition', { ...ON_READ, 'write.delete.granularity': 'partition' }],
  ['orc', { ...ON_READ, 'write.format.default': 'orc' }],
])("Spark's table %s is maintained, and Spark goes on with it", async (name, properties) => {
  const table = inSpark(name);
  await sparkTable(name, properties);
  await house.spark(
    `ALTER TABLE ${table} CREATE TAG early`,
    `DELETE FROM ${table} WHERE id % 7 = 0`,
    `ALTER TABLE ${table} ADD PARTITION FIELD bucket(2, id)`,
    `ALTER TABLE ${table} WRITE ORDERED BY id DESC`,
    `UPDATE ${table} SET note = 'second' WHERE id % 5 = 0`,
    `CALL folder.system.compute_table_stats('\`ns.db\`.${name}')`,
  );
  const [rows, early] = [await sparkRows(name), await sparkRows(name, "VERSION AS OF 'early'")];
  const flags = ['--older-than', '0s', '--orphans-older-than', '0s', '--sole-writer', '--force-parquet'];
  expect(await maintain(name, ...flags)).toMatchObject({ outcome: 'maintained', warnings: [] });
  expect([await sparkRows(name), await lake.rows(name), await sparkRows(name, "VERSION AS OF 'early'")]).toEqual([
    rows,
    rows,
    early,
  ]);
  expect((await lake.files(name)).filter(({ content }) => content !== 'data')).toEqual([]);
  const maintained = await lake.table(name);
  expect([maintained.metadata.snapshots.length, maintained.metadata.statistics]).toEqual([2, []]);
  expect((await straysOf(maintained)).filter((path) => !path.endsWith('.crc'))).toEqual([]);

  await house.spark(
    `DELETE FROM ${table} WHERE id = 1`,
    `CALL folder.system.rewrite_data_files(table => '\`ns.db\`.${name}', options => map('rewrite-all', 'true'))`,
    `CALL folder.system.expire_snapshots(table => '\`ns.db\`.${name}', older_than => TIMESTAMP '2100-01-01')`,
  );
  expect(await scanRows(await lake.table(name))).toEqual(rows.slice(1));
});

test.each([
  ['on_write', ON_WRITE],
  ['on_read', ON_READ],
])('a Spark delete %s that races with a compaction is kept', async (name, properties) => {
  await sparkTable(name, properties);
  const hold = await lake.hold('before.commitCompaction');
  const maintenance = maintain(name, '--compact');
  await hold.reached();
  await house.spark(`DELETE FROM ${inSpark(name)} WHERE id = 13`);
  await hold.release();
  expect(await maintenance).toMatchObject({ compactedFiles: 6, addedSnapshots: 2 });
  const ids = range(30).toSpliced(13, 1).map(String);
  expect([(await sparkRows(name)).map(([id]) => id), (await lake.rows(name)).map(([id]) => id)]).toEqual([ids, ids]);
});

test.each([
  ['late_on_write', ON_WRITE],
  ['late_on_read', ON_READ],
])('a Spark delete %s that a compaction overtakes is told so, and is not lost in silence', async (name, properties) => {
  await sparkTable(name, properties);
  const hold = await lake.hold('before.commitCompaction');
  const maintenance = maintain(name, '--compact', '--rewrite-manifests');
  await hold.reached();
  const slowly = `DELETE FROM ${inSpark(name)} WHERE id IN (SELECT max(id % 14) FROM range(100000000))`;
  const deleting = house.spark(slowly).catch((error) => error.message);
  await sleep(3000);
  await hold.release();
  await maintenance;
  expect(await deleting).toMatch(/ValidationException.*(missing data files|Missing required files)/s);
  expect((await sparkRows(name)).map(([id]) => Number(id))).toEqual(range(30));
});

test('Spark reads our table after deletes and a compaction, with an equality delete that raced with it', async () => {
  await lake.sql('CREATE VIEW lake.ours AS SELECT i AS id, i % 2 AS grp FROM generate_series(0, 19) i');
  await lake.create('ours', 'lake.ours', { key: 'id', partitionBy: 'grp' });
  await lake.insert('ours', { from: 'lake.ours' });
  await lake.succeed('iceberg', 'delete', 'ns.ours', '--where', 'id > 3');
  const hold = await lake.hold('before.commitCompaction');
  const maintenance = maintain('ours', '--older-than', '0s');
  await hold.reached();
  await lake.merge('ours', { query: 'SELECT 1 AS id, 7 AS grp', equalityDeletes: true });
  const expected = ['0,0', '1,7', '2,0', '3,1'].map((row) => row.split(','));
  const planning = await lake.hold('before.planCompaction');
  await hold.release();
  await planning.reached();
  expect(await sparkRows('ours')).toEqual(expected);
  await planning.release();
  await maintenance;
  expect([await sparkRows('ours'), await lake.rows('ours')]).toEqual([expected, expected]);
  await lake.expectTidy('ours');
});

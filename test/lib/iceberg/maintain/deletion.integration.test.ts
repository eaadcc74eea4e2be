// Expiry, orphan removal and purging delete no file that anything needs.
import { randomUUID } from 'node:crypto';
import { S3 } from '@aws-sdk/client-s3';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { range } from '../../../../lib/base/collections.js';
import { hadoopCatalog } from '../../../../lib/iceberg/catalog/hadoop.js';
import { jdbcCatalog } from '../../../../lib/iceberg/catalog/jdbc.js';
import { listMetadata } from '../../../../lib/iceberg/catalog/metadata-folder.js';
import { openDuck } from '../../../../lib/iceberg/duckdb/duckdb.js';
import { createRef } from '../../../../lib/iceberg/evolve/refs.js';
import { BrokenFile, CommitConflict, NoSuchTable } from '../../../../lib/iceberg/format/errors.js';
import { serializeMetadata } from '../../../../lib/iceberg/format/metadata-json.js';
import { snapshotOfRef } from '../../../../lib/iceberg/format/metadata.js';
import { commitExpiry, deleteExpiredFiles } from '../../../../lib/iceberg/maintain/expire.js';
import { findOrphans } from '../../../../lib/iceberg/maintain/orphans.js';
import { placeTables, sharersOf } from '../../../../lib/iceberg/maintain/ownership.js';
import { planPurge, purgeTable } from '../../../../lib/iceberg/maintain/retire.js';
import { beginAttempt, stagingPrefix } from '../../../../lib/iceberg/write/staged-files.js';
import { compact, dueNow, expireAll } from '../../../support/iceberg/maintenance.js';
import { removeFolder, startPostgres, startS3, temporaryFolder } from '../../../support/iceberg/services.js';
import { appendOf, buildTable } from '../../../support/iceberg/tables.js';
import { straysOf } from '../../../support/lake/lake.js';

let folder, postgres, s3, duck;
beforeAll(async () => {
  [folder, postgres, s3, duck] = await Promise.all([temporaryFolder(), startPostgres(), startS3(), openDuck()]);
});
afterAll(() => Promise.all([removeFolder(folder), postgres?.stop(), s3?.stop(), duck?.close()]));

const inFolder = () => hadoopCatalog('folder', `file://${folder}`, {});
const onS3 = (name = 'a') =>
  jdbcCatalog('jdbc', `${postgres.url()}?catalog=${name}`, { ...s3.properties, warehouse: `${s3.root}/jdbc` });

const SOON = () => Date.now() + 60_000;
const orphansOf = (catalog, t, cutoffMs = SOON()) => findOrphans(() => catalog.loadTable(t.name), cutoffMs);
const namesIn = (t, files) => files.map(({ location }) => location.slice(t.table.metadata.location.length + 1)).sort();
const put = (t, path, bytes = Buffer.from('x')) => t.table.storage.write(`${t.table.metadata.location}/${path}`, bytes);

async function storedBytes({ table }) {
  let bytes = 0;
  for await (const { location, size } of table.storage.list(`${table.metadata.location}/`))
    if (/\.(avro|parquet)$/.test(location)) bytes += size;
  return bytes;
}

async function compacted(catalog, options) {
  const t = await buildTable(duck, catalog, 'id int', options);
  for (const id of range(3)) await t.append([[id]]);
  await compact(duck, catalog, t);
  return t;
}

describe.each([
  ['a folder', inFolder],
  ['S3', onS3],
])('in %s', (_name, open) => {
  test('expiry deletes just what no snapshot that stays can reach, and old metadata files too', async () => {
    const catalog = open();
    const t = await compacted(catalog);
    await t.change((metadata) => createRef(metadata, 'first', 'tag', metadata.snapshots[0]));
    const before = await storedBytes(t);
    expect(await expireAll(catalog, t)).toEqual([{ files: 6, bytes: before - (await storedBytes(t)), foreign: 0 }]);
    expect([await t.ids(), await t.ids({ ref: 'first' })]).toEqual([[0, 1, 2], [0]]);
    expect(await straysOf(t.table)).toEqual([]);
    expect(await listMetadata(t.table.storage, `${t.table.metadata.location}/metadata`)).toHaveLength(2);
  });

  test.each([0, 1, 2, 3])(
    'an expiry that is cut off before its deletion number %i is finished by the next',
    async (cut) => {
      const catalog = open();
      const t = await compacted(catalog);
      await commitExpiry(catalog, t.name, t.table, dueNow(t));
      t.table = await catalog.loadTable(t.name);
      let calls = 0;
      async function remove(locations) {
        if (calls++ < cut) return t.table.storage.remove(locations);
        await t.table.storage.remove(locations.slice(1));
        throw new Error('cut off');
      }
      await expect(
        deleteExpiredFiles(async () => ({ ...t.table, storage: { ...t.table.storage, remove } })),
      ).rejects.toThrow('cut off');
      await deleteExpiredFiles(async () => t.table);
      expect([await t.ids(), await straysOf(t.table)]).toEqual([[0, 1, 2], []]);
    },
  );

  test('a tag that is made while its snapshot expires stops the expiry, whose record then deletes nothing', async () => {
    const catalog = open();
    const t = await compacted(catalog);
    const [stale, expiry] = [t.table, dueNow(t)];
    await t.change((metadata) => createRef(metadata, 'late', 'tag', metadata.snapshots[1]));
    await expect(commitExpiry(catalog, t.name, stale, expiry)).rejects.toThrow(CommitConflict);
    expect(await deleteExpiredFiles(async () => t.table)).toMatchObject([{ files: 0 }]);
    expect([await t.ids({ ref: 'late' }), await straysOf(t.table)]).toEqual([[0, 1], []]);
  });

  test('orphans are old, unneeded, unannounced and not hidden', async () => {
    const catalog = open();
    const t = await compacted(catalog);
    const { metadata, storage } = t.table;
    const live = (await t.plan()).tasks[0].file.path.split('/').at(-1);
    const attempt = beginAttempt(storage, stagingPrefix(metadata, '42'), 1);
    const pending = `data/00000-${attempt.token}-00001.parquet`;
    await attempt.announce(`${metadata.location}/${pending}`);
    const orphans = ['data/.lost.parquet.crc', 'data/_p=1/lost.parquet', 'data/lost.parquet', 'metadata/lost.avro'];
    const spared = [
      pending,
      'notes.txt',
      `data/.${live}.crc`,
      '_SUCCESS',
      '_delta_log/0.json',
      `data/.${randomUUID()}.tmp`,
    ];
    for (const path of [...orphans, ...spared]) await put(t, path);
    expect(namesIn(t, (await orphansOf(catalog, t)).files)).toEqual(orphans);
    expect((await orphansOf(catalog, t, Date.now() - 60_000)).files).toEqual([]);
  });

  test('a purge leaves nothing of the table, and what is not its own', async () => {
    const catalog = open();
    const t = await compacted(catalog);
    for (const path of ['data/lost.parquet', 'notes.txt']) await put(t, path);
    await purgeTable(catalog, t.name, t.table, await planPurge(catalog, t.name, t.table));
    const left = [];
    for await (const file of t.table.storage.list(`${t.table.metadata.location}/`)) left.push(file);
    expect(namesIn(t, left)).toEqual(['notes.txt']);
    await expect(catalog.loadTable(t.name)).rejects.toThrow(NoSuchTable);
  });
});

test('a file that the table names under s3a: is the one that is listed under s3:', async () => {
  const catalog = onS3();
  const t = await buildTable(duck, catalog, 'id int');
  await t.commit((await t.write([[1]])).map((file) => ({ ...file, path: file.path.replace('s3:', 's3a:') })));
  expect((await orphansOf(catalog, t)).files).toEqual([]);
});

test('a stale multipart upload is found and aborted, unless it is announced or of another table', async () => {
  const catalog = onS3();
  const t = await buildTable(duck, catalog, 'id int');
  const { metadata, storage } = t.table;
  const client = new S3({
    endpoint: s3.properties['s3.endpoint'],
    region: 'us-east-1',
    forcePathStyle: true,
    credentials: {
      accessKeyId: s3.properties['s3.access-key-id'],
      secretAccessKey: s3.properties['s3.secret-access-key'],
    },
  });
  const attempt = beginAttempt(storage, stagingPrefix(metadata, '42'), 1);
  await attempt.announce('a file');
  for (const path of ['/data/stale.parquet', `/data/0-${attempt.token}.parquet`, '_other/data/stale.parquet'])
    await client.createMultipartUpload({
      Bucket: s3.root.slice(5),
      Key: metadata.location.slice(s3.root.length + 1) + path,
    });
  expect((await orphansOf(catalog, t, Date.now() - 60_000)).uploads).toEqual([]);
  const { uploads } = await orphansOf(catalog, t);
  expect(namesIn(t, uploads)).toEqual(['data/stale.parquet']);
  await uploads[0].abort();
  expect((await orphansOf(catalog, t)).uploads).toEqual([]);
});

test("a file that was imported from outside the table's folders stays when it expires", async () => {
  const catalog = inFolder();
  const [owner, t] = [await buildTable(duck, catalog, 'id int'), await buildTable(duck, catalog, 'id int')];
  await t.commit(await owner.append([[1]]));
  await t.append([[2]]);
  await compact(duck, catalog, t);
  expect(await expireAll(catalog, t)).toMatchObject([{ foreign: 1 }]);
  expect(await owner.ids()).toEqual([1]);
});

test('nothing is deleted while a manifest list that stays is missing', async () => {
  const catalog = inFolder();
  const t = await compacted(catalog);
  await put(t, 'data/lost.parquet');
  await t.table.storage.remove([snapshotOfRef(t.table.metadata)['manifest-list']]);
  await expect(orphansOf(catalog, t)).rejects.toThrow(BrokenFile);
  await expect(expireAll(catalog, t)).rejects.toThrow(BrokenFile);
  expect((await catalog.loadTable(t.name)).metadata.snapshots).toHaveLength(4);
});

test('a snapshot whose writer miscounted its files still reads after its parent has expired', async () => {
  const catalog = inFolder();
  const t = await compacted(catalog);
  await t.commit(await t.write([[3]]), 'main', { 'total-data-files': '9' });
  await expireAll(catalog, t);
  expect(await t.ids()).toEqual([0, 1, 2, 3]);

  await t.change((metadata) => createRef(metadata, 'parent', 'tag', snapshotOfRef(metadata)));
  await t.commit(await t.write([[4]]), 'main', { 'total-data-files': '9' });
  await t.append([[5]]);
  await expireAll(catalog, t);
  expect([await t.ids(), await straysOf(t.table)]).toEqual([range(6), []]);
});

describe('a shared location', () => {
  test('is found in the catalog, by a location or a write path', async () => {
    const catalog = onS3('shared');
    const t = await buildTable(duck, catalog, 'id int', { name: 'outer' });
    const { location } = t.table.metadata;
    await buildTable(duck, catalog, 'id int', { name: 'inner', location: `${location.replace('s3:', 's3a:')}/inner` });
    await buildTable(duck, catalog, 'id int', { name: 'guest', properties: { 'write.data.path': `${location}/data` } });
    await buildTable(duck, catalog, 'id int', { name: 'outer2' });
    const placed = await placeTables(catalog);
    expect([sharersOf(placed, 'ns.outer'), sharersOf(placed, 'ns.inner')]).toEqual([['ns.guest', 'ns.inner'], []]);
    await expect(planPurge(catalog, t.name, t.table)).rejects.toThrow(
      'is shared with another table: ns.guest, ns.inner',
    );
  });

  test("is found by the metadata of another catalog's table", async () => {
    const t = await compacted(onS3());
    await buildTable(duck, onS3('b'), 'id int', { location: t.table.metadata.location });
    await expect(orphansOf(onS3(), t)).rejects.toThrow('has another table-uuid');
  });

  test('is found when another catalog has gone on from the same table, and a failed commit is only an orphan', async () => {
    const t = await compacted(onS3());
    const { metadata, metadataLocation } = t.table;
    const log = [
      ...metadata['metadata-log'],
      { 'metadata-file': metadataLocation, 'timestamp-ms': metadata['last-updated-ms'] },
    ];
    await put(t, 'metadata/00005-failed.metadata.json', serializeMetadata({ ...metadata, 'metadata-log': log }));
    expect((await orphansOf(onS3(), t)).files).toEqual([]);
    await t.append([[3]]);
    expect(namesIn(t, (await orphansOf(onS3(), t)).files)).toEqual(['metadata/00005-failed.metadata.json']);

    const other = onS3('b');
    let fork = await other.registerTable(t.name, t.table.metadataLocation);
    for (let commits = 0; commits < 2; commits++) fork = await other.commit(t.name, ...(await appendOf(fork, [])));
    await expect(orphansOf(onS3(), t)).rejects.toThrow('was committed through another catalog');
  });

  test('is found when the table was registered from a copy of its metadata', async () => {
    const t = await compacted(onS3());
    const copy = `${s3.root}/backup/00004-copy.metadata.json`;
    await t.table.storage.write(copy, await t.table.storage.read(t.table.metadataLocation));
    await onS3('c').registerTable(t.name, copy);
    await expect(orphansOf(onS3('c'), t)).rejects.toThrow('registered from a copy');
  });
});

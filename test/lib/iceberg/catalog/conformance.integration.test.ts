// The same suites run against REST, Hive and HDFS under `make test-interop`.
import { once } from 'node:events';
import { rm, writeFile } from 'node:fs/promises';
import { createServer } from 'node:http';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { hadoopCatalog } from '../../../../lib/iceberg/catalog/hadoop.js';
import { jdbcCatalog } from '../../../../lib/iceberg/catalog/jdbc.js';
import { listMetadata } from '../../../../lib/iceberg/catalog/metadata-folder.js';
import { alterTable } from '../../../../lib/iceberg/evolve/alter.js';
import { commitChange } from '../../../../lib/iceberg/evolve/change.js';
import { CommitUnknown, NoSuchTable } from '../../../../lib/iceberg/format/errors.js';
import { openStorage } from '../../../../lib/iceberg/storage/open.js';
import { withSession } from '../../../../lib/postgres/session.js';
import { catalogConformance, freshName } from '../../../support/iceberg/catalog-suite.js';
import { portOf, startRelay } from '../../../support/iceberg/relay.js';
import { removeFolder, startPostgres, startS3, temporaryFolder } from '../../../support/iceberg/services.js';
import { storageConformance } from '../../../support/iceberg/storage-suite.js';
import { appendOf, definitionOf } from '../../../support/iceberg/tables.js';

let folder, postgres, s3;
beforeAll(async () => ([folder, postgres, s3] = await Promise.all([temporaryFolder(), startPostgres(), startS3()])));
afterAll(() => Promise.all([removeFolder(folder), postgres?.stop(), s3?.stop()]));

const inFolder = () => hadoopCatalog('folder', `file://${folder}/hadoop`, {});
const inDatabase = (url = postgres.url()) =>
  jdbcCatalog('jdbc', url, { ...s3.properties, warehouse: `${s3.root}/jdbc` });

describe('Hadoop layout in a folder', () => {
  catalogConformance(inFolder);

  test('a stale or missing version hint hides no commit', async () => {
    const [catalog, name] = [inFolder(), freshName()];
    const table = await catalog.commit(
      name,
      ...(await appendOf(await catalog.createTable(name, definitionOf('id int')), [])),
    );
    const hint = table.storage.localPath(`${table.metadata.location}/metadata/version-hint.text`);
    await writeFile(hint, '1');
    expect((await catalog.loadTable(name)).metadataLocation).toBe(table.metadataLocation);
    await rm(hint);
    expect((await catalog.loadTable(name)).metadataLocation).toBe(table.metadataLocation);
  });
});

describe.each([
  ['Hadoop layout', inFolder],
  ['JDBC', () => inDatabase()],
])('old metadata in %s', (_name, open) => {
  const pruned = { 'write.metadata.delete-after-commit.enabled': 'true', 'write.metadata.previous-versions-max': '2' };

  test.each([
    [pruned, 3],
    [{ 'write.metadata.previous-versions-max': '2' }, 6],
  ])('with %j, %i files are left of six', async (properties, left) => {
    const [catalog, name] = [open(), freshName()];
    let table = await catalog.createTable(name, definitionOf('id int', { properties }));
    for (let commits = 0; commits < 5; commits++) table = await catalog.commit(name, ...(await appendOf(table, [])));
    expect(await listMetadata(table.storage, `${table.metadata.location}/metadata`)).toHaveLength(left);
    expect((await catalog.loadTable(name)).metadata.snapshots).toHaveLength(5);
  });

  test('an encrypted table is not changed', async () => {
    const [catalog, name] = [open(), freshName()];
    await catalog.createTable(name, definitionOf('id int', { properties: { 'encryption.key-id': 'k' } }));
    const adding = commitChange(catalog, name, (metadata) => alterTable(metadata, { addColumn: ['b int'] }));
    await expect(adding).rejects.toThrow('is encrypted');
  });
});

describe('Hadoop layout on S3', () => {
  catalogConformance(() => hadoopCatalog('s3', `${s3.root}/hadoop`, s3.properties));

  test('a server that ignores If-None-Match gets no commit', async () => {
    const written = [];
    const server = createServer((request, response) => {
      if (request.method === 'PUT') written.push(request.url);
      const isRead = request.method === 'GET' && !request.url.includes('list-type');
      response.statusCode = isRead ? 404 : 200;
      request.resume().on('end', () => response.end(isRead ? '<Error><Code>NoSuchKey</Code></Error>' : '<Result/>'));
    });
    await once(server.listen(0, '127.0.0.1'), 'listening');
    const endpoint = `http://127.0.0.1:${server.address().port}`;
    const catalog = hadoopCatalog('s3', 's3://lax/lake', { ...s3.properties, 's3.endpoint': endpoint });
    const created = catalog.createTable(freshName(), definitionOf('id int'));
    await expect(created.finally(() => server.close())).rejects.toThrow('ignores If-None-Match');
    expect(written.filter((path) => path.includes('.metadata.json'))).toEqual([]);
  });

  test('a writer that stalls until its version has come and gone is not told that it won', async () => {
    const relay = await startRelay(portOf(s3.properties['s3.endpoint']));
    const at = (endpoint) => hadoopCatalog('s3', `${s3.root}/hadoop`, { ...s3.properties, 's3.endpoint': endpoint });
    const [quick, name] = [at(s3.properties['s3.endpoint']), freshName()];
    const table = await quick.createTable(name, definitionOf('id int'));
    relay.onRequest = async (request) => {
      if (!/^PUT \S*v2\.metadata\.json/.test(request)) return;
      for (const key of ['a', 'b'])
        await quick.commit(name, [], [{ action: 'set-properties', updates: { [key]: '' } }]);
      await table.storage.remove([`${table.metadata.location}/metadata/v2.metadata.json`]);
    };
    const stalled = at(`http://127.0.0.1:${relay.port}`).commit(name, ...(await appendOf(table, [])));
    await expect(stalled.finally(relay.stop)).rejects.toThrow('v3.metadata.json does not name it');
  });

  test('a commit whose reply is lost does not conflict with itself', async () => {
    const relay = await startRelay(portOf(s3.properties['s3.endpoint']));
    const catalog = hadoopCatalog('s3', `${s3.root}/hadoop`, {
      ...s3.properties,
      's3.endpoint': `http://127.0.0.1:${relay.port}`,
    });
    const name = freshName();
    const change = await appendOf(await catalog.createTable(name, definitionOf('id int')), []);
    relay.loseReplyTo = /^PUT \S*v2\.metadata\.json/;
    const { metadata } = await catalog.commit(name, ...change).finally(relay.stop);
    expect([relay.loseReplyTo, metadata.snapshots.length]).toEqual([undefined, 1]);
  });
});

describe('JDBC on PostgreSQL', () => {
  catalogConformance(inDatabase);

  test('a commit whose reply is lost is unknown, and has landed', async () => {
    const relay = await startRelay(postgres.port);
    const [catalog, name] = [inDatabase(postgres.url().replace(postgres.port, relay.port)), freshName()];
    const change = await appendOf(await catalog.createTable(name, definitionOf('id int')), []);
    relay.loseReplyTo = /UPDATE iceberg_tables/;
    await expect(catalog.commit(name, ...change).finally(relay.stop)).rejects.toThrow(CommitUnknown);
    expect((await inDatabase().loadTable(name)).metadata.snapshots).toHaveLength(1);
  });

  test('tables without the iceberg_type column work, and a catalog name is asked for only if it is unclear', async () => {
    await withSession(postgres.connect(), (session) => session.execute('CREATE DATABASE older'));
    const [url, name] = [postgres.url('older'), freshName()];
    await inDatabase(`${url}?catalog=spark`).createTable(name, definitionOf('id int'));
    await withSession(postgres.connect('older'), (session) =>
      session.execute('ALTER TABLE iceberg_tables DROP iceberg_type'),
    );
    await inDatabase(url).commit(name, ...(await appendOf(await inDatabase(url).loadTable(name), [])));
    await inDatabase(`${url}?catalog=trino`).createTable(freshName(), definitionOf('id int'));
    await expect(inDatabase(`${url}?catalog=trino`).loadTable(name)).rejects.toThrow(NoSuchTable);
    await expect(inDatabase(url).loadTable(name)).rejects.toThrow('holds the catalogs spark, trino');
  });

  test('a view is not taken for a table', async () => {
    const name = freshName();
    await inDatabase().createTable(name, definitionOf('id int'));
    const sql = `UPDATE iceberg_tables SET iceberg_type = 'VIEW' WHERE table_namespace = $1`;
    await withSession(postgres.connect(), (session) => session.execute(sql, name.namespace));
    await expect(inDatabase().loadTable(name)).rejects.toThrow(NoSuchTable);
  });
});

describe('local storage', () => storageConformance(() => ({ root: `file://${folder}` })));

describe('S3 storage', () => storageConformance(() => s3));

test('a wrong bucket or key is named', async () => {
  await expect(openStorage(s3.properties).read('s3://absent/a')).rejects.toThrow(
    's3://absent/a: there is no such bucket',
  );
  const wrong = openStorage({ ...s3.properties, 's3.secret-access-key': 'wrong' });
  await expect(wrong.read(`${s3.root}/a`)).rejects.toThrow('Check the S3 credentials');
});

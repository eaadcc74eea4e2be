// The catalog and storage suites on a real Hive Metastore and a real HDFS.
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { hadoopCatalog } from '../../lib/iceberg/catalog/hadoop.js';
import { openCatalog } from '../../lib/iceberg/catalog/open.js';
import { openStorage } from '../../lib/iceberg/storage/open.js';
import { catalogConformance, freshName } from '../support/iceberg/catalog-suite.js';
import { portOf, startRelay } from '../support/iceberg/relay.js';
import { freePort, startPostgres } from '../support/iceberg/services.js';
import { storageConformance } from '../support/iceberg/storage-suite.js';
import { appendOf, definitionOf } from '../support/iceberg/tables.js';
import { hiveConformance } from './hive-suite.js';
import { startLakehouse } from './lakehouse.js';

let house;
beforeAll(async () => (house = await startLakehouse()));
afterAll(() => house?.stop());

describe('WebHDFS', () => {
  storageConformance(() => ({ root: 'hdfs://lake/stored', properties: house.properties }));

  test('work goes on through a failover, past a name node that is down', async () => {
    const storage = openStorage({
      'hdfs.lake.url': [`http://127.0.0.1:${await freePort()}`, ...house.nameNodes].join(),
    });
    for (const text of ['one', 'two']) {
      await storage.write('hdfs://lake/failover', Buffer.from(text));
      await house.failover();
      expect(String(await storage.read('hdfs://lake/failover'))).toBe(text);
    }
  });

  test('a user who may not write is named', async () => {
    const storage = openStorage({ ...house.properties, 'hdfs.user': 'guest' });
    await expect(storage.write('hdfs://lake/private', Buffer.of(1))).rejects.toThrow(/Permission denied.*Let guest in/);
  });

  test('a rename whose reply is lost neither conflicts with itself nor loses the file', async () => {
    const relays = await Promise.all(house.nameNodes.map((url) => startRelay(portOf(url))));
    const storage = openStorage({ 'hdfs.url': relays.map(({ port }) => `http://127.0.0.1:${port}`).join() });
    const location = `hdfs://lake/lost/${freshName().namespace[0]}`;
    const losing = async (step) => {
      for (const relay of relays) relay.loseReplyTo = /op=RENAME/;
      const result = await step();
      expect(relays.map((relay) => relay.loseReplyTo)).toContain(undefined);
      return result;
    };
    expect(await losing(() => storage.createIfAbsent(location, Buffer.from('first')))).toBe(true);
    expect(await losing(() => storage.createIfAbsent(location, Buffer.from('second')))).toBe(false);
    await losing(() => storage.write(location, Buffer.from('third')));
    expect(String(await storage.read(location))).toBe('third');
    await Promise.all(relays.map((relay) => relay.stop()));
  });
});

describe('HttpFS', () => {
  let server;
  beforeAll(async () => (server = (await house.startHttpFs()).replace('http:', 'webhdfs:')));
  storageConformance(() => ({ root: `${server}/stored` }));
  catalogConformance(() => hadoopCatalog('httpfs', `${server}/httpfs`, {}));
});

describe('Hive Metastore 4', () => {
  let postgres, metastore;
  beforeAll(async () => (metastore = await house.startHive4((postgres = await startPostgres()))));
  afterAll(() => postgres?.stop());
  hiveConformance(
    (properties, uri = metastore) => house.hive(properties, uri),
    () => metastore,
  );
});

describe('Hadoop layout on HDFS', () =>
  catalogConformance(() => hadoopCatalog('hdfs', 'hdfs://lake/hadoop', house.properties)));

describe('Hive Metastore 2.3', () => {
  hiveConformance(
    (properties, uri) => house.hive(properties, uri),
    () => house.metastore,
  );

  test("a warehouse without a scheme is on the metastore's file system", async () => {
    process.env.GGFLOW_HDFS_URL = house.properties['hdfs.url'];
    const [catalog, name] = [await openCatalog({ catalog: house.metastore, warehouse: '/elsewhere' }), freshName()];
    const table = await catalog.createTable(name, definitionOf('id int'));
    await catalog.commit(name, ...(await appendOf(table, []))).finally(() => delete process.env.GGFLOW_HDFS_URL);
    expect(table.metadata.location).toBe(`hdfs://lake/elsewhere/${name.namespace[0]}.db/t`);
  });

  test('the error for a metastore that wants SASL names Kerberos', () =>
    expect(house.hive({}, house.metastoreWithSasl).listNamespaces()).rejects.toThrow('may need Kerberos'));
});

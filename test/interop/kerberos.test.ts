// The catalog and storage suites, and whole inserts, on a Kerberised Hive Metastore and HDFS.
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { execa } from 'execa';
import { range } from '../../lib/base/collections.js';
import { hadoopCatalog } from '../../lib/iceberg/catalog/hadoop.js';
import { hiveCatalog } from '../../lib/iceberg/catalog/hive/catalog.js';
import { withMetastore } from '../../lib/iceberg/catalog/hive/connection.js';
import { parametersOf } from '../../lib/iceberg/catalog/hive/table-entry.js';
import { asText } from '../../lib/iceberg/catalog/hive/thrift.js';
import { openStorage } from '../../lib/iceberg/storage/open.js';
import { catalogConformance, freshName } from '../support/iceberg/catalog-suite.js';
import { portOf, startRelay } from '../support/iceberg/relay.js';
import { freePort } from '../support/iceberg/services.js';
import { storageConformance } from '../support/iceberg/storage-suite.js';
import { definitionOf } from '../support/iceberg/tables.js';
import { openLake, straysOf, unmirrored } from '../support/lake/lake.js';
import { recordsOf } from '../support/lake/leaks.js';
import { built } from '../support/rig.js';
import { abandonedLock, entryOf, hiveConformance, locksOn, metastoreAt } from './hive-suite.js';
import { REALM } from './kdc.js';
import { SERVICE, TOKEN_SECONDS, startSecuredLakehouse } from './secured-lakehouse.js';

const TICKET_SECONDS = 10;
const ROWS = Buffer.from('rows');
const outlive = () => sleep((Math.max(TICKET_SECONDS, TOKEN_SECONDS) + 2) * 1000);
let house, kdc;

beforeAll(async () => {
  house = await startSecuredLakehouse();
  kdc = house.kdc;
  for (const name of ['etl', 'guest']) await kdc.addPrincipal(name);
  for (const name of ['brief', 'alice', 'bob']) await kdc.addPrincipal(name, { lifeSeconds: TICKET_SECONDS });
});
afterAll(async () => {
  await house?.stop();
  // A cache's ticket is renewed until it runs out, and Jest fails a run whose code outlives its file.
  await outlive();
});

const webHdfs = () => ({ 'hdfs.url': house.nameNodes.join(), 'hdfs.cabundle': house.ca });
const as = (name) => ({ ...webHdfs(), 'kerberos.principal': name, 'kerberos.keytab': kdc.keytabOf(name) });
const hive = (offer, properties = as('etl')) => hiveCatalog('hive', house.metastores[offer] ?? offer, properties);

async function relayed(url, work) {
  const relay = await startRelay(portOf(url));
  return work(url.replace(/\d+$/, relay.port), relay).finally(relay.stop);
}

describe.each([
  ['WebHDFS over HTTPS', () => as('etl')],
  ['HttpFS', () => ({ ...as('etl'), 'hdfs.url': house.httpFs })],
])('%s', (_name, keys) => {
  storageConformance(() => ({ root: 'hdfs://lake/stored', properties: keys() }));
  catalogConformance(() => hadoopCatalog('hdfs', 'hdfs://lake/hadoop', keys()));

  test('a store that is held outlives its ticket and its delegation token', async () => {
    const storage = openStorage({ ...keys(), ...as('brief'), 'hdfs.url': keys()['hdfs.url'] });
    const location = `hdfs://lake/shared/${freshName().namespace[0]}/a+b`;
    await storage.write(location, ROWS);
    const before = await kdc.ticketsOf('brief');
    await outlive();
    expect(await Promise.all(range(8).map(() => storage.read(location)))).toEqual(Array(8).fill(ROWS));
    expect(await kdc.ticketsOf('brief')).toBeGreaterThan(before);
  });

  test('a principal who may not write is named', async () => {
    await openStorage(keys()).write('hdfs://lake/private/a', ROWS);
    const storage = openStorage({ ...as('guest'), 'hdfs.url': keys()['hdfs.url'] });
    await expect(storage.write('hdfs://lake/private/b', ROWS)).rejects.toThrow(
      new RegExp(`Permission denied: user=guest.*Let guest@${REALM} in`),
    );
  });

  test('without Kerberos, the error says which keys to set', () =>
    expect(openStorage({ ...webHdfs(), 'hdfs.url': keys()['hdfs.url'] }).size('hdfs://lake/a')).rejects.toThrow(
      /asks for Kerberos.*set kerberos.keytab/,
    ));
});

describe('HDFS', () => {
  test('work goes on through a failover, past a name node that is down', async () => {
    const nameNodes = [`https://localhost:${await freePort()}`, ...house.nameNodes];
    const storage = openStorage({ ...as('etl'), 'hdfs.url': nameNodes.join() });
    for (const text of ['one', 'two', 'three', 'four']) {
      await storage.write('hdfs://lake/failover', Buffer.from(text));
      await house.failover();
      expect(String(await storage.read('hdfs://lake/failover'))).toBe(text);
    }
  });

  test('a server that does not prove who it is gets no request for a file', () =>
    relayed(house.httpFs, async (url, relay) => {
      const requests = [];
      relay.onRequest = (request) => void requests.push(/op=\w+/.exec(request)[0]);
      relay.onReply = (bytes) => {
        const at = bytes.indexOf('Negotiate ') + 100;
        bytes.write(bytes[at] === 65 ? 'B' : 'A', at);
      };
      const storage = openStorage({ ...as('etl'), 'hdfs.url': url });
      await expect(storage.size('hdfs://lake/a')).rejects.toThrow(`did not show etl@${REALM} by Kerberos who it is`);
      expect(requests).toEqual(['op=GETDELEGATIONTOKEN']);
    }));

  test('a server that is not named as in its principal is said to be', () =>
    expect(
      openStorage({ ...as('etl'), 'hdfs.url': house.httpFs.replace('localhost', '127.0.0.1') }).size('hdfs://lake/a'),
    ).rejects.toThrow(new RegExp(`gave etl@${REALM} no ticket for HTTP@127.0.0.1: Server .*not found in Kerberos`)));
});

describe('the metastore at auth', () => catalogConformance(() => hive('auth'), { isHive: true }));

describe('the metastore at auth-int', () => {
  const keys = () => ({ ...as('etl'), 'hive.metastore.kerberos.principal': SERVICE });
  const uri = () => house.metastores['auth-int'];
  hiveConformance((properties, at = uri()) => hive(at, { ...keys(), ...properties }), uri, keys);
});

describe('the metastore at auth-conf', () => catalogConformance(() => hive('auth-conf'), { isHive: true }));

describe('the metastore over TLS', () => {
  const tls = () => ({ ...as('etl'), 'hive.metastore.use.SSL': 'true', 'hive.cabundle': house.ca });
  catalogConformance(() => hive('tls', tls()), { isHive: true });

  test('needs no Kerberos', async () =>
    expect(await hive('tls-only', { 'hive.cabundle': house.ca }).listNamespaces()).toContainEqual(['default']));

  test('is not trusted without its authority, and is not reached without TLS', async () => {
    await expect(hive('tls-only', { 'hive.metastore.use.SSL': 'true' }).listNamespaces()).rejects.toThrow(
      /certificate.*hive.cabundle/,
    );
    await expect(hive('tls').listNamespaces()).rejects.toThrow('need TLS');
    await expect(hive('tls-only', { ...tls(), 'hive.timeout-ms': '2000' }).listNamespaces()).rejects.toThrow(
      'may not use Kerberos',
    );
  });
});

describe('the metastore', () => {
  const ALL = 'auth,auth-int,auth-conf';

  test.each(['auth', 'auth-int', 'auth-conf'])('at %s passes an entry larger than its SASL buffer', async (offer) => {
    const name = freshName();
    const properties = Object.fromEntries(range(10).map((at) => [`note${at}`, String(at).repeat(30_000)]));
    await hive(offer).createTable(name, definitionOf('id int', { properties }));
    const entry = await entryOf(house.metastores[offer], name, as('etl'));
    expect(parametersOf(entry)).toMatchObject(properties);
    expect(asText(entry[3])).toBe('etl');
  });

  test.each([
    [{}, false],
    [{ 'hadoop.rpc.protection': 'authentication,integrity' }, true],
  ])('that offers every level gets the strongest that %j allows', (properties, isReadable) =>
    relayed(house.metastores[ALL], async (uri, relay) => {
      let wire = '';
      relay.onRequest = relay.onReply = (bytes) => void (wire += bytes.toString('latin1'));
      expect(await hive(uri, { ...as('etl'), ...properties }).listNamespaces()).toContainEqual(['default']);
      expect([wire.includes('get_all_databases'), wire.includes('default')]).toEqual([isReadable, isReadable]);
    }),
  );

  test("is reached by its whole principal, as the keytab's first", async () => {
    const keys = {
      'kerberos.keytab': kdc.keytabOf('guest'),
      'hive.metastore.kerberos.principal': `hive/_HOST@${REALM}`,
    };
    expect(await hive('auth', keys).listNamespaces()).toContainEqual(['default']);
    await expect(
      hive('auth', { ...keys, ...webHdfs(), warehouse: '/private' }).createTable(freshName(), definitionOf('id int')),
    ).rejects.toThrow(`guest@${REALM}`);
  });

  test('that offers less than is asked for is not used', () =>
    expect(hive('auth', { ...as('etl'), 'hadoop.rpc.protection': 'privacy' }).listNamespaces()).rejects.toThrow(
      `as etl@${REALM} (localhost:${portOf(house.metastores.auth)}: it offers authentication, and hadoop.rpc.protection allows privacy)`,
    ));

  test('at auth-int, an answer that was changed on the way is not believed', () =>
    relayed(house.metastores['auth-int'], async (uri, relay) => {
      relay.onReply = (bytes) => bytes.includes('default') && bytes.write('x', bytes.indexOf('default'));
      await expect(hive(uri).listNamespaces()).rejects.toThrow(/did not answer get_all_databases.*Integrity Check/);
    }));

  test.each([
    ['no Kerberos', () => ({}), /as \w+ .*may need Kerberos/],
    [
      'no ticket',
      () => ({ 'hive.kerberos-authentication': 'true' }),
      /no Kerberos ticket .* user's ticket cache.*kinit/,
    ],
    ['no keytab', () => as('nobody'), /no Kerberos ticket for nobody in the keytab .*no such file/],
    [
      "another's keytab",
      () => ({ ...as('etl'), 'kerberos.keytab': kdc.keytabOf('guest') }),
      /no Kerberos ticket for etl in the keytab .*guest.keytab.*klist -k/,
    ],
    [
      'the wrong service',
      () => ({ ...as('etl'), 'hive.kerberos-service-name': 'HTTP' }),
      /as etl@.*turned down the ticket.*hive.metastore.kerberos.principal/,
    ],
  ])('with %s, the error says who was refused and what to do', (_name, keys, message) =>
    expect(hive('auth', keys()).listNamespaces()).rejects.toThrow(message),
  );

  test("the guard of a dead committer's lock signs in by itself", async () => {
    const [uri, name] = [house.metastores['auth-conf'], freshName()];
    await hive(uri).createTable(name, definitionOf('id int'));
    const metastore = metastoreAt(uri, as('etl'));
    await withMetastore(metastore, abandonedLock(name, 'dead'));
    expect(await locksOn(uri, name, as('etl'))).toHaveLength(1);
    const request = JSON.stringify({ metastore, database: name.namespace[0], table: name.name, leaseMs: 1 });
    await execa(process.execPath, [built('lib/iceberg/catalog/hive/lock-guard.js'), request, 'dead']);
    expect(await locksOn(uri, name, as('etl'))).toEqual([]);
  });

  test('a ticket that cannot be renewed ends with advice, and a new kinit is seen at once', async () => {
    const cache = join(house.folder, 'bob-cache');
    const catalog = hive('auth', { 'kerberos.ticket-cache': cache });
    await kdc.kinit('bob', '-c', cache, '-l', '4s');
    expect(await catalog.listNamespaces()).toContainEqual(['default']);
    await sleep(5000);
    await expect(catalog.listNamespaces()).rejects.toThrow(/no Kerberos ticket .*bob-cache: .*expired.*Run kinit/);
    await kdc.kinit('bob', '-c', cache);
    expect(await catalog.listNamespaces()).toContainEqual(['default']);
  });
});

describe('an insert', () => {
  const COUNT = 300;
  const onTheWire = new Set();
  let lake, relay;

  beforeAll(async () => {
    relay = await startRelay(portOf(house.httpFs));
    relay.onRequest = (request) => {
      for (const [, secret] of request.matchAll(/(?:delegation=|Negotiate )([\w+/-]{40})/g)) onTheWire.add(secret);
    };
    const httpFs = { 'hdfs.url': `http://localhost:${relay.port}` };
    const catalog = {
      keytab: { uri: house.metastores['auth-conf'], ...as('brief') },
      cache: { uri: house.metastores['auth-int'], 'hive.kerberos-authentication': 'true', ...httpFs },
      guest: { uri: house.metastores.auth, ...as('guest'), ...httpFs },
    };
    process.env.GGFLOW_CONFIG = join(house.folder, 'config.yaml');
    await writeFile(process.env.GGFLOW_CONFIG, JSON.stringify({ catalog }));
    lake = await openLake(unmirrored(2), { env: { ...kdc.environment, GGFLOW_CONFIG: process.env.GGFLOW_CONFIG } });
    await lake.sql('CREATE TABLE lake.sales (id int, shop int) PARTITION BY HASH (id)');
    await lake.sql(`INSERT INTO lake.sales SELECT i, i % 3 FROM generate_series(1, ${COUNT}) i`);
  });
  afterAll(() => Promise.all([lake?.close(), relay?.stop()]));

  /** The ticket and the token run out before the files are written, and again before they are committed. */
  async function insertSlowly(catalog, countTickets, signIn) {
    const table = `by_${catalog}.sales`;
    const iceberg = async (...args) => (await signIn?.(), lake.succeed('iceberg', ...args, '--catalog', catalog));
    await iceberg('create', table, '--like', 'lake.sales', '--partition-by', 'shop');
    const holds = [await lake.hold('before.writeShare'), await lake.hold('before.commitExport')];
    await signIn?.();
    const handle = await lake.start('icebergInsert', undefined, { table, catalog, from: 'lake.sales', retries: 0 });
    const result = lake.resultOf(handle);
    const counts = [];
    for (const hold of holds) {
      await Promise.race([hold.reached(), result]);
      counts.push(await countTickets());
      await outlive();
      await hold.release();
    }
    await result;
    expect(counts[1]).toBeGreaterThan(counts[0]);
    expect(await countTickets()).toBeGreaterThan(counts[1]);
    const csv = await iceberg('scan', table, '--format', 'csv');
    expect(csv.split('\n').slice(1).sort()).toEqual(
      range(COUNT)
        .map((at) => `${at + 1},${(at + 1) % 3}`)
        .sort(),
    );
    const loaded = await hive('auth').loadTable({ namespace: [`by_${catalog}`], name: 'sales' });
    expect([loaded.metadata.snapshots.length, await straysOf(loaded)]).toEqual([1, []]);
  }

  test('outlives its ticket, and gets new ones from the keytab', () =>
    insertSlowly('keytab', () => kdc.ticketsOf('brief')));

  test("outlives the ticket in the user's cache, and renews it", async () => {
    const renewals = () => kdc.ticketsOf('alice', 'TGS_REQ');
    await insertSlowly('cache', renewals, () => kdc.kinit('alice', '-r', '1h'));
    // The test's own, before each of its three commands.
    expect(await kdc.ticketsOf('alice')).toBe(3);
  });

  test("that is denied names the principal, and no ticket, token or key is in Temporal's history or a log", async () => {
    await hive('auth').createTable({ namespace: ['of_etl'], name: 'sales' }, definitionOf('id int, shop int'));
    const input = { table: 'of_etl.sales', catalog: 'guest', from: 'lake.sales', retries: 0 };
    await expect(lake.insert(undefined, input)).rejects.toThrow(`Let guest@${REALM} in`);
    const records = await recordsOf(lake);
    expect(records).toContain(`Let guest@${REALM} in`);
    expect(onTheWire.size).toBeGreaterThan(4);
    const key = (await readFile(kdc.keytabOf('guest'), 'latin1')).slice(-20, -4);
    expect([...onTheWire, key].filter((secret) => records.includes(secret))).toEqual([]);
  });
});

// Whole commands on a table whose catalog hands out credentials that end while they run.
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { range } from '../../../lib/base/collections.js';
import { startS3 } from '../../support/iceberg/services.js';
import { definitionOf } from '../../support/iceberg/tables.js';
import { startVendingCatalog } from '../../support/iceberg/vending.js';
import { nameOf, openLake, straysOf, unmirrored } from '../../support/lake/lake.js';
import { recordsOf } from '../../support/lake/leaks.js';

const ROWS = 400;
const LIFETIME_MS = 3000;
let s3, vending, lake;

beforeAll(async () => {
  s3 = await startS3();
  vending = await startVendingCatalog(s3);
  lake = await openLake(unmirrored(1), { env: { GGFLOW_CATALOG: vending.url } });
  await lake.sql(`CREATE TABLE lake.sales AS SELECT i AS id, i % 40 AS shop FROM generate_series(1, ${ROWS}) i`);
});
afterAll(async () => {
  await lake?.close();
  vending?.stop();
  await s3?.stop();
});

const create = (name) =>
  vending.tables.createTable(nameOf(name), definitionOf('id int, shop int', { partitionBy: 'shop' }));
const insert = (name) => lake.insert(name, { from: 'lake.sales', retries: 0, parallel: 1 });

/** Holds up the first requests for data files until their credentials have ended, and expects later ones. */
async function outliving(announces, method, work) {
  const isForData = ({ line }) => line.startsWith(method) && line.includes('.parquet');
  let ended;
  vending.reset({ announces, lifetimeMs: LIFETIME_MS });
  vending.gate.onRequest = (request) => isForData(request) && (ended ??= sleep(LIFETIME_MS));
  const result = await work();
  const served = vending.gate.requests.filter((request) => isForData(request) && !request.isExpired);
  expect(new Set(served.map(({ headers }) => headers['x-amz-security-token'])).size).toBeGreaterThan(1);
  expect(vending.calls).toContainEqual(expect.stringContaining('snapshots=refs'));
  return result;
}

test.each([
  ['announced', true],
  ['unannounced', false],
])('an insert and a scan outlive credentials whose end is %s, with no step run twice', async (name, announces) => {
  await create(name);
  await outliving(announces, 'PUT', () => insert(name));
  expect(await straysOf(await vending.tables.loadTable(nameOf(name)))).toEqual([]);
  const csv = await outliving(announces, 'GET', () => lake.succeed('iceberg', 'scan', `ns.${name}`, '--format', 'csv'));
  const rows = range(ROWS).map((at) => `${at + 1},${(at + 1) % 40}`);
  expect(csv.split('\n').slice(1).sort()).toEqual(rows.sort());
});

test("a denied insert names its identity, and no secret is in Temporal's history or a log", async () => {
  await create('denied');
  vending.reset({ scopeOf: (prefix) => `${prefix}/metadata/` });
  await expect(insert('denied')).rejects.toThrow(/denied \(AccessDenied\) to the access key \w+, vended by/);
  const records = await recordsOf(lake);
  expect(records).toContain('vended by the catalog');
  expect(vending.secrets.filter((secret) => records.includes(secret))).toEqual([]);
});

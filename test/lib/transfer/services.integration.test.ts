// On the sandbox's own MinIO and JDBC catalog.
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { range } from '../../../lib/base/collections.js';
import { expectArticlesExperiment } from '../../support/lake/experiment.js';
import { openLake, unmirrored } from '../../support/lake/lake.js';

let lake;
beforeAll(async () => (lake = await openLake(unmirrored(8), { services: true })));
afterAll(() => lake.close());

test('a million rows from 8 segments are 1 snapshot, of 4 files or 32, and no reader sees a part', () =>
  expectArticlesExperiment(lake, 1_000_000));

test('8 inserts racing with a PyIceberg writer lose and double no row', async () => {
  await lake.sql('CREATE TABLE lake.shape (id bigint, writer int)');
  await lake.create('race', 'lake.shape', { partitionBy: 'writer' });
  const hold = await lake.hold('before.commitExport');
  const query = (writer) => `SELECT ${writer} * 1000 + i AS id, ${writer} AS writer FROM generate_series(0, 499) i`;
  const handles = await Promise.all(
    range(8).map((writer) => lake.start('icebergInsert', 'race', { query: query(writer) })),
  );
  for (const handle of handles) while ((await handle.query('status')).phase !== 'committing') await hold.reached();

  const catalog = {
    uri: lake.choice.catalog.replace('postgresql:', 'postgresql+psycopg2:'),
    warehouse: lake.choice.warehouse,
  };
  let [appended, ended] = [0, false];
  const append = () =>
    lake.witness.append(catalog, 'ns.race', [range(3).map(() => ({ id: 9000 + appended++, writer: 9 }))]);
  await append();
  const rival = (async () => {
    while (!ended) await append();
  })();
  await hold.release();
  await Promise.all(handles.map(lake.resultOf)).finally(() => (ended = true));
  await rival;

  const rows = 8 * 500 + appended;
  expect(await lake.ask('totals', 'race', 'id')).toEqual({ rows, distinct: rows });
  const snapshots = await lake.snapshots('race');
  expect(snapshots).toHaveLength(8 + appended / 3);
  expect(snapshots.at(-1).summary['total-records']).toBe(String(rows));
});

test('no key of the catalog or the store enters a history', async () => {
  const handle = await lake.start('icebergInsert', 'race', { query: 'SELECT 1 AS id, 1 AS writer' });
  await lake.resultOf(handle);
  const { events } = await handle.fetchHistory();
  const payloads = JSON.stringify(events, (_, value) =>
    value?.type === 'Buffer' ? String(Buffer.from(value.data)) : value,
  );
  const decoded = payloads.replace(/"data":"([\w+/=]+)"/g, (_, data) => String(Buffer.from(data, 'base64')));
  expect(decoded).toContain('ns.race');
  expect(decoded).not.toContain(lake.env.AWS_SECRET_ACCESS_KEY);
});

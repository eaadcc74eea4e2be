// Tables on S3, in a JDBC catalog that PyIceberg shares.
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { range } from '../../../../lib/base/collections.js';
import { hadoopCatalog } from '../../../../lib/iceberg/catalog/hadoop.js';
import { jdbcCatalog } from '../../../../lib/iceberg/catalog/jdbc.js';
import { openDuck } from '../../../../lib/iceberg/duckdb/duckdb.js';
import { sharesOf } from '../../../../lib/iceberg/scan/fragments.js';
import { portOf, startRelay } from '../../../support/iceberg/relay.js';
import { startPostgres, startS3 } from '../../../support/iceberg/services.js';
import { buildTable, runPython, scanRows } from '../../../support/iceberg/tables.js';

let duck, postgres, s3;
beforeAll(async () => ([duck, postgres, s3] = await Promise.all([openDuck(), startPostgres(), startS3()])));
afterAll(() => Promise.all([duck.close(), postgres?.stop(), s3?.stop()]));

describe('what PyIceberg wrote', () => {
  const filters = [
    'id >= 0',
    'id = 21',
    "ts < '1970-01-01T00:00:00'",
    "sort = 'a/c'",
    "sort IS NULL OR ts >= '1970-02-01T00:00:00'",
  ];
  let found;
  const scan = async (name, request) =>
    scanRows(
      duck,
      await jdbcCatalog('test', postgres.url(), s3.properties).loadTable({ namespace: ['ns'], name }),
      request,
    );
  beforeAll(async () => {
    const uri = postgres.url().replace(':', '+psycopg2:');
    found = await runPython('lib/iceberg/scan/written-by-pyiceberg.py', {
      filters,
      properties: { uri, warehouse: `${s3.root}/py`, ...s3.properties },
    });
  });

  test('every type reads exactly', async () => {
    const [moment, zoned] = ['1969-12-31T23:59:59.999999', '1969-12-31T23:59:59.999999+00:00'];
    const full = {
      ...{ id: 2n ** 63n - 1n, ok: true, i: -(2 ** 31), f: 0.1, d: 0.1 + 0.2, small: '-1.28' },
      ...{ large: '1234567890123456789012345678.0123456789', day: '1969-12-31', time: '23:59:59.999999', ts: moment },
      ...{ tz: zoned, s: 'é\t😀', u: 'f79c3e09-677c-4bbd-a479-3f349cb785e7', fixed: '00ff', b: '' },
      ...{ l: [zoned, null], m: { 1: ['a', null] }, st: { x: '1.5' } },
    };
    const nulls = Object.fromEntries(Object.keys(full).map((name) => [name, null]));
    expect(await scan('every')).toEqual([full, { ...nulls, id: 1 }]);
    for (const name of Object.keys(full).slice(0, -3)) {
      const where = `"${name}" = '${name === 'fixed' ? '\\x' : ''}${full[name]}'`;
      expect([where, await scan('every', { where, select: 'id' })]).toEqual([where, [{ id: full.id }]]);
    }
  });

  test.each(['evolved1', 'evolved2'])('%s gives each filter the rows that PyIceberg finds', async (name) => {
    expect(found[name][0]).toHaveLength(27);
    for (const [at, where] of filters.entries())
      expect((await scan(name, { where })).map(({ id }) => id).sort((a, b) => a - b)).toEqual(found[name][at]);
  });

  test('an imported file reads through its name mapping', async () =>
    expect(await scan('imported')).toEqual([{ id: 7, ts: '1969-12-31T23:59:59.999999', l: [1, 2] }]));
});

describe('a large file', () => {
  const ROWS = 204_800;
  let relay, t, file;
  beforeAll(async () => {
    relay = await startRelay(portOf(s3.properties['s3.endpoint']));
    const catalog = hadoopCatalog('test', `${s3.root}/large`, {
      ...s3.properties,
      's3.endpoint': `http://127.0.0.1:${relay.port}`,
    });
    t = await buildTable(duck, catalog, 'id long, kind string, padding string');
    const select = `SELECT i AS id, 'k' || i % 5 AS kind, sha256(i::VARCHAR) AS padding FROM range(${ROWS}) t (i)`;
    // `kind` gets Bloom filters, which lie outside the column chunks.
    file = await t.writeSql(select, '{id: 1, kind: 2, padding: 3}', { copyOptions: ', ROW_GROUP_SIZE 20480' });
    await t.commit([file, await t.positionDeletes([file, [0, 100_000, ROWS - 1]])]);
  });
  afterAll(() => relay.stop());
  async function shareFetched(request) {
    relay.bytesReturned = 0;
    return [await t.ids(request), relay.bytesReturned / file.sizeInBytes];
  }

  test('is split among readers, who between them read each live row once', async () => {
    expect(sharesOf((await t.plan()).tasks, 3)).toHaveLength(3);
    const ids = await t.ids({ select: 'id', where: "kind = 'k0'", readers: 3 });
    expect(ids.join()).toBe(
      range(ROWS)
        .filter((id) => (id % 5 === 0 && id % 100_000 !== 0) || id === 200_000)
        .join(),
    );
  });

  test('is fetched only in the columns and row groups that are needed', async () => {
    const [ids, narrow] = await shareFetched({ select: 'id', where: "kind = 'k9'" });
    const [some, short] = await shareFetched({ where: 'id BETWEEN 99999 AND 100001 OR id = 5' });
    expect([ids, some]).toEqual([[], [5, 99_999, 100_001]]);
    expect([narrow < 0.2, short < 0.3]).toEqual([true, true]);
  });

  test('is named if it is truncated or missing', async () => {
    const { storage } = t.table;
    await storage.write(file.path, await storage.read(file.path, { offset: 0, length: 3_000_000 }));
    await expect(t.scan()).rejects.toThrow(
      `${file.path} is truncated: it has 3000000 of its ${file.sizeInBytes} bytes`,
    );
    await storage.remove([file.path]);
    await expect(t.scan()).rejects.toThrow(`${file.path} is missing`);
  });
});

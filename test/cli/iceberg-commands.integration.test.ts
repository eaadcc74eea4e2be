import { cp, rm } from 'node:fs/promises';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { hadoopCatalog } from '../../lib/iceberg/catalog/hadoop.js';
import { jdbcCatalog } from '../../lib/iceberg/catalog/jdbc.js';
import { openDuck } from '../../lib/iceberg/duckdb/duckdb.js';
import { removeFolder, startPostgres, temporaryFolder } from '../support/iceberg/services.js';
import { buildTable, runIceberg } from '../support/iceberg/tables.js';

let folder, duck;
beforeAll(async () => ([folder, duck] = await Promise.all([temporaryFolder(), openDuck()])));
afterAll(() => Promise.all([removeFolder(folder), duck.close()]));

const iceberg = (...args) => runIceberg(args, { GGFLOW_CATALOG: `file://${folder}`, GGFLOW_HOME: folder });
async function output(...args) {
  const { exitCode, stdout, stderr } = await iceberg(...args);
  expect([exitCode, stderr]).toEqual([0, '']);
  return stdout;
}

async function twoDays() {
  const t = await buildTable(duck, hadoopCatalog('test', `file://${folder}`, {}), 'id long, day date, note string', {
    partitionBy: 'day',
  });
  await t.append([[1, '2024-01-01', 'a,b\x1b[2J']]);
  const first = t.snapshotId();
  await t.append([[20, '2024-01-02', null]]);
  return { t, first };
}

test('scan prints a table, CSV or its plan, and files and history list what is there', async () => {
  const { t, first } = await twoDays();
  const where = ['--where', "day = '2024-01-02'"];
  expect((await output('scan', t.label)).split('\n')).toEqual([
    'id | day        | note',
    '---+------------+-------------',
    ' 1 | 2024-01-01 | a,b\\u001b[2J',
    '20 | 2024-01-02 | NULL',
    '(2 rows)',
  ]);
  expect(await output('scan', t.label, '--format', 'csv', '--select', 'note,id', '--limit', '1')).toBe(
    'note,id\n"a,b\x1b[2J",1',
  );
  expect(await output('scan', t.label, '--plan', ...where)).toMatch(
    /Manifests: +1 of 2 read\nData files: 1 of 2 to read[^]*Reader 1: 1 fragment.*\n.*day=2024-01-02/,
  );
  expect(JSON.parse(await output('files', t.label, '--json', ...where))).toMatchObject([
    { partition: { day: '2024-01-02' }, recordCount: 1 },
  ]);
  expect(JSON.parse(await output('history', t.label, '--json'))).toMatchObject([
    { snapshotId: first, parentId: null, refs: [], operation: 'append' },
    { snapshotId: t.snapshotId(), parentId: first, refs: ['main'] },
  ]);
});

test('ref keeps a branch, rolls back and fast-forwards, and alter changes columns and spec together', async () => {
  const { t, first } = await twoDays();
  const ref = async (...args) =>
    JSON.parse(await output('ref', t.label, ...args, '--json')).map(({ name, snapshotId }) => [name, snapshotId]);
  await ref('create-branch', 'kept');
  expect(await ref('rollback', '--snapshot-id', first)).toEqual([
    ['main', first],
    ['kept', t.snapshotId()],
  ]);
  expect(await ref('fast-forward', 'main', '--ref', 'kept')).toEqual([
    ['main', t.snapshotId()],
    ['kept', t.snapshotId()],
  ]);
  const altered = await output(
    'alter',
    t.label,
    '--add-column',
    'price numeric(9,2)',
    '--rename-column',
    'day=since',
    '--partition-by',
    'month(since)',
  );
  expect(altered).toMatch(/4 \| price +\| decimal\(9, 2\) \| no\nPartitioned by month\(since\)\./);
});

test('a copied table reads with --relocate, and a missing file fails the scan', async () => {
  const { t } = await twoDays();
  const original = t.table.storage.localPath(t.table.metadata.location);
  await cp(original, `${folder}/copy`, { recursive: true });
  await rm(`${original}/data/day=2024-01-02`, { recursive: true });
  expect(await output('scan', `${folder}/copy/`, '--relocate', '--format', 'jsonl', '--select', 'id')).toBe(
    '{"id":1}\n{"id":20}',
  );
  const { exitCode, stdout, stderr } = await iceberg('scan', `${folder}/copy`);
  expect([exitCode, stdout]).toEqual([1, '']);
  expect(stderr).toMatch(/add --relocate\.\nggflow: .*day=2024-01-02.*parquet is missing/);
});

test('a URL with a password is refused, and not shown', async () => {
  const { exitCode, stderr } = await iceberg('scan', 'ns.t', '--catalog', 'postgresql://me:hunter2@127.0.0.1:1/db');
  expect([exitCode, stderr.includes('holds a password'), stderr.includes('hunter2')]).toEqual([2, true, false]);
});

test('a table is listed, described, renamed, dropped, registered and purged', async () => {
  const postgres = await startPostgres();
  const place = ['--catalog', postgres.url(), '--warehouse', `file://${folder}/jdbc`];
  const json = async (...args) => JSON.parse(await output(...args, ...place, '--json'));
  try {
    const t = await buildTable(duck, jdbcCatalog('jdbc', postgres.url(), { warehouse: place[3] }), 'id long', {
      name: 't',
    });
    for (const id of [1, 2]) await t.append([[id]]);
    expect(await json('describe', 'ns.t')).toMatchObject({
      records: 2,
      dataFiles: 2,
      maintenance: ['2 manifests to rewrite'],
    });
    await json('rename', 'ns.t', 'other."a.b"');
    expect(await output('list', ...place)).toBe('ns\nother\n  other."a.b"');
    expect(await json('drop', 'other."a.b"')).toMatchObject({ metadataLocation: t.table.metadataLocation });
    expect(await json('drop', 'ns.t', '--if-exists')).toMatchObject({ dropped: false });
    await json('register', 'ns.back', t.table.metadataLocation);
    expect(await json('list', 'ns')).toEqual([{ namespace: 'ns', tables: ['ns.back'] }]);
    expect(await iceberg('drop', 'ns.back', '--purge', ...place)).toMatchObject({
      exitCode: 2,
      stderr: expect.stringMatching(/This deletes 9 files .* Add --yes/),
    });
    expect(await json('drop', 'ns.back', '--purge', '--yes')).toMatchObject({ deletedFiles: 9 });
    expect(await t.table.storage.size(t.table.metadataLocation)).toBeUndefined();
  } finally {
    await postgres.stop();
  }
});

import { once } from 'node:events';
import { utimes } from 'node:fs/promises';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { range } from '../../../lib/base/collections.js';
import { recordLatestHistory } from '../../support/histories.js';
import { openLake, spreadBy, straysOf } from '../../support/lake/lake.js';
import { eventually } from '../../support/rig.js';
import { refusal } from '../../support/runs.js';

let lake, hook;
const notices = [];
const ROWS = range(30).map((id) => [String(id), String(Math.floor(id / 10))]);
const AT_ONCE = { olderThan: '0s', orphansOlderThan: '0s', soleWriter: true };

const startMaintaining = (name, input) => lake.start('icebergMaintain', name, { database: undefined, ...input });
const maintain = async (name, input) => lake.resultOf(await startMaintaining(name, input));
const remove = async (name, where) =>
  lake.resultOf(await lake.start('icebergDelete', name, { database: undefined, where }));

/** Three partitions of two files each. */
async function fragmented(name, definition) {
  await lake.create(name, 'lake.stock', { key: 'id', partitionBy: 'shelf', ...definition });
  for (const rest of range(2))
    await lake.insert(name, { query: `SELECT * FROM lake.stock WHERE id % 2 = ${rest}`, requestId: `part ${rest}` });
}

async function backdate({ storage, metadata }) {
  for await (const { location } of storage.list(`${metadata.location}/`))
    await utimes(storage.localPath(location), 1e9, 1e9);
}

beforeAll(async () => {
  hook = createServer(async (request, response) => (notices.push(await json(request)), response.end())).listen(
    0,
    '127.0.0.1',
  );
  await once(hook, 'listening');
  lake = await openLake(undefined, { env: { GGFLOW_NOTIFY_URL: `http://127.0.0.1:${hook.address().port}/` } });
  await lake.sql(`CREATE TABLE lake.stock (id int, shelf int) ${spreadBy('id')}`);
  await lake.sql('INSERT INTO lake.stock SELECT i, i / 10 FROM generate_series(0, 29) i');
});
afterAll(() => lake.close().finally(() => hook.close()));

test('a dry run tells what a run then does, a healthy table gets no commit, and request ids outlive their snapshots', async () => {
  await fragmented('whole');
  await remove('whole', 'id = 5');
  const before = await lake.table('whole');
  await before.storage.write(`${before.metadata.location}/data/lost.parquet`, Buffer.alloc(1000));
  await backdate(before);
  const flags = ['iceberg', 'maintain', 'ns.whole', '--older-than', '0s', '--min-input-files', '2'];
  expect(await lake.succeed(...flags, '--dry-run')).toMatch(
    /Would compact 6 data files and 1 delete file .*Would expire 2 snapshots.*Would remove 1 orphan \(1 kB\)/s,
  );
  expect((await lake.table('whole')).metadataLocation).toBe(before.metadataLocation);
  expect(await lake.succeed('iceberg', 'describe', 'ns.whole')).toContain(
    'It needs maintenance: 2 data files to compact',
  );

  // As if another cluster had made the first insert.
  await lake.sql(`DELETE FROM ggflow.request WHERE id = 'part 0'`);
  expect(JSON.parse(await lake.succeed(...flags, '--json'))).toMatchObject({
    ...{ outcome: 'maintained', compactedFiles: 6, writtenFiles: 3, droppedDeleteFiles: 1 },
    ...{ addedSnapshots: 2, expiredSnapshots: 4, orphanFiles: 1, warnings: [] },
  });
  await recordLatestHistory(lake.rig, 'iceberg-maintain', 'icebergMaintain');
  const { metadataLocation } = await lake.table('whole');
  expect(await lake.succeed(...flags)).toBe('ns.whole needs no maintenance.');
  for (const rest of range(2)) {
    const input = { query: `SELECT * FROM lake.stock WHERE id % 2 = ${rest}`, requestId: `part ${rest}` };
    expect(await lake.insert('whole', input)).toMatchObject({ repeated: true, addedRows: 15 });
  }
  expect((await lake.table('whole')).metadataLocation).toBe(metadataLocation);
  expect(await lake.rows('whole')).toEqual(ROWS.toSpliced(5, 1));
  await lake.expectTidy('whole');
});

test("the receipt of another cluster's request stays in the table, since that cluster may not have heard of its commit", async () => {
  await lake.create('shared', 'lake.stock');
  const { snapshotId } = await lake.insert('shared', { from: 'lake.stock', requestId: 'theirs' });
  await lake.sql(`DELETE FROM ggflow.request WHERE id = 'theirs'`);
  await lake.insert('shared', { from: 'lake.stock' });
  await maintain('shared', { olderThan: '0s' });
  await lake.insert('shared', { from: 'lake.stock' });
  expect(Object.keys((await lake.table('shared')).metadata.properties)).toContain(`ggflow.receipt.${snapshotId}`);
});

test.each([1, 2])(
  'in version %i, an append and a delete that race with a compaction are kept',
  async (formatVersion) => {
    const name = `raced${formatVersion}`;
    await fragmented(name, { formatVersion });
    const hold = await lake.hold('before.commitCompaction');
    const handle = await startMaintaining(name, { compact: true, minInputFiles: 2 });
    await hold.reached();
    await lake.insert(name, { query: 'SELECT 40 AS id, 4 AS shelf' });
    await remove(name, 'id = 12');
    await hold.release();
    expect(await lake.resultOf(handle)).toMatchObject({ compactedFiles: 6, addedSnapshots: 2 });
    expect(await lake.rows(name)).toEqual([...ROWS.toSpliced(12, 1), ['40', '4']]);
    await lake.expectTidy(name);
  },
);

test('a merge, a delete, an overwrite and a load that are at work outlast a whole maintenance', async () => {
  const jobs = {
    matchKeys: ['icebergMerge', { query: 'SELECT 3 AS id, 2 AS shelf' }, ROWS.with(3, ['3', '2'])],
    deleteRows: ['icebergDelete', { database: undefined, where: 'id = 3' }, ROWS.toSpliced(3, 1)],
    writeShare: [
      'icebergInsert',
      { query: 'SELECT 7 AS id, 0 AS shelf', overwriteWhere: 'shelf = 0' },
      ROWS.toSpliced(0, 10, ['7', '0']),
    ],
    loadPart: ['icebergLoad', { into: 'lake.loaded', parallel: 2 }, ROWS],
  };
  for (const [step, [type, input, expected]] of Object.entries(jobs)) {
    await fragmented(step);
    const hold = await lake.hold(`before.${step}`);
    const handle = await lake.start(type, step, input);
    await hold.reached();
    expect((await maintain(step, { ...AT_ONCE, minInputFiles: 2 })).warnings[0]).toContain(
      'for views, queries or jobs',
    );
    await hold.release();
    await lake.resultOf(handle);
    await maintain(step, AT_ONCE);
    expect([await lake.rows(step), (await lake.snapshots(step)).length]).toEqual([expected, 1]);
    await lake.expectTidy(step);
  }
  expect(await lake.value('SELECT count(DISTINCT id)::int FROM lake.loaded')).toBe(30);
});

test("a running insert's files stay at any age, and those of one that was terminated go", async () => {
  await lake.create('staged', 'lake.stock');
  const hold = await lake.hold('before.commitExport');
  const handle = await lake.start('icebergInsert', 'staged', { from: 'lake.stock' });
  await hold.reached();
  await backdate(await lake.table('staged'));
  expect(await maintain('staged')).toMatchObject({
    orphanFiles: 0,
    warnings: [expect.stringContaining('may still commit')],
  });
  expect(await refusal(lake.iceberg('drop', 'ns.staged', '--purge', '--yes'))).toContain('1 unfinished request');
  await handle.terminate();
  await eventually('they are removed', async () => (await maintain('staged')).settledRequests === 1);
  await hold.release();
  expect([await straysOf(await lake.table('staged')), await lake.snapshots('staged')]).toEqual([[], []]);
  for (const { relname } of await lake.stagingTables()) await lake.sql(`DROP TABLE ggflow_staging.${relname}`);
});

test('when --duration runs out, the groups that are done stay done', async () => {
  await fragmented('timed');
  const hold = await lake.hold('before.rewriteFiles');
  const flags = ['maintain', 'ns.timed', '--min-input-files', '2', '--parallel', '1', '--json'];
  const command = lake.iceberg(...flags, '--duration', '1s');
  await hold.reached();
  const reachedAt = Date.now();
  await eventually('a second has passed', () => Date.now() > reachedAt + 1000);
  await hold.release();
  const { exitCode, stdout } = await command;
  expect([exitCode, JSON.parse(stdout)]).toMatchObject([3, { outcome: 'unfinished', compactedFiles: 2 }]);
  expect(JSON.parse(await lake.succeed('iceberg', ...flags))).toMatchObject({ compactedFiles: 4 });
  await lake.expectTidy('timed');
});

test('in a namespace, gc.enabled is obeyed, a shared location is refused, and the other tables go on', async () => {
  const create = (name, ...flags) =>
    lake.succeed('iceberg', 'create', `many.${name}`, '--like', 'lake.stock', '--json', ...flags);
  const { location } = JSON.parse(await create('a'));
  await create('b', '--property', `write.data.path=${location}/data`);
  await create('c', '--property', 'gc.enabled=false');
  for (const table of ['many.b', 'many.b', 'many.c', 'many.c']) await lake.insert('', { table, from: 'lake.stock' });
  expect(await refusal(lake.iceberg('maintain', 'many.a'))).toContain('is shared with another table: many.b');
  const { exitCode, stderr } = await lake.iceberg('maintain', 'many', '--expire', '--older-than', '0s');
  expect([exitCode, stderr]).toEqual([
    1,
    expect.stringMatching(/gc.enabled=false.*1 of 3 tables could not be maintained.\nmany.a: /s),
  ]);
  const snapshotsOf = async (name) =>
    (await lake.catalog.loadTable({ namespace: ['many'], name })).metadata.snapshots.length;
  expect([await snapshotsOf('b'), await snapshotsOf('c')]).toEqual([1, 2]);
});

test.each([
  [['nothing'], 'There is no namespace nothing'],
  [['ns.nothing'], 'There is no table ns.nothing'],
  [['ns.whole', '--older-than', '5'], '--older-than is not valid. Give a number and a unit'],
  [['ns.whole', '--compact', '--older-than', '5d'], '--older-than is for --expire'],
  [['ns.whole', '--orphans-older-than', '1h'], 'add --sole-writer'],
  [['ns.whole', '--branch', 'nothing'], 'no branch or tag "nothing"'],
])('maintain %j is refused', async (args, message) => {
  expect(await refusal(lake.iceberg('maintain', ...args))).toContain(message);
});

test('each firing of a schedule is a request of its own, none overlaps another, and a failure is told', async () => {
  await lake.create('nightly', 'lake.stock');
  const schedule = (...args) => lake.ggflow('schedule', 'create', '--cron', '0 0 1 1 *', ...args);
  const insert = ['iceberg', 'insert', 'ns.nightly', '--from', 'lake.stock'];
  expect(await refusal(schedule(...insert, '--request-id', 'x'))).toContain('Each firing has a request id of its own');
  expect(await refusal(schedule('iceberg', 'scan', 'ns.nightly'))).toContain('cannot be scheduled');
  expect(await refusal(schedule('--duration', '1', ...insert))).toContain("--duration is for a rebalance's windows");
  expect((await schedule(...insert)).stdout).toContain('Created insert-ns.nightly');
  const handle = lake.client.schedule.getHandle('insert-ns.nightly');
  const info = async () => (await handle.describe()).info;

  const hold = await lake.hold('before.commitExport');
  await handle.trigger('SKIP');
  await hold.reached();
  expect((await handle.describe()).policies.overlap).toBe('SKIP');
  await hold.release();
  await eventually('the first has ended', async () => (await info()).runningActions.length === 0);
  await handle.trigger();
  await eventually('the second has committed', async () => (await lake.snapshots('nightly')).length === 2);

  await schedule('--name', 'broken', 'iceberg', 'maintain', 'ns.gone', '--duration', '1h');
  await lake.client.schedule.getHandle('broken').trigger();
  await eventually('it is told', () =>
    notices.some(({ event, workflowId }) => event === 'failed' && workflowId.startsWith('broken')),
  );
  expect(await lake.succeed('schedule', 'list')).toContain('iceberg maintain ns.gone --duration 1h');
  for (const name of ['broken', 'insert-ns.nightly']) await lake.succeed('schedule', 'delete', name);
});

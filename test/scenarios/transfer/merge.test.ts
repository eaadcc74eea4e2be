import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { arrayFromPayloads, defaultPayloadConverter } from '@temporalio/common';
import { range } from '../../../lib/base/collections.js';
import { withSession } from '../../../lib/postgres/session.js';
import { matchKeys } from '../../../lib/transfer/merge/match.js';
import { trimSource } from '../../../lib/transfer/merge/trim.js';
import { recordHistory } from '../../support/histories.js';
import { openLake, spreadBy, straysOf } from '../../support/lake/lake.js';
import { MODES, expectFollowsModel, scanRows } from '../../support/lake/model.js';

let lake;
const STOCK = range(30).map((id) => [String(id), String(Math.floor(id / 10)), 'old']);
const changes = (...rows) => ({
  query: `SELECT * FROM (VALUES ${rows.map(([id, shelf, note]) => `(${id}::int, ${shelf}::int, '${note}'::text)`)}) v (id, shelf, note)`,
  deleteWhen: `note = 'gone'`,
});

async function stocked(name, definition) {
  await lake.create(name, 'lake.stock', { key: 'id', partitionBy: 'shelf', ...definition });
  await lake.insert(name, { from: 'lake.stock' });
}

beforeAll(async () => {
  lake = await openLake();
  await lake.sql(`CREATE TABLE lake.stock (id int, shelf int, note text) ${spreadBy('id')}`);
  await lake.sql(`INSERT INTO lake.stock SELECT i, i / 10, 'old' FROM generate_series(0, 29) i`);
});
afterAll(() => lake.close());

test.each([
  ['version 1', { 'deleted-data-files': '2', 'total-delete-files': '0' }],
  ['copy-on-write', { 'deleted-data-files': '2', 'total-delete-files': '0' }],
  ['position deletes', { 'added-position-deletes': '3', 'added-delete-files': '2', 'total-records': '33' }],
  ['mixed deletes', { 'added-equality-deletes': '5', 'total-records': '33' }],
])('with %s, a merge updates, moves, inserts and deletes in one snapshot, once', async (mode, summary) => {
  const [name, { equality, ...definition }] = [mode.replace(/\W/g, ''), MODES[mode]];
  await stocked(name, definition);
  const input = {
    ...changes([1, 0, 'new'], [2, 7, 'moved'], [25, null, 'gone'], [40, 4, 'new'], [41, 4, 'gone']),
    equalityDeletes: equality,
    requestId: 'r',
  };
  const handle = await lake.start('icebergMerge', name, input);
  expect(await lake.resultOf(handle)).toMatchObject({ addedRows: 3, deletedRows: equality ? 0 : 3 });
  if (mode === 'copy-on-write') await recordHistory(lake.rig, 'iceberg-merge', handle.workflowId);
  expect(await lake.merge(name, input)).toMatchObject({ repeated: true });

  const expected = [
    ...STOCK.with(1, ['1', '0', 'new']).with(2, ['2', '7', 'moved']).toSpliced(25, 1),
    ['40', '4', 'new'],
  ];
  expect(await scanRows(await lake.table(name))).toEqual(expected);
  if (!equality) expect(await lake.rows(name)).toEqual(expected);
  expect(await lake.snapshots(name)).toMatchObject([{}, { summary: { operation: 'overwrite', ...summary } }]);
  await lake.expectTidy(name);
});

test('bad keys and tables are refused with an example, and a merge that changes nothing makes no snapshot', async () => {
  await stocked('guarded', { formatVersion: 1 });
  await lake.create('keyless', 'lake.stock');
  await expect(lake.merge('guarded', changes([5, 0, 'a'], [6, 0, 'b'], [5, 1, 'gone']))).rejects.toThrow(
    '2 rows with the key id=5',
  );
  await expect(lake.merge('guarded', changes([null, 3, 'lost']))).rejects.toThrow(
    'null key, id=null, in the row (,3,lost)',
  );
  await expect(lake.merge('guarded', { from: 'lake.stock', equalityDeletes: true })).rejects.toThrow(
    'format version 1',
  );
  await expect(lake.merge('guarded', { from: 'lake.stock', deleteWhen: 'shelf' })).rejects.toThrow(
    '--delete-when cannot be used',
  );
  await expect(lake.merge('keyless', { from: 'lake.stock' })).rejects.toThrow('no identifier fields');
  const { query, deleteWhen } = changes([99, 0, 'gone']);
  expect(await lake.succeed('iceberg', 'merge', 'ns.guarded', '--query', query, '--delete-when', deleteWhen)).toContain(
    'nothing to commit',
  );
  expect(await lake.snapshots('guarded')).toHaveLength(1);
  await lake.expectTidy('guarded');
});

test.each(['version 1', 'position deletes'])(
  'with %s, rows that are the same already stay as they are',
  async (mode) => {
    const name = `same${mode.replace(/\W/g, '')}`;
    await stocked(name, MODES[mode]);
    expect(await lake.merge(name, { from: 'lake.stock' })).toMatchObject({ outcome: 'empty' });
    // The table now has the row 3 twice.
    await lake.insert(name, { query: 'SELECT * FROM lake.stock WHERE id = 3' });
    const merged = await lake.merge(name, changes([1, 0, 'old'], [2, 0, 'new'], [3, 0, 'old'], [11, 1, 'old']));
    expect(merged).toMatchObject({ addedRows: 1, deletedRows: 2 });
    expect(await lake.rows(name)).toEqual(STOCK.with(2, ['2', '0', 'new']));
    await lake.expectTidy(name);
  },
);

test('a row that is the same, and is deleted meanwhile, comes back', async () => {
  await stocked('spared', MODES['position deletes']);
  const hold = await lake.hold('after.trimSource');
  const handle = await lake.start('icebergMerge', 'spared', changes([1, 0, 'old']));
  await hold.reached();
  await hold.overtake(() => lake.merge('spared', changes([1, 0, 'gone'])));
  expect(await lake.resultOf(handle)).toMatchObject({ addedRows: 1 });
  expect(await lake.rows('spared')).toEqual(STOCK);
  await lake.expectTidy('spared');
});

test('two parts cannot each spare a copy of one row', async () => {
  await lake.create('twins', 'lake.stock', { key: 'id' });
  const { query } = changes([1, 0, 'old']);
  for (const requestId of ['a', 'b']) await lake.insert('twins', { query, requestId });
  const hold = await lake.hold('before.matchKeys');
  const handle = await lake.start('icebergMerge', 'twins', { query });
  await hold.reached();
  const scheduled = (await handle.fetchHistory()).events.findLast(
    (event) => event.activityTaskScheduledEventAttributes,
  );
  const [, job, planned] = arrayFromPayloads(
    defaultPayloadConverter,
    scheduled.activityTaskScheduledEventAttributes.input.payloads,
  );
  // Only a table of over 256 MiB is divided so by itself.
  const basis = { ...planned, parts: 2 };
  await withSession(lake.connect(), async (session) => {
    const cluster = { session, signal: new AbortController().signal };
    const unchanged = [];
    for (const part of [0, 1]) unchanged.push((await matchKeys(cluster, job, basis, part)).unchanged);
    expect(await trimSource(cluster, job, basis, unchanged)).toBeUndefined();
  });
  await hold.release();
  await lake.resultOf(handle);
  expect(await lake.rows('twins')).toEqual([['1', '0', 'old']]);
  await lake.expectTidy('twins');
});

test('a merge tells 0 from -0', async () => {
  const query = (value) => `SELECT 1 AS id, '${value}'::float8 AS value`;
  await lake.sql(`CREATE VIEW lake.zero AS ${query('0')}`);
  await lake.create('zero', 'lake.zero', { key: 'id' });
  await lake.insert('zero', { from: 'lake.zero' });
  await lake.merge('zero', { query: query('-0') });
  expect(await lake.rows('zero')).toEqual([['1', '-0.0']]);
});

test.each(['copy-on-write', 'position deletes'])(
  'with %s, a commit to the same rows meanwhile is not lost',
  async (mode) => {
    const name = `raced${mode.replace(/\W/g, '')}`;
    await stocked(name, MODES[mode]);
    const hold = await lake.hold('after.matchKeys');
    const handle = await lake.start('icebergMerge', name, changes([1, 0, 'mine'], [3, 0, 'mine']));
    await hold.reached();
    await hold.overtake(() => lake.merge(name, changes([1, 0, 'theirs'], [2, 0, 'theirs'], [4, 0, 'gone'])));
    await lake.resultOf(handle);
    const expected = STOCK.toSpliced(1, 4, ['1', '0', 'mine'], ['2', '0', 'theirs'], ['3', '0', 'mine']);
    expect(await lake.rows(name)).toEqual(expected);
    await lake.expectTidy(name);
  },
);

// `make chaos` runs many more.
const ROUNDS = Number(process.env.MODEL_ROUNDS ?? 1);
const SEEDS = range(ROUNDS).flatMap((round) => Object.keys(MODES).map((mode, at) => [mode, 4 * round + at + 1]));

test.each(SEEDS)('with %s, random writes and changes follow a model (seed %i)', async (mode, seed) => {
  await expectFollowsModel(lake, mode, seed, ROUNDS > 1 ? 14 : 6);
  expect(await straysOf(await lake.table(`model_${mode.replace(/\W/g, '')}_${seed}`))).toEqual([]);
});

// Release 0.1.0 stores tables, request ids and a plan, and is stopped in the middle of an insert and a load.
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { range } from '../../lib/base/collections.js';
import { currentLayout } from '../support/checks.js';
import { openLake, spreadBy } from '../support/lake/lake.js';
import { refusal } from '../support/runs.js';

const ROWS = 90;
const FROM = ['--from', 'lake.source', '--worker-timeout', '3'];
const CHANGES = [
  ...['--query', `SELECT * FROM (VALUES (1, 'new'::text), (2, 'gone'), (${ROWS}, 'new')) v (id, note)`],
  ...['--delete-when', `note = 'gone'`],
];
const MERGED = range(ROWS + 1)
  .filter((id) => id !== 2)
  .map((id) => ({ id, note: id === 1 || id === ROWS ? 'new' : 'old' }));
/** For each way of deleting: the table's name, the merge's flags, and the delete files that it leaves. */
const DELETES = [
  ['positions', [], 'position-deletes'],
  ['equalities', ['--equality-deletes'], 'equality-deletes'],
];
const DONE = {
  insert: ['insert', 'ns.whole', ...FROM, '--request-id', 'done'],
  merge: ['merge', 'ns.positions', ...CHANGES, '--request-id', 'merged'],
  load: ['load', 'ns.whole', '--into', 'lake.loaded', '--request-id', 'done'],
};
const CUT_INSERT = ['insert', 'ns.cut', ...FROM];
const CUT_LOAD = ['load', 'ns.whole', '--into', 'lake.cut', '--worker-timeout', '3'];

let lake;
let savedPlan;
const oldResults = {};

const run = async (...args) => JSON.parse(await lake.succeed('iceberg', ...args, '--json'));
const rowsOf = (table) => lake.sql(`SELECT id, note FROM ${table} ORDER BY id`);

async function scan(name) {
  const lines = await lake.succeed('iceberg', 'scan', `ns.${name}`, '--json');
  return lines
    .split('\n')
    .map((line) => JSON.parse(line))
    .sort((a, b) => a.id - b.id);
}

beforeAll(async () => {
  lake = await openLake(undefined, { release: '0.1.0' });
  await lake.sql(`CREATE TABLE lake.source (id int, note text) ${spreadBy('id')}`);
  await lake.sql(`INSERT INTO lake.source SELECT i, 'old' FROM generate_series(0, ${ROWS - 1}) i`);
  for (const name of ['whole', 'cut', 'positions', 'equalities'])
    await run('create', `ns.${name}`, '--like', 'lake.source', '--key', 'id');
  for (const [name] of DELETES) await run('insert', `ns.${name}`, ...FROM);
  await run('merge', 'ns.equalities', ...CHANGES, '--equality-deletes');
  for (const [kind, args] of Object.entries(DONE)) oldResults[kind] = await run(...args);
  savedPlan = await lake.plan('-x', '2', '--skip-rebalance', '--save-plan', 'plan.json');

  // Two of the insert's three shares are reported, and the load's rows are staged.
  const holds = [await lake.hold('after.writeShare.1'), await lake.hold('after.loadPart')];
  const commands = [lake.iceberg(...CUT_INSERT), lake.iceberg(...CUT_LOAD)];
  for (const hold of holds) await hold.reached();
  await lake.upgrade();
  await Promise.all(commands);
  for (const hold of holds) await hold.release();
});
afterAll(() => lake.close());

test('an insert and a load that were cut off are taken up, and each row arrives once', async () => {
  expect(await lake.snapshots('cut')).toEqual([]);
  expect(await lake.value(`SELECT to_regclass('lake.cut')`)).toBeNull();
  expect((await lake.stagingTables()).length).toBeGreaterThan(1);

  for (const args of [CUT_INSERT, CUT_LOAD])
    expect(await lake.iceberg(...args)).toMatchObject({ exitCode: 0, stderr: expect.stringContaining('is taken up') });
  expect(await lake.snapshots('cut')).toHaveLength(1);
  expect(await lake.ask('totals', 'cut', 'id')).toEqual({ rows: ROWS, distinct: ROWS });
  expect(await rowsOf('lake.cut')).toEqual(await rowsOf('lake.source'));
  await lake.expectTidy('cut');
});

test.each(Object.keys(DONE))('the request id of a finished %s still stands for it', async (kind) => {
  expect(await run(...DONE[kind])).toEqual({ ...oldResults[kind], repeated: true });
});

test('a request id cannot be given to other input', async () => {
  const other = ['insert', 'ns.whole', '--query', 'SELECT * FROM lake.source LIMIT 1', '--request-id', 'done'];
  expect(await refusal(lake.iceberg(...other))).toContain('Request id "done" was used for');
  expect(await lake.snapshots('whole')).toHaveLength(1);
  expect(await rowsOf('lake.loaded')).toHaveLength(ROWS);
});

test.each(DELETES)('the table %s is scanned, loaded and merged into', async (name, flags, content) => {
  expect((await lake.files(name)).map((file) => file.content)).toContain(content);
  expect(await scan(name)).toEqual(MERGED);
  await run('load', `ns.${name}`, '--into', `lake.${name}`);
  expect(await rowsOf(`lake.${name}`)).toEqual(MERGED);

  await run('merge', `ns.${name}`, '--query', `SELECT 1 AS id, 'newer'::text AS note`, ...flags);
  expect(await scan(name)).toEqual(MERGED.with(1, { id: 1, note: 'newer' }));
});

// Last, since it changes the cluster.
test('a saved plan runs to its layout', async () => {
  const before = await rowsOf('lake.source');
  expect(await lake.complete('--plan', 'plan.json')).toMatchObject({ outcome: 'done' });
  expect(await currentLayout(lake)).toEqual(savedPlan.layout);
  expect(await rowsOf('lake.source')).toEqual(before);
});

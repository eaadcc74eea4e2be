import { afterAll, afterEach, beforeAll, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { openDuck } from '../../../lib/iceberg/duckdb/duckdb.js';
import { rollBack } from '../../../lib/iceberg/evolve/refs.js';
import { queryValue, withSession } from '../../../lib/postgres/session.js';
import { recordHistory } from '../../support/histories.js';
import { buildTable, schemaOf } from '../../support/iceberg/tables.js';
import { openLake, spreadBy } from '../../support/lake/lake.js';
import { scanRows } from '../../support/lake/model.js';
import { IS_REAL, eventually } from '../../support/rig.js';
import { refusal } from '../../support/runs.js';
import { testIf } from '../../support/server.js';

let lake, duck;

const build = (name, columns, options) => buildTable(duck, lake.catalog, columns, { name, ...options });

/** Its first column is its identifier field. */
function keyed(name, columns = 'id int, note string', options = {}) {
  const [id, ...others] = schemaOf(columns).fields;
  const fields = [{ ...id, required: true }, ...others];
  return build(name, { type: 'struct', fields, 'identifier-field-ids': [id.id] }, options);
}

/** One snapshot, in which these rows take the place of those with the keys. */
const upsert = async (t, keys, rows = [], key = ['id']) =>
  t.commit([...(await t.write(keys, { key })), ...(await t.write(rows))]);

const loadInto = (name, input) => lake.load(name, { into: `lake.${name}`, skipDiskCheck: true, ...input });
const follow = (name, input) => loadInto(name, { incremental: true, ...input });
const startLoad = (name, input) => lake.start('icebergLoad', name, { into: `lake.${name}`, ...input });
const runJob = async (type, name, input) =>
  lake.resultOf(await lake.start(type, name, { database: undefined, ...input }));
const rowsIn = async (name) => (await lake.sql(`SELECT * FROM lake.${name} ORDER BY 1`)).map(Object.values);

async function expectSameRows(name, request, into = name) {
  const lines = (rows) => rows.map((row) => JSON.stringify(row.map((value) => value?.toString()))).sort();
  expect(lines(await rowsIn(into))).toEqual(lines(await scanRows(await lake.table(name), request)));
}

/** Keeps each load that publishes from committing, until `work` has returned. */
const withLedgerLocked = (work) =>
  withSession(lake.connect(), async (blocker) => {
    await blocker.execute('BEGIN; LOCK TABLE ggflow.request IN SHARE MODE');
    await work(() =>
      eventually('a load waits to commit', () =>
        lake.value(`SELECT count(*) > 0 FROM pg_locks WHERE NOT granted AND relation = 'ggflow.request'::regclass`),
      ),
    );
    await blocker.execute('ROLLBACK');
  });

beforeAll(async () => {
  [lake, duck] = await Promise.all([openLake(), openDuck()]);
});
afterEach(async () => expect(await lake.stagingTables()).toEqual([]));
afterAll(() => Promise.all([lake.close(), duck.close()]));

test('the command says what it changed, a request id counts once, and a schedule goes on from there', async () => {
  const t = await keyed('orders');
  await t.append([1, 2, 3].map((id) => [id, 'new']));
  const words = ['iceberg', 'load', 'ns.orders', '--into', 'lake.orders', '--database', 'postgres'];
  expect(await follow('orders')).toMatchObject({ rows: 3, created: true });
  const first = t.snapshotId();
  await upsert(t, [[1], [2]], [[2, null]]);
  expect(await lake.succeed(...words, '--incremental', '--request-id', 'r')).toBe(
    `Inserted 1 row and deleted 2, so lake.orders has the rows of snapshot ${t.snapshotId()} of ns.orders now.`,
  );

  await t.append([[4, 'late']]);
  const repeated = { repeated: true, rows: 1, deletedRows: 2, fromSnapshotId: first };
  expect(await follow('orders', { requestId: 'r' })).toMatchObject(repeated);
  await expect(loadInto('orders', { replace: true, requestId: 'r' })).rejects.toThrow('different input');
  expect(await rowsIn('orders')).toEqual([
    [2, null],
    [3, 'new'],
  ]);
  expect(await refusal(lake.ggflow(...words, '--incremental', '--replace'))).toContain('only one of');

  await lake.succeed('schedule', 'create', '--cron', '0 0 1 1 *', ...words, '--incremental');
  const schedule = lake.client.schedule.getHandle('load-ns.orders');
  await schedule.trigger();
  const { action } = await eventually('it has fired', async () => (await schedule.describe()).info.recentActions[0]);
  const fired = lake.client.workflow.getHandle(action.workflow.workflowId);
  expect(await lake.resultOf(fired)).toMatchObject({ rows: 1, deletedRows: 0 });
  await recordHistory(lake.rig, 'iceberg-load-changes', fired.workflowId);
  await schedule.delete();
  await expectSameRows('orders');
});

const ROW = fc.record({ id: fc.nat(15), grp: fc.nat(2), note: fc.constantFrom('NULL', "''", "'a'", "'b'") });
const ROWS = fc.uniqueArray(ROW, { selector: ({ id }) => id, minLength: 3, maxLength: 8 });
const WRITES = ['append', 'merge', 'merge', 'compact', 'delete', 'overwrite'];

test.each([
  { formatVersion: 1, seed: 1, request: {} },
  { formatVersion: 2, seed: 2, request: { where: "note <> 'b' OR note IS NULL", select: 'id, note' } },
])(
  'a table follows random writes to one of format version $formatVersion',
  async ({ formatVersion, seed, request }) => {
    const name = `model${formatVersion}`;
    await keyed(name, 'id int, grp int, note string', { formatVersion, partitionBy: 'grp' });
    const queryOf = (rows) =>
      `SELECT * FROM (VALUES ${rows.map(({ id, grp, note }) => `(${id}, ${grp}, ${note}::text)`)}) v (id, grp, note)`;
    const writers = {
      append: (rows, others) =>
        lake.insert(name, { query: queryOf(rows.map((row) => ({ ...row, id: others + row.id }))) }),
      merge: (rows, _, at) =>
        lake.merge(name, {
          query: queryOf(rows),
          deleteWhen: `id = ${rows[0].id}`,
          equalityDeletes: formatVersion > 1 && at % 2 === 0,
        }),
      compact: () => runJob('icebergMaintain', name, { compact: true, minInputFiles: 2 }),
      delete: ([{ id }]) => runJob('icebergDelete', name, { where: `id BETWEEN ${id} AND ${id + 4}` }),
      overwrite: (rows, others) =>
        lake.insert(name, {
          query: queryOf(rows.map((row) => ({ ...row, id: others + row.id, grp: rows[0].grp }))),
          overwriteWhere: `grp = ${rows[0].grp}`,
        }),
    };
    const order = fc.shuffledSubarray(WRITES, { minLength: WRITES.length });
    const kinds = ['merge', ...fc.sample(order, { seed, numRuns: 1 })[0]];
    const batches = fc.sample(ROWS, { seed, numRuns: kinds.length, unbiased: true });
    expect(await follow(name, request)).toMatchObject({ rows: 0, created: true });
    let deleted = 0;
    for (const [at, kind] of kinds.entries()) {
      await writers[kind](batches[at], 100 * (at + 1), at);
      if (at % 2 === 1) continue;
      deleted += (await follow(name, request)).deletedRows;
      await expectSameRows(name, request);
    }
    expect(deleted).toBeGreaterThan(0);
    expect((await lake.snapshots(name)).map(({ summary }) => summary.operation)).toContain('replace');
  },
);

test('without a key only appends are applied, and --key may have nulls but must tell the rows apart', async () => {
  const t = await build('keyless', 'id int, note string');
  await t.append([
    [1, 'a'],
    [1, 'b'],
    [null, 'a'],
    [null, null],
  ]);
  await loadInto('keyless');
  await t.append([[2, 'twin']]);
  await t.append([[2, 'twin']]);
  // Deleted and put back as it was, which is no change.
  await upsert(t, [['b']], [[1, 'b']], ['note']);
  expect(await follow('keyless')).toMatchObject({ rows: 2, deletedRows: 0 });

  const before = await rowsIn('keyless');
  await upsert(t, [['a'], ['twin'], [null]], [[3, 'c']], ['note']);
  await expect(follow('keyless')).rejects.toThrow(/5 rows deleted or updated.*no identifier fields.*Give --key/);
  await expect(follow('keyless', { key: 'id' })).rejects.toThrow('That key is not unique');
  expect(await rowsIn('keyless')).toEqual(expect.arrayContaining(before));
  expect(await follow('keyless', { key: 'id, note' })).toMatchObject({ rows: 1, deletedRows: 5 });
  await expectSameRows('keyless');
});

test('a table whose rows are not known is refused until it is replaced or emptied', async () => {
  const t = await keyed('mixed');
  await t.append([1, 2].map((id) => [id, 'a']));
  await (await keyed('stranger')).append([[9, 'z']]);
  await lake.sql(`CREATE TABLE lake.mixed (id int, note text) ${spreadBy('id')}`);
  expect(await follow('mixed')).toMatchObject({ rows: 2, created: false });
  await expect(follow('mixed', { where: 'id = 1' })).rejects.toThrow(/was loaded with no --where.*--replace/);
  await expect(follow('stranger', { into: 'lake.mixed' })).rejects.toThrow('from another Iceberg table');

  await lake.sql('DELETE FROM lake.mixed WHERE id = 1');
  await upsert(t, [[1]]);
  await expect(follow('mixed')).rejects.toThrow(/has 0 with those values of "id".*changed by other means/);
  await loadInto('stranger', { into: 'lake.mixed' });
  await expect(follow('mixed')).rejects.toThrow(/not known to be those of one snapshot.*--replace/);
  expect(await loadInto('mixed', { replace: true, parallel: 1 })).toMatchObject({ rows: 1, deletedRows: 2 });

  await lake.sql('DELETE FROM lake.mixed');
  expect(await follow('mixed')).toMatchObject({ rows: 1, warnings: [expect.stringContaining('has been emptied')] });
  await expectSameRows('mixed');
});

test('columns may be added, renamed, widened and dropped, but not change places', async () => {
  const t = await keyed('evolving', 'id int, a string, b string');
  await t.append([1, 2].map((id) => [id, 'a', 'b']));
  // The sandbox does not take an ALTER TABLE to its segments, so there this stays on the coordinator.
  await lake.sql('CREATE TABLE lake.evolving (id int, a text, b text)');
  await follow('evolving');
  await t.alter({ addColumn: ['c string'], renameColumn: ['a=first'], widenColumn: ['id long'] });
  await upsert(t, [[2]], [[2, 'A', 'B', 'C']]);
  await lake.sql('ALTER TABLE lake.evolving RENAME a TO first; ALTER TABLE lake.evolving ADD c text');
  expect(await follow('evolving')).toMatchObject({ rows: 1, deletedRows: 1 });
  await expectSameRows('evolving');

  await t.alter({ dropColumn: ['b'] });
  await t.append([[3, 'x', 'y']]);
  expect(await follow('evolving', { parallel: 1 })).toMatchObject({ rows: 1, deletedRows: 0 });
  await t.alter({ addColumn: ['b string'] });
  await expect(follow('evolving')).rejects.toThrow('Column "b" of lake.evolving was not loaded from the field');
  await t.alter({ dropColumn: ['b'], renameColumn: ['c=b'] });
  await expect(follow('evolving')).rejects.toThrow('Column "b" of lake.evolving was not loaded from the field');
});

test('a rollback is followed, our expiry keeps the position, and one that has expired asks for --replace', async () => {
  const t = await keyed('aging');
  for (const id of [1, 2]) await t.append([[id, 'a']]);
  await follow('aging');
  const held = t.snapshotId();
  await t.change((metadata) => rollBack(metadata, 'main', metadata.snapshots[0]));
  await t.append([[3, 'a']]);
  const { warnings } = await runJob('icebergMaintain', 'aging', { olderThan: '0s', minInputFiles: 2 });
  expect(warnings).toEqual([expect.stringContaining('keeps 1 old snapshot')]);
  expect(await follow('aging')).toMatchObject({ rows: 1, deletedRows: 1, fromSnapshotId: held });
  await expectSameRows('aging');

  t.table = await lake.table('aging');
  const expiring = t.snapshotId();
  await t.append([[4, 'a']]);
  await lake.sql(`UPDATE ggflow.load_position SET keeps_snapshot = false WHERE name = 'lake.aging'`);
  await runJob('icebergMaintain', 'aging', { olderThan: '0s', expire: true });
  await expect(follow('aging')).rejects.toThrow(new RegExp(`snapshot ${expiring}, which has expired.*--replace`));
  await loadInto('aging', { replace: true });
  expect(await follow('aging')).toMatchObject({ rows: 0, deletedRows: 0 });
  await expectSameRows('aging');
});

test.each(['its first rows', 'a change'])('of two loads that bring a table %s, only one does', async (what) => {
  const name = what.replaceAll(' ', '_');
  const t = await keyed(name);
  await lake.sql(`CREATE TABLE lake.${name} (id int, note text) ${spreadBy('id')}`);
  await t.append([[1, 'a']]);
  if (what === 'a change') await follow(name);
  await t.append([[2, 'a']]);
  const hold = await lake.hold('before.publishLoad');
  const handles = [await startLoad(name, { incremental: true }), await startLoad(name, { incremental: true })];
  for (const handle of handles)
    await eventually('it has staged its rows', async () => (await handle.query('status')).phase === 'publishing');
  await withLedgerLocked(async () => {
    await hold.release();
    await eventually('one waits for the other', () =>
      lake.value('SELECT count(*) > 0 FROM pg_locks WHERE NOT granted AND relation = $1::regclass', [`lake.${name}`]),
    );
  });
  const outcomes = await Promise.all(handles.map((handle) => lake.resultOf(handle).then(() => 'Applied', String)));
  expect(outcomes.sort()).toEqual(['Applied', expect.stringContaining('changed by another load meanwhile')]);
  await expectSameRows(name);
});

test('during --replace a reader sees the old rows or the new, and an older snapshot keeps the old', async () => {
  await (await keyed('swapped')).append([7, 8].map((id) => [id, 'new']));
  // On the sandbox, only a table of the coordinator commits all at once.
  await lake.sql(`CREATE TABLE lake.swapped (id int, note text); INSERT INTO lake.swapped VALUES (1, 'old')`);
  const look = `SELECT string_agg(id || note, ' ' ORDER BY id) FROM lake.swapped`;
  await withSession(lake.connect(), async (early) => {
    await early.execute('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM ggflow.load_position');
    const hold = await lake.hold('before.publishLoad');
    const handle = await startLoad('swapped', { replace: true });
    await hold.reached();
    const seen = new Set();
    const polling = withSession(lake.connect(), async (reader) => {
      while (!seen.has('7new 8new')) seen.add(await queryValue(reader, look));
    });
    await withLedgerLocked(async (untilItWaits) => {
      await hold.release();
      await untilItWaits();
      expect(await lake.value(look)).toBe('1old');
    });
    expect(await lake.resultOf(handle)).toMatchObject({ rows: 2, deletedRows: 1 });
    await polling;
    expect([[...seen], await queryValue(early, look)]).toEqual([['1old', '7new 8new'], '1old']);
  });
});

test('--replace is refused by a table that keeps its rows', async () => {
  await (await keyed('stubborn')).append([[2, 'new']]);
  await lake.sql(`CREATE TABLE lake.stubborn (id int, note text); INSERT INTO lake.stubborn VALUES (1, 'old');
                  CREATE RULE keep AS ON DELETE TO lake.stubborn DO INSTEAD NOTHING`);
  await expect(loadInto('stubborn', { replace: true })).rejects.toThrow('kept rows that were to be deleted');
  expect(await rowsIn('stubborn')).toEqual([[1, 'old']]);
});

test('a change is applied once if the worker is killed as it is about to commit', async () => {
  const t = await keyed('killed');
  await t.append([1, 2].map((id) => [id, 'old']));
  await follow('killed');
  await upsert(t, [[1]], [[3, 'new']]);
  const hold = await lake.hold('before.publishLoad');
  const flags = ['--into', 'lake.killed', '--database', 'postgres', '--worker-timeout', '3'];
  const command = lake.iceberg('load', 'ns.killed', '--incremental', '--json', ...flags);
  await hold.reached();
  await withLedgerLocked(async (untilItWaits) => {
    await hold.release();
    await untilItWaits();
    process.kill(await lake.pidOf('worker'), 'SIGKILL');
  });
  expect(JSON.parse((await command).stdout)).toMatchObject({ rows: 1, deletedRows: 1 });
  await expectSameRows('killed');
});

testIf(IS_REAL, 'the sandbox has no such tables')(
  'append-optimised, partitioned, replicated and random tables are changed and replaced',
  async () => {
    const shapes = {
      parted:
        'WITH (appendonly = true, orientation = column) DISTRIBUTED BY (id) PARTITION BY RANGE (id) (START (0) END (6) EVERY (2))',
      copied: 'DISTRIBUTED REPLICATED',
      scattered: 'WITH (appendonly = true) DISTRIBUTED RANDOMLY',
      by_note: 'DISTRIBUTED BY (note)',
    };
    const t = await keyed('shapes');
    const segments = await lake.value('SELECT max(content) + 1 FROM gp_segment_configuration');
    async function loadAll(input, expected) {
      for (const name of Object.keys(shapes)) {
        expect(await lake.load('shapes', { into: `lake.${name}`, ...input })).toMatchObject(expected);
        await expectSameRows('shapes', {}, name);
      }
    }
    for (const [name, shape] of Object.entries(shapes))
      await lake.sql(`CREATE TABLE lake.${name} (id int, note text) ${shape}`);
    await t.append([1, 2, 3, 4].map((id) => [id, 'old']));
    await loadAll({ incremental: true }, { rows: 4 });
    await upsert(t, [[1], [4]], [[4, 'new']]);
    await loadAll({ incremental: true }, { rows: 1, deletedRows: 2 });
    // Each segment has a copy of its own.
    expect(await lake.sql(`SELECT id, count(*)::int FROM gp_dist_random('lake.copied') GROUP BY 1 ORDER BY 1`)).toEqual(
      [2, 3, 4].map((id) => ({ id, count: segments })),
    );
    await t.append([[5, 'newer']]);
    await loadAll({ replace: true, parallel: 1 }, { rows: 4, deletedRows: 3 });
  },
);

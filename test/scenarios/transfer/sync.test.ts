import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { currentSchema, currentSpec } from '../../../lib/iceberg/format/metadata.js';
import { withSession } from '../../../lib/postgres/session.js';
import { recordLatestHistory } from '../../support/histories.js';
import { openLake } from '../../support/lake/lake.js';
import {
  APPEND_OPTIMISED,
  alterableTable,
  expectMirrored,
  monthlyTable,
  plainTable,
  startSync,
  sync,
} from '../../support/lake/mirrors.js';
import { IS_REAL, eventually } from '../../support/rig.js';
import { testIf } from '../../support/server.js';

let lake;
const fill = (name, count, from = 1) =>
  `INSERT INTO lake.${name} SELECT i, 'old' FROM generate_series(${from}, ${count}) i`;
const fieldsOf = async (name) =>
  currentSchema((await lake.table(name)).metadata).fields.map(
    ({ id, name, type, required }) => `${id} ${name} ${type}${required ? '!' : ''}`,
  );
const maintain = (name) => lake.succeed('iceberg', 'maintain', `ns.${name}`, '--compact', '--min-input-files', '2');

/** Runs a change and a sync, and returns what that reports of the one table. */
async function after(name, change, input) {
  await lake.sql(change);
  const { tag, tables } = await sync(lake, name, input);
  await expectMirrored(lake, name, tag);
  return tables[0];
}

beforeAll(async () => {
  lake = await openLake(undefined, { services: !IS_REAL });
});
afterAll(() => lake.close());

test('one command mirrors a schema under one tag, once, and an idle sync reads and commits nothing', async () => {
  const facts = monthlyTable(lake, 'a_facts');
  await lake.sql(`${facts.create}; ${facts.fill(80)}; ${plainTable('a_heap')}; ${fill('a_heap', 20)};
    ${alterableTable('a_keyed', 'id int PRIMARY KEY, note text')}; ${fill('a_keyed', 20)}; ${plainTable('a_empty')};
    ${alterableTable('a_copied', 'id int, note text')} ${IS_REAL ? 'DISTRIBUTED REPLICATED' : ''}; ${fill('a_copied', 5)};
    ${plainTable('a_tmp')}; CREATE VIEW lake.a_view AS SELECT 1 AS id`);
  const names = ['a_copied', 'a_empty', 'a_facts', 'a_heap', 'a_keyed'];
  const command = ['iceberg', 'sync', 'ns', '--from-schema', 'lake', '--include', 'a_*', '--exclude', '*_tm?'];
  expect(await lake.succeed(...command, '--dry-run')).toContain('ns.a_facts: created; would read 3 of 3 leaves.');
  expect(await lake.catalog.listTables(['ns'])).toEqual([]);

  const run = async (...flags) => JSON.parse(await lake.succeed(...command, '--json', ...flags));
  const first = await run('--request-id', 'first', '--copy-at-once', '3');
  expect(first).toMatchObject({ outcome: 'synced', tablesChanged: 5, addedRows: 125, atomic: !IS_REAL });
  await recordLatestHistory(lake.rig, 'iceberg-sync', 'icebergSync');
  expect(first.tables.map(({ table }) => table)).toEqual(names.map((name) => `ns.${name}`));
  expect(currentSpec((await lake.table('a_facts')).metadata).fields).toMatchObject([{ transform: 'month' }]);
  expect(currentSchema((await lake.table('a_keyed')).metadata)['identifier-field-ids']).toEqual([1]);
  expect(await run('--request-id', 'first')).toMatchObject({ repeated: true, tag: first.tag });

  await lake.sql(`BEGIN; DELETE FROM lake.a_heap; DELETE FROM lake.a_facts; ROLLBACK; ANALYZE lake.a_facts`);
  expect(await run()).toMatchObject({ outcome: 'unchanged', leavesRead: 0, tag: first.tag, tables: [] });
  await lake.sql(
    `UPDATE lake.a_copied SET note = 'new' WHERE id = 2; UPDATE lake.a_heap SET note = 'new' WHERE id = 3`,
  );
  const second = await run('--keep-tags', '1');
  expect(second).toMatchObject({ tablesChanged: 2, leavesRead: 2 });
  expect(await run('--verify')).toMatchObject({ outcome: 'unchanged', leavesRead: 7, verified: true });
  for (const name of names) {
    await expectMirrored(lake, name, second.tag);
    const { refs, snapshots } = (await lake.table(name)).metadata;
    expect(Object.keys(refs).sort()).toEqual(['main', second.tag]);
    expect(snapshots).toHaveLength(['a_copied', 'a_heap'].includes(name) ? 2 : 1);
    await lake.expectTidy(name);
  }
  expect(await lake.sql('TABLE ggflow.sync_note')).toEqual([]);
});

test.each([
  ['b_appended', APPEND_OPTIMISED],
  ['b_heap', ''],
])(
  'in %s, a leaf that is written to, emptied, exchanged or dropped replaces only its partition',
  async (name, storage) => {
    const table = monthlyTable(lake, name, { months: 4, storage });
    await after(name, `${table.create}; ${table.fill(120)}`);
    const only = (leavesRead, addedRows, deletedRows) => ({ leavesRead, addedRows, deletedRows });
    expect(await after(name, `DELETE FROM lake.${name} WHERE day = '2024-01-05'`)).toMatchObject(only(1, 30, 31));
    expect(await after(name, `UPDATE ${table.leaf(1)} SET note = 'new' WHERE id = 40`)).toMatchObject(only(1, 29, 29));
    expect(await after(name, `TRUNCATE ${table.leaf(0)}`)).toMatchObject(only(1, 0, 30));
    expect(await after(name, table.exchange(2, `VALUES (7, '2024-03-03', 'swapped')`))).toMatchObject(only(1, 1, 31));
    expect(await after(name, table.drop(3))).toMatchObject(only(0, 0, 29));
    await lake.expectTidy(name);
  },
);

test('leaves that share partitions are read together, also after a compaction has mixed their files', async () => {
  const table = monthlyTable(lake, 'c', { months: 5, shift: 14 });
  await after('c', `${table.create}; ${table.fill(150)}`);
  await maintain('c');
  expect(await after('c', `DELETE FROM lake.c WHERE day = '2024-03-20'`)).toMatchObject({
    leavesRead: 3,
    addedRows: 60,
    deletedRows: 61,
  });
  await lake.expectTidy('c');
});

test.each([
  [1, { 'deleted-data-files': '1', 'total-delete-files': '0' }],
  [2, { 'added-records': '2', 'added-position-deletes': '2' }],
])('in version %i, a keyed table gets only the rows that differ', async (formatVersion, summary) => {
  const name = `d${formatVersion}`;
  await after(name, `${alterableTable(name, 'id int PRIMARY KEY, note text')}; ${fill(name, 100)}`, { formatVersion });
  const changes = `UPDATE lake.${name} SET note = 'new' WHERE id = 5; DELETE FROM lake.${name} WHERE id = 6; ${fill(name, 101, 101)}`;
  expect(await after(name, changes)).toMatchObject({ rowsRead: 100, addedRows: 2, deletedRows: 2 });
  expect((await lake.snapshots(name)).at(-1).summary).toMatchObject(summary);
  await after(name, `UPDATE lake.${name} SET note = note`);
  expect(await lake.snapshots(name)).toHaveLength(2);

  // A compaction takes away the files that the comparison has pointed into.
  await lake.sql(`DELETE FROM lake.${name} WHERE id = 7`);
  const hold = await lake.hold('before.commitSync');
  const syncing = sync(lake, name);
  await hold.reached();
  await hold.overtake(() => maintain(name));
  expect(await syncing).toMatchObject({ addedRows: 0, deletedRows: 1 });
  await expectMirrored(lake, name);
  await after(name, `TRUNCATE lake.${name}`);
  expect(await lake.files(name)).toEqual([]);
  await lake.expectTidy(name);
});

test('--watermark reads only new rows, and misses neither a late commit nor an update', async () => {
  const input = { watermark: 'id' };
  await after('e', `${plainTable('e', undefined, APPEND_OPTIMISED)}; ${fill('e', 50)}`, input);
  await withSession(lake.connect(), async (late) => {
    await late.execute(`BEGIN; ${fill('e', 51, 51)}`);
    expect(await after('e', fill('e', 60, 52), input)).toMatchObject({ rowsRead: 9, deletedRows: 0 });
    await late.execute('COMMIT');
  });
  expect(await after('e', fill('e', 61, 61), input)).toMatchObject({ rowsRead: 61 });
  expect(await after('e', fill('e', 62, 62), input)).toMatchObject({ rowsRead: 1 });
  await after('e', `UPDATE lake.e SET note = 'new' WHERE id = 1`, input);
  await after('e', `INSERT INTO lake.e VALUES (NULL, 'no id')`, input);
  // The sandbox's segments do not follow an ALTER TABLE.
  if (IS_REAL) await after('e', 'ALTER TABLE lake.e ALTER note TYPE text USING upper(note)', input);
});

test('a row does not stay behind in a partition of a dropped column, or of an old spec', async () => {
  await lake.sql(`${alterableTable('n', 'id int PRIMARY KEY, note text')}; ${fill('n', 9)}`);
  await lake.create('n', 'lake.n', { partitionBy: 'note' });
  await after('n', 'SELECT 1');
  await after('n', 'ALTER TABLE lake.n DROP note');
  await after('n', 'DELETE FROM lake.n WHERE id = 1');
  await lake.succeed('iceberg', 'alter', 'ns.n', '--partition-by', 'bucket(2, id)');
  await after('n', 'SELECT 1');
  await after('n', 'DELETE FROM lake.n WHERE id = 2');
});

test('columns are followed, and a change that Iceberg cannot follow stops just its table', async () => {
  await lake.sql(`${alterableTable('f_shape', 'id int, a int NOT NULL, b text, c numeric(5, 1)')};
    INSERT INTO lake.f_shape VALUES (1, 2, 'b', 1.5); ${plainTable('f_other')}`);
  await sync(lake, 'f_');
  const alter = (...changes) => changes.map((change) => `ALTER TABLE lake.f_shape ${change}`).join(';');
  expect(await after('f_shape', alter('RENAME a TO x', 'RENAME b TO a', 'RENAME x TO b'))).toMatchObject({
    leavesRead: 0,
  });
  await after(
    'f_shape',
    alter(
      'ALTER b DROP NOT NULL',
      'ALTER b TYPE bigint',
      'ALTER c TYPE numeric(9, 1)',
      'ADD d int DEFAULT 4',
      'DROP a',
    ),
  );
  const kept = ['1 id int', '2 b long', '3 a string', '4 c decimal(9, 1)', '5 d int'];
  expect(await fieldsOf('f_shape')).toEqual(kept);
  await after('f_shape', 'SELECT 1', { dropColumns: true });
  expect(await fieldsOf('f_shape')).toEqual(kept.toSpliced(2, 1));

  await lake.sql(`${alter('ALTER d TYPE text')}; ${fill('f_other', 3)}`);
  const { exitCode, stderr } = await lake.iceberg('sync', 'ns', '--from', 'lake.f_shape', 'lake.f_other');
  expect([exitCode, stderr]).toEqual([
    1,
    expect.stringMatching(/ns\.f_shape: Column "d" is text now.*--rename-column/),
  ]);
  await expectMirrored(lake, 'f_other');
  await lake.succeed('iceberg', 'alter', 'ns.f_shape', '--rename-column', 'd=d_old');
  await after('f_shape', 'SELECT 1');
});

test('a value that does not fit stops its table and leaves no file, until --unfit allows a change', async () => {
  await lake.sql(`${plainTable('g_bad', 'id int, share numeric')}; INSERT INTO lake.g_bad VALUES (1, 1.0 / 3);
    ${plainTable('g_good')}; ${fill('g_good', 3)}`);
  await expect(sync(lake, 'g_')).rejects.toThrow(/ns\.g_bad: .*"share".*--unfit/);
  await expectMirrored(lake, 'g_good');
  await lake.expectTidy('g_bad');
  const { warnings } = await sync(lake, 'g_', { unfit: ['share=round'] });
  expect(warnings).toEqual(['ns.g_bad: Column "share" had a value rounded in 1 row.']);
});

testIf(IS_REAL, "the sandbox's segments lack users' types")(
  'a renamed enum label is a change, though no row was written',
  async () => {
    await after(
      'h',
      `CREATE TYPE lake.mood AS ENUM ('sad'); ${alterableTable('h', 'id int, mood lake.mood')}; INSERT INTO lake.h VALUES (1, 'sad')`,
    );
    // Version 6 cannot rename a label, but it can add one.
    const isRenamed = lake.dialect.family !== 'greengage6';
    const change = isRenamed ? `RENAME VALUE 'sad' TO 'glad'` : `ADD VALUE 'glad'`;
    expect(await after('h', `ALTER TYPE lake.mood ${change}`)).toMatchObject({ leavesRead: 1 });
  },
);

test("another writer's rows are replaced, and --verify finds rows that the record is wrong about", async () => {
  await after('i', `${plainTable('i')}; ${fill('i', 5)}`);
  await lake.insert('i', { query: `SELECT 9 AS id, 'stray'::text AS note` });
  expect(await after('i', 'SELECT 1')).toMatchObject({ addedRows: 5, deletedRows: 6 });

  const known = (await lake.snapshots('i')).at(-1)['snapshot-id'];
  const { snapshotId } = await lake.insert('i', { query: `SELECT 9 AS id, 'stray'::text AS note` });
  await lake.sql(`UPDATE ggflow.mirror SET state = replace(state, '${known}', '${snapshotId}')`);
  await expect(sync(lake, 'i', { verify: true })).rejects.toThrow(
    /It has 6 rows with checksum \w+, and its source 5 rows/,
  );
  await after('i', 'SELECT 1');

  await lake.sql(fill('i', 6, 6));
  const hold = await lake.hold('before.commitSync');
  const syncing = sync(lake, 'i');
  await hold.reached();
  await hold.overtake(() => lake.insert('i', { from: 'lake.i' }));
  await expect(syncing).rejects.toThrow('Another writer has changed it');
  await after('i', 'SELECT 1');
  await lake.expectTidy('i');
});

test('a table that is being reloaded is waited for, and is not seen empty', async () => {
  await after('j', `${alterableTable('j', 'id int, note text')}; ${fill('j', 5)}`);
  await withSession(lake.connect(), async (loader) => {
    await loader.execute(`BEGIN; TRUNCATE lake.j; ${fill('j', 8)}`);
    const syncing = sync(lake, 'j');
    await eventually('the sync waits', () =>
      lake.value(
        `SELECT count(*) > 0 FROM pg_stat_activity WHERE query = 'ROLLBACK' AND application_name LIKE 'ggflow %'`,
      ),
    );
    await loader.execute('COMMIT');
    await syncing;
  });
  await expectMirrored(lake, 'j');
});

test('a leaf that changes between two rounds is read again, so that all tables show the last moment', async () => {
  await lake.sql(`${plainTable('k_1')}; ${fill('k_1', 5)}; ${plainTable('k_2')}; ${plainTable('k_3')}`);
  const hold = await lake.hold('after.takeSyncRound');
  const syncing = sync(lake, 'k_', { copyAtOnce: 1 });
  await hold.reached();
  await hold.overtake(() => lake.sql(`INSERT INTO lake.k_3 TABLE lake.k_1; DELETE FROM lake.k_1 WHERE id > 1`));
  expect(await syncing).toMatchObject({ addedRows: 6 });
  for (const name of ['k_1', 'k_2', 'k_3']) {
    await expectMirrored(lake, name);
    await lake.expectTidy(name);
  }
});

test('a cancelled sync commits nothing and leaves nothing', async () => {
  await lake.sql(`${plainTable('l')}; ${fill('l', 5)}`);
  const hold = await lake.hold('after.writeSyncPart');
  const handle = await startSync(lake, { from: ['lake.l'] });
  await hold.reached();
  await handle.cancel();
  await expect(handle.result()).rejects.toThrow();
  await hold.release();
  expect(await lake.snapshots('l')).toEqual([]);
  await lake.expectTidy('l');
});

test("a dropped source's table is kept unless asked, and bad requests are refused", async () => {
  await lake.sql(`${alterableTable('m_1', 'id int')}; ${alterableTable('m_2', 'id int')}`);
  await sync(lake, 'm_');
  await lake.sql('DROP TABLE lake.m_2');
  expect((await sync(lake, 'm_')).warnings).toEqual([expect.stringContaining('no longer has ns.m_2')]);
  // A table of a Hadoop-layout catalog goes only with its files.
  expect(await sync(lake, 'm_', { dropTables: true })).toMatchObject(
    IS_REAL ? { warnings: [expect.stringContaining('--purge')] } : { droppedTables: ['ns.m_2'] },
  );

  await lake.sql(
    `CREATE VIEW lake.m_view AS SELECT 1 AS id; DROP TABLE IF EXISTS public.m_1; CREATE TABLE public.m_1 (id int)`,
  );
  for (const [input, message] of [
    [{}, 'Give either --from-schema or --from'],
    [{ fromSchema: 'LAKE' }, 'There is no schema "LAKE"'],
    [{ fromSchema: 'lake', include: ['none'] }, 'There is no table to sync'],
    [{ from: ['lake.none'] }, 'lake.none cannot be read'],
    [{ from: ['lake.m_view'] }, 'only ordinary tables'],
    [{ from: ['lake.m_1', 'public.m_1'] }, 'would get one name'],
    [{ from: ['public.m_1'] }, 'It mirrors lake.m_1 in postgres'],
    [{ from: ['lake.m_1'], watermark: 'none' }, 'None of the tables has a column "none"'],
  ])
    await expect(startSync(lake, input).then(lake.resultOf)).rejects.toThrow(message);
  await lake.sql('DROP TABLE public.m_1');
});

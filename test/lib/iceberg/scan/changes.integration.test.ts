import { randomUUID } from 'node:crypto';
import { rm } from 'node:fs/promises';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { openCatalog } from '../../../../lib/iceberg/catalog/open.js';
import { writeSnapshot } from '../../../../lib/iceberg/commit/snapshot.js';
import { openDuck } from '../../../../lib/iceberg/duckdb/duckdb.js';
import { newSnapshotId } from '../../../../lib/iceberg/format/metadata.js';
import { planChangedFiles, spansOf } from '../../../../lib/iceberg/scan/changed-files.js';
import { withChangedRows } from '../../../../lib/iceberg/scan/changed-rows.js';
import { isTiny } from '../../../../lib/iceberg/scan/fragments.js';
import { jsonLine } from '../../../../lib/iceberg/scan/lines.js';
import { forEachOf } from '../../../../lib/iceberg/scan/reader.js';
import { resolveView } from '../../../../lib/iceberg/scan/view.js';
import { readManifestList } from '../../../../lib/iceberg/table/table.js';
import { removeFolder, temporaryFolder } from '../../../support/iceberg/services.js';
import { buildTable, scanText } from '../../../support/iceberg/tables.js';

let folder, catalog, duck;

beforeAll(async () => {
  folder = await temporaryFolder();
  [catalog, duck] = await Promise.all([openCatalog({ catalog: `file://${folder}` }), openDuck()]);
});
afterAll(() => Promise.all([catalog.close(), duck.close()]).then(() => removeFolder(folder)));

async function commit(t, change) {
  const attempt = { token: randomUUID(), announce: async () => {} };
  const { snapshot } = await writeSnapshot(t.table, attempt, { snapshotId: newSnapshotId() }, change);
  const head = { 'ref-name': 'main', type: 'branch', 'snapshot-id': snapshot['snapshot-id'] };
  const updates = [
    { action: 'add-snapshot', snapshot },
    { action: 'set-snapshot-ref', ...head },
  ];
  t.table = await catalog.commit(t.name, [], updates);
}

const rewrite = async (t, rows, keepsRows) => commit(t, { added: await t.write(rows), removes: () => true, keepsRows });
const compact = async (t) => rewrite(t, (await t.scan()).map(Object.values), true);

const filesSince = ({ table, snapshotId }, from, request = {}) =>
  planChangedFiles(
    table,
    resolveView(table.metadata, request).filter,
    spansOf(table.metadata, { from, to: snapshotId() }),
  );

/** Each row as JSON. */
async function rowsSince(t, from, request = {}) {
  const view = resolveView(t.table.metadata, request);
  async function read({ count, queries }) {
    const lines = [];
    await forEachOf(queries(duck, view), async ({ sql }) => {
      const result = await duck.connection.runAndReadAll(`SELECT ${jsonLine(view.columns)} FROM (${sql})`);
      lines.push(...result.getRows().flat());
    });
    expect(lines).toHaveLength(count);
    return lines.sort();
  }
  return withChangedRows({ table: t.table, view }, await filesSince(t, from, request), async ({ removed, added }) => ({
    removed: await read(removed),
    added: await read(added),
  }));
}

test('a compaction gives no file to read, unless it lost a row or the history has a gap', async () => {
  const t = await buildTable(duck, catalog, 'id int');
  for (const id of [1, 2]) await t.append([[id]]);
  const from = t.snapshotId();
  await compact(t);
  expect(await filesSince(t, from)).toEqual({ removed: [], added: [] });
  const appended = await t.append([[3]]);
  await compact(t);
  expect(await filesSince(t, from)).toMatchObject({ removed: [], added: [{ file: { path: appended[0].path } }] });

  const { metadata } = t.table;
  const withGap = {
    ...t,
    table: { ...t.table, metadata: { ...metadata, snapshots: metadata.snapshots.toSpliced(2, 1) } },
  };
  expect((await filesSince(withGap, from)).removed).toHaveLength(2);
  expect(await rowsSince(withGap, from)).toEqual({ removed: [], added: ['{"id":3}'] });
  await rewrite(t, [[2], [3]], true);
  expect(await rowsSince(t, from)).toEqual({ removed: ['{"id":1}'], added: ['{"id":3}'] });
});

test('an append is planned without the manifests that were there before', async () => {
  const t = await buildTable(duck, catalog, 'id int');
  await t.append([[1]]);
  const from = t.snapshotId();
  const [old] = await readManifestList(t.table, t.table.metadata.snapshots[0]);
  await t.append([[2]]);
  await rm(t.table.storage.localPath(old.path));
  expect(await rowsSince(t, from)).toEqual({ removed: [], added: ['{"id":2}'] });
});

test('a file that is listed once more brings its rows once more', async () => {
  const t = await buildTable(duck, catalog, 'id int');
  const files = await t.append([[1]]);
  const from = t.snapshotId();
  await t.commit(files);
  expect(await rowsSince(t, from)).toEqual({ removed: [], added: ['{"id":1}'] });
});

test('values that only look alike do not cancel', async () => {
  const t = await buildTable(duck, catalog, 'f double, s string, l list<string>');
  const same = ['NaN', 'same', '[null]'];
  await t.append([same, ['0', 'a', null], ['1', null, null], ['2', 'a', '[]'], ['3', 'a', '["x,y"]']]);
  const from = t.snapshotId();
  await rewrite(t, [same, ['-0', 'a', null], ['1', 'null', null], ['2', 'a', null], ['3', 'a', '["x","y"]']]);
  const { removed, added } = await rowsSince(t, from);
  expect([removed.length, added.length, [...removed, ...added].join().includes('same')]).toEqual([4, 4, false]);
});

test('of a large file that gains or loses deletes, only those rows change', async () => {
  const t = await buildTable(duck, catalog, 'id long, note string');
  const select = 'SELECT i AS id, md5(i::VARCHAR) AS note FROM range(30000) t (i)';
  const [file] = await t.commit([await t.writeSql(select, '{id: 1, note: 2}')]);
  expect(isTiny(file)).toBe(false);
  const [undone] = await t.commit([await t.positionDeletes([file, [5, 6]])]);
  const from = t.snapshotId();
  await t.commit([await t.positionDeletes([file, [0, 6, 29999]])]);
  await t.commit(await t.write([[77], [30000]], { key: ['id'] }));
  await commit(t, { added: await t.write([[77, 'new']]), removes: (entry) => entry.file.path === undone.path });
  const idsOf = (lines) => lines.map((line) => JSON.parse(line).id);
  const { removed, added } = await rowsSince(t, from);
  expect({ removed: idsOf(removed), added: idsOf(added) }).toEqual({ removed: [0, 29999, 77], added: [5, 77] });
  expect(await rowsSince(t, from, { select: 'id', where: 'id > 5' })).toEqual({ removed: ['{"id":29999}'], added: [] });
});

const ROWS = fc.array(fc.tuple(fc.nat(5), fc.constantFrom(null, '', 'a')), { minLength: 1, maxLength: 6 });
const WRITERS = {
  append: (t, rows) => t.append(rows),
  overwrite: async (t, rows) => rewrite(t, [...(await t.scan()).slice(2).map(Object.values), ...rows]),
  compact,
  byKey: async (t, [[id], ...rows]) =>
    t.commit([...(await t.write([[id]], { key: ['id'] })), ...(await t.write(rows))]),
  async byPosition(t, [[id]]) {
    const { tasks } = await t.plan();
    if (tasks.length > 0) await t.commit([await t.positionDeletes([tasks[id % tasks.length].file, [0]])]);
  },
};

test.each([1, 2, 3])('the change from any snapshot is the difference of the two scans, with seed %i', async (seed) => {
  const t = await buildTable(duck, catalog, 'id int, note string');
  const request = [{}, { where: 'id < 4' }, { select: 'note' }][seed % 3];
  const scan = async (snapshotId) =>
    (await scanText(duck, t.table, { ...request, snapshotId })).split('\n').filter(Boolean).sort();
  const less = (lines, others) =>
    others.reduce((left, line) => (left.includes(line) ? left.toSpliced(left.indexOf(line), 1) : left), lines);
  await t.append([[0, 'a']]);
  const step = fc.tuple(fc.constantFrom('append', ...Object.keys(WRITERS)), ROWS);
  for (const [kind, rows] of fc.sample(step, { seed, numRuns: 12, unbiased: true })) await WRITERS[kind](t, rows);

  const after = await scan();
  for (const from of t.table.metadata.snapshots.map((snapshot) => String(snapshot['snapshot-id']))) {
    const before = await scan(from);
    expect(await rowsSince(t, from, request)).toEqual({ removed: less(before, after), added: less(after, before) });
  }
});

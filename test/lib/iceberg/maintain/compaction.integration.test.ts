// A compaction never changes a table's rows, whatever other writers do between its reading and its commit.
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { range } from '../../../../lib/base/collections.js';
import { openCatalog } from '../../../../lib/iceberg/catalog/open.js';
import { openDuck } from '../../../../lib/iceberg/duckdb/duckdb.js';
import { rollBack } from '../../../../lib/iceberg/evolve/refs.js';
import { stringifyJson } from '../../../../lib/iceberg/format/json.js';
import { ancestorsOf, currentSpec, snapshotOfRef, specById } from '../../../../lib/iceberg/format/metadata.js';
import { partitionKey } from '../../../../lib/iceberg/format/partition.js';
import { checkHealth } from '../../../../lib/iceberg/maintain/health.js';
import { TYPES, runs } from '../../../support/iceberg/arbitraries.js';
import { beginCompaction, commitFileChange, compact } from '../../../support/iceberg/maintenance.js';
import { removeFolder, temporaryFolder } from '../../../support/iceberg/services.js';
import { buildTable } from '../../../support/iceberg/tables.js';
import { filesOf } from '../../../support/lake/lake.js';

let folder, catalog, duck;
beforeAll(async () => {
  folder = await temporaryFolder();
  [catalog, duck] = await Promise.all([openCatalog({ catalog: folder }), openDuck()]);
});
afterAll(() => Promise.all([duck.close(), removeFolder(folder)]));

const rowsOf = async (t) => (await t.scan()).map((row) => stringifyJson(row)).sort();
const kinds = async (t) =>
  (await filesOf(t.table)).map(({ content, recordCount }) => `${content} ${recordCount}`).sort();

async function threeFiles(options) {
  const t = await buildTable(duck, catalog, 'id int, grp int', options);
  const files = [];
  for (const at of range(3)) files.push(...(await t.append(range(3).map((id) => [3 * at + id, 1]))));
  return { t, files };
}

test('deletes of both kinds are folded in, and a file whose rows are all deleted leaves nothing', async () => {
  const { t, files } = await threeFiles({ partitionBy: 'grp' });
  const [lone] = await t.append([[20, 2]]);
  await t.commit([await t.positionDeletes([files[0], [1]], [files[1], [0]]), await t.positionDeletes([lone, [0]])]);
  await t.commit(await t.write([[8, 1]], { key: ['id', 'grp'] }));
  await compact(duck, catalog, t);
  expect(await t.ids()).toEqual([0, 2, 4, 5, 6, 7]);
  expect(await kinds(t)).toEqual(['data 6']);
  expect(snapshotOfRef(t.table.metadata).summary).toMatchObject({ operation: 'replace', 'total-records': '6' });
  expect(await checkHealth(t.table)).toMatchObject({ groups: [], droppableDeletes: [] });
});

test('an append and an equality delete meanwhile are no conflict, and a position delete is', async () => {
  const { t } = await threeFiles();
  let commit = await beginCompaction(duck, catalog, t);
  await t.commit(await t.write([[4]], { key: ['id'] }));
  const [added] = await t.append([
    [4, 7],
    [9, 7],
  ]);
  expect(await commit()).toBe(0);
  expect(await kinds(t)).toEqual(['data 2', 'data 9', 'equality-deletes 1']);
  expect(await t.scan({ where: 'id = 4' })).toEqual([{ id: 4, grp: 7 }]);

  commit = await beginCompaction(duck, catalog, t);
  await t.commit([await t.positionDeletes([added, [1]])]);
  expect(await commit()).toBe(1);
  expect(await t.ids()).toEqual(range(9));
});

test('an equality delete by a column that was added meanwhile makes the group stale', async () => {
  const { t } = await threeFiles();
  const commit = await beginCompaction(duck, catalog, t);
  await t.alter({ addColumn: ['note string'] });
  await t.commit(await t.write([['x']], { key: ['note'] }));
  expect(await commit()).toBe(1);
});

test('a file that the table lists twice keeps both of its copies', async () => {
  const { t, files } = await threeFiles();
  await t.commit([files[0]]);
  await compact(duck, catalog, t);
  expect(await t.ids()).toEqual([0, 0, 1, 1, 2, 2, 3, 4, 5, 6, 7, 8]);
});

test('files roll at the target size, take the sort order, and are then left alone', async () => {
  const properties = { 'write.target-file-size-bytes': '30000', 'write.parquet.compression-codec': 'uncompressed' };
  const t = await buildTable(duck, catalog, 'id long', { sortBy: 'id desc', properties });
  for (const at of range(12)) await t.append(range(1000).map((id) => [12 * id + at]));
  await compact(duck, catalog, t, 5);
  const files = await filesOf(t.table);
  expect(files.map(({ sortOrderId }) => sortOrderId)).toEqual([1, 1, 1, 1]);
  expect((await t.scan()).map(({ id }) => id)).toEqual(range(12_000).reverse());
  expect((await checkHealth(t.table)).groups).toEqual([]);
});

const TRANSFORMS = Object.entries(TYPES).flatMap(([type, { transforms }]) =>
  ['#', ...transforms].map((transform) => [type, transform.replace('#', 'v')]),
);

test.each(TRANSFORMS)(
  'rows of %s move into the partitions of %s that an insert would give them',
  async (type, partitionBy) => {
    const t = await buildTable(duck, catalog, `id int, v ${type}`);
    // The least integers have no partition under truncate.
    const values = TYPES[type].values.filter(
      (text) => !(partitionBy.startsWith('truncate') && /^-\d{10,}$/.test(text)),
    );
    const rows = [...values, null].map((text, id) => [id, text]);
    await t.append(rows.slice(0, 1));
    await t.append(rows.slice(1));
    const before = await rowsOf(t);
    await t.alter({ partitionBy });
    const counts = (files) =>
      files.map((file) => `${partitionKey(file.specId, file.partition)} ${file.recordCount}`).sort();
    const inserted = await t.write(rows);
    await compact(duck, catalog, t);
    expect(counts(await filesOf(t.table))).toEqual(counts(inserted));
    expect(await rowsOf(t)).toEqual(before);
  },
);

const id = fc.nat(7);
const act = fc.oneof(
  fc.record({ kind: fc.constant('append'), ids: fc.array(id, { minLength: 1, maxLength: 4 }) }),
  fc.record({
    kind: fc.constantFrom('position', 'global', 'scoped', 'remove', 'rollback', 'compact'),
    pick: fc.nat(50),
  }),
  fc.record({ kind: fc.constant('spec'), partitionBy: fc.constantFrom('', 'grp', 'truncate(4, id)') }),
);

async function play(t, { kind, ids, pick, partitionBy }) {
  const { tasks } = await t.plan();
  const file = tasks[pick % tasks.length]?.file;
  const { metadata } = t.table;
  const doomed = [[pick % 8, pick % 2]];
  if (kind === 'append') await t.append(ids.map((each) => [each, each % 2]));
  if (kind === 'spec') await t.alter({ partitionBy });
  if (kind === 'position' && file) await t.commit([await t.positionDeletes([file, [pick % file.recordCount]])]);
  if (kind === 'global') await t.commit(await t.write(doomed, { key: ['id', 'grp'], spec: specById(metadata, 0) }));
  if (kind === 'scoped') {
    const spec = file ? specById(metadata, file.specId) : currentSpec(metadata);
    await t.commit(await t.write(doomed, { key: ['id', 'grp'], spec }));
  }
  if (kind === 'remove' && file)
    await commitFileChange(catalog, t, { added: [], removes: (entry) => entry.file.path === file.path });
  if (kind === 'compact') await compact(duck, catalog, t);
  if (kind === 'rollback') {
    const history = ancestorsOf(metadata, snapshotOfRef(metadata)['snapshot-id']);
    await t.change((now) => rollBack(now, 'main', history[pick % Math.min(3, history.length)]));
  }
}

test('whatever is committed meanwhile, the commit of a compaction leaves the rows as they were', async () => {
  const outcomes = new Set();
  const acts = (maxLength) => fc.array(act, { minLength: 1, maxLength });
  const holds = async (earlier, meanwhile) => {
    const t = await buildTable(duck, catalog, 'id int, grp int');
    await t.alter({ partitionBy: 'grp' });
    for (const each of [{ kind: 'append', ids: range(8) }, { kind: 'append', ids: range(8) }, ...earlier])
      await play(t, each);
    const commit = await beginCompaction(duck, catalog, t);
    for (const each of meanwhile) await play(t, each);
    const before = await rowsOf(t);
    outcomes.add((await commit()) > 0);
    expect(await rowsOf(t)).toEqual(before);
  };
  await fc.assert(fc.asyncProperty(acts(4), acts(3), holds), runs(30));
  expect(outcomes).toEqual(new Set([true, false]));
});

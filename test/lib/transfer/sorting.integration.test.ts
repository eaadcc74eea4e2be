// Files of a table that has a sort order.
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { range } from '../../../lib/base/collections.js';
import { openCatalog } from '../../../lib/iceberg/catalog/open.js';
import { openDuck } from '../../../lib/iceberg/duckdb/duckdb.js';
import { transformer } from '../../../lib/iceberg/format/transforms.js';
import { parseValue } from '../../../lib/iceberg/format/value-text.js';
import { compareForBounds, deserializeValue } from '../../../lib/iceberg/format/values.js';
import { TYPES } from '../../support/iceberg/arbitraries.js';
import { removeFolder, temporaryFolder } from '../../support/iceberg/services.js';
import { buildTable } from '../../support/iceberg/tables.js';

let folder, catalog, duck;
beforeAll(async () => {
  folder = await temporaryFolder();
  [catalog, duck] = await Promise.all([openCatalog({ catalog: folder }), openDuck()]);
});
afterAll(() => Promise.all([duck.close(), removeFolder(folder)]));

const storedIds = async (t) => (await t.scan({ select: 'id' })).map(({ id }) => id);
const WAYS = ['', 'desc', 'asc nulls last', 'desc nulls first'];
const CASES = Object.entries(TYPES)
  .flatMap(([type, { transforms }]) => ['#', ...transforms].map((transform) => [type, transform.replace('#', 'v')]))
  .map((each, at) => [...each, WAYS[at % WAYS.length]]);

test.each(CASES)('rows of %s are in the order of %s %s, and then of the next field', async (type, key, way) => {
  const t = await buildTable(duck, catalog, `id int, v ${type}`, { sortBy: `${key} ${way}, id desc` });
  const texts = fc.sample(fc.option(fc.constantFrom(...TYPES[type].values)), { seed: 20, numRuns: 200 });
  const [file] = await t.append(texts.map((text, id) => [id, text]));
  const [field] = t.table.metadata['sort-orders'][0].fields;
  const keys = texts.map((text) =>
    transformer(field.transform, t.field('v').type)(text === null ? null : parseValue(type, text)),
  );
  function compare(a, b) {
    if (a === null || b === null) return ((b === null) - (a === null)) * (/last|desc$/.test(way) ? -1 : 1);
    return compareForBounds(a, b) * (way.startsWith('desc') ? -1 : 1);
  }
  expect(await storedIds(t)).toEqual(range(200).sort((a, b) => compare(keys[a], keys[b]) || b - a));
  expect(file.sortOrderId).toBe(1);
});

test("a partition's files roll at the target size and do not overlap, and a struct's field can be the key", async () => {
  const properties = { 'write.target-file-size-bytes': '40000', 'write.parquet.compression-codec': 'uncompressed' };
  const t = await buildTable(duck, catalog, 'id int, s struct<"n n" long>', { sortBy: 's."n n"', properties });
  const files = await t.append(
    range(20_000)
      .map((at) => (at * 7919) % 20_000)
      .map((id) => [id, `{"n n": ${id}}`]),
  );
  const bounds = files.flatMap((file) =>
    [file.lowerBounds, file.upperBounds].map((each) => deserializeValue('int', each.get(1))),
  );
  expect(files.length).toBeGreaterThan(4);
  expect(bounds).toEqual(bounds.toSorted((a, b) => a - b));
  expect(await t.ids()).toEqual(range(20_000));
});

test('rows of a megabyte are sorted too', async () => {
  const t = await buildTable(duck, catalog, 'id int, s string', { sortBy: 'id desc' });
  await t.append(range(300).map((id) => [id, String(id).padEnd(2 ** 20, 'x')]));
  expect(await storedIds(t)).toEqual(range(300).reverse());
});

test('an order that cannot be followed is not claimed', async () => {
  const t = await buildTable(duck, catalog, 'id int', { sortBy: 'id' });
  t.table.metadata['sort-orders'][0].fields[0].transform = 'zorder';
  const [file] = await t.append([[2], [1]]);
  expect([file.sortOrderId, await storedIds(t)]).toEqual([undefined, [2, 1]]);
});
